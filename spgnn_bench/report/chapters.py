"""Putting a report together: the findings first, then the details, then how to repeat it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from spgnn_bench.analysis.naming import distinctions, title_of
from spgnn_bench.analysis.results import Results
from spgnn_bench.analysis.verdicts import Finding, all_findings, by_setting, findings_of
from spgnn_bench.config.variants import built_in
from spgnn_bench.report import breakdowns, notes, tables
from spgnn_bench.report.claims import claims_block
from spgnn_bench.report.document import Block, Chapter, Picture, Table
from spgnn_bench.report.findings import sentences


def in_reading_order(all_results: Sequence[Results]) -> list[list[Results]]:
    """Group the experiments, the last one asked for first. An ablation leads its group."""
    newest = sorted(all_results, key=lambda results: results.asked_for, reverse=True)

    def order(results: Results) -> tuple[bool, bool]:
        ablation = results.experiment.study == "ablation"
        return not results.runs, not (ablation and len(results.rows) >= len(built_in("variants")))

    return [sorted(group, key=order) for group in by_setting(newest)]


def _tables(results: Results, told: Mapping[str, str], brief: bool) -> Iterator[Table]:
    table, experiment = (
        tables.main_table(results, tables.main_columns(results, brief)),
        results.experiment,
    )
    if experiment.id in told:
        table = replace(table, title=f"{table.title} ({told[experiment.id]}; {experiment.id[:8]})")
    yield table
    if results.runs and experiment.epochs:
        yield tables.epochs_table(results)


def findings_chapters(all_results: Sequence[Results], brief: bool) -> list[Chapter]:
    """Return a chapter for each group. If `brief`, only the very first table has every column."""
    told, made = distinctions(all_results), list[Chapter]()
    for group in in_reading_order(all_results):
        findings, short = all_findings(group), brief and bool(made)
        chapter = _findings_chapter(group, findings, told, short, brief)
        if short:
            chapter.lead.clear()
        made.append(chapter)
    return made


def _findings_chapter(
    group: Sequence[Results],
    findings: Sequence[Finding],
    told: Mapping[str, str],
    first_brief: bool,
    rest_brief: bool,
) -> Chapter:
    main, *rest = group
    blocks: list[Block] = [*_tables(main, told, first_brief)]
    if (claims := claims_block(group, findings)).judged:
        blocks.append(claims)
    blocks += (table for results in rest for table in _tables(results, told, rest_brief))
    return Chapter(f"Findings: {notes.setting_of(main)}", blocks, sentences(main, findings))


def outcome_chapters(all_results: Sequence[Results]) -> list[Chapter]:
    """Return what a command prints when its runs are done: its own tables and claims."""
    made = []
    for group in in_reading_order(all_results):
        findings = [finding for results in group for finding in findings_of(results)]
        made.append(_findings_chapter(group, findings, {}, False, False))
    return said_once(made)


def energy_chapters(all_results: Sequence[Results]) -> list[Chapter]:
    return said_once([Chapter("Energy", [*map(tables.energy_table, all_results)])])


def details_chapter(results: Results, layers: bool) -> Chapter:
    measurements = filter(None, [results.measurement, *results.other_measurements])
    blocks: list[Block] = [tables.details_table(results)]
    blocks += (tables.energy_table(results.measured_by(each)) for each in measurements)
    blocks += [breakdowns.shares_table(results), *breakdowns.accuracy_tables(results)]
    blocks += breakdowns.layer_tables(results) if layers else ()
    return Chapter(f"Details: {title_of(results.experiment)}, {results.experiment.id[:8]}", blocks)


def said_once(chapters: Sequence[Chapter]) -> list[Chapter]:
    """Gather all definitions and advice at the end, and drop the notes of the table before."""
    terms: dict[str, None] = {}
    advice: dict[str, None] = {}
    before: list[str] = []
    for chapter in chapters:
        for place, block in enumerate(chapter.blocks):
            if not isinstance(block, Picture):
                terms |= dict.fromkeys(block.terms)
                advice |= dict.fromkeys(block.advice)
                new = block.notes
                if isinstance(block, Table) and block.name:
                    new, before = [note for note in new if note not in before], new
                chapter.blocks[place] = replace(block, notes=new, terms=[], advice=[])
    return [*chapters, Chapter("Definitions", lead=[" ".join(terms)], advice=[*advice])]


def repeat_chapter(all_results: Sequence[Results]) -> Chapter:
    runs = [run for results in all_results for run in results.runs]
    data = (
        f"{r.data.name} ({r.data.format}, fingerprint {r.data.fingerprint})" for r in all_results
    )
    line = f"Data: {notes.joined(data)}."
    if runs:
        software = (", ".join(f"{name} {v}" for name, v in run.versions.items()) for run in runs)
        line += (
            f" Trained on: {notes.joined(f'{run.device}, {run.number_format}' for run in runs)}."
        )
        line += f" Software: {notes.joined(software)}."
    run = {results.experiment.study for results in all_results}
    not_run = ", ".join(name for name in built_in("studies") if name not in run)
    lead = [line, *[f"Studies not run: {not_run}."] * bool(not_run)]
    commands = list(dict.fromkeys(results.experiment.command for results in all_results))
    return Chapter("To repeat this", lead=lead, commands=commands)
