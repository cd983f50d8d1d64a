"""What all figures share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure

from spgnn_bench.analysis.results import Results, RowResult
from spgnn_bench.config.studies import load_study
from spgnn_bench.report.formats import printable

MAX_KEYS_BESIDE = 12
Drawing = tuple[Figure, str] | None
Colours = Mapping[str, Any]


def colours_of(all_results: Sequence[Results]) -> Colours:
    """Give each row's label one colour, and the five variants the same ones in every report."""
    labels = [row.label for row in load_study("ablation").rows]
    oldest_first = sorted(all_results, key=lambda results: results.experiment.created)
    labels += (row.row.label for results in oldest_first for row in results.rows)
    palette = [*map(colormaps["tab10"], range(10)), *map(colormaps["tab20b"], range(0, 20, 2))]
    palette += map(colormaps["tab20"], range(1, 20, 2))
    return {label: palette[n % len(palette)] for n, label in enumerate(dict.fromkeys(labels))}


def new_figure(width: float = 6.0, height: float = 3.2) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def trained(results: Results) -> list[RowResult]:
    return [row for row in results.rows if row.runs and not row.runs[0].outside]


def name_of(row: RowResult) -> str:
    return printable(row.row.label)


def legend(figure: Figure, handles: list[Any], names: list[str]) -> None:
    """A long one goes under the figure, which grows to hold it."""
    if len(names) <= MAX_KEYS_BESIDE:
        figure.legend(handles, names, frameon=False, loc="outside right center")
        return
    key_inches = 0.6 + 0.075 * max(map(len, names))
    columns = max(int(figure.get_figwidth() / key_inches), 1)
    figure.set_figheight(figure.get_figheight() + 0.19 * math.ceil(len(names) / columns))
    figure.legend(handles, names, frameon=False, loc="outside lower center", ncols=columns)
