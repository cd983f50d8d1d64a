"""Sending a plan to SLURM: a job for the cache, an array of stages, and a job for the joules."""

import math
import shutil
import signal
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from spgnn_bench.analysis.results import gather
from spgnn_bench.errors import BenchError, InputError, StoppedError
from spgnn_bench.execution.locks import holding_card
from spgnn_bench.execution.measuring import measure_if_needed
from spgnn_bench.execution.preparing import begin
from spgnn_bench.execution.room import WORKING_BYTES, require_room, streaming_note
from spgnn_bench.execution.states import slurm_job, slurm_queue
from spgnn_bench.execution.worker import open_job, work
from spgnn_bench.observer import Observer
from spgnn_bench.packages import require_packages
from spgnn_bench.planning.options import SlurmOptions
from spgnn_bench.planning.plan import Job, Plan
from spgnn_bench.planning.stages import StageSpec
from spgnn_bench.report.flat import write_csv
from spgnn_bench.runtime.crop_feed import READERS
from spgnn_bench.runtime.device import card_uuid, choose_device, choose_number_format
from spgnn_bench.store.folder import FAILURE, SLURM_JOB, ResultsFolder, read_failure
from spgnn_bench.store.records import Run, Stage

MAX_TIMEOUTS = 100
WARNING_S = 120
# The threads that read crops, the training loop, and the energy sampler.
RECOMMENDED_CPUS = READERS + 2


class _Log(Observer):
    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


def _device_for(spec: StageSpec) -> torch.device:
    """Take the device that the login node planned for. There is no falling back."""
    device = choose_device(spec.device_type)
    choose_number_format(spec.number_format, device)
    return device


