"""The data path: building the cache, starting on a full-size index, reading labels, scoring."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from cdflib.cdfwrite import CDF
from harness import footage, interleaved, print_json, seconds_of, write_clip

from spgnn_bench.config import resolve
from spgnn_bench.data.anatomy import doubts_about
from spgnn_bench.data.clips import Clip, Dataset, Image
from spgnn_bench.data.damage import losses_beyond
from spgnn_bench.data.index import build_index
from spgnn_bench.data.likeness import PATCH_PX
from spgnn_bench.data.mannequin import motion
from spgnn_bench.data.media import Video
from spgnn_bench.data.prepare import decode_data, plan_data
from spgnn_bench.data.readers import read_dataset
from spgnn_bench.data.readers.human36m_facts import ACTIONS, CAMERAS, JOINTS_32, SPLIT_OF
from spgnn_bench.data.readers.tidying import blank_placeholders
from spgnn_bench.data.twins import TwinSearch, may_hold_twins
from spgnn_bench.metrics import JointHits, jitter_px, mean_average_precision
from spgnn_bench.observer import Observer
from spgnn_bench.runtime.device import usable_cores
from spgnn_bench.skeleton import JOINTS, Ints

RNG = np.random.default_rng(0)
# Runs the real command up to its first step, then prints its memory without the mapped cache.
FIRST_STEP = """
import os, sys
from spgnn_bench.cli.main import main
from spgnn_bench.training.trainer import Trainer
def stop(*_):
    print([line for line in open("/proc/self/status") if "VmHWM" in line][0].split()[1], flush=True)
    os._exit(0)
Trainer.learn = stop
main()
"""


def bare_decode(videos: list[Path], every: int, threads: int) -> None:
    """Decode on all cores, converting only the frames that are used, and do nothing with them."""

    def decode(path: Path) -> None:
        capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
        frame = 0
        while capture.grab():
            if frame % every == 0:
                capture.retrieve()
            frame += 1

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(decode, videos))


def cache_rates(root: Path, videos: Path) -> None:
    for profile, every in (("quick", 1), ("paper", 1), ("paper", 5)):
        dataset = read_dataset(videos)
        dataset.frame_interval = every
        planned = plan_data(dataset, resolve(profile).data, root / "cache")
        calls = {
            "bare": partial(bare_decode, sorted(videos.rglob("*.mp4")), every, 0),
            # One thread for each video, as we decode, is faster than OpenCV's default.
            "tuned": partial(bare_decode, sorted(videos.rglob("*.mp4")), every, 1),
            "ours": partial(decode_data, planned, Observer()),
            "clear": partial(shutil.rmtree, root / "cache"),
        }
        seconds = interleaved(calls, 3)
        print_json({
            "cache": f"{videos.name}, {profile}, one frame in {every}",
            "crops_per_s": len(planned.index) / seconds["ours"],
            "share_of_bare_decoding": seconds["bare"] / seconds["ours"],
            "share_of_tuned_decoding": seconds["tuned"] / seconds["ours"],
        })  # fmt: skip


def write_human36m(root: Path, frames: int) -> None:
    """Write 840 real label files, and stand-ins for the videos and for their finished cache."""
    body = 500 - 200 * motion.animate("walking", frames, RNG, RNG)[..., :2]
    poses = body[:, [joint or 0 for joint in JOINTS_32]].reshape(1, frames, 64).astype(np.float32)
    model = CDF(root / "model.cdf", cdf_spec={"Majority": "Row_major"})
    spec = {"Variable": "Pose", "Data_Type": 21, "Num_Elements": 1, "Rec_Vary": True, "Compress": 0}
    model.write_var(spec | {"Dim_Sizes": [frames, 64]}, var_data=poses)
    model.close()
    stems = [f"{a}{take}.{camera}" for a in ACTIONS for take in (" 2", " 3") for camera in CAMERAS]
    for subject in SPLIT_OF:
        videos, labels = (
            root / "h36m" / subject / x for x in ("Videos", "MyPoseFeatures/D2_Positions")
        )
        videos.mkdir(parents=True)
        labels.mkdir(parents=True)
        for stem in stems:
            (videos / f"{stem}.mp4").write_bytes(RNG.bytes(40_000))
            shutil.copy(root / "model.cdf", labels / f"{stem}.cdf")
    cache = plan_data(read_dataset(root / "h36m"), resolve("paper").data, root / "cache").cache
    cache.folder.mkdir(parents=True)
    for shard in range(cache.shard_count):
        with (root / "shard").open("wb") as file:
            file.truncate(cache.shard_bytes(shard))
        cache.seal(shard, root / "shard", [])


def warm_start(frames_used: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_human36m(root := Path(folder), 5 * frames_used // 840)
        words = ["ablate", "--data", "h36m", "--cache-dir", "cache", "--set", "compile=off"]
        start = time.perf_counter()
        command = [sys.executable, "-c", FIRST_STEP, *words]
        peak_kb = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout
        seconds = time.perf_counter() - start
        print_json(
            {"warm_start_frames": frames_used, "seconds": seconds, "peak_gb": int(peak_kb) / 1e6}
        )


def timed(**calls: Callable[[], object]) -> dict[str, float]:
    """Run each call once. Return its seconds on the clock, and those of all its threads."""
    figures = {}
    for name, call in calls.items():
        start = time.process_time()
        figures[f"{name}_s"] = seconds_of(call)
        figures[f"{name}_cpu_s"] = time.process_time() - start
    return figures


def first_run_checks(root: Path, path: Path, own_split: bool) -> None:
    """Time the checks alone, on a finished cache, against all of a first run's building."""
    dataset, config = read_dataset(path), resolve("quick").data
    for clip in () if own_split else dataset.clips:
        clip.split, clip.subject = None, ""
    planned = plan_data(dataset, config, root / "checked")
    dataset, index, cache = planned.dataset, planned.index, planned.cache

    def checks() -> None:
        doubts_about(dataset)
        losses_beyond(dataset, index)
        if may_hold_twins(dataset):
            search = TwinSearch(dataset, index, planned.signatures)
            search.links(lambda rows: cache.patches(index.slot_N[rows]))

    figures = timed(first_run=partial(decode_data, planned, Observer()), checks=checks)
    for unit in ("s", "cpu_s"):
        added = figures[f"checks_{unit}"]
        figures[f"added_share_{unit}"] = added / (figures[f"first_run_{unit}"] - added)
    print_json({"checked": path.name, "own_split": own_split, "frames": len(index), **figures})
    shutil.rmtree(root / "checked")


