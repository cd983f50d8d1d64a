"""Energy rounds over trained networks, and their record."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from spgnn_bench.config import NumberFormat, RuntimeConfig
from spgnn_bench.energy.batch import BatchChoice, BatchSearch
from spgnn_bench.energy.meter import Meter
from spgnn_bench.energy.protocol import Workload, measure_rounds
from spgnn_bench.errors import BenchError
from spgnn_bench.evaluation.subjects import Subject, compile_subjects
from spgnn_bench.observer import Observer
from spgnn_bench.runtime.device import card_uuid, device_name, open_meter, using, versions
from spgnn_bench.runtime.device_errors import is_batch_too_large
from spgnn_bench.runtime.loading import Weights
from spgnn_bench.runtime.onnx import why_no_int8
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.store.records import Conditions, Measurement, Window

# Long windows are for the sake of a sensor's slow ticks. A clock needs none.
TIMING_WINDOW_S = 0.25


def measure_runs(
    folder: ResultsFolder,
    runs: Sequence[Weights],
    device: torch.device,
    number_formats: Mapping[str, NumberFormat],
    batch_clips: int | None,
    runtime: RuntimeConfig,
    plugin_folders: Mapping[str, Path | None],
    observer: Observer,
) -> Measurement:
    """Measure some runs, under the same conditions, and save the record.

    Without `batch_clips`, each run is measured at its own fastest batch.
    """
    settings = runs[0].settings
    with using(device, settings.model_copy(update={"runtime": runtime})):
        meter = open_meter(device)
        if not meter.main_sensor:
            short_s = min(runtime.energy_window_s, TIMING_WINDOW_S)
            runtime = runtime.model_copy(update={"energy_window_s": short_s})
        reason = why_no_int8(device.type)
        left_out = {run.id: reason for run in runs if reason and run.settings.running.int8}
        if left_out:
            observer.say(f"Not measured: {reason}.")
        subjects = {
            run.id: Subject(
                run, run.load(number_formats[run.id], device, plugin_folders[run.id]), device
            )
            for run in runs
            if run.id not in left_out
        }

        with torch.inference_mode():
            with observer.task("Choosing the batches", None):
                batches, compiled = _choose_batches(subjects, meter, batch_clips, runtime, observer)
            lengths = {run.settings.data.clip_frames for run in runs}
            length = lengths.pop() if len(lengths) == 1 else 0
            number_format = " or ".join(sorted({number_formats[run.id] for run in runs}))
            conditions = describe(device, meter, batch_clips or 0, length, number_format, compiled)
            workloads = {
                run_id: subject.workload(batches[run_id].clips)
                for run_id, subject in subjects.items()
            }
            return take_measurement(
                meter,
                workloads,
                conditions,
                runtime,
                observer,
                folder,
                batch_clips={run_id: batch.clips for run_id, batch in batches.items()},
                launch_bound=[run_id for run_id, batch in batches.items() if batch.is_launch_bound],
                left_out=left_out,
            )


def _choose_batches(
    subjects: Mapping[str, Subject],
    meter: Meter,
    fixed_clips: int | None,
    runtime: RuntimeConfig,
    observer: Observer,
) -> tuple[dict[str, BatchChoice], bool]:
    """Return each run's batch, and whether the runs have been compiled for those batches."""
    searches = {
        run_id: BatchSearch(meter, subject.workload, is_batch_too_large)
        for run_id, subject in subjects.items()
    }
    batches = {
        run_id: search.check_fixed_batch(fixed_clips)
        if fixed_clips
        else search.find_fastest_batch()
        for run_id, search in searches.items()
    }
    clips_by_subject = {subject: batches[run_id].clips for run_id, subject in subjects.items()}
    if runtime.compile != "on" or not compile_subjects(clips_by_subject, observer.say):
        return batches, False
    rechecked = {
        run_id: search.check_fixed_batch(batches[run_id].clips)
        for run_id, search in searches.items()
    }
    return rechecked, True


def describe(
    device: torch.device,
    meter: Meter,
    batch_clips: int,
    clip_frames: int,
    number_format: str,
    compiled: bool,
) -> Conditions:
    return Conditions(
        device_type=device.type,
        device=device_name(device),
        card_uuid=card_uuid(device),
        power_limit_w=meter.main_sensor.limit_w if meter.main_sensor else None,
        batch_clips=batch_clips,
        clip_frames=clip_frames,
        number_format=number_format,
        compiled=compiled,
    )


def take_measurement(
    meter: Meter,
    workloads: Mapping[str, Workload],
    conditions: Conditions,
    runtime: RuntimeConfig,
    observer: Observer,
    folder: ResultsFolder | None = None,
    **about: Any,
) -> Measurement:
    """Follow the protocol. Given a folder, save the windows there, even if the card then fails."""
    rounds, window_s = runtime.energy_rounds, runtime.energy_window_s
    sensor = meter.main_sensor
    facts: dict[str, str | float | None]
    facts = sensor.facts() if sensor else {"absent": str(meter.absent[meter.source])}
    windows: list[Window] = []
    failure = None
    try:
        with observer.task("Measuring", rounds * len(workloads)) as advance:
            for window in measure_rounds(meter, workloads, rounds, window_s):
                retried = bool(windows) and (window.run, window.round) == (
                    windows[-1].run,
                    windows[-1].round,
                )
                advance(window.run is not None and not retried)
                windows.append(window)
    except BenchError as error:
        failure = error
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        failure = BenchError(
            f"Measuring stopped: {cause}. Trained runs are kept. "
            "Check the device with `spgnn-bench doctor`, or try a smaller --batch."
        )
    measurement = Measurement(
        id=uuid.uuid4().hex[:16],
        conditions=conditions,
        sensors=facts,
        versions=versions(),
        rounds=rounds,
        window_s=window_s,
        runs=list(workloads),
        **about,
        idle=[window for window in windows if window.run is None],
        windows=[window for window in windows if window.run is not None],
    )
    if folder and measurement.windows:
        folder.save(measurement)
    if failure:
        raise failure
    return measurement
