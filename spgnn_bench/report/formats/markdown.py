"""GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Sequence

from spgnn_bench.report.document import Cell, Chapter, Picture, Table
from spgnn_bench.report.formats import printable


def escape(text: str) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is no emphasis, and is left readable.
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?=\W)", r"\\\g<0>", text)


def _line(texts: Iterable[str]) -> str:
    return f"| {' | '.join(texts)} |"


def _cell(cell: Cell) -> str:
    return f"**{escape(str(cell))}**" if cell.bold else escape(str(cell))


def _table(table: Table) -> list[str]:
    rule = ["---", *["---" if table.prose else "---:"] * (len(table.headers) - 1)]
    rows = [map(escape, table.headers), rule, *(map(_cell, row) for row in table.rows)]
    return [f"### {escape(table.title)}", "\n".join(map(_line, rows)), *map(escape, table.notes)]


def render(chapters: Sequence[Chapter]) -> str:
    blocks = ["# spgnn-bench report"] * (len(chapters) > 1)
    for chapter in chapters:
        blocks += [f"## {escape(chapter.title)}"] * bool(chapter.title)
        blocks += map(escape, chapter.lead)
        for block in chapter.tables_and_pictures:
            if isinstance(block, Picture):
                blocks.append(f"![{escape(block.caption)}](figures/{block.name}.png)")
            else:
                blocks += _table(block)
        if chapter.commands:
            blocks.append("\n".join(f"    {printable(command)}" for command in chapter.commands))
        blocks += map(escape, chapter.advice)
    return "\n\n".join(blocks) + "\n"