@dataclass(frozen=True)
class _Task:
    """One SLURM job. It travels as JSON, so that it means the same when it is requeued."""

    kind: str
    job_json: str
    experiments: tuple[str, ...] = ()

    def __call__(self) -> None:
        job, log = Job.model_validate_json(self.job_json), _Log()
        folder = ResultsFolder(job.out)
        # submitit ignores SIGTERM, and would sit out the grace period of a pre-emption.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            self._do(job, folder, log)
        except StoppedError as stop:
            # The checkpoint is written. At a time limit's warning, submitit now requeues the job.
            signal.raise_signal(stop.signal_number)
        except Exception as error:  # Whatever ends a job, `status` must be able to say why.
            if not isinstance(error, BenchError):
                traceback.print_exc()
            cause = str(error) if isinstance(error, BenchError) else repr(error)
            for spec in job.runs if self.kind != "measure" else ():
                if not folder.finished(Run, spec.id):
                    folder.write(folder.place(Run, spec.id) / FAILURE, cause.rstrip(".").encode())
            sys.exit(cause)

    def _do(self, job: Job, folder: ResultsFolder, log: Observer) -> None:
        if self.kind == "cache":
            open_job(job, log)
            return
        device = _device_for(job.runs[0])
        with holding_card(card_uuid(device), log):
            if self.kind == "train":
                work(job, open_job(job, log), folder, device, log.say, lambda _: None)
                if any(read_failure(folder.place(Run, spec.id)) for spec in job.runs):
                    sys.exit(1)
            else:
                experiments = [
                    found for id_ in self.experiments if (found := folder.experiment(id_))
                ]
                measure_if_needed(folder, experiments, job.runs, device, log)
                for results in gather(folder, experiments):
                    write_csv(folder, results)

    def checkpoint(self) -> Any:
        """Tell submitit to requeue this same task, which resumes from its own checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _families(stages: Sequence[StageSpec]) -> list[list[StageSpec]]:
    """Group each stage that waits for no other with all that descend from it. Each is one job."""
    family_of: dict[str, list[StageSpec]] = {}
    for spec in stages:
        family_of[spec.id] = family_of.get(spec.parent or "", [])
        family_of[spec.id].append(spec)
    return list({family[0].id: family for family in family_of.values()}.values())


def describe_default_resources(plan: Plan, options: SlurmOptions) -> str | None:
    """Warn of each resource that is left to the cluster, whose limits a request could exceed."""
    cache_bytes = max(data.cache.size_bytes for data in plan.data.values())
    flags = []
    if options.memory is None:
        flags.append(f"--memory {math.ceil((cache_bytes + WORKING_BYTES) / 2**30)}G")
    if options.cpus is None:
        flags.append(f"--cpus {RECOMMENDED_CPUS}")
    if not flags:
        return None
    return (
        "Warning: the jobs get the cluster's defaults, often one core and a few GB. With those "
        f"they wait on the disk, or are killed. Add {' '.join(flags)}."
    )


def require_slurm() -> None:
    require_packages("--slurm", "submitit")
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("--slurm needs sbatch and srun, which are not here. Use a login node.")


def submit(plan: Plan, options: SlurmOptions, observer: Observer) -> None:
    """Submit the runs that are neither finished nor in the queue, and return at once."""
    import submitit

    folder, queue = plan.folder, slurm_queue()
    if queue is None:
        raise BenchError("squeue does not answer, so nothing was submitted. Try again later.")
    if "%" in str(plan.job.out):
        raise InputError(
            f"SLURM reads the % in {plan.job.out} as a pattern for its logs. Change --out."
        )
    pending = plan.job.of(plan.pending())
    queued = {run.id: job for run in pending.runs if (job := slurm_job(folder, run.id)) in queue}
    if queued:
        observer.say(f"{len(queued)} runs are in the queue already.")
    new = pending.of(plan.pending([run for run in pending.runs if run.id not in queued]))
    require_room(plan, new.stages)
    if note := streaming_note(plan, options.memory_bytes):
        observer.say(note)
    if new.stages and (warning := describe_default_resources(plan, options)):
        observer.say(warning)
    # A stage that an earlier job will train is waited for in the queue, and not on a GPU.
    shared = {slurm_job(folder, spec.id, Stage) for spec in new.stages} & queue.keys()
    begin(plan, new.stages)
    if not new.stages:
        return

    def task(kind: str, stages: list[StageSpec]) -> _Task:
        return _Task(kind, new.of(stages).model_dump_json(), tuple(e.id for e in plan.experiments))

    def executor(name: str, after: str | None, gpus: bool) -> submitit.SlurmExecutor:
        made = submitit.SlurmExecutor(plan.job.out / "slurm", max_num_timeout=MAX_TIMEOUTS)
        made.update_parameters(
            job_name=f"spgnn-{name}",
            partition=options.partition,
            account=options.account,
            time=options.minutes,
            cpus_per_task=options.cpus,
            mem=options.memory,
            gres=f"gpu:{options.gpus}" if gpus and new.runs[0].device_type == "cuda" else None,
            dependency=after,
            signal_delay_s=min(WARNING_S, options.minutes * 15),
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters={"requeue": True, "kill-on-invalid-dep": "yes"},
        )
        return made

    try:
        cache = executor("cache", None, gpus=False).submit(task("cache", new.stages))
        families = _families(new.stages)
        after = ",".join([f"afterok:{cache.job_id}", *(f"afterany:{job}" for job in shared)])
        array = executor("train", after, gpus=True).submit_array(
            [task("train", family) for family in families]
        )
        for family, own in zip(families, array, strict=True):
            for spec in family:
                folder.write(folder.place(spec.record, spec.id) / SLURM_JOB, own.job_id.encode())
        waited_for = {job.partition("_")[0] for job in (array[0].job_id, *queued.values())}
        after = ":".join(["afterany", *sorted(waited_for)])
        executor("measure", after, gpus=True).submit(task("measure", plan.job.runs))
    except submitit.core.utils.FailedJobError as error:
        raise InputError(
            f"SLURM refused the job: {' '.join(str(error).split())}. "
            "Check --partition, --account, --time and --gpus."
        ) from error
    observer.say(f"Submitted {len(new.runs)} runs as job {array[0].job_id.partition('_')[0]}.")
