"""The built-in synthetic data: an articulated 3D figure, rendered from a seed."""

import numpy as np

from spgnn_bench.config import DATA_SEED
from spgnn_bench.data.clips import Clip, Dataset, Split
from spgnn_bench.data.mannequin.motion import ACTIONS, animate
from spgnn_bench.data.mannequin.scene import Scene, film

BODIES: dict[Split, int] = {"train": 48, "val": 12, "test": 24}
CLIP_FRAMES = 12


def mannequin() -> Dataset:
    """Film every body in every action, each time with a new camera and room."""
    clips = []
    splits = [split for split, count in BODIES.items() for _ in range(count)]
    for body, split in enumerate(splits):
        for number, action in enumerate(ACTIONS):
            body_seed, take_seed = (DATA_SEED, 0, body), (DATA_SEED, 1 + number, body)
            rng = np.random.default_rng(take_seed)
            points_NP3 = animate(action, CLIP_FRAMES, np.random.default_rng(body_seed), rng)
            name = f"body{body:02d}-{action}"
            scene = Scene(name, film(points_NP3, rng), body_seed, take_seed)
            frames_N = np.arange(CLIP_FRAMES)
            subject = f"body{body:02d}"
            clips.append(Clip(name, scene, frames_N, scene.keypoints(), split, "", subject, action))
    groups = {action: action for action in ACTIONS}
    return Dataset("mannequin", "built-in mannequin", clips, action_groups=groups, synthetic=True)
