"""What a fixed camera sees when nobody is there, and what stands out from it."""

import functools
from collections.abc import Iterable
from itertools import combinations

import cv2
import numpy as np
from numpy.typing import NDArray

from spgnn_bench.data.clips import Image

WORKING_PX = 256
MAX_SAMPLES = 48
# In levels of 255: two samples disagree at a pixel beyond the first, and a pixel stands out from
# the background beyond the second.
DISAGREEMENT, DIFFERENCE = 14, 26
# Samples are compared over a patch wider than a person, since all dark coats look alike.
PATCH_PX = 41
# In levels, along a blob's outline: how sharply it must stand out, and by how much the outline
# may be sharper in the background than in the frame.
MIN_SHARPNESS, MAX_GHOSTLINESS = 35, 15
MIN_BLOB_SHARE = 0.003
# Where this share of a usual frame stands out, it is the camera that moves.
MAX_FOREGROUND_SHARE = 0.3

_SQUARE = np.ones((3, 3), np.uint8)

Box = tuple[float, float, float, float]


def _shrunk(frame: Image) -> Image:
    scale = min(WORKING_PX / max(frame.shape[:2]), 1)
    size = [max(round(side * scale), 1) for side in frame.shape[1::-1]]
    return np.asarray(cv2.resize(frame, size, interpolation=cv2.INTER_AREA), np.uint8)


def _distance(one: Image, other: Image) -> Image:
    blue, green, red = cv2.split(cv2.absdiff(one, other))
    return np.asarray(cv2.max(cv2.max(blue, green), red), np.uint8)


class Background:
    def __init__(self, frames: Iterable[Image]) -> None:
        # Evenly spaced samples of a video of unknown length, in bounded memory.
        samples, every = [], 1
        for number, frame in enumerate(frames):
            if number % every == 0:
                samples.append(_shrunk(frame))
            if len(samples) > MAX_SAMPLES:
                samples, every = samples[::2], 2 * every
        median = np.median(samples, axis=0).astype(np.uint8)
        samples = [_exposed_like(sample, median) for sample in samples]
        # Each spot takes the look that recurs most exactly. The median would not do: where
        # people take turns to stand in one place, it is a blend of them.
        votes = np.zeros((len(samples), *median.shape[:2]), np.float32)
        for one, other in combinations(range(len(samples)), 2):
            differs = (_distance(samples[one], samples[other]) > DISAGREEMENT).astype(np.float32)
            agreement = np.exp(-50 * cv2.blur(differs, (PATCH_PX, PATCH_PX)))
            # Samples far apart in time count for more: a person stands still only for a while.
            votes[[one, other]] += agreement * (other - one)
        winner = votes.argmax(axis=0)[None, ..., None]
        self.image: Image = np.take_along_axis(np.array(samples), winner, axis=0)[0]
        shares = [_foreground(self._difference(sample)).mean() for sample in samples]
        self.fixed = len(samples) > 1 and bool(np.median(shares) < MAX_FOREGROUND_SHARE)
        """Whether the camera stands still, so that the background is of use."""
        self._edges = _edges(self.image)

    def _difference(self, small: Image) -> Image:
        return _distance(_exposed_like(small, self.image), self.image)

    def blobs(self, frame: Image, most: int) -> list[Box]:
        """Return the left, top, width and height of the largest things that stand out."""
        small = _shrunk(frame)
        difference = self._difference(small)
        mask = _foreground(difference)
        # A rail or a belt may cut a person in two, so near pieces count as one.
        joined = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
        count, blob_of, stats, _ = cv2.connectedComponentsWithStats(joined)
        outline = mask > cv2.erode(mask, _SQUARE)
        blobs = blob_of[outline].astype(int)

        def along_outlines(levels: Image) -> NDArray[np.float64]:
            return np.bincount(blobs, levels[outline], count) / np.bincount(
                blobs, None, count
            ).clip(1)

        # A shadow fades out softly. The ghost of someone who lingers in the background has its
        # outline there, and not in the frame.
        sharpness = along_outlines(_edges(difference))
        ghostliness = along_outlines(self._edges) - along_outlines(_edges(small))
        real = (sharpness >= MIN_SHARPNESS) & (ghostliness <= MAX_GHOSTLINESS)
        real &= stats[:, 4] >= MIN_BLOB_SHARE * mask.size
        largest = sorted(stats[1:][real[1:]].tolist(), key=lambda blob: -blob[4])[:most]
        scale = frame.shape[1] / mask.shape[1]
        return [(x * scale, y * scale, w * scale, h * scale) for x, y, w, h, _ in largest]


def _foreground(difference: Image) -> Image:
    return np.asarray(cv2.medianBlur((difference > DIFFERENCE).astype(np.uint8), 3), np.uint8)


def _edges(image: Image) -> Image:
    spread = np.atleast_3d(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _SQUARE))
    return functools.reduce(np.maximum, np.moveaxis(spread, -1, 0)).astype(np.uint8)


def _exposed_like(image: Image, reference: Image) -> Image:
    """Undo a camera's changes of exposure and white balance."""
    gain = np.median((reference[::4, ::4] + 1.0) / (image[::4, ::4] + 1.0), axis=(0, 1))
    return np.asarray(cv2.transform(image, np.diag(gain)), np.uint8)
