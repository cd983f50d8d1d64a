"""Looking a data set over for the faults that would silently ruin a study."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from spgnn_bench.config import DataConfig
from spgnn_bench.data.anatomy import doubts_about
from spgnn_bench.data.cache import decoders
from spgnn_bench.data.clips import Clip, Damage, Dataset, Image
from spgnn_bench.data.crops import count_outside, cut_crop
from spgnn_bench.data.doubts import Doubt, overruled_checks
from spgnn_bench.data.index import FrameIndex, build_index
from spgnn_bench.data.likeness import PATCH_PX, patch_of
from spgnn_bench.data.media import Video
from spgnn_bench.data.splits import complete_splits, find_leaks, media_signatures
from spgnn_bench.data.twins import TwinSearch, may_hold_twins, part_twins
from spgnn_bench.errors import InputError
from spgnn_bench.observer import Observer
from spgnn_bench.skeleton import Ints


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    """With the splits that a run would use, if it can have them."""
    index: FrameIndex
    faults: list[str]
    remarks: list[str]


def inspect(dataset: Dataset, config: DataConfig, observer: Observer, decode: bool) -> Inspection:
    signatures = media_signatures(dataset)
    faults = [f"In two splits: {leak}." for leak in find_leaks(dataset.clips, signatures)]
    leaking = bool(faults)
    faults += [f"{name} {cause}." for name, cause, _ in dict.fromkeys(dataset.unreadable)]
    for doubt in doubts_about(dataset):
        try:
            dataset = doubt.settle(dataset, config)
        except InputError as error:
            faults.append(str(error))
    remarks = []
    try:
        dataset = complete_splits(dataset, signatures, config)
    except InputError as error:
        remarks.append(str(error))
    signatures = media_signatures(dataset) if dataset.overruled else signatures
    index, unused = build_index(dataset, config.max_frames, config.max_train_frames)
    dataset = replace(dataset, notes=dataset.notes + unused)
    if not decode:
        return Inspection(dataset, index, faults, [*remarks, "No picture or video was opened."])

    searched = len(index) and may_hold_twins(dataset) and not leaking
    search = TwinSearch(dataset, index, signatures) if searched else None
    viewer = _Viewer(
        dataset, index, np.union1d(*search.pairs[:2]) if search else index.clip_N[:0], config
    )
    sources, outside = dataset.by_source(), 0
    with (
        observer.task("Decoding", len(sources)) as advance,
        ThreadPoolExecutor(decoders()) as pool,
    ):
        for found, doubted, count in pool.map(viewer.look_at, sources.values()):
            faults += found
            if doubted and "outside" in overruled_checks(config):
                remarks.append(f"{doubted}, which is overruled.")
            elif doubted:
                faults.append(Doubt("outside", doubted, "Scale the labels to the frame").refusal())
            outside += count
            advance(1)
    if outside:
        remarks.append(f"{outside:,} labelled joints lie outside the frame.")
    if search:
        try:
            links_P3 = search.links(viewer.patches)
            dataset, index, twin_N = part_twins(dataset, index, signatures, links_P3, config)
            index = index.without(twin_N)
        except InputError as error:
            faults.append(str(error))
    return Inspection(dataset, index, faults, remarks)


class _Viewer:
    """Decodes each source once, for its damage and for the views that may have twins."""

    def __init__(self, dataset: Dataset, index: FrameIndex, rows: Ints, config: DataConfig) -> None:
        self.rows, self.views_R3, self.crop_px = rows, index.views_N3[rows], config.crop_px
        self.patches_RHW = np.zeros((len(rows), PATCH_PX, PATCH_PX), np.uint8)
        self.wanted: dict[str, dict[int, list[int]]] = {}
        for place, (clip, frame) in enumerate(
            zip(index.clip_N[rows], index.frame_N[rows].tolist(), strict=True)
        ):
            frames = self.wanted.setdefault(dataset.clips[clip].media.name, {})
            frames.setdefault(frame, []).append(place)

    def patches(self, rows: Ints) -> Image:
        return self.patches_RHW[np.searchsorted(self.rows, rows)]

    def look_at(self, clips: list[Clip]) -> tuple[list[str], str | None, int]:
        """Return a source's damage, its fault if too many joints are outside, and how many are."""
        media = clips[0].media
        wanted = self.wanted.get(media.name, {})
        frames = np.unique(np.concatenate([clip.frames_N for clip in clips])).tolist()
        # Reaching a video's last frame decodes all the others.
        frames = sorted({frames[0], frames[-1], *wanted}) if isinstance(media, Video) else frames
        faults, frame = [], None
        for number, image in zip(frames, media.read(frames), strict=False):
            if isinstance(image, Damage):
                faults.append(f"{image.file} {image.cause}.")
                continue
            frame = image
            for place in wanted.get(number, ()):
                x, y, side = self.views_R3[place].tolist()
                self.patches_RHW[place] = patch_of(cut_crop(image, x, y, side, self.crop_px))
        if frame is None:
            return faults, None, 0
        outside, fault = count_outside(frame, np.concatenate([c.keypoints_NJ2 for c in clips]))
        return faults, fault and f"{media.name} {fault}", outside
