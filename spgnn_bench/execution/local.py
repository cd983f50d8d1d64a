"""Carrying out a plan on this machine: cache, train, measure."""

from collections.abc import Sequence

import torch

from spgnn_bench.execution.measuring import measure_if_needed
from spgnn_bench.execution.pace import Pace, work_in
from spgnn_bench.execution.preparing import begin
from spgnn_bench.execution.processes import helping, worker_devices
from spgnn_bench.execution.room import memory_bytes, require_room, streaming_note
from spgnn_bench.execution.worker import decode_all, work
from spgnn_bench.observer import Observer
from spgnn_bench.planning.plan import Plan


def carry_out(plan: Plan, devices: Sequence[torch.device], observer: Observer) -> None:
    """The caller must hold the lock of the first device."""
    job, data = plan.job.of(plan.pending()), {}
    if job.stages:
        require_room(plan, job.stages)
        if note := streaming_note(plan, memory_bytes()):
            observer.say(note)
        data = decode_all(plan.data, observer)
        for note in data[job.data[0]].dataset.notes[len(plan.experiments[0].data.notes) :]:
            observer.say(note)
    begin(plan, job.stages)
    if job.stages:
        own, *others = worker_devices(devices, job)
        amounts = [work_in(spec, plan.experiments[0].data.frames["test"]) for spec in job.stages]
        with observer.task("Training", sum(amounts)) as advance:
            tell = Pace(job.stages, amounts, 1 + len(others), observer, advance).tell
            with helping(job, others, observer.say, tell):
                work(job, data, plan.folder, own, observer.say, tell)
    measure_if_needed(plan.folder, plan.experiments, plan.job.runs, devices[0], observer)
