"""Removing experiments and runs, with the stages that nothing else needs."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from spgnn_bench.analysis.naming import date_of, title_of
from spgnn_bench.analysis.results import gather
from spgnn_bench.errors import InputError
from spgnn_bench.execution.locks import holding
from spgnn_bench.execution.states import slurm_job, slurm_queue
from spgnn_bench.paths import check_readable, is_directory, is_present, list_directory
from spgnn_bench.report.build import MIN_ID_CHARACTERS
from spgnn_bench.report.flat import csv_showing, write_csv
from spgnn_bench.store.folder import RECORD, REPAIR, ResultsFolder
from spgnn_bench.store.records import Experiment, Run, Stage


@dataclass(frozen=True)
class Removal:
    folder: ResultsFolder
    experiments: list[Experiment]
    runs: dict[str, str]
    """By id, each one's row and seed."""
    stages: list[str]
    kept_runs: int
    kept_stages: int
    """Of those that the named ones use, so many are needed by others."""

    @property
    def places(self) -> list[Path]:
        kinds: list[tuple[type[Stage], str]] = [
            *((Run, x) for x in self.runs),
            *((Stage, x) for x in self.stages),
        ]
        return list(filter(is_present, (self.folder.place(kind, id_) for kind, id_ in kinds)))

    def lines(self) -> list[str]:
        size = sum(file.stat().st_size for place in self.places for file in place.rglob("*"))
        return [
            f"From {self.folder.root}, this removes {size / 1e6:,.1f} MB:",
            *(
                f"  experiment {x.id}: {title_of(x)}, {x.data.name}, {date_of(x)}"
                for x in self.experiments
            ),
            *(f"  run {run_id}: {about}" for run_id, about in self.runs.items()),
            f"  trained stages: {len(self.stages)}",
            f"Kept, since others need them: {self.kept_runs} runs, {self.kept_stages} stages.",
        ]

    def carry_out(self) -> None:
        folder = self.folder
        with folder.writing(), ExitStack() as locks:
            for place in self.places:
                if not locks.enter_context(holding(folder, place)):
                    raise InputError(f"{place} is being trained. Stop that command first.")
            # The records go first, so that a kill leaves nothing that passes for whole.
            for experiment in self.experiments:
                figures = folder.root.glob(f"figures/*-{experiment.id[:8]}-*.p[nd][gf]")
                for path in filter(None, (csv_showing(folder, experiment), *figures)):
                    path.unlink()
                folder.forget(experiment.id)
            places = self.places
            for place in places:
                (place / RECORD).unlink(missing_ok=True)
        with folder.writing():
            for place in places:
                shutil.rmtree(place)
        studies = {experiment.study for experiment in self.experiments}
        latest = {x.study: x for x in sorted(folder.experiments(), key=folder.last_asked_for)}
        shown = [x for x in folder.experiments() if csv_showing(folder, x)]
        shown += (latest[study] for study in (studies & latest.keys()) - {x.study for x in shown})
        for results in gather(folder, shown):
            write_csv(folder, results)


def plan_removal(folder: ResultsFolder, names: Sequence[str]) -> Removal:
    """Each name is the id of an experiment or a run, or its start."""
    experiments = {each.id: each for each in folder.experiments()}
    for path in folder.damaged:
        raise InputError(f"Cannot tell what {path} needs, since it cannot be read. {REPAIR}")
    run_directories = filter(is_directory, list_directory(folder.root / "runs"))
    about = {directory.name: "in no experiment" for directory in run_directories} | {
        run_id: f"{row.label}, seed {seed}"
        for experiment in experiments.values()
        for row in experiment.rows
        for seed, run_id in enumerate(row.runs)
    }
    named = {_meant(name, [*experiments, *about], folder) for name in names}
    going = [experiment for id_, experiment in experiments.items() if id_ in named]
    staying = [experiment for id_, experiment in experiments.items() if id_ not in named]
    used = _runs_in(going) | (named & about.keys())
    runs = used - (_runs_in(staying) - named)
    if queued := {slurm_job(folder, run_id) for run_id in runs} - {""}:
        for job in queued & (slurm_queue() or {}).keys():
            raise InputError(f"Job {job} is still to train one of these runs. Cancel it first.")

    def stages_of(run_ids: set[str]) -> set[str]:
        planned = (
            each.stages.get(run_id, ()) for each in experiments.values() for run_id in run_ids
        )
        for run_id in run_ids:
            check_readable(folder.place(Run, run_id) / RECORD)
        recorded = (
            run.stages for run_id in run_ids if (run := folder.run(run_id)) and not run.trained_on
        )
        return {id_ for own in planned for _, id_ in own} | {x.id for own in recorded for x in own}

    stages = stages_of(runs) - stages_of(about.keys() - runs)
    return Removal(
        folder,
        going,
        {run_id: text for run_id, text in about.items() if run_id in runs},
        sorted(id_ for id_ in stages if is_present(folder.place(Stage, id_))),
        len(used - runs),
        len(stages_of(used) - stages),
    )


def _runs_in(experiments: Sequence[Experiment]) -> set[str]:
    return {run_id for each in experiments for row in each.rows for run_id in row.runs}


def _meant(name: str, ids: Sequence[str], folder: ResultsFolder) -> str:
    fitting = [id_ for id_ in ids if id_.startswith(name) and len(name) >= MIN_ID_CHARACTERS]
    if len(fitting) != 1:
        cause = f"fits {', '.join(fitting)}" if fitting else "is no experiment's or run's id"
        raise InputError(f"In {folder.root}, '{name}' {cause}. `spgnn-bench status` lists the ids.")
    return fitting[0]
