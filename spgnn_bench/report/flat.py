"""Results as plain rows, for CSV, JSON and data frames. A missing value is None."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from spgnn_bench.analysis.naming import is_reproduction
from spgnn_bench.analysis.quantities import QUANTITIES, uncounted
from spgnn_bench.analysis.results import Results, RowResult
from spgnn_bench.analysis.statistics import estimate
from spgnn_bench.analysis.verdicts import all_findings, by_setting
from spgnn_bench.files import guard_cell
from spgnn_bench.paths import is_file, is_present
from spgnn_bench.report import notes
from spgnn_bench.report.breakdowns import BREAKDOWNS
from spgnn_bench.report.tables import main_columns, main_table
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.store.records import Experiment

_FIRST = (
    "accuracy", "precision", "recall", "map", "energy_j", "train_energy_j", "estimated_energy_j",
    "val_accuracy", "trunk_accuracy",
)  # fmt: skip
_OUR_HEADER = re.compile(rb"variant,data,profile,seeds,accuracy,[\w,]*_ci95\r?\n")


def _flat_row(results: Results, row: RowResult) -> dict[str, Any]:
    experiment, measurement = results.experiment, results.measurement
    found = {name: estimate(results.repeats(row, name)) for name in (*_FIRST, *QUANTITIES)}
    conditions = measurement.conditions if measurement and row.energy.values else None
    return {
        "variant": row.row.variant,
        "data": results.data.name,
        "profile": experiment.profile,
        "seeds": len(row.runs) or None,
        **{name: value and float(f"{value.mean:.10g}") for name, value in found.items()},
        **row.row.columns,
        "label": row.row.label,
        "status": row.status,
        "synthetic": results.data.synthetic,
        "study": experiment.study,
        "experiment": experiment.id,
        "settings": " ".join(f"{key}={value}" for key, value in experiment.overrides.items()),
        "device": notes.joined(run.device for run in row.runs),
        "number_format": notes.joined(run.number_format for run in row.runs),
        "energy_device": conditions and conditions.device,
        "energy_batch_clips": conditions and row.energy.batch_clips,
        "energy_number_format": conditions and conditions.number_format,
        "energy_compiled": conditions and conditions.compiled,
        "energy_launch_bound": conditions and row.energy.launch_bound,
        "estimate_is_lower_bound": bool(uncounted(row.runs)) if row.runs else None,
        "energy_throttled": conditions and row.energy.throttled,
        "energy_windows": len(row.energy.values.get("energy_j", {})) or None,
        **{f"{name}_ci95": value and value.ci95 for name, value in found.items()},
    }


def flat_rows(all_results: Sequence[Results]) -> list[dict[str, Any]]:
    return [_flat_row(results, row) for results in all_results for row in results.rows]


def to_csv(all_results: Sequence[Results], metrics: Sequence[str] = ()) -> str:
    rows, text = flat_rows(all_results), io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if metrics:
        columns = ["study", "data", "label", *metrics, *(f"{name}_ci95" for name in metrics)]
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for values in (map(row.get, columns) for row in rows):
        writer.writerow(guard_cell(value) if isinstance(value, str) else value for value in values)
    return text.getvalue()


def csv_path(folder: ResultsFolder, study: str) -> Path:
    """Return where a study's CSV goes: under its name, unless a file of the user's has that."""
    stem = study.replace("-", "_")
    paths = (folder.root / f"{stem}{f'.{number}' * (number > 1)}.csv" for number in count(1))
    return next(path for path in paths if not is_present(path) or _is_ours(path))


def _is_ours(path: Path) -> bool:
    """Ours start with our columns and end with an interval's, so one that was added to is not."""
    if not is_file(path):
        return False
    with path.open("rb") as file:
        header = file.readline(10_000)
    return bool(_OUR_HEADER.fullmatch(header))


def write_csv(folder: ResultsFolder, results: Results) -> Path:
    path = csv_path(folder, results.experiment.study)
    folder.write(path, to_csv([results]).encode())
    return path


def csv_showing(folder: ResultsFolder, experiment: Experiment) -> Path | None:
    path = csv_path(folder, experiment.study)
    return path if is_file(path) and experiment.id.encode() in path.read_bytes() else None


def refresh_csvs(folder: ResultsFolder, all_results: Sequence[Results]) -> None:
    """Bring each study's CSV up to date, for the experiment that it shows, or else the newest."""
    shown = {results.experiment.study: results for results in all_results}
    for results in all_results:
        if csv_showing(folder, results.experiment):
            shown[results.experiment.study] = results
    for results in shown.values():
        write_csv(folder, results)


def to_data(all_results: Sequence[Results], damaged: Iterable[Path]) -> dict[str, Any]:
    """Return the whole report as JSON values."""
    return {
        "experiments": [_experiment(results) for results in all_results],
        "claims": [
            {
                "claim": finding.claim.claim,
                "verdict": finding.verdict,
                "remark": finding.remark,
                "study": finding.study,
                "data": group[0].data.name,
                "profile": group[0].experiment.profile,
                "settings": group[0].experiment.overrides,
                "reproduction": any(
                    is_reproduction(x.experiment)
                    for x in group
                    if x.experiment.study == finding.study or not finding.runs
                ),
                "paper": finding.claim.paper,
                "metric": finding.claim.metric,
                "comparisons": [
                    {
                        "rows": rows,
                        "difference": found.mean,
                        "ci95": found.ci95,
                        "repeats": found.count,
                        "covers_test_units": bool(found.unit_freedom),
                        "margin": finding.margins[place] if finding.margins else None,
                        "gain": found.mean * finding.scales[place],
                        "p_holm": finding.p_values[place] if finding.p_values else None,
                    }
                    for place, (rows, found) in enumerate(
                        zip(finding.claim.comparisons, finding.differences, strict=False)
                    )
                ],
            }
            for group in by_setting(all_results)
            for finding in all_findings(group)
        ],
        "damaged": [str(path) for path in damaged],
    }


def _experiment(results: Results) -> dict[str, Any]:
    rows = []
    for row in results.rows:
        parts = {
            field: {
                name: (found := estimate(row.breakdown(field, name))) and found.mean
                for name in (getattr(row.runs[0], field) if row.runs else ())
            }
            for field in BREAKDOWNS.values()
        }
        layers = [layer.model_dump() for run in row.runs[:1] for layer in run.operations]
        rows.append(_flat_row(results, row) | parts | {"operations": layers, "runs": row.row.runs})
    about = results.experiment.model_dump(include={"id", "study", "title", "command", "profile"})
    table = main_table(results, main_columns(results))
    return about | {
        "data": results.data.model_dump(),
        "rows": rows,
        "notes": [*table.terms, *table.notes, *table.advice],
        "versions": results.runs[0].versions if results.runs else None,
    }
