"""Charts of an experiment's scores."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes

from spgnn_bench.analysis.results import Results, RowResult
from spgnn_bench.analysis.statistics import Estimate, estimate
from spgnn_bench.report.figures.canvas import Colours, Drawing, legend, name_of, new_figure, trained
from spgnn_bench.report.formats import printable
from spgnn_bench.report.tables import cost_of

_COSTS = {
    "energy_j": "Measured joules for 1,000 frames",
    "frames_per_s": "Measured time for 1,000 frames, in seconds (joules were not measured)",
    None: "Estimated joules for 1,000 frames (operation counts; not measured)",
}


def _curve(axes: Axes, row: RowResult, name: str, head: bool, colours: Colours) -> object:
    shown = [
        [e for e in run.history if getattr(e, name) is not None and (e.stage == "head") == head]
        for run in row.runs
    ]
    curves = np.array([[getattr(epoch, name) for epoch in own] for own in shown], float)
    epochs, colour = [epoch.epoch for epoch in shown[0]], colours[row.row.label]
    axes.fill_between(epochs, curves.min(0), curves.max(0), alpha=0.12, color=colour, lw=0)
    marker = "." * (len(epochs) < 10)
    return axes.plot(epochs, curves.mean(axis=0), linewidth=1.2, marker=marker, color=colour)[0]


def learning_curves(results: Results, colours: Colours) -> Drawing:
    if not (rows := [row for row in trained(results) if not row.runs[0].trained_on]):
        return None
    staged = any(epoch.stage == "head" for row in rows for epoch in row.runs[0].history)
    names = {"loss": "Training loss", "val_accuracy": "Validation A"}
    if rows[0].runs[0].kept.val_accuracy is None:
        del names["val_accuracy"]
    figure = new_figure(6.5, 2.1 * len(names))
    grid = figure.subplots(len(names), 1 + staged, sharex="col", squeeze=False)
    for line, (name, title) in zip(grid, names.items(), strict=True):
        line[0].set_ylabel(title)
        for axes, head in zip(line, (False, True), strict=False):
            handles = [_curve(axes, row, name, head, colours) for row in rows]
    for axes, part in zip(grid[-1], ("trunk", "head"), strict=False):
        axes.set_xlabel(f"Epoch of the {part}" if staged else "Epoch")
    legend(figure, handles, [name_of(row) for row in rows])
    shared = ". Rows that share a trunk share its curve" * staged
    return figure, f"Learning curves: the mean and the range over seeds{shared}"


def _found(results: Results, row: RowResult, name: str) -> Estimate:
    return estimate(results.repeats(row, name)) or Estimate(np.nan, 0)


def front_of(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return, cheapest first, the pairs of cost and A that no other pair beats in both."""
    front: list[tuple[float, float]] = []
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or accuracy > front[-1][1]:
            front.append((cost, accuracy))
    return front


def accuracy_and_cost(results: Results, colours: Colours) -> Drawing:
    name, figure = cost_of(results), new_figure()
    axes, marks, names, points = figure.subplots(), [], [], []
    for place, row in enumerate(trained(results)):
        cost = "time_s" if name == "frames_per_s" else name or "estimated_energy_j"
        if x := estimate(results.repeats(row, cost)):
            y, colour = _found(results, row, "accuracy"), colours[row.row.label]
            marks += axes.plot(x.mean, y.mean, "osD^vPX"[place % 7], color=colour, zorder=3)
            axes.errorbar(x.mean, y.mean, None, x.ci95, color=colour, alpha=0.5)
            names.append(name_of(row))
            points.append((x.mean, y.mean))
    if not points:
        return None
    marks += axes.step(*np.transpose(front_of(points)), ":", where="post", color="0.4")
    axes.set(xlabel=_COSTS[name], ylabel="Test A", xlim=(0, axes.get_xlim()[1] * 1.05))
    axes.margins(y=0.25)
    legend(figure, marks, [*names, "the front"])
    return figure, (
        "Mean accuracy against cost. No row beats one on the front in both. "
        "The claims say which differences are more than luck"
    )


def sweep(results: Results, _: Colours) -> Drawing:
    """Plot A against the first swept setting, with a line for each value of the others."""
    if not (rows := [row for row in trained(results) if row.row.columns]):
        return None
    key, *others = rows[0].row.columns
    values = list(dict.fromkeys(str(row.row.columns[key]) for row in rows))
    lines = defaultdict(list)
    for row in rows:
        rest = "".join(f"{other}={row.row.columns[other]}, " for other in others)
        lines[rest if len(values) < len(rows) else ""].append(row)
    figure = new_figure()
    axes, marks, names = figure.subplots(), [], []
    for number, (rest, own) in enumerate(lines.items()):
        aside = number / max(20, 3 * len(lines))
        places = np.array([values.index(str(row.row.columns[key])) for row in own]) + aside
        colour = f"C{number}" if rest else "0.15"
        for name, style, split in (
            ("val_accuracy", "o:", "validation"),
            ("accuracy", "o-", "test"),
        ):
            found = [_found(results, row, name) for row in own]
            means, widths = [x.mean for x in found], [x.ci95 or 0 for x in found]
            fill = colour if split == "test" else "white"
            marks.append(
                axes.errorbar(places, means, widths, fmt=style, color=colour, mfc=fill, capsize=3)
            )
            names.append(printable(rest + split))
    axes.set_xticks(range(len(values)), map(printable, values))
    axes.set(xlabel=printable(key), ylabel="A")
    legend(figure, marks, names)
    return figure, "The sweep, with 95% intervals"
