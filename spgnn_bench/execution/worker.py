"""Taking stages one after another, beside any other processes that share the results folder."""

import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from spgnn_bench.data.overlap import require_no_overlap
from spgnn_bench.data.prepare import PreparedData, decode_data, load_dataset, plan_data
from spgnn_bench.errors import BenchError, RunFailedError
from spgnn_bench.execution.locks import holding
from spgnn_bench.execution.runner import News, Runner
from spgnn_bench.observer import Observer, duration
from spgnn_bench.planning.plan import Job
from spgnn_bench.planning.stages import DataSpec, StageSpec
from spgnn_bench.runtime.device import using
from spgnn_bench.runtime.device_errors import describe_out_of_memory, is_out_of_memory
from spgnn_bench.store.folder import FAILURE, ResultsFolder, read_failure
from spgnn_bench.store.records import Run, Stage

POLL_S = 0.1


def open_job(job: Job, observer: Observer) -> dict[DataSpec, PreparedData]:
    """Prepare a job's data in a process other than the one that planned it."""
    planned = {}
    for spec in job.data:
        planned[spec] = plan_data(load_dataset(spec.path, spec.config), spec.config, job.cache_dir)
        if planned[spec].fingerprint != spec.fingerprint:
            raise BenchError(f"{spec.path} has changed since the command began. Repeat it.")
    return decode_all(planned, observer)


def decode_all(
    planned: Mapping[DataSpec, PreparedData], observer: Observer
) -> dict[DataSpec, PreparedData]:
    """Decode the data to be scored on, and hold it against any that is to be pretrained on."""
    decoded = {spec: decode_data(data, observer) for spec, data in planned.items()}
    for spec, main in [(spec, data) for spec, data in decoded.items() if not spec.for_pretraining]:
        notes, overruled = [*main.dataset.notes], [*main.dataset.overruled]
        for other_spec, other in decoded.items():
            if not other_spec.for_pretraining or other_spec.config.crop_px != spec.config.crop_px:
                continue
            if overlap := require_no_overlap(other, main, spec.config):
                notes, overruled = notes + overlap, [*overruled, "overlap"]
            if checks := other.dataset.overruled:
                notes.append(f"Checks overruled for {other.dataset.name}: {', '.join(checks)}.")
                overruled += checks
        dataset = replace(main.dataset, notes=notes, overruled=[*dict.fromkeys(overruled)])
        decoded[spec] = replace(main, dataset=dataset)
    return decoded


def work(
    job: Job,
    data: Mapping[DataSpec, PreparedData],
    folder: ResultsFolder,
    device: torch.device,
    say: Callable[[str], None],
    tell: Callable[[News], None],
) -> None:
    """Do each stage that is ready and that nobody holds, until all have finished or failed."""
    todo = {spec.id: spec for spec in job.stages}

    def take(spec: StageSpec) -> bool:
        place = folder.place(spec.record, spec.id)
        with holding(folder, place) as ours:
            if ours and not (folder.finished(spec.record, spec.id) or read_failure(place)):
                if failure := spec.parent and read_failure(folder.place(Stage, spec.parent)):
                    folder.write(place / FAILURE, failure.encode())
                else:
                    tell(News(spec.id))
                    with using(device, spec.settings, training=True):
                        _attempt(runner, spec)
        return ours

    with using(device, job.stages[0].settings, training=True):
        runner = Runner(data, device, folder, say, tell)
    while todo:
        ready = (spec for spec in todo.values() if spec.parent not in todo)
        if done := next(filter(take, ready), None):
            del todo[done.id]
            tell(News(done.id, over=True))
            runner.meter.require_card()
        else:
            time.sleep(POLL_S)


def _attempt(runner: Runner, spec: StageSpec) -> None:
    started_s = time.monotonic()
    try:
        record = runner.complete(spec)
    except Exception as error:
        if isinstance(error, BenchError) and not isinstance(error, RunFailedError):
            raise
        runner.meter.require_card()
        # After a sticky CUDA error this raises, so the command ends and no stage is marked failed.
        runner.meter.synchronize()
        cause = _cause(error, runner.device, spec)
        log = f"{cause}\n\n{traceback.format_exc()}".encode()
        runner.folder.write(runner.folder.place(spec.record, spec.id) / FAILURE, log)
        runner.say(f"{spec} failed: {cause}.")
    else:
        runner.say(f"{spec}: {_outcome(record)}, in {duration(time.monotonic() - started_s)}.")


def _outcome(record: Stage) -> str:
    if isinstance(record, Run):
        return f"A = {record.test['accuracy']:.3f}"
    if not (epoch := record.stages[-1].kept_epoch):
        return "kept no correction"
    accuracy = record.kept.val_accuracy
    return f"kept epoch {epoch}" + ("" if accuracy is None else f", validation A {accuracy:.3f}")


def _cause(error: Exception, device: torch.device, spec: StageSpec) -> str:
    if isinstance(error, RunFailedError):
        return str(error)
    if is_out_of_memory(error):
        return describe_out_of_memory(error, device, spec.settings, training=True)
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}. `spgnn-bench status` names its log"
