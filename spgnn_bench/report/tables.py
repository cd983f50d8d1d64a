"""The tables that compare an experiment's rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from spgnn_bench.analysis.joules import has_mixed_throttling
from spgnn_bench.analysis.naming import title_of
from spgnn_bench.analysis.quantities import (
    ENERGY,
    ESTIMATES,
    EXACT,
    HIGHER,
    QUANTITIES,
    fixed,
    uncounted,
)
from spgnn_bench.analysis.results import Results, RowResult, paper_epoch
from spgnn_bench.analysis.statistics import Repeats, clear, estimate, paired
from spgnn_bench.analysis.verdicts import MEASURED_COSTS, MIN_ENERGY_GAP
from spgnn_bench.config import in_proportion
from spgnn_bench.report import notes
from spgnn_bench.report.document import Cell, Table
from spgnn_bench.store.records import Run

SCORES = ("accuracy", "precision", "recall", "map")
DETAILS = ("pck05", "error_px", "val_accuracy", "val_trunk_accuracy", "params", "train_energy_j")
NOT_MEASURED, NO_VALUE = "not measured", "–"


def leader(columns: Sequence[Repeats], better: int, least_share: float = 0) -> int | None:
    """Return the place of the row that is significantly ahead of every other, if one is."""
    means = {place: found.mean for place, c in enumerate(columns) if (found := estimate(c))}
    if len(means) < 2:
        return None
    best = max(means, key=lambda place: better * means[place])
    gaps = [paired(columns[best], columns[other]) for other in means if other != best]
    if not all(gap and better * gap.mean > 0 for gap in gaps):
        return None
    leads, _ = clear([gap for gap in gaps if gap], least_share * abs(means[best]))
    return best if all(leads) else None


def cells(
    columns: Sequence[Repeats],
    write: Callable[[float], str] = fixed,
    lead: int | None = None,
    missing: str = NO_VALUE,
) -> list[Cell]:
    """Make a cell of each row's repeats. An interval that rounds to nothing is left out."""
    made = []
    for place, repeats in enumerate(columns):
        if found := estimate(repeats):
            text = write(found.mean)
            decimals = ".1g" if "e" in text else f",.{len(text.partition('.')[2])}f"
            width = format(found.ci95 or 0, decimals)
            made.append(Cell(text, width if width.strip("0.") else "", place == lead))
        else:
            made.append(Cell(missing))
    return made


def _column(results: Results, name: str) -> list[Cell]:
    quantity = QUANTITIES[name]
    measured = name in MEASURED_COSTS or not quantity.of_run
    repeats = [results.repeats(row, name) for row in results.rows]
    # Counts and estimates hardly vary by seed, so a "significant" lead in them says nothing.
    bound = not quantity.of_run and any(row.energy.launch_bound for row in results.rows)
    is_mixed = not quantity.of_run and has_mixed_throttling(row.energy for row in results.rows)
    tested = name not in EXACT and not bound and not is_mixed
    lead = leader(repeats, quantity.better, MIN_ENERGY_GAP * measured) if tested else None
    column = cells(repeats, quantity.write, lead, NOT_MEASURED if measured else NO_VALUE)
    for place, row in enumerate(results.rows):
        if not row.runs:
            column[place] = Cell(NO_VALUE)
        elif name in ESTIMATES and uncounted(row.runs):
            column[place] = replace(column[place], text=f"≥{column[place].text}")
        elif not quantity.of_run and (row.energy.throttled or row.energy.launch_bound):
            marks = "†" * row.energy.launch_bound + " (throttled)" * row.energy.throttled
            column[place] = Cell(f"{column[place]}{marks}")
    return column


def label(row: RowResult) -> Cell:
    return Cell(row.row.label + ("" if row.status == "finished" else f" ({row.status})"))


def cost_of(results: Results) -> str | None:
    """Name the measured cost: joules where there are any, and otherwise speed."""
    measured = {name for row in results.rows for name in row.energy.values}
    return next((name for name in ("energy_j", "frames_per_s") if name in measured), None)


