"""The pretend card with the scripted sensor: launches and arithmetic take time and power."""

from contextlib import contextmanager

import torch

from spgnn_bench.energy.meter import Meter
from spgnn_bench.evaluation.subjects import Subject
from tests.fake_nvml import FakeCard
from tests.pretend_card import pretend_card

LAUNCH_S, FLOPS_A_SECOND = 7e-6, 1e10
IDLE_W, LAUNCHING_W, BUSY_W = 20, 100, 250


@contextmanager
def scripted_gpu(monkeypatch, **about):
    """`busy_w` gives a row its own power, and `flops` gains its arithmetic for a frame."""
    card = FakeCard(monkeypatch, lambda _: card.load_w)
    card.load_w, card.busy_w, card.flops, card.most_clips = IDLE_W, {}, {}, 64
    card.running_row = None
    workload = Subject.workload

    def scripted(subject, clips):
        if clips > card.most_clips:
            raise torch.OutOfMemoryError("CUDA out of memory")
        real, (launches, flops) = workload(subject, clips), (log.launches, log.flops)
        # The network runs once, and its cost is then replayed.
        real.call()
        launches, flops = log.launches - launches, log.flops - flops
        card.flops[subject.name] = flops / real.frames
        busy_w = card.busy_w.get(subject.name, BUSY_W)
        costs = [(LAUNCHING_W, launches * LAUNCH_S), (busy_w, flops / FLOPS_A_SECOND)]

        def call():
            card.running_row = subject.name
            for card.load_w, seconds in costs:
                card.clock.sleep(seconds)
            card.load_w = IDLE_W

        return real._replace(call=call)

    monkeypatch.setattr(Subject, "workload", scripted)
    monkeypatch.setattr("spgnn_bench.runtime.device.Meter", lambda *x: Meter(*x, clock=card.clock))
    with pretend_card(**about) as log:
        card.log = log
        yield card
