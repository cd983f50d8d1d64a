"""A CSV table with a `frame` column, as people and spreadsheets save it."""

import csv
import io
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spgnn_bench.data.readers.joint_names import plain
from spgnn_bench.data.readers.source import as_tag, read_text
from spgnn_bench.errors import InputError
from spgnn_bench.files import unguard_cell

MAX_TITLE_LINES = 50
MAX_NUMBER = 10**8
_DELIMITERS = ",;\t|"
_NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "<na>"}
# Not "NA", which may be someone's initials.
_NO_TAG = {"nan", "n/a", "#n/a", "null", "<na>"}
_OFF = re.compile(r"\s*'?(?:[-\u2212][\d.,]+|\+?[.,]?0[0.,]*(?:e.\d+)?\s*%?|false|no)\s*", re.I)
_CELL_BREAK = "\x1f"


def _decimal(mark: str) -> re.Pattern[str]:
    """Match a mark that cannot be grouping thousands, given that no frame is 100,000 px wide."""
    return re.compile(rf"[{mark}](?:(?!\d{{3}}\b)\d|(?<=\d{{3}}.)|(?<=\b0.))")


def _grouped(thousands: str, decimal: str) -> re.Pattern[str]:
    return re.compile(rf"[-+]?\d{{1,3}}(?:[{thousands}]\d{{3}})+(?:[{decimal}]\d+)?")


_DECIMAL = {mark: _decimal(mark) for mark in ".,"}
_GROUPED = {".": _grouped(", \xa0\u202f", "."), ",": _grouped(". \xa0\u202f", ",")}


@dataclass(frozen=True)
class CsvTable:
    path: Path
    header: list[str]
    header_line: int
    lines: list[int]
    rows: list[str]
    """Each row's cells joined into one string, which takes a tenth of the memory."""

    @classmethod
    def read(cls, path: Path) -> Self:
        text = read_text(path)
        stream = io.StringIO(text)
        for header_line in range(1, MAX_TITLE_LINES + 2):
            if found := _as_header(stream.readline()):
                header, delimiter = found
                table = cls(path, header, header_line, [], [])
                break
        else:
            raise InputError(
                f"{path} has no header line with a 'frame' column. Begin it with a line like "
                "frame,left_wrist_x,left_wrist_y"
            )
        last_line = text.count("\n") + 1
        for line, cells in table._records(stream, delimiter):
            if any(cell.strip() for cell in cells[len(header) :]):
                raise table.error(
                    line,
                    f"it has {len(cells)} cells under a header of {len(header)}. "
                    "If commas mark decimals, save the file with semicolons between cells",
                )
            if line == last_line and len(cells) < len(header):
                raise table.error(line, "the file ends in the middle of a row. Copy it again")
            table.lines.append(line)
            table.rows.append(_CELL_BREAK.join(cells + [""] * (len(header) - len(cells))))
        return table

    def _records(self, stream: io.StringIO, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                remark = len(cells) == 1 and cells[0].startswith("#")
                if (
                    "".join(cells).strip()
                    and not remark
                    and cells[: len(self.header)] != self.header
                ):
                    yield self.header_line + reader.line_num, cells
        except csv.Error as error:
            line = self.header_line + reader.line_num
            raise self.error(line, f"{error}. Check the quotation marks up to here") from error

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}.")

    def column(self, name: str) -> int | None:
        found = [index for index, title in enumerate(self.header) if plain(title) == name]
        if len(found) > 1:
            raise self.error(self.header_line, f"two columns are named '{name}'. Remove one")
        return found[0] if found else None

    def texts(self, name: str) -> list[str]:
        """Return a column's text; empty strings if there is no such column."""
        if (column := self.column(name)) is None:
            return [""] * len(self.rows)
        return [unguard_cell(row.split(_CELL_BREAK)[column].strip()) for row in self.rows]

    def tags(self, name: str) -> list[str]:
        """Return a column of names or ids, such as `person`, with NaN taken as empty."""
        return ["" if text.casefold() in _NO_TAG else as_tag(text) for text in self.texts(name)]

    def switched_off(self, columns: Sequence[int]) -> NDArray[np.bool_]:
        """Tell which cells say 0, less than 0 or no, as a confidence or a visibility may."""
        rows = (row.split(_CELL_BREAK) for row in self.rows if columns)
        off = [[bool(_OFF.fullmatch(cells[column])) for column in columns] for cells in rows]
        return np.array(off, bool).reshape(len(self.rows), len(columns))

    def numbers(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Return the columns as numbers, with NaN for an empty cell."""
        rows = [
            _CELL_BREAK.join([cells[column] for column in columns])
            for cells in (row.split(_CELL_BREAK) for row in self.rows)
        ]
        marks = [mark for mark in ".," if any(_DECIMAL[mark].search(row) for row in rows)]
        values = array("d")
        for line, row in zip(self.lines, rows, strict=True):
            # The usual row is converted at once. Any other gets a closer look, cell by cell.
            usual = row if "," not in marks else "?" if "." in row else row.replace(",", ".")
            try:
                values.extend([float(cell or "nan") for cell in usual.split(_CELL_BREAK)])
            except ValueError:
                for column, cell in zip(columns, row.split(_CELL_BREAK), strict=True):
                    values.append(self._number(cell.strip(), marks, line, column))
        table_NC = np.array(values).reshape(len(rows), len(columns))
        for row_index, place in np.argwhere(np.abs(table_NC) > MAX_NUMBER)[:1].tolist():
            title, value = self.header[columns[place]].strip(), table_NC[row_index, place]
            raise self.error(self.lines[row_index], f"{title} is {value:g}. Correct or empty it")
        return table_NC

    def _number(self, cell: str, marks: list[str], line: int, column: int) -> float:
        if cell.casefold() in _NO_VALUE:
            return math.nan
        where = f"{self.header[column].strip()} is '{cell}'"
        text = cell.replace("\u2212", "-").removeprefix("'")
        # The cell's own decimal mark, if it shows one, and otherwise the file's.
        shown = [mark for mark in ".," if _DECIMAL[mark].search(text)] or marks
        if len(shown) == 1:
            if _GROUPED[shown[0]].fullmatch(text):
                text = re.sub(rf"[^-\d{shown[0]}]", "", text)
            text = text.replace(shown[0], ".")
        elif any(pattern.fullmatch(text) for pattern in _GROUPED.values()) and (
            shown or "," in text
        ):
            raise self.error(
                line,
                f"{where}, which could mean thousands or decimals. "
                "Save the numbers with one decimal mark and no thousands mark",
            )
        try:
            return float(text)
        except ValueError:
            raise self.error(line, f"{where}, not a number. Correct or empty it") from None

    def frames(self, values_N: NDArray[np.float64]) -> NDArray[np.int64]:
        """Check that the `frame` column's values are frame numbers."""
        for row in np.flatnonzero(~(values_N >= 0) | (values_N != np.floor(values_N)))[:1]:
            written = self.texts("frame")[row]
            raise self.error(
                self.lines[row], f"frame is '{written}'. Number the frames 0, 1, 2 and so on"
            )
        return values_N.astype(np.int64)


def _as_header(line: str) -> tuple[list[str], str] | None:
    """Return a line's cells and their delimiter, if it names `frame` and a coordinate."""
    for delimiter in _DELIMITERS:
        cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
        names = [plain(cell) for cell in cells]
        if "frame" in names and any(name.endswith("x") for name in names):
            return cells, delimiter
    return None
