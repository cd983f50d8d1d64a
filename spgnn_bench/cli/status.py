"""What `status` prints."""

from collections.abc import Sequence

from spgnn_bench.analysis.naming import date_of, distinctions, title_of
from spgnn_bench.analysis.results import gather
from spgnn_bench.execution.states import slurm_job, slurm_queue, state_of
from spgnn_bench.report.document import Cell, Chapter, Table
from spgnn_bench.store.folder import REPAIR, ResultsFolder


def status_chapter(folders: Sequence[ResultsFolder]) -> Chapter:
    all_results = []
    for folder in folders:
        if not (experiments := folder.experiments()):
            raise folder.nothing_found("Nothing has been run", "Name another folder with --out.")
        all_results += gather(folder, experiments)
    jobs = (
        slurm_job(x.folder, id_)
        for x in all_results
        for row in x.experiment.rows
        for id_ in row.runs
    )
    told, queue = distinctions(all_results), slurm_queue() if any(jobs) else None
    chapter, troubles = Chapter("Status"), list[str]()
    for results in all_results:
        experiment, folder, rows, notes = results.experiment, results.folder, [], []
        for row in experiment.rows:
            for seed, run_id in enumerate(row.runs):
                state = state_of(folder, run_id, experiment.stages.get(run_id, []), queue)
                rows.append([Cell(str(x)) for x in (row.label, seed, run_id, state)])
                notes += [f"{row.label}, seed {seed}: {state.trouble}"] * bool(state.trouble)
        when = told.get(experiment.id, date_of(experiment))
        where = f", in {folder.root}" * (len(folders) > 1)
        title = f"{experiment.id}{where}: {title_of(experiment)}, {experiment.data.name} ({when})"
        chapter.blocks.append(Table(title, ["Row", "Seed", "Run", "State"], rows, notes, True))
        troubles += notes
    chapter.advice += (
        f"Cannot read {path} ({cause}). {REPAIR}"
        for folder in folders
        for path, cause in folder.damaged.items()
        if not any(str(path) in note for note in troubles)
    )
    return chapter
