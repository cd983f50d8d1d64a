"""Adding up the progress of all workers, for the display and for an estimate of the time."""

import math
import threading
import time
from collections.abc import Callable, Sequence

from spgnn_bench.execution.runner import News, standing
from spgnn_bench.observer import Observer, duration
from spgnn_bench.planning.stages import StageSpec

# The time estimate is made from at least this many steps, between two that the device finished.
ESTIMATE_STEPS = 8
# A head's step, and a frame that is only looked at, as shares of a trunk's step and of its frames.
HEAD_STEP, LOOK = 0.1, 0.3


def work_in(spec: StageSpec, test_frames: int) -> int:
    """Return about how many steps of a trunk a stage is worth."""
    if spec.recipe is None:
        return math.ceil(LOOK * test_frames / spec.settings.batch_frames)
    if spec.kind == "head":
        return math.ceil(HEAD_STEP * spec.steps + LOOK * spec.recipe.described_steps)
    return spec.steps


class Pace:
    def __init__(
        self,
        specs: Sequence[StageSpec],
        work: Sequence[int],
        workers: int,
        observer: Observer,
        advance: Callable[[int], None],
    ) -> None:
        self.specs = {spec.id: spec for spec in specs}
        self.work = dict(zip(self.specs, work, strict=True))
        self.left = dict(self.work)
        self.workers, self.observer, self.advance = workers, observer, advance
        self.first: dict[str, tuple[int, float]] | None = {}
        self.over: set[str] = set()
        self.lock = threading.Lock()

    def tell(self, news: News) -> None:
        with self.lock:
            # Each worker says when it finds a stage over, and their reports may cross.
            if news.stage in self.over:
                return
            spec = self.specs[news.stage]
            self.over |= {spec.id} if news.over else set()
            self.observer.doing(spec.id, None if news.over else f"{spec}: {standing(spec, news)}")
            done = 1 if news.over else news.step / max(spec.steps, 1)
            left = round(self.work[spec.id] * (1 - done))
            self.advance(self.left[spec.id] - left)
            self.left[spec.id] = left
            if self.first is not None and news.is_synchronized and spec.kind != "head":
                first_step, first_s = self.first.setdefault(spec.id, (news.step, time.monotonic()))
                if (timed := news.step - first_step) and (timed >= ESTIMATE_STEPS or not left):
                    step_s, self.first = (time.monotonic() - first_s) / timed, None
                    seconds = step_s * sum(self.left.values()) / self.workers
                    self.observer.say(f"Time estimate: about {duration(seconds)} of training.")
