"""What to measure: after training, on request, or for a callable of the user's own."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from spgnn_bench.analysis.joules import choose_measurement, energy_of
from spgnn_bench.analysis.quantities import ENERGY
from spgnn_bench.analysis.results import Results, load_results
from spgnn_bench.analysis.statistics import estimate
from spgnn_bench.config import RuntimeConfig
from spgnn_bench.energy.batch import MAX_BATCH_CLIPS
from spgnn_bench.energy.protocol import Workload
from spgnn_bench.errors import InputError
from spgnn_bench.evaluation.rounds import describe, measure_runs, take_measurement
from spgnn_bench.execution.locks import holding_card
from spgnn_bench.observer import Observer
from spgnn_bench.planning.stages import StageSpec
from spgnn_bench.runtime.device import card_uuid, choose_device, choose_number_format, open_meter
from spgnn_bench.runtime.loading import Weights
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.store.records import Experiment, Run


def _first_seeds(experiments: Iterable[Experiment]) -> list[str]:
    """One seed stands for a row, since dense kernels do the same work whatever the weights."""
    return [*dict.fromkeys(row.runs[0] for experiment in experiments for row in experiment.rows)]


def _loadable(
    folder: ResultsFolder, all_results: Sequence[Results], plugins: Path | None, observer: Observer
) -> dict[str, Weights]:
    """Pass over, by name, the runs whose files are damaged or whose plug-ins have been edited."""
    usable, errors = {}, []
    for run in measured_runs(folder, (results.experiment for results in all_results)):
        try:
            run.load_plugins(plugins)
            for name in ("weights", "sample"):
                folder.tensors(run.id, name)
            usable[run.id] = run
        except InputError as error:
            errors.append(error)
    if errors and not usable:
        raise errors[0]
    for fault in errors:
        observer.say(f"Not measured: {fault}")
    return usable


def measured_runs(folder: ResultsFolder, experiments: Iterable[Experiment]) -> list[Weights]:
    runs = (run for run_id in _first_seeds(experiments) if (run := folder.run(run_id)))
    return [Weights.of(run, folder.place(Run, run.id)) for run in runs if not run.outside]


def measure_if_needed(
    folder: ResultsFolder,
    experiments: Sequence[Experiment],
    specs: Sequence[StageSpec],
    device: torch.device,
    observer: Observer,
) -> None:
    """Measure the tables that have no joules yet or, without a sensor, no speed."""
    runtime, meter = specs[0].settings.runtime, open_meter(device)
    if not (has_sensor := bool(meter.main_sensor)):
        observer.say(f"Energy is not measured: {meter.absent[meter.source]}.")
    known, folders = folder.measurements(), {spec.id: spec.plugin_folder for spec in specs}

    def lacking(experiment: Experiment) -> bool:
        ids = [run.id for run in measured_runs(folder, [experiment])]
        found = choose_measurement(known, ids, with_joules=has_sensor)
        return bool(ids) and not (
            found and {*ids} <= {*found.left_out, *(x.run for x in found.windows)}
        )

    runs = measured_runs(folder, filter(lacking, experiments))
    if runs and runtime.energy_rounds:
        formats = {spec.id: spec.number_format for spec in specs}
        measure_runs(folder, runs, device, formats, None, runtime, folders, observer)


def measure_folder(
    folder: ResultsFolder,
    device_name: str,
    batch_clips: int | None,
    runtime: RuntimeConfig,
    plugin_folder: Path | None,
    observer: Observer,
) -> list[Results]:
    """Measure every table. Those with like clips and number formats share their rounds."""
    if batch_clips is not None and not 1 <= batch_clips <= MAX_BATCH_CLIPS:
        raise InputError(f"--batch is {batch_clips}. Give 1 to {MAX_BATCH_CLIPS:,} clips.")
    _require_rounds(runtime)
    all_results = load_results(folder, observer)
    usable = _loadable(folder, all_results, plugin_folder, observer)
    groups: dict[tuple[frozenset[int], bool], list[Results]] = {}
    for results in all_results:
        if runs := [usable[id_] for id_ in _first_seeds([results.experiment]) if id_ in usable]:
            lengths = frozenset(run.settings.data.clip_frames for run in runs)
            # Where the number format is what was swept, each row keeps its own.
            swept = (
                len({run.settings.runtime.dtype for run in runs}) > 1 and runtime.dtype == "auto"
            )
            groups.setdefault((lengths, swept), []).append(results)
    if not groups:
        raise InputError(f"No run in {folder.root} has finished. See `spgnn-bench status`.")
    device = choose_device(device_name)
    folder.require_writable()
    meter, number_format = open_meter(device), choose_number_format(runtime.dtype, device)
    if not meter.main_sensor:
        observer.say(f"Energy is not measured: {meter.absent[meter.source]}. Timing only.")
    measured = []
    with holding_card(card_uuid(device), observer):
        for (_, swept), group in groups.items():
            ids = _first_seeds(results.experiment for results in group)
            runs = [usable[id_] for id_ in ids if id_ in usable]
            folders = dict.fromkeys(ids, plugin_folder)
            formats = {
                run.id: choose_number_format(run.settings.runtime.dtype, device)
                if swept
                else number_format
                for run in runs
            }
            new = measure_runs(
                folder, runs, device, formats, batch_clips, runtime, folders, observer
            )
            measured += [results.measured_by(new) for results in group]
    return measured


def measure_call(
    call: Callable[[], object], frames: int, device_name: str, runtime: RuntimeConfig
) -> dict[str, Any]:
    _require_rounds(runtime)
    if frames < 1:
        raise InputError(f"frames is {frames}. Give the number that one call processes.")
    device, observer = choose_device(device_name), Observer()
    with holding_card(card_uuid(device), observer):
        meter = open_meter(device)
        conditions = describe(device, meter, 1, frames, "the caller's", compiled=False)
        workloads = {"call": Workload(call, frames)}
        energy = energy_of(
            take_measurement(meter, workloads, conditions, runtime, observer), "call"
        )
    figures: dict[str, Any] = {"device": conditions.device, "remarks": sorted(energy.remarks)}
    for name in ENERGY:
        found = estimate(energy.values.get(name, {}))
        figures |= {name: found and found.mean, f"{name}_ci95": found and found.ci95}
    return figures


def _require_rounds(runtime: RuntimeConfig) -> None:
    if not runtime.energy_rounds:
        raise InputError("There is nothing to measure in 0 rounds. Give 1 or more.")
