"""A trained run as the work that is repeated while it is measured. B = clips, T = frames."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spgnn_bench.energy.protocol import Workload
from spgnn_bench.runtime.compiling import WARM_UP_CALLS, compile_all_or_none
from spgnn_bench.runtime.loading import Weights
from spgnn_bench.runtime.onnx import execute_in_integers
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.skipping import Skipper
from spgnn_bench.store.folder import read_tensors

# Other rounding may flip a spike, or tip a joint from one peak to another, but seldom far.
COMPILED_TOLERANCE, MAX_ASTRAY_SHARE = 0.05, 0.1


class Subject:
    def __init__(self, run: Weights, predictor: Predictor, device: torch.device) -> None:
        self.name, self.settings, self.device = run.variant, run.settings, device
        self.predictor = predictor
        self.call: Callable[[Tensor], Tensor] = predictor
        if run.settings.running.int8:
            execute_in_integers(predictor)
        sample = read_tensors(run.place / "sample.safetensors")
        self._sample = {name: torch.from_numpy(x).to(device) for name, x in sample.items()}

    def _repeated(self, name: str, count: int) -> Tensor:
        return self._sample[name][torch.arange(count, device=self.device) % len(self._sample[name])]

    def crops(self, clips: int) -> Tensor:
        return self._repeated("crops", clips)

    def workload(self, clips: int) -> Workload:
        call = (
            self._playing(clips)
            if self.settings.running.skips
            else partial(self.call, self.crops(clips))
        )
        return Workload(call, clips * self.settings.data.clip_frames)

    def _playing(self, streams: int) -> Callable[[], object]:
        """A gate's cost depends on the video, so each stream plays the tape from its own place."""
        frames, length = self.settings.data.clip_frames, len(self._sample["tape.views"])
        hop, skipper = max(length // streams, 1), Skipper(self.predictor, self.settings.data)
        tapes = [
            self._repeated(f"tape.{name}", length + hop * streams + frames)
            .unfold(0, frames, 1)
            .movedim(-1, 1)
            for name in ("crops", "views", "fresh")
        ]
        places, state = itertools.count(0, frames), dict[str, Any]()

        def play() -> object:
            place = next(places) % length
            stored, views, fresh = (tape[place::hop][:streams] for tape in tapes)
            return skipper(stored, views, fresh, state)

        return play


def compile_subjects(clips_by_subject: Mapping[Subject, int], say: Callable[[str], None]) -> bool:
    """Compile all or none, since the rows of a table are measured alike."""
    subjects = list(clips_by_subject)
    if any(subject.settings != subject.settings.as_trained for subject in subjects):
        say("A row that skips frames or runs in int8 cannot be compiled, so none is.")
        return False

    def rehearse(compiled: Sequence[Callable[[Tensor], Tensor]]) -> None:
        for subject, call in zip(subjects, compiled, strict=True):
            crops_BTHW3 = subject.crops(clips_by_subject[subject])
            # A graph is replayed on other crops than it was recorded on.
            for _ in range(WARM_UP_CALLS):
                call(crops_BTHW3.flip(3))
            gap_BTJ3 = (call(crops_BTHW3) - subject.predictor(crops_BTHW3)).abs()
            close_BTJ = gap_BTJ3[..., :2].amax(dim=-1) <= COMPILED_TOLERANCE
            if (astray := 1 - float(close_BTJ.float().mean())) > MAX_ASTRAY_SHARE:
                raise ArithmeticError(f"compiled, {subject.name} moves {astray:.0%} of its joints")

    eager: list[Callable[[Tensor], Tensor]] = [subject.predictor for subject in subjects]
    fast = compile_all_or_none(subjects[0].device, eager, rehearse, say)
    for subject, call in zip(subjects, fast or eager, strict=True):
        subject.call = call
    return bool(fast)
