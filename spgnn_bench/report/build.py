"""The report on some results folders, or one table of it, in any format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spgnn_bench.analysis.naming import distinctions
from spgnn_bench.analysis.quantities import QUANTITIES
from spgnn_bench.analysis.results import Results, damage_notes, load_all
from spgnn_bench.errors import InputError, unknown
from spgnn_bench.observer import Observer
from spgnn_bench.report import chapters, flat, tables
from spgnn_bench.report.document import Chapter, Table
from spgnn_bench.report.formats import latex, markdown, terminal
from spgnn_bench.store.folder import ResultsFolder

FORMATS = ("terminal", "markdown", "latex", "csv", "json", "html")
MIN_ID_CHARACTERS = 4


@dataclass(frozen=True, kw_only=True)
class Wanted:
    experiment: str | None = None
    columns: Sequence[str] = ()
    details: bool | None = None
    """By default, everywhere but in a terminal."""
    figures: bool | None = None
    """By default, for the formats that are printed."""
    layers: bool = False


def build_report(
    folders: Sequence[ResultsFolder],
    format: str,
    wanted: Wanted,
    observer: Observer,
    screen: terminal.Screen = terminal.PIPE,
) -> str:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    for name in set(wanted.columns) - QUANTITIES.keys():
        raise unknown("column", name, QUANTITIES)
    all_results = load_all(folders, observer)
    if wanted.experiment is not None:
        all_results = [_chosen(all_results, wanted.experiment, observer)]
    damaged = {path: cause for folder in folders for path, cause in folder.damaged.items()}
    if format in ("csv", "json"):
        if wanted.figures:
            _whole(all_results, folders[0], format, wanted, observer)
        if format == "csv":
            return flat.to_csv(all_results, wanted.columns)
        return json.dumps(flat.to_data(all_results, damaged), indent=1) + "\n"
    if wanted.experiment is not None or wanted.columns:
        pasted = [_by_itself(results, wanted.columns, observer) for results in all_results]
        if format == "latex":
            return latex.fragment(pasted)
        parts = [Chapter("", [*pasted])]
    else:
        parts = _whole(all_results, folders[0], format, wanted, observer)
        parts[-1].advice += damage_notes(damaged)
    if format == "html":
        from spgnn_bench.report.formats import html  # Jinja is slow to import.

        return html.render(parts)
    if format == "terminal":
        return terminal.render(parts, screen)
    return (latex if format == "latex" else markdown).render(parts)


def _whole(
    all_results: Sequence[Results],
    folder: ResultsFolder,
    format: str,
    wanted: Wanted,
    observer: Observer,
) -> list[Chapter]:
    brief = not wanted.layers and (
        format == "terminal" if wanted.details is None else not wanted.details
    )
    findings = chapters.findings_chapters(all_results, brief)
    shown = [x for group in chapters.in_reading_order(all_results) for x in group if x.runs]
    details = [chapters.details_chapter(results, wanted.layers) for results in shown if not brief]
    if format in ("html", "latex") if wanted.figures is None else wanted.figures:
        from spgnn_bench.report.figures import illustrate  # Matplotlib is slow to import.

        illustrate(findings, details, shown, folder, observer)
    parts = [*chapters.said_once([*findings, *details]), chapters.repeat_chapter(all_results)]
    parts[-1].advice += ["`--details` adds scores by action and joint, and more."] * brief
    return parts


def _chosen(all_results: Sequence[Results], name: str, observer: Observer) -> Results:
    """Take a study's name, for the last of its commands, or the start of an experiment's id."""
    by_id = len(name) >= MIN_ID_CHARACTERS
    fitting = [x for x in all_results if x.experiment.study == name] or [
        x for x in all_results if by_id and x.experiment.id.startswith(name)
    ]
    if not fitting:
        known = sorted({results.experiment.study for results in all_results})
        raise InputError(f"{unknown('experiment', name, known)} An experiment's id will do too.")
    last = max(fitting, key=lambda results: results.asked_for)
    for experiment_id, told in distinctions(fitting).items():
        verb = "Showing" if experiment_id == last.experiment.id else "Not showing"
        observer.say(f"{verb} {experiment_id[:8]} ({told}).")
    return last


def _by_itself(results: Results, columns: Sequence[str], observer: Observer) -> Table:
    """Return a table that can be pasted, with its definitions under it."""
    for name in columns:
        if not any(results.repeats(row, name) for row in results.rows):
            observer.say(f"No row of {results.experiment.study} has {name}, so it is left out.")
    table = tables.main_table(results, columns or tables.main_columns(results))
    for line in table.advice:
        observer.say(line)
    return replace(table, notes=[" ".join(table.terms), *table.notes], terms=[], advice=[])
