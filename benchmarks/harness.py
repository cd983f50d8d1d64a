"""What the benchmarks share: interleaved timing, and generated footage."""

import json
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import cv2
import numpy as np

from spgnn_bench.data.clips import Image
from spgnn_bench.data.labels import JOINT_COLUMNS
from spgnn_bench.data.mannequin.motion import ACTIONS, animate
from spgnn_bench.data.mannequin.scene import FRAME_PX, Scene, film
from spgnn_bench.skeleton import Floats


def interleaved(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Return each call's median seconds. Taking turns spreads a machine's moods over all."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in seconds.items()}


def seconds_of(call: Callable[[], object]) -> float:
    return interleaved({"": call}, 1)[""]


def print_json(figures: Mapping[str, object]) -> None:
    rounded = {key: round(x, 3) if isinstance(x, float) else x for key, x in figures.items()}
    print(json.dumps(rounded), flush=True)


def footage(seed: int, frames: int, width: int, height: int) -> tuple[list[Image], Floats]:
    """Return synthetic frames with a camera's grain, and their joints.

    The figure is about half as tall as the frame, as in Human3.6M.
    """
    rng = np.random.default_rng(seed)
    points = film(animate(ACTIONS[seed % len(ACTIONS)], frames, rng, rng), rng)
    scene = Scene("", points, (seed, 0), (seed, 1))
    grain = cv2.GaussianBlur(rng.integers(0, 24, (height, width, 3), np.uint8), (3, 3), 0)
    images = [
        cv2.add(cv2.resize(image, (width, height)), grain) for image in scene.read(range(frames))
    ]
    return images, (scene.keypoints() + 0.5) * np.float32([width, height]) / FRAME_PX - 0.5


def write_clip(path: Path, images: list[Image], joints_NJ2: Floats, repeats: int = 1) -> None:
    """Write a video with its CSV, playing the frames `repeats` times over."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, images[0].shape[1::-1])
    for image in images * repeats:
        writer.write(image)
    writer.release()
    rows = np.tile(joints_NJ2.reshape(len(images), -1), (repeats, 1))
    np.savetxt(
        path.with_suffix(".csv"),
        np.column_stack([np.arange(len(rows)), rows]),
        fmt=["%d"] + ["%.2f"] * rows.shape[1],
        delimiter=",",
        header=",".join(["frame", *JOINT_COLUMNS]),
        comments="",
    )