def warm_checks(frames_used: int) -> None:
    """Time all that a warm start on Human3.6M does for the checks, and for a sound cache."""
    with tempfile.TemporaryDirectory() as folder:
        write_human36m(root := Path(folder), 5 * frames_used // 840)
        dataset = read_dataset(root / "h36m")
        planned = plan_data(dataset, resolve("paper").data, root / "cache")

        def checks() -> None:
            for clip in dataset.clips:
                blank_placeholders(clip.keypoints_NJ2, dataset)
                clip.media.signature()
            doubts_about(dataset)
            decode_data(planned, Observer())

        print_json({"warm_start_frames": frames_used, **timed(checks=checks)})


def twin_search(frames: int) -> None:
    """The hard case: videos with no subjects and no split, so that any two may be twins."""
    clips = []
    for number in range(frames // 200):
        points = motion.animate(motion.ACTIONS[number % 3], 200, RNG, RNG)[:, : len(JOINTS), :2]
        keypoints = (500 - 200 * points).astype(np.float32)
        clips.append(Clip("", Video(Path(), str(number)), np.arange(200), keypoints, "train"))
    dataset = Dataset("", "", clips, made_splits=("test", "val"))
    index, signatures = build_index(dataset)[0], {clip.media.name: b"" for clip in clips}
    noise = RNG.integers(0, 255, (1000, PATCH_PX, PATCH_PX), np.uint8)

    def patches(rows: Ints) -> Image:
        return noise[rows % len(noise)]

    figures = timed(search=lambda: TwinSearch(dataset, index, signatures).links(patches))
    print_json({"twin_search_frames": frames, **figures})


def check_costs(paths: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            for own_split in (True, False):
                first_run_checks(Path(folder), path, own_split)
    warm_checks(420_000)
    for frames in (40_000, 400_000):
        twin_search(frames)


def scoring(frames: int) -> None:
    labels = RNG.uniform(0, 400, (frames, len(JOINTS), 2)).astype(np.float32)
    guesses = np.dstack([labels + RNG.normal(0, 12, labels.shape), RNG.random(labels.shape[:2])])
    guesses, no_masks = guesses.astype(np.float32), np.full(frames, np.nan, np.float32)

    def score() -> None:
        JointHits.judge(labels, guesses).summary()
        jitter_px(labels, guesses, np.zeros(frames, int))
        mean_average_precision(labels, guesses, no_masks)

    print_json({"scored_frames": frames, "seconds": seconds_of(score)})


def coco_reading(root: Path, people: int = 150_000) -> None:
    """The lean case: with no masks to parse, json.load has the least to do."""
    names = [name for name in JOINTS if name != "neck"]
    points = np.dstack([RNG.integers(0, 480, (people, 17, 2)), RNG.integers(0, 3, (people, 17))])
    size = {"width": 640, "height": 480}
    content = {
        "images": [{"id": n, "file_name": f"{n:012d}.jpg", **size} for n in range(people // 2)],
        "annotations": [
            {"id": n, "image_id": n // 2, "category_id": 1, "iscrowd": 0, "num_keypoints": 17,
             "area": 900.5, "bbox": [1.5, 2.5, 30.5, 40.5], "keypoints": keypoints}
            for n, keypoints in enumerate(points.reshape(people, -1).tolist())
        ],
        "categories": [{"id": 1, "name": "person", "keypoints": names}],
    }  # fmt: skip
    (file := root / "person_keypoints_train.json").write_text(json.dumps(content))
    del content
    calls = {"json": lambda: json.loads(file.read_bytes()), "ours": partial(read_dataset, file)}
    seconds = interleaved(calls, 3)
    print_json(
        {
            "coco_people": people,
            "seconds": seconds["ours"],
            "times_json_load": seconds["ours"] / seconds["json"],
        }
    )


def main() -> None:
    """Further folders of videos with CSV labels may be given, to time the cache on those too.

    `--checks FOLDER...` times only the checks on the data, with any data sets that have splits.
    """
    if sys.argv[1:2] == ["--checks"]:
        return check_costs([*map(Path, sys.argv[2:])])
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for seed in range(8):
            write_clip(
                root / "1000x1000" / f"{seed}.mp4", *footage(seed, 50, 1000, 1000), repeats=6
            )
        for videos in (root / "1000x1000", *map(Path, sys.argv[1:])):
            cache_rates(root, videos)
        coco_reading(root)
    for frames in (42_000, 420_000):
        warm_start(frames)
    for frames in (11_000, 110_000):
        scoring(frames)


if __name__ == "__main__":
    main()
