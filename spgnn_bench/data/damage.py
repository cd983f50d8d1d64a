"""Frames that are lost to damage: finding them, counting them, and refusing too many."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from spgnn_bench.config import DataConfig
from spgnn_bench.data.cache import Loss, decoders
from spgnn_bench.data.clips import Clip, Damage, Dataset, some_of
from spgnn_bench.data.crops import count_outside
from spgnn_bench.data.doubts import Doubt
from spgnn_bench.data.index import FrameIndex
from spgnn_bench.data.media import Video
from spgnn_bench.errors import InputError
from spgnn_bench.skeleton import Bools

MAX_LOST_SHARE = 0.1
_REMEDY = "Replace or remove those files; `spgnn-bench data check` lists them all"


def losses_beyond(dataset: Dataset, index: FrameIndex) -> list[Loss]:
    """Look over the videos of which a sample uses no frame, without decoding them."""
    used = {dataset.clips[number].media.name for number in np.unique(index.clip_N)}
    unused = [
        (clips[0].media, clips)
        for name, clips in dataset.by_source().items()
        if name not in used and isinstance(clips[0].media, Video)
    ]

    def look_at(video: Video, clips: list[Clip]) -> Loss | None:
        last = max(int(clip.frames_N[-1]) for clip in clips)
        found = video.falls_short_of(last) or next(video.read([0]))
        if isinstance(found, Damage):
            return Loss(found.file, found.cause, 0, 0, video.name)
        fault = count_outside(found, np.concatenate([clip.keypoints_NJ2 for clip in clips]))[1]
        return Loss(video.name, fault, 0, 0, video.name, doubted=True) if fault else None

    with ThreadPoolExecutor(decoders()) as pool:
        return [loss for loss in pool.map(lambda job: look_at(*job), unused) if loss]


def count_losses(
    dataset: Dataset, index: FrameIndex, losses: Sequence[Loss], config: DataConfig
) -> tuple[Dataset, Bools, int]:
    """Return the data with a note of its losses, which rows are lost, and how many frames are."""
    every = dataset.frame_interval or 1
    frames: Counter[str] = Counter()
    for clip in dataset.clips if losses or dataset.unreadable else ():
        frames[clip.media.name] += int(np.count_nonzero(clip.frames_N % every == 0))
    total = frames.total() + len(dataset.unreadable)

    def tally(losses: Sequence[Loss]) -> tuple[Bools, int, str, str | None]:
        lost_slots, singly = np.zeros((2, len(index)), bool)
        for loss in sorted(losses, key=lambda loss: bool(loss.source)):
            lost_slots[loss.start : loss.stop] = True
            singly[loss.start : loss.stop] = not loss.source
        # A spoiled source counts whole, however little of it was sampled.
        whole = sum(frames[name] for name in {loss.source for loss in losses})
        whole += len(dataset.unreadable)
        likely = whole + round(singly.sum() * frames.total() / len(index))
        damage: list[Damage | Loss] = [*dataset.unreadable, *losses]
        causes = some_of(list(dict.fromkeys(f"{one.file} {one.cause}" for one in damage)))
        excess = (
            f"In {dataset.name}, {likely:,} of its {total:,} labelled frames are unreadable, and "
            f"at most {MAX_LOST_SHARE:.0%} may be: {causes}"
        )
        too_many = likely > MAX_LOST_SHARE * total
        return (
            lost_slots[index.slot_N],
            whole + int(singly.sum()),
            causes,
            excess if too_many else None,
        )

    lost_N, count, causes, excess = tally(losses)
    if excess:
        lost_N, count, causes, certain = tally([loss for loss in losses if not loss.doubted])
        if certain:
            raise InputError(f"{excess}. {_REMEDY}.")
        dataset = Doubt("outside", excess, _REMEDY).settle(dataset, config)
    notes = [f"Left out {count:,} unreadable frames: {causes}."] if count else []
    return replace(dataset, notes=dataset.notes + notes), lost_N, count
