"""Skeletons and captions on BGR images."""

import cv2
import numpy as np

from spgnn_bench.data.clips import Image
from spgnn_bench.skeleton import BONES, Floats, side_colour

_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_skeleton(image: Image, joints_J2: Floats) -> None:
    """Draw the joints that are not NaN, and the bones between them."""
    thickness = max(round(min(image.shape[:2]) / 280), 1)
    points = {
        joint: (round(x), round(y))
        for joint, (x, y) in enumerate(joints_J2.clip(-1e5, 1e5).tolist())
        if not np.isnan(x)
    }
    for start, end in BONES:
        if start in points and end in points:
            cv2.line(
                image, points[start], points[end], side_colour(end)[::-1], thickness, cv2.LINE_AA
            )
    for joint, point in points.items():
        cv2.circle(image, point, thickness + 2, side_colour(joint)[::-1], cv2.FILLED, cv2.LINE_AA)


def draw_caption(
    image: Image, text: str, x: int = 0, colour: tuple[int, int, int] = (255, 255, 255)
) -> None:
    """Write on a black strip along the top."""
    scale = max(image.shape[0] / 900, 0.4)
    (width, height), below = cv2.getTextSize(text, _FONT, scale, 1)
    cv2.rectangle(image, (x, 0, width + 6, height + below + 4), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, text, (x + 3, height + 2), _FONT, scale, colour, 1, cv2.LINE_AA)
