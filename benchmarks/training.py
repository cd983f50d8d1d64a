"""Training frames per second: ours against the baseline, on full frames and on pre-cropped ones.

All three train `spgnn`, the variant whose neuron SpikingJelly has, on the same synthetic frames.
The last line printed is a JSON object. `speedup` and `speedup_precropped` are of our trunk's stage,
with each contender using the cores as suits it best. Those named `alone` are of one run by itself,
and `whole_row` charges us for a head and its descriptors too, as if it shared no trunk.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from baseline import Baseline, JpegClip
from harness import footage, interleaved, print_json, seconds_of, write_clip
from stages import trainers

from spgnn_bench.config import Settings, parse_assignments, resolve
from spgnn_bench.config.variants import load_variant
from spgnn_bench.data.crops import cut_crop
from spgnn_bench.runtime import crop_feed
from spgnn_bench.runtime.compiling import worth_compiling
from spgnn_bench.runtime.device import (
    choose_device,
    choose_number_format,
    device_name,
    open_meter,
    usable_cores,
    using,
)
from spgnn_bench.runtime.sightings import Sightings
from spgnn_bench.runtime.threads import in_order, inference_threads
from spgnn_bench.skeleton import VIEW_SCALE, tight_boxes

CLIPS, FRAMES, FRAME_PX = 10, 32, 1000
# Steps in an epoch of Human3.6M under `paper`. It decides whether our run is compiled.
HUMAN36M_STEPS_PER_EPOCH = 1000


def write_data(root: Path, settings: Settings) -> tuple[list[JpegClip], list[JpegClip]]:
    """Write videos for us, and for the baselines the same frames as whole and as cropped JPEGs."""
    whole, cropped, size = [], [], settings.data.stored_px
    for seed in range(CLIPS):
        images, joints_NJ2 = footage(seed, FRAMES, FRAME_PX, FRAME_PX)
        write_clip(root / "videos" / f"{seed}.mp4", images, joints_NJ2)
        centre_N2, box_N2 = tight_boxes(joints_NJ2)
        side_N = box_N2.max(axis=1) * VIEW_SCALE * size / settings.data.crop_px
        whole.append(JpegClip([root / f"{seed}-{n}.jpg" for n in range(FRAMES)], joints_NJ2))
        in_crop_NJ2 = ((joints_NJ2 - centre_N2[:, None]) / side_N[:, None, None] + 0.5) * size
        cropped.append(
            JpegClip([root / f"{seed}-{n}-crop.jpg" for n in range(FRAMES)], in_crop_NJ2)
        )
        for n, image in enumerate(images):
            crop = cut_crop(image, *centre_N2[n].tolist(), float(side_N[n]), size)
            # The quality of mmpose's own extraction, which is OpenCV's default.
            cv2.imwrite(whole[-1].files[n], image)
            cv2.imwrite(cropped[-1].files[n], crop)
    return whole, cropped


def tune(baseline: Baseline, train: Callable[[Baseline, int], None], steps: int) -> tuple[int, int]:
    """Give a baseline the numbers of workers and threads with which it is fastest here."""
    cores, seconds = usable_cores(), {}
    on_card = baseline.device.type == "cuda"
    options = (
        [(cores // 2, 1), (cores, 1)]
        if on_card
        else [(0, cores), (1, cores), (cores, cores), (cores, 1), (1, 1)]
    )
    if steps < 10:
        # A step of seconds is all convolutions, and trying it on one thread would take minutes.
        options = [(cores, cores)]
    for workers, threads in options:
        torch.set_num_threads(threads)
        baseline.load_with(workers)
        train(baseline, max(steps // 4, 1) + 2 * workers)
        seconds[workers, threads] = seconds_of(partial(train, baseline, steps))
    best = min(seconds, key=seconds.__getitem__)
    baseline.load_with(best[0])
    return best


def side_by_side(calls: list[Callable[[], object]]) -> Callable[[], None]:
    def run() -> None:
        with ThreadPoolExecutor(len(calls)) as pool:
            for future in [pool.submit(call) for call in calls]:
                future.result()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="quick")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--streamed", action="store_true", help="Keep the cache off the card.")
    arguments = parser.parse_args()
    if arguments.streamed:
        crop_feed.should_keep_on_gpu = lambda *_: False
    device, paper = choose_device(arguments.device), arguments.profile == "paper"
    length = {"steps_per_epoch": HUMAN36M_STEPS_PER_EPOCH} if paper else {}
    changes = length | parse_assignments(arguments.set)
    settings = resolve(arguments.profile, load_variant("spgnn").settings, changes)
    number_format = choose_number_format(settings.runtime.dtype, device)
    steps = 30 if device.type == "cuda" else 3 if paper else 50

    def wait() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    def train_baseline(baseline: Baseline, steps: int, threads: int | None = None) -> None:
        torch.set_num_threads(threads or torch.get_num_threads())
        baseline.train(steps)
        wait()

    with tempfile.TemporaryDirectory() as folder, using(device, settings, training=True):
        root, own_threads = Path(folder), torch.get_num_threads()
        jpegs = dict(zip(("baseline", "precropped"), write_data(root, settings), strict=True))
        options = {"data": root / "videos", "profile": arguments.profile}
        # Epochs long enough that no turn meets the end of one, and so a validation.
        options["settings"] = changes | {"steps_per_epoch": 10**6, "compile": "off"}
        trunk, head = trainers("spgnn", device, cache_dir=root, **options)
        real_steps = settings.training.epochs * settings.training.steps_per_epoch
        compile_s = seconds_of(
            lambda: trunk.warm_up(worth_compiling(settings, real_steps, device), print)
        )
        head.lessons.describe(
            Sightings(head.predictor(), head.lessons.feed, root), open_meter(device)
        )
        trunk_steps, head_steps, busy = trunk.steps(), head.steps(), []

        def train_ours(stage: Iterator[None]) -> None:
            torch.set_num_threads(own_threads)
            for _ in islice(stage, steps):
                pass
            if device.type == "cuda" and stage is trunk_steps:
                busy.append(torch.cuda.utilization(device))
            wait()

        def describe() -> None:
            torch.set_num_threads(own_threads)
            predictor, batches = head.predictor(), head.lessons.batches.at(range(steps))
            crops = (batch.inputs_BT for batch in batches)
            for _ in in_order(predictor.see, crops, inference_threads(predictor, device)):
                pass
            wait()

        calls = {
            "ours_alone": partial(train_ours, trunk_steps),
            "head": partial(train_ours, head_steps),
            "describing": describe,
        }
        # A table keeps every core busy with a stage of its own. The baseline may do the same.
        copies = usable_cores() // own_threads if device.type == "cpu" else 1
        if copies > 1:
            ours = [trainers("spgnn", device, cache_dir=root, **options)[0] for _ in range(copies)]
            calls["ours_side_by_side"] = side_by_side(
                [partial(train_ours, trainer.steps()) for trainer in ours]
            )
            for name, clips in jpegs.items():
                theirs = [Baseline(clips, settings, number_format, device) for _ in range(copies)]
                for baseline in theirs:
                    baseline.load_with(0)
                calls[f"{name}_side_by_side"] = side_by_side(
                    [partial(train_baseline, baseline, steps, own_threads) for baseline in theirs]
                )
        for name, clips in jpegs.items():
            baseline = Baseline(clips, settings, number_format, device)
            workers, threads = tune(baseline, train_baseline, max(steps // 2, 2))
            print(f"{name}: fastest with {workers} workers and {threads} threads", file=sys.stderr)
            calls[f"{name}_alone"] = partial(train_baseline, baseline, steps, threads)
        interleaved(calls, 1)
        seconds = interleaved(calls, arguments.rounds)

    frames, training = steps * settings.batch_frames, settings.training
    for name in ("ours", *jpegs):
        if copies > 1:
            seconds[f"{name}_side_by_side"] /= copies
        seconds[name] = min(value for key, value in seconds.items() if key.startswith(name))
    # At most: on small data a frame is described for each one that the head learns from.
    described = training.head_views / training.epochs if paper else training.head_steps_share
    row_s = seconds["ours_alone"] + training.head_steps_share * seconds["head"]
    row_s += described * seconds["describing"]
    print_json({
        "profile": arguments.profile, "device": device_name(device), "number_format": number_format,
        "streamed": arguments.streamed, "compiled": trunk.compiled, "warm_up_s": compile_s,
        **{f"{name}_frames_per_s": frames / value for name, value in seconds.items()},
        "gpu_busy_percent": float(np.median(busy)) if busy else None,
        "speedup_alone": seconds["baseline_alone"] / seconds["ours_alone"],
        "speedup_whole_row_alone": seconds["baseline_alone"] / row_s,
        "speedup": seconds["baseline"] / seconds["ours"],
        "speedup_precropped": seconds["precropped"] / seconds["ours"],
    })  # fmt: skip


if __name__ == "__main__":
    main()
