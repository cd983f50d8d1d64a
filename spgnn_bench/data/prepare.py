"""From labels as read to crops that are ready to train on."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from spgnn_bench.config import DataConfig
from spgnn_bench.data.anatomy import doubts_about
from spgnn_bench.data.building import fill
from spgnn_bench.data.cache import LOSSES, CropCache
from spgnn_bench.data.clips import SPLITS, Dataset, some_of
from spgnn_bench.data.damage import count_losses, losses_beyond
from spgnn_bench.data.doubts import overruled_checks
from spgnn_bench.data.index import FrameIndex, build_index
from spgnn_bench.data.mannequin import mannequin
from spgnn_bench.data.media import Pictures
from spgnn_bench.data.readers import read_dataset
from spgnn_bench.data.splits import Signatures, complete_splits, find_leaks, media_signatures
from spgnn_bench.data.twins import TwinSearch, may_hold_twins, part_twins
from spgnn_bench.errors import InputError
from spgnn_bench.files import name_for
from spgnn_bench.observer import Observer
from spgnn_bench.skeleton import Ints, labelled_joints
from spgnn_bench.store.records import DataSummary

# Raise this when a change to the code alters which crops are cached, their pixels, or the
# findings that are kept with them.
CACHE_RECIPE = 2
MAX_ALONE_SHARE = 0.1
_NUMBERS = TypeAdapter(list[int])


@dataclass(frozen=True)
class PreparedData:
    dataset: Dataset
    fingerprint: str
    index: FrameIndex
    cache: CropCache
    lost_frames: int = 0
    signatures: Signatures = field(default_factory=dict)

    @property
    def stills(self) -> bool:
        """Whether most frames have no neighbour in time."""
        return self.index.share_alone > 0.5

    def summary(self) -> DataSummary:
        dataset, index = self.dataset, self.index
        return DataSummary(
            name=dataset.name,
            format=dataset.format,
            fingerprint=self.fingerprint,
            frames={split: int((index.split_N == n).sum()) for n, split in enumerate(SPLITS)},
            frame_interval=index.frame_interval,
            joints=labelled_joints(index.of("test").keypoints_NJ2),
            lost_frames=self.lost_frames,
            notes=dataset.notes,
            synthetic=dataset.synthetic,
            whole_human36m=dataset.whole_human36m,
            overruled=dataset.overruled,
        )


def load_dataset(path: Path | None, config: DataConfig | None = None) -> Dataset:
    """Read the labels under `path`; without one, make the mannequin's."""
    if path is None and config and config.fold:
        raise InputError("The mannequin has no folds to choose from. Leave the fold out.")
    return mannequin() if path is None else read_dataset(path, config)


def plan_for_scoring(dataset: Dataset, config: DataConfig, cache_dir: Path) -> PreparedData:
    """Data that is all test, or too little to be split, is scored whole."""
    if (splits := {clip.split for clip in dataset.clips}) != {"test"}:
        try:
            return plan_data(dataset, config, cache_dir)
        except InputError:
            if len(splits) > 1:
                raise
    clips = [replace(clip, split="test") for clip in dataset.clips]
    return plan_data(replace(dataset, clips=clips, test_only=True), config, cache_dir)


