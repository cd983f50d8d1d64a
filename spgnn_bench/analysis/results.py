"""An experiment joined to its runs and its energy measurement."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from spgnn_bench.analysis.joules import Energy, choose_measurement, energy_of, should_use_throttled
from spgnn_bench.analysis.quantities import QUANTITIES
from spgnn_bench.analysis.statistics import ALPHA, Pooled, Repeats, estimate, paired
from spgnn_bench.config import in_proportion
from spgnn_bench.observer import Observer
from spgnn_bench.store.folder import REPAIR, ResultsFolder, read_failure
from spgnn_bench.store.records import DataSummary, Epoch, Experiment, Measurement, Row, Run, Units

MAX_HEAD_HARM = 0.01


def paper_epoch(run: Run, epoch: int) -> Epoch:
    """Return the epoch of a run that stands for one of the paper's 70."""
    return run.history[min(in_proportion(epoch, len(run.history)), len(run.history)) - 1]


@dataclass(frozen=True)
class RowResult:
    row: Row
    runs: list[Run]
    """Empty if a seed failed: the seeds that survived would flatter the row."""
    failures: dict[int, str]
    energy: Energy

    @property
    def status(self) -> str:
        if self.failures:
            return "failed"
        if len(self.runs) == len(self.row.runs):
            return "finished"
        return f"{len(self.runs)} of {len(self.row.runs)} seeds" if self.runs else "unfinished"

    def by_seed(self, value_of: Callable[[Run], float | None]) -> Repeats:
        """Return a value for every seed, or for none: a mean over some would mislead."""
        values = {run.seed: value for run in self.runs if (value := value_of(run)) is not None}
        return values if len(values) == len(self.runs) else {}

    @property
    def uncorrected(self) -> int:
        """For how many seeds its head kept no correction."""
        return sum(bool(run.stages) and not run.stages[-1].kept_epoch for run in self.runs)

    def pooled(self, name: str) -> Pooled | None:
        """Return a metric unit by unit, if every run has it so."""
        tallies = {}
        for run in self.runs:
            if not (units := run.units):
                return None
            tops, bottoms = units.tops, units.bottoms
            if name == "head_gain":
                gains = np.subtract(tops["accuracy"], tops["trunk_accuracy"]).tolist()
                tallies[run.seed] = gains, bottoms["accuracy"]
            elif name in tops:
                tallies[run.seed] = tops[name], bottoms[name]
        return Pooled(tallies) if tallies else None

    def breakdown(self, field: str, name: str) -> Repeats:
        """Return the A of one action, group or joint."""
        return self.by_seed(lambda run: getattr(run, field).get(name))


