"""How the mannequin looks: a camera, a cluttered room, clothes, and things in the way."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from spgnn_bench.data.clips import Image
from spgnn_bench.data.mannequin.motion import POINTS, Array, turn
from spgnn_bench.skeleton import JOINTS, SIDES, Floats

# Raise this when a change to the code alters the pictures.
LOOK = 1
FRAME_PX = 256
OCCLUDED_SHARE = 0.25
# OpenCV draws at fractions of a pixel when coordinates are shifted by this many bits.
_SHIFT = 4

# Start, end, thickness in metres, material. Both sides look alike, as on a real person: only
# the face, the chest and the feet tell left from right.
_PARTS = [
    ("neck", "head", 0.09, "skin"),
    ("head", "head", 0.23, "hair"),
    ("nose", "nose", 0.15, "skin"),
    ("chest", "chest", 0.17, "badge"),
] + [
    (start.format(side), end.format(side), thickness, material)
    for side in SIDES
    for start, end, thickness, material in (
        ("{}_shoulder", "{}_elbow", 0.1, "shirt"),
        ("{}_elbow", "{}_wrist", 0.08, "skin"),
        ("{}_hip", "{}_knee", 0.15, "trousers"),
        ("{}_knee", "{}_ankle", 0.11, "trousers"),
        ("{}_ankle", "{}_toe", 0.09, "hair"),
    )
]
_TORSO = [POINTS[name] for name in ("left_shoulder", "right_shoulder", "right_hip", "left_hip")]


def film(points_NP3: Array, rng: np.random.Generator) -> Array:
    """Project through a random pinhole camera, to x, y and the pixels that a metre spans."""
    seen_NP3 = turn(points_NP3, np.full(len(points_NP3), rng.uniform(-0.1, 0.4)), (1, 2))
    distance_m = rng.uniform(3.5, 6)
    scale_NP = rng.uniform(60, 75) * distance_m / (distance_m - seen_NP3[..., 2])
    x, y = FRAME_PX / 2 + rng.uniform(-10, 10, 2)
    return np.stack(
        [x + scale_NP * seen_NP3[..., 0], y - scale_NP * seen_NP3[..., 1], scale_NP], -1
    )


@dataclass(frozen=True)
class Scene:
    name: str
    points_NP3: Array
    body_seed: tuple[int, ...]
    take_seed: tuple[int, ...]

    def keypoints(self) -> Floats:
        # Rounded, so that a last-digit difference in a machine's sine makes no new data set.
        return self.points_NP3[:, : len(JOINTS), :2].round(2).astype(np.float32)

    def signature(self) -> bytes:
        return hashlib.sha256(repr((LOOK, self.body_seed, self.take_seed)).encode()).digest()

    def read(self, frames: Sequence[int], threads: int = 1) -> Iterator[Image]:
        body, rng = (np.random.default_rng([*seed, 1]) for seed in (self.body_seed, self.take_seed))
        colours = {
            "skin": np.array([130, 170, 230]) * body.uniform(0.6, 1.1),
            "hair": body.uniform(10, 60, 3),
            "shirt": body.uniform(20, 220, 3),
            "trousers": body.uniform(20, 180, 3),
            "badge": body.uniform(225, 255, 3),
        }
        room = _room(rng)
        blocked = rng.random() < OCCLUDED_SHARE
        corner, size = rng.uniform(0.3, 0.65, 2) * FRAME_PX, rng.uniform(10, 30, 2)
        drift, colour = rng.uniform(-2, 2, 2), rng.uniform(0, 255, 3)
        for frame in frames:
            image = room.copy()
            _draw_figure(image, self.points_NP3[frame], colours)
            if blocked:
                x, y, width, height = map(int, (*(corner + frame * drift), *size))
                cv2.rectangle(image, (x, y, width, height), colour.tolist(), cv2.FILLED)
            yield image


def _room(rng: np.random.Generator) -> Image:
    wall = rng.uniform(90, 190) + rng.uniform(-30, 30, 3)
    patches = (wall + rng.uniform(-25, 25, (6, 6, 3))).astype(np.uint8)
    room = np.asarray(cv2.resize(patches, (FRAME_PX, FRAME_PX)), np.uint8)
    for number in range(16):
        start, end = rng.integers(0, FRAME_PX, (2, 2)).tolist()
        colour = (wall + rng.uniform(-55, 55, 3)).tolist()
        if number < 6:
            cv2.rectangle(room, start, end, colour, cv2.FILLED)
        else:
            cv2.line(room, start, end, colour, int(rng.integers(1, 6)), cv2.LINE_AA)
    return room


def _draw_figure(image: Image, points_P3: Array, colours: dict[str, Array]) -> None:
    """Paint the parts from far to near. The nearer a part is, the brighter."""
    pixels_P2 = (points_P3[:, :2] * 2**_SHIFT).round().astype(np.int32)
    parts = [([POINTS[start], POINTS[end]], size, stuff) for start, end, size, stuff in _PARTS]
    parts.append((_TORSO, 0.14, "shirt"))
    middle = points_P3[_TORSO, 2].mean()
    scales = [float(points_P3[corners, 2].mean()) for corners, _, _ in parts]
    for number in np.argsort(scales):
        (corners, thickness, material), scale = parts[number], scales[number]
        colour = (colours[material] * (scale / middle) ** 4).tolist()
        outline = pixels_P2[corners]
        cv2.fillConvexPoly(image, outline, colour, cv2.LINE_AA, _SHIFT)
        cv2.polylines(image, [outline], True, colour, round(thickness * scale), cv2.LINE_AA, _SHIFT)
