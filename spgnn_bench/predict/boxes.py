"""The user's own boxes: a CSV of `frame, x, y, width, height` and an optional `person`."""

from pathlib import Path

import numpy as np

from spgnn_bench.data.index import MIN_BOX_PX
from spgnn_bench.data.readers.csv_table import CsvTable
from spgnn_bench.errors import InputError
from spgnn_bench.paths import is_file
from spgnn_bench.predict.trained import View

_COLUMNS = ("frame", "x", "y", "width", "height")


def read_boxes(path: Path) -> dict[int, dict[str, View]]:
    """Return the view of each person in each frame."""
    if not is_file(path):
        raise InputError(f"{path} is not a file. Give --boxes a CSV of {', '.join(_COLUMNS)}.")
    table = CsvTable.read(path)
    columns = [column for name in _COLUMNS if (column := table.column(name)) is not None]
    if len(columns) < len(_COLUMNS):
        raise table.error(table.header_line, f"the header must have {', '.join(_COLUMNS)}")
    values_N5 = table.numbers(columns)
    frames = table.frames(values_N5[:, 0]).tolist()
    views: dict[int, dict[str, View]] = {}
    for line, frame, person, box in zip(
        table.lines, frames, table.tags("person"), values_N5[:, 1:], strict=True
    ):
        if np.isnan(box).all():
            continue
        if np.isnan(box).any() or box[2:].min() < 0 or box[2:].max() < MIN_BOX_PX:
            raise table.error(
                line, "this is no box. Give its left, top, width and height in pixels"
            )
        view = View.around(*box.tolist())
        if views.setdefault(frame, {}).setdefault(person, view) != view:
            raise table.error(
                line, f"frame {frame} has two boxes. Tell them apart in a 'person' column"
            )
    if not views:
        raise InputError(f"{path} holds no boxes. Add some, or leave --boxes out.")
    return views