@dataclass(frozen=True)
class Results:
    experiment: Experiment
    rows: list[RowResult]
    measurement: Measurement | None
    other_measurements: list[Measurement]
    """The newest that covers these rows under each other set of conditions."""
    asked_for: datetime
    folder: ResultsFolder

    @cached_property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def data(self) -> DataSummary:
        # The experiment was written before decoding, so only a run knows of unreadable frames.
        decoded = self.runs[0].data if self.runs else self.experiment.data
        return decoded.model_copy(update={"name": self.experiment.data.name})

    @property
    def seeds(self) -> int:
        """Only the rows of an evaluation can differ in it."""
        return max(len(row.runs) for row in self.experiment.rows)

    @cached_property
    def trained_on_one_device(self) -> bool:
        devices = {(stage.device, stage.card_uuid) for run in self.runs for stage in run.stages}
        return len(devices | {(run.device, run.card_uuid) for run in self.runs}) <= 1

    @cached_property
    def units(self) -> Units | None:
        """What the intervals cover besides seeds."""
        known = self.runs and all(run.units for run in self.runs) and self.one_test_split
        return self.runs[0].units if known else None

    @cached_property
    def one_test_split(self) -> bool:
        """A sweep over a setting of the data may score each row on other frames."""
        data = {(run.data.fingerprint, run.data.frames["test"]) for run in self.runs}
        return len(data) <= 1

    def row(self, label: str) -> RowResult:
        return next(row for row in self.rows if row.row.label == label)

    def repeats(self, row: RowResult, name: str, epoch: int | None = None) -> Repeats:
        if epoch is not None:
            return row.by_seed(lambda run: getattr(paper_epoch(run, epoch), name, None))
        if name not in QUANTITIES or (name == "train_energy_j" and not self.trained_on_one_device):
            return {}
        of_run = QUANTITIES[name].of_run
        if not of_run:
            return row.energy.values.get(name, {})
        by_seed = row.by_seed(of_run)
        return (by_seed and self.units and row.pooled(name)) or by_seed

    def has_learned(self, row: RowResult) -> bool:
        """Tell whether a row clearly beats the mean pose, by a one-sided test at 5%."""
        lead = paired(self.repeats(row, "accuracy"), self.repeats(row, "mean_pose_accuracy"))
        return not lead or lead.mean > (lead.half_width(2 * ALPHA) if lead.count > 1 else 0)

    def head_harm(self, row: RowResult) -> float | None:
        """Return how much A a row's head costs its own trunk, if that is enough to matter."""
        gain = estimate(self.repeats(row, "head_gain"))
        return -gain.mean if gain and -gain.mean > MAX_HEAD_HARM else None

    def measured_by(self, measurement: Measurement | None) -> "Results":
        energies = {}
        if measurement:
            run_ids = [row.row.runs[0] for row in self.rows if row.runs]
            use_throttled = should_use_throttled(measurement, run_ids)
            energies = {id_: energy_of(measurement, id_, use_throttled) for id_ in run_ids}
        rows = [replace(row, energy=energies.get(row.row.runs[0], Energy())) for row in self.rows]
        return replace(self, rows=rows, measurement=measurement)


def gather(folder: ResultsFolder, experiments: Sequence[Experiment]) -> list[Results]:
    load, measurements = cache(folder.run), folder.measurements()
    by_conditions = defaultdict(list)
    for measurement in measurements:
        by_conditions[measurement.conditions].append(measurement)
    gathered = []
    for experiment in experiments:
        rows = []
        for row in experiment.rows:
            failures = {
                seed: failure.partition("\n")[0]
                for seed, run_id in enumerate(row.runs)
                if not load(run_id) and (failure := read_failure(folder.place(Run, run_id)))
            }
            runs = [run for run_id in row.runs if not failures and (run := load(run_id))]
            rows.append(RowResult(row, runs, failures, Energy()))
        first_ids = [row.row.runs[0] for row in rows if row.runs and not row.runs[0].outside]
        chosen = choose_measurement(measurements, first_ids) if first_ids else None
        others = [
            other
            for conditions, alike in by_conditions.items()
            if chosen and conditions != chosen.conditions
            if (other := choose_measurement(alike, first_ids))
        ]
        results = Results(experiment, rows, None, others, folder.last_asked_for(experiment), folder)
        gathered.append(results.measured_by(chosen))
    return gathered


def damage_notes(damaged: dict[Path, str]) -> list[str]:
    return [f"Left out {path}: {cause}. {REPAIR}" for path, cause in damaged.items()]


def load_all(folders: Sequence[ResultsFolder], observer: Observer) -> list[Results]:
    """Join several folders' results. Of one experiment in two, the more finished is kept."""
    kept: dict[str, Results] = {}
    for results in (each for folder in folders for each in load_results(folder, observer)):
        if (twin := kept.setdefault(results.experiment.id, results)) is not results:
            best = kept[results.experiment.id] = max(twin, results, key=lambda x: len(x.runs))
            observer.say(
                f"{twin.folder.root} and {results.folder.root} hold the same "
                f"{results.experiment.study} experiment. That of {best.folder.root} is shown."
            )
    return list(kept.values())


def load_results(folder: ResultsFolder, observer: Observer) -> list[Results]:
    all_results = gather(folder, folder.experiments())
    if not any(row.runs or row.failures for results in all_results for row in results.rows):
        raise folder.nothing_found(
            "There are no finished runs",
            "Run `spgnn-bench ablate` first, or name another folder with --out.",
        )
    for note in damage_notes(folder.damaged):
        observer.say(note)
    return all_results
