"""Tables for a terminal of 80 columns or more."""

import io
from collections.abc import Iterator, Sequence
from textwrap import wrap
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from spgnn_bench.report.document import Cell, Chapter, Claims, Picture, Table
from spgnn_bench.report.formats import printable
from spgnn_bench.report.formats.forest import claim_lines

GAP = 2
MAX_NOTE_WIDTH, MAX_PROSE_WIDTH = 100, 140
# A longer name is wrapped.
MAX_UNBROKEN = 24


class Screen(NamedTuple):
    width: int
    colour: bool


PIPE = Screen(80, colour=False)


def render(chapters: Sequence[Chapter], screen: Screen = PIPE) -> str:
    width, colour = screen
    console = Console(
        file=(written := io.StringIO()),
        width=min(width, MAX_PROSE_WIDTH),
        height=25,
        color_system="standard" if colour else None,
        force_terminal=colour,
        force_jupyter=False,
        legacy_windows=False,
    )

    def paragraph(text: str, style: str = "") -> None:
        # A path stays in one piece, so that it can be copied.
        most = min(width, MAX_NOTE_WIDTH)
        for line in wrap(printable(text), most, break_on_hyphens=False, break_long_words=False):
            console.print(Text(line, style), soft_wrap=True)

    starred = False
    for chapter in chapters:
        if chapter.lead:
            paragraph(chapter.title, "bold")
            for text in chapter.lead:
                paragraph(text)
        for block in chapter.blocks:
            if isinstance(block, Picture):
                continue
            console.line(bool(chapter.lead) and block is chapter.blocks[0])
            paragraph(block.title, "bold")
            if isinstance(block, Claims):
                for line in claim_lines(block, console.width):
                    console.print(Text(line), soft_wrap=True)
            else:
                for number, grid in enumerate(_grids(block, console.width, colour)):
                    console.line(number > 0)
                    console.print(grid)
                stars = not colour and any(cell.bold for row in block.rows for cell in row)
                notes = ["* stands for bold."] * (stars > starred) + block.notes
                # The many notes of a main table run on, which keeps a report short.
                for note in [" ".join(notes)] if block.name else notes:
                    paragraph(note, "dim")
                starred |= stars
            console.line()
        for command in chapter.commands:
            console.print(Text(f"  {printable(command)}"), soft_wrap=True)
        for line in chapter.advice:
            paragraph(line)
        console.line(not chapter.blocks)
    return "\n".join(line.rstrip() for line in written.getvalue().rstrip().split("\n")) + "\n"


def _text(cell: Cell, colour: bool) -> Text:
    marked = Cell(cell.text + "*" * (cell.bold and not colour), cell.interval)
    return Text(printable(str(marked)), "bold" if cell.bold else "")


def _in_two_lines(header: str) -> int:
    words = header.split()
    halves = ((words[:cut], words[cut:]) for cut in range(len(words) + 1))
    return min(max(cell_len(" ".join(half)) for half in pair) for pair in halves)


def _grids(table: Table, room: int, colour: bool) -> Iterator[Grid]:
    """A table of numbers that is too wide comes in several parts, each with its first column."""
    headers = [printable(header) for header in table.headers]
    rows = [[_text(cell, colour) for cell in row] for row in table.rows]
    longest = [max([0, *(row[n].cell_len for row in rows)]) for n in range(len(headers))]
    pairs = list(zip(headers, longest, strict=True))
    widths = [min(max(cell_len(header), cells), MAX_UNBROKEN) for header, cells in pairs]
    if sum(widths) + GAP * (len(widths) - 1) > room:
        # The headers are wrapped, and the cells never.
        widths = [min(max(1, n, _in_two_lines(x)), MAX_UNBROKEN) for x, n in pairs]
    parts = [[0]]
    for column in range(1, len(headers)):
        taken = sum(widths[n] + GAP for n in parts[-1])
        if not table.prose and len(parts[-1]) > 1 and taken + widths[column] > room:
            parts.append([0])
        parts[-1].append(column)
    wraps = table.prose and sum(longest) + GAP * len(longest) > room
    for part in parts:
        grid = Grid(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, GAP - 1),
            show_lines=wraps,
        )  # fmt: skip
        for n in part:
            grid.add_column(
                Text(headers[n]),
                justify="left" if table.prose or not n else "right",
                width=None if table.prose else widths[n],
                no_wrap=table.prose and longest[n] <= MAX_UNBROKEN * 3 // 4,
                overflow="fold",
            )
        for row in rows:
            grid.add_row(*(row[n] for n in part))
        yield grid