def plan_data(dataset: Dataset, config: DataConfig, cache_dir: Path) -> PreparedData:
    """Settle the splits, the frames and their places in the cache. Nothing is decoded."""
    overruled_checks(config)
    signatures = media_signatures(dataset)
    if leaks := find_leaks(dataset.clips, signatures):
        raise InputError(
            f"The splits of {dataset.name} overlap, which would inflate its scores: "
            f"{some_of(leaks)}. Keep each subject and each video in one split."
        )
    for doubt in doubts_about(dataset):
        dataset = doubt.settle(dataset, config)
    if not dataset.test_only:
        dataset = complete_splits(dataset, signatures, config)
    if dataset.overruled:
        # The frames of a video may now be pictures by themselves.
        signatures = media_signatures(dataset)
    index, notes = build_index(dataset, config.max_frames, config.max_train_frames)
    dataset = replace(dataset, notes=dataset.notes + notes)
    _require_every_split(dataset, index, "has two or more labelled joints")
    fingerprint = _fingerprint(dataset, signatures)
    identity = [CACHE_RECIPE, fingerprint, config.crop_px, config.stored_px, config.max_frames]
    if config.max_train_frames:
        identity.append(config.max_train_frames)
    cache = CropCache(cache_dir / name_for(identity), len(index), config)
    data = PreparedData(dataset, fingerprint, index, cache, signatures=signatures)
    for split in dataset.splits:
        if (alone := index.of(split).share_alone) > MAX_ALONE_SHARE and not data.stills:
            dataset.notes.append(
                f"{alone:.0%} of the {split} frames have no neighbour {index.frame_interval} "
                "frames away, the usual interval, so the heads see no past there."
            )
    return data


def decode_data(planned: PreparedData, observer: Observer) -> PreparedData:
    """Fill the cache, leave out the frames that did not decode, and part near twins."""
    dataset, index, cache = planned.dataset, planned.index, planned.cache
    if cache.missing_shards():
        with observer.task("Caching crops", len(index)) as advance:
            fill(cache, dataset, index, advance)
    cache.open()
    losses = cache.losses()
    losses += cache.remembered("unused.lost", LOSSES, lambda: losses_beyond(dataset, index))
    dataset, lost_N, lost = count_losses(dataset, index, losses, cache.config)
    if lost:
        _require_every_split(dataset, index[~lost_N], f"decodes. {dataset.notes[-1][:-1]}")
    if may_hold_twins(dataset) and not dataset.test_only:
        links_P3 = _links(planned)
        links_P3 = links_P3[~lost_N[links_P3[:, :2]].any(axis=1)]
        dataset, index, twin_N = part_twins(
            dataset, index, planned.signatures, links_P3, cache.config
        )
        lost_N |= twin_N
    if lost_N.any():
        index = index.without(lost_N)
        _require_every_split(dataset, index, "is left")
    return replace(planned, dataset=dataset, index=index, lost_frames=lost)


def _links(data: PreparedData) -> Ints:
    def search() -> list[int]:
        twins = TwinSearch(data.dataset, data.index, data.signatures)
        return (
            twins.links(lambda rows: data.cache.patches(data.index.slot_N[rows])).ravel().tolist()
        )

    return np.array(data.cache.remembered("twins", _NUMBERS, search), np.int64).reshape(-1, 3)


def _require_every_split(dataset: Dataset, index: FrameIndex, condition: str) -> None:
    for split in dataset.splits:
        if not (index.split_N == SPLITS.index(split)).any():
            raise InputError(
                f"No frame in the {split} split of {dataset.name} {condition}. "
                "Add labelled data to that split."
            )


def _fingerprint(dataset: Dataset, signatures: dict[str, bytes]) -> str:
    """Digest all that a result depends on, and nothing about where the data lies."""
    digest = hashlib.sha256(json.dumps([dataset.frame_interval, dataset.stills]).encode())
    if dataset.made_splits:
        # These decide how the data is dealt again, if it proves to hold twins.
        ties = [(clip.origin, clip.track) for clip in dataset.clips]
        digest.update(ascii((dataset.made_splits, dataset.overruled, ties)).encode())
    for clip in dataset.clips:
        facts = (clip.media.name, clip.split, clip.person, clip.subject, clip.action)
        if isinstance(clip.media, Pictures):
            digest.update(ascii(clip.media.size).encode())
        digest.update(ascii((*facts, len(clip.frames_N))).encode())
        digest.update(signatures[clip.media.name])
        for array in (clip.frames_N, clip.keypoints_NJ2, clip.mask_area_N):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
