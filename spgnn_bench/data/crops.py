"""Cutting a square out of a frame."""

import math

import cv2
import numpy as np

from spgnn_bench.data.clips import Image
from spgnn_bench.skeleton import VIEW_SCALE, Floats, labelled

# A hand or a foot may well leave the frame. This share of a source's joints may not.
MAX_OUTSIDE_SHARE = 0.25
_BILINEAR_FROM_MAP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def count_outside(frame: Image, keypoints_NJ2: Floats) -> tuple[int, str | None]:
    """Count the joints that lie off a source's frame, and name the fault if they are too many."""
    height, width = frame.shape[:2]
    count = int(((keypoints_NJ2 < -1) | (keypoints_NJ2 > (width, height))).any(axis=-1).sum())
    if (share := count / max(int(labelled(keypoints_NJ2).sum()), 1)) <= MAX_OUTSIDE_SHARE:
        return count, None
    return (
        count,
        f"has {share:.0%} of its labels outside its {width} x {height} frame, as if resized",
    )


def is_outside(frame: Image, x: float, y: float, side: float) -> bool:
    """Tell whether the person in the view of `side` around (x, y) lies wholly off the frame."""
    reach = side / VIEW_SCALE / 2
    return not (-reach < x < frame.shape[1] + reach and -reach < y < frame.shape[0] + reach)


def cut_crop(frame: Image, x: float, y: float, side: float, size_px: int) -> Image:
    """Return the square of `side` pixels around (x, y) of a BGR frame, as `size_px` of RGB.

    Whole coordinates are the middles of pixels. What lies outside the frame is black.
    """
    # A bilinear sample blends two pixels each way, and would alias if they were spread wider.
    # So the square is first halved, which OpenCV does very fast, until they are not.
    halvings = max(math.floor(math.log2(side / size_px)), 0)
    block = 2**halvings
    (left, right), (top, bottom) = (
        _whole_blocks(middle, side, length, block)
        for middle, length in ((x, frame.shape[1]), (y, frame.shape[0]))
    )
    if right <= left or bottom <= top:
        return np.zeros((size_px, size_px, 3), np.uint8)
    part: cv2.typing.MatLike = frame[top:bottom, left:right]
    for _ in range(halvings):
        part = cv2.resize(part, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    step = side / size_px / block
    first_x, first_y = (
        (corner + 0.5 - side / 2) / block + (step - 1) / 2 for corner in (x - left, y - top)
    )
    to_part = np.array([[step, 0, first_x], [0, step, first_y]])
    crop = cv2.warpAffine(part, to_part, (size_px, size_px), flags=_BILINEAR_FROM_MAP)
    return np.asarray(cv2.cvtColor(crop, cv2.COLOR_BGR2RGB), np.uint8)


def _whole_blocks(middle: float, side: float, length: int, block: int) -> tuple[int, int]:
    """Return the frame's blocks, along one axis, that cover the square and a block around it."""
    start = max(math.floor((middle - side / 2) / block) - 1, 0)
    stop = min(math.ceil((middle + side / 2) / block) + 2, length // block)
    return start * block, stop * block
