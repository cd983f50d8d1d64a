"""Filling the shards of a crop cache that are missing."""

import os
import shutil
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import groupby
from pathlib import Path

import numpy as np

from spgnn_bench.data.cache import CropCache, Loss, decoders
from spgnn_bench.data.clips import Damage, Dataset, Image, Media
from spgnn_bench.data.crops import count_outside, cut_crop, is_outside
from spgnn_bench.data.index import FrameIndex
from spgnn_bench.data.media import Video

TIMED_CROPS = 32


def fill(
    cache: CropCache, dataset: Dataset, index: FrameIndex, advance: Callable[[int], None]
) -> None:
    """Decode whatever is missing. `advance` hears of the crops as they are made."""
    # A second process waits here, and then finds nothing left to do.
    with cache.writing(dataset.name):
        _Builder(cache, dataset, index, advance).run()


def estimate_crop_seconds(cache: CropCache, dataset: Dataset, index: FrameIndex) -> float:
    """Time one decoder thread on the first crops of the first clip."""
    rows = np.flatnonzero(index.clip_N == index.clip_N[0])[:TIMED_CROPS]
    config, media = cache.config, dataset.clips[index.clip_N[0]].media
    images = media.read(index.frame_N[rows].tolist())
    # The first frame's time is mostly that of opening the file and reaching its first label.
    if len(rows) > 1:
        next(images)
        rows = rows[1:]
    start_s = time.monotonic()
    for image, (x, y, side) in zip(images, index[rows].views_N3.tolist(), strict=False):
        if isinstance(image, np.ndarray) and not is_outside(image, x, y, side):
            cut_crop(image, x, y, side * config.stored_px / config.crop_px, config.stored_px)
    return (time.monotonic() - start_s) / len(rows)


class _Builder:
    """Decodes several sources at once. Each thread writes its own stretch of the shard files."""

    def __init__(
        self, cache: CropCache, dataset: Dataset, index: FrameIndex, advance: Callable[[int], None]
    ) -> None:
        self.cache, self.advance = cache, advance
        self.missing = cache.missing_shards()
        rows = np.argsort(index.slot_N)
        self.frames: list[int] = index.frame_N[rows].tolist()
        self.views_N3 = index.views_N3[rows]
        self.clips_of = dataset.by_source()
        self.losses: dict[int, list[Loss]] = defaultdict(list)
        sources = [dataset.clips[clip].media for clip in index.clip_N[rows].tolist()]
        self.jobs: list[tuple[Media, range]] = []
        for _, group in groupby(range(len(sources)), lambda slot: sources[slot].name):
            slots = list(group)
            self.jobs.append((sources[slots[0]], range(slots[0], slots[-1] + 1)))
        self.unwritten = Counter(
            {shard: cache.shard_bytes(shard) // cache.crop_bytes for shard in self.missing}
        )
        longest = max(len(slots) for _, slots in self.jobs)
        self.threads = max(decoders() * longest // cache.crops, 1)
        self.lock, self.stop = threading.Lock(), threading.Event()

    def run(self) -> None:
        cache = self.cache
        for shard in self.missing:
            cache.shard_path(shard).unlink(missing_ok=True)
            self._partial(shard).write_bytes(b"")
        needed = sum(cache.shard_bytes(shard) for shard in self.missing)
        if needed > (free := shutil.disk_usage(cache.folder).free):
            raise OSError(0, f"it needs {needed / 1e9:.2f} GB and {free / 1e9:.2f} GB are free")
        self.advance(cache.crops - self.unwritten.total())
        with ThreadPoolExecutor(decoders()) as pool:
            try:
                for done in as_completed([pool.submit(self._decode, *job) for job in self.jobs]):
                    done.result()
            finally:
                self.stop.set()
                pool.shutdown(cancel_futures=True)

    def _partial(self, shard: int) -> Path:
        return self.cache.shard_path(shard).with_suffix(".partial")

    def _decode(self, media: Media, slots: range) -> None:
        cache = self.cache
        wanted = [slot for slot in slots if slot // cache.shard_crops in self.missing]
        crops = self._crops(media, wanted, slots)
        for shard, group in groupby(wanted, lambda slot: slot // cache.shard_crops):
            part = list(group)
            with self._partial(shard).open("r+b") as file:
                file.seek(part[0] % cache.shard_crops * cache.crop_bytes)
                for _ in part:
                    if self.stop.is_set():
                        return
                    file.write(next(crops).data)
                    self.advance(1)
            with self.lock:
                self.unwritten[shard] -= len(part)
                whole = not self.unwritten[shard]
            if whole:
                with self._partial(shard).open("r+b") as file:
                    os.fsync(file.fileno())
                cache.seal(shard, self._partial(shard), self.losses[shard])

    def _crops(self, media: Media, wanted: list[int], slots: range) -> Iterator[Image]:
        """Yield a crop for each wanted slot: a blank one, once noted, where a frame is lost."""
        people = {f: list(group) for f, group in groupby(wanted, self.frames.__getitem__)}
        clips, config = self.clips_of[media.name], self.cache.config
        # A video is decoded as far as its last label, even if the frames in use end before that.
        last = max(int(clip.frames_N[-1]) for clip in clips)
        unchecked = isinstance(media, Video) and slots[-1] in wanted[-1:] and last not in people
        images = media.read([*people, *[last] * unchecked], self.threads)
        blank = np.zeros(self.cache.crop_shape, np.uint8)
        spoiled = checked = False
        for group in people.values():
            image = end = None if spoiled else next(images)
            if isinstance(image, np.ndarray) and unchecked and group[-1] == slots[-1]:
                end = next(images)
            if isinstance(end, Damage):
                spoiled = end.spoils_all
                lost = slots if spoiled else range(group[0], group[-1] + 1)
                self._lose(
                    group, Loss(end.file, end.cause, lost.start, lost.stop, media.name * spoiled)
                )
            if isinstance(image, np.ndarray) and not checked:
                checked, labels = True, np.concatenate([clip.keypoints_NJ2 for clip in clips])
                if fault := count_outside(image, labels)[1]:
                    self._lose(
                        group, Loss(media.name, fault, slots.start, slots.stop, media.name, True)
                    )
            for slot in group:
                x, y, side = self.views_N3[slot].tolist()
                if not isinstance(image, np.ndarray):
                    yield blank
                elif is_outside(image, x, y, side):
                    cause = "has labels wholly outside its {1} x {0} frame".format(*image.shape)
                    self._lose([slot], Loss(media.name, cause, slot, slot + 1))
                    yield blank
                else:
                    stored_side = side * config.stored_px / config.crop_px
                    yield cut_crop(image, x, y, stored_side, config.stored_px)

    def _lose(self, slots: list[int], loss: Loss) -> None:
        """Note a loss with the shards that are being written, so that it is kept if they are."""
        with self.lock:
            for shard in {slot // self.cache.shard_crops for slot in slots}:
                self.losses[shard].append(loss)