def _table(title: str, results: Results, names: Sequence[str], under: list[str]) -> Table:
    """A column that no row has a value for is left out."""
    filled = (name for name in names if any(results.repeats(row, name) for row in results.rows))
    columns = {name: _column(results, name) for name in filled}
    first = results.rows[0].row
    headers = [key.capitalize() for key, x in first.columns.items() if x == first.label][:1]
    on_cpu = results.measurement and results.measurement.conditions.device_type == "cpu"
    headers = (headers or ["Variant"]) + [
        "E (CPU), J" if name == "energy_j" and on_cpu else QUANTITIES[name].header
        for name in columns
    ]
    rows = [list(row) for row in zip(map(label, results.rows), *columns.values(), strict=True)]
    terms = notes.meanings(columns)
    if any(cell.bold for row in rows for cell in row):
        terms.append("Bold: a significant lead over every other row.")
    title += " On" if title.endswith("?") else ":"
    return Table(f"{title} {notes.setting_of(results)}", headers, rows, under, terms=terms)


def main_columns(results: Results, brief: bool = False) -> list[str]:
    experiment = results.experiment
    own = [name for name in experiment.metrics if name in QUANTITIES]
    own += ["val_accuracy"] * bool(experiment.rows[0].columns)
    cost = [cost_of(results) or "estimated_energy_j"]
    if brief:
        return list(dict.fromkeys(["accuracy", *(own or ["head_gain"]), *cost]))
    rest = ("trunk_accuracy", "head_gain", "estimated_energy_j")
    return list(dict.fromkeys([*SCORES, *cost, *own, *rest]))


def main_table(results: Results, names: Sequence[str]) -> Table:
    under, experiment = notes.provenance(results), results.experiment
    validated = {
        row.row.label: found.mean
        for row in results.rows
        if row.row.columns and (found := estimate(results.repeats(row, "val_accuracy")))
    }
    if validated:
        under.append(f"Best on validation: {max(validated, key=validated.__getitem__)}.")
    if any(not QUANTITIES[name].of_run for name in names):
        under += notes.energy_notes(results)
    if set(names) & set(ESTIMATES):
        under += notes.estimate_notes(results)
    if "memory_energy_j" in names:
        under += notes.break_even_notes(results)
    table = _table(title_of(experiment), results, names, under)
    return replace(
        table, advice=notes.advice(results), name=f"{experiment.study}-{experiment.id[:8]}"
    )


def details_table(results: Results) -> Table:
    return _table("Further scores", results, DETAILS, notes.training_notes(results))


def energy_table(results: Results) -> Table:
    names = [*(name for name in ENERGY if name != "time_s"), "host_cpu_energy_j", "dram_energy_j"]
    table = _table("Energy and speed", results, names, notes.energy_notes(results))
    if results.measurement and not results.measurement.conditions.batch_clips:
        table.headers.append("Batch, clips")
        for row_cells, row in zip(table.rows, results.rows, strict=True):
            row_cells.append(Cell(str(row.energy.batch_clips or NO_VALUE)))
    if cost_of(results) == "energy_j":
        table.headers.append("Valid windows")
        for cells_, row in zip(table.rows, results.rows, strict=True):
            cells_.append(Cell(str(len(row.energy.values.get("energy_j", {})))))
    return table


def _mean_tau_th(epoch: int, run: Run) -> float | None:
    values = paper_epoch(run, epoch).tau_th
    return sum(values) / len(values) if values else None


def epochs_table(results: Results) -> Table:
    adaptive = [row for row in results.rows if row.by_seed(partial(_mean_tau_th, 1))]
    length, rows = len(results.runs[0].history), []
    for epoch in results.experiment.epochs:
        repeats = [results.repeats(row, "val_accuracy", epoch) for row in results.rows]
        taus = [row.by_seed(partial(_mean_tau_th, epoch)) for row in adaptive]
        accuracies = cells(repeats, lead=leader(repeats, HIGHER))
        rows.append([Cell(str(in_proportion(epoch, length))), *accuracies, *cells(taus)])
    headers = ["Epoch", *(str(label(row)) for row in results.rows)]
    headers += [f"tau_th, {row.row.label}" for row in adaptive]
    terms = ["tau_th: how slowly a raised threshold falls back, as learned; the layers' mean."]
    return Table(f"Validation A by epoch: {notes.setting_of(results)}", headers, rows, terms=terms)
