"""How the mannequin moves. It faces +z, with its left towards +x and up at +y, in metres.

N = frames, P = points: the 18 joints, then `EXTRA_POINTS`.
"""

import numpy as np
from numpy.typing import NDArray

from spgnn_bench.skeleton import JOINTS

Array = NDArray[np.float64]

ACTIONS = ("upright", "seated", "walking")
EXTRA_POINTS = ("head", "chest", "right_toe", "left_toe")
POINTS = {name: index for index, name in enumerate(JOINTS + EXTRA_POINTS)}
FRAME_S = 0.1


def turn(points_NP3: Array, angle_N: Array, axes: tuple[int, int]) -> Array:
    """Rotate each frame's points by its angle, from the first of `axes` towards the second."""
    cos, sin = np.cos(angle_N)[:, None], np.sin(angle_N)[:, None]
    first, second = (points_NP3[..., axis] for axis in axes)
    turned = points_NP3.copy()
    turned[..., axes[0]] = cos * first - sin * second
    turned[..., axes[1]] = sin * first + cos * second
    return turned


def _limb(length: float, forward_N: Array, outward_N: Array) -> Array:
    """Return a limb that hangs down, swung forward and then sideways."""
    level_N = np.cos(forward_N)
    return length * np.column_stack(
        [level_N * np.sin(outward_N), -level_N * np.cos(outward_N), np.sin(forward_N)]
    )


def animate(action: str, frames: int, body: np.random.Generator, rng: np.random.Generator) -> Array:
    """Return the points of one take. `body` draws the proportions, `rng` the movement."""
    back, arm, leg, shoulders, hips = (0.52, 0.28, 0.43, 0.19, 0.11) * body.uniform(0.9, 1.1, 5)
    time_N = FRAME_S * np.arange(frames)

    def wander(low: float, high: float) -> Array:
        wave_N = np.sin(rng.uniform(1, 4) * time_N + rng.uniform(0, 2 * np.pi))
        start, end = rng.uniform(low, high, 2)
        return np.asarray(start + (end - start) * (wave_N + 1) / 2)

    stride_N = rng.uniform(4, 7) * time_N + rng.uniform(0, 2 * np.pi)
    points_NP3 = np.zeros((frames, len(POINTS), 3))
    at = {name: points_NP3[:, index] for name, index in POINTS.items()}
    at["neck"][:], at["chest"][:] = (0, back, 0), (0, 0.68 * back, 0.09)
    at["head"][:], at["nose"][:] = (0, back + 0.2, 0.01), (0, back + 0.18, 0.12)
    legs = {}
    for side, sign in (("left", 1), ("right", -1)):
        if action == "walking":
            swing_N, lift_N = sign * np.sin(stride_N), sign * np.cos(stride_N)
            thigh_N, knee_N = 0.1 + 0.5 * swing_N, 0.15 + 0.8 * lift_N.clip(0)
            reach_N, spread_N, elbow_N = -0.6 * swing_N, wander(0.1, 0.4), wander(0.2, 1.2)
        else:
            seated = action == "seated"
            thigh_N = wander(1.1, 1.7) if seated else wander(-0.25, 0.45)
            knee_N = wander(0.8, 1.9) if seated else wander(0, 0.6)
            reach_N, spread_N, elbow_N = (
                wander(-0.4, 1.2),
                wander(0.1, 2.2 - seated),
                wander(0, 1.8),
            )
        at[f"{side}_eye"][:] = (sign * 0.04, back + 0.23, 0.1)
        at[f"{side}_ear"][:] = (sign * 0.1, back + 0.2, 0)
        at[f"{side}_shoulder"][:] = (sign * shoulders, back, 0)
        at[f"{side}_elbow"][:] = at[f"{side}_shoulder"] + _limb(arm, reach_N, sign * spread_N)
        forearm_N3 = _limb(0.95 * arm, reach_N + elbow_N, sign * spread_N)
        at[f"{side}_wrist"][:] = at[f"{side}_elbow"] + forearm_N3
        stance_N = sign * wander(0, 0.3)
        legs[f"{side}_hip"] = np.tile([sign * hips, 0, 0], (frames, 1))
        legs[f"{side}_knee"] = legs[f"{side}_hip"] + _limb(leg, thigh_N, stance_N)
        legs[f"{side}_ankle"] = legs[f"{side}_knee"] + _limb(leg, thigh_N - knee_N, stance_N)
        legs[f"{side}_toe"] = legs[f"{side}_ankle"] + (0, -0.04, 0.16)

    # The upper body twists and leans over the hips; the legs are attached afterwards.
    points_NP3 = turn(points_NP3, wander(-0.4, 0.4), (2, 0))
    points_NP3 = turn(points_NP3, wander(-0.15, 0.5), (1, 2))
    points_NP3 = turn(points_NP3, wander(-0.2, 0.2), (1, 0))
    for name, position_N3 in legs.items():
        points_NP3[:, POINTS[name]] = position_N3
    return turn(points_NP3, rng.uniform(-np.pi, np.pi) + wander(-0.5, 0.5), (2, 0))
