"""The state of a run, as its files, its locks and SLURM's queue tell it."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from spgnn_bench.errors import UnreadablePathError
from spgnn_bench.execution.locks import is_held
from spgnn_bench.paths import is_file, is_present
from spgnn_bench.store.folder import (
    CHECKPOINT,
    FAILURE,
    REPAIR,
    SLURM_JOB,
    STANDING,
    ResultsFolder,
    read_failure,
    read_progress,
)
from spgnn_bench.store.records import Run, Stage, StageKind

SQUEUE_TIMEOUT_S = 60


class RunState(NamedTuple):
    word: str
    progress: str = ""
    trouble: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.word, self.progress)))


def slurm_job(folder: ResultsFolder, record_id: str, kind: type[Stage] = Run) -> str:
    """Return the job that a run or a stage was last given to, or nothing."""
    path = folder.place(kind, record_id) / SLURM_JOB
    return path.read_text(encoding="utf-8").strip() if is_file(path) else ""


def slurm_queue() -> dict[str, str] | None:
    """Return the state of each job in the queue, or None if the queue cannot be seen.

    submitit asks the accounting database instead, which not every cluster has.
    """
    try:
        listing = subprocess.run(
            ["squeue", "--noheader", "--array", "--format=%i|%T (%r)"],
            capture_output=True, text=True, check=True, timeout=SQUEUE_TIMEOUT_S,
        ).stdout  # fmt: skip
    except (OSError, subprocess.SubprocessError):
        return None
    jobs = (line.strip().partition("|") for line in listing.splitlines())
    return {job: state.removesuffix(" (None)") for job, _, state in jobs}


def state_of(
    folder: ResultsFolder,
    run_id: str,
    stages: Sequence[tuple[StageKind, str]],
    queue: dict[str, str] | None = None,
) -> RunState:
    """A run of format 1 has no `stages`, and is trained in its own folder."""
    if folder.finished(Run, run_id):
        return RunState("finished")
    own = folder.place(Run, run_id)
    for path, cause in folder.damaged.items():
        if path.parent == own:
            return RunState("damaged", trouble=f"cannot read {path} ({cause}). {REPAIR}")
    if failure := read_failure(own):
        return RunState("failed", trouble=f"{failure.splitlines()[0]}. Log: {own / FAILURE}")
    place, kind, done = own, "", ""
    for stage_kind, stage_id in reversed(stages):
        if folder.finished(Stage, stage_id):
            done = f"{stage_kind} finished"
            break
        place, kind = folder.place(Stage, stage_id), f"{stage_kind} "
    try:
        saved = read_progress(place / CHECKPOINT)
    except UnreadablePathError as error:
        return RunState("damaged", trouble=str(error))
    progress = f"{kind}saved at step {saved.step:,} of {saved.steps:,}" if saved else done
    is_locked = is_held(folder, place)
    if is_locked is not False or (queue or {}).get(slurm_job(folder, run_id)) == "RUNNING":
        with suppress(OSError):
            progress = f"{kind}at {(place / STANDING).read_text('utf-8')}"
    if is_locked:
        return RunState("running", progress)
    if is_locked is None and not slurm_job(folder, run_id):
        trouble = f"it may be running: no permission to test {place / '.lock'}"
        return RunState("partial", progress, trouble)
    if not (job := slurm_job(folder, run_id)):
        old = "release 0.1.0 began it. Its best weights so far load by its id" * (not stages)
        return RunState("partial", progress, old) if progress else RunState("to do")
    if queue is None or job in queue:
        return RunState(f"job {job}: {queue[job].lower() if queue else 'submitted'}", progress)
    log = folder.root / "slurm" / f"{job}_0_log.out"
    where = f"Log: {log}" if is_present(log) else f"It never started: see the logs in {log.parent}"
    return RunState("stopped", progress, f"job {job} left the queue unfinished. {where}")
