"""One training step of `full` on a GPU: eager, compiled, and each as a captured CUDA graph.

Every mode starts from the same weights and takes the same batches, so the loss must fall alike.
Times include loading and augmenting the batches. The data is the mannequin (synthetic).
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from harness import interleaved, print_json, seconds_of
from stages import trainers

from spgnn_bench.config import parse_assignments, resolve
from spgnn_bench.runtime.compiling import has_triton
from spgnn_bench.runtime.device import choose_device, device_name, open_meter, using
from spgnn_bench.runtime.sightings import Sightings
from spgnn_bench.training.trainer import Trainer

MODES = ("eager", "graph", "compiled", "compiled_graph")
COMPARED_STEPS, TIMED_STEPS, ROUNDS = 20, 40, 3
# Rounding flips a few spikes, so the modes agree only to this fraction of the eager loss's drop.
MAX_LOSS_GAP = 0.1


def build_trainer(stage: str, mode: str, device: torch.device, **options: Any) -> Trainer:
    """`options` are the fields of `RunOptions`."""
    settings = options["settings"] | {"cuda_graph": "on" if "graph" in mode else "off"}
    trunk, head = trainers("full", device, **options | {"settings": settings})
    if stage == "trunk":
        return trunk
    sightings = Sightings(head.predictor(), head.lessons.feed, options["cache_dir"] / "trunk")
    head.lessons.describe(sightings, open_meter(device))
    return head


def take_steps(trainer: Trainer, step_count: int) -> None:
    for batch in trainer.lessons.at(range(trainer.step, trainer.step + step_count)):
        trainer.learn(batch, trainer.recipe.learning_rate)
        trainer.step += 1
    # Reading a value waits for the device.
    float(trainer.epoch_loss)


@torch.no_grad()
def compute_first_batch_loss(trainer: Trainer) -> float:
    (batch,) = trainer.lessons.at([0])
    return float(trainer.lessons.loss(trainer.network, batch))


def measure_mode(mode: str, arguments: argparse.Namespace) -> dict[str, float]:
    """Return the warm-up time, how far the first steps lower the loss, and the time of a step."""
    device, settings = choose_device(arguments.device), parse_assignments(arguments.set)
    with using(device, resolve(arguments.profile, settings), training=True):
        options = {"profile": arguments.profile, "settings": settings, "cache_dir": arguments.cache}
        trainer = build_trainer(arguments.stage, mode, device, **options)
        should_compile = "compiled" in mode
        warm_up_s = seconds_of(partial(trainer.warm_up, should_compile, print))
        if trainer.compiled != should_compile:
            raise RuntimeError(f"Compiling failed in mode {mode}.")
        initial_loss = compute_first_batch_loss(trainer)
        take_steps(trainer, COMPARED_STEPS)
        loss_drop = initial_loss - compute_first_batch_loss(trainer)
        seconds = interleaved({mode: partial(take_steps, trainer, TIMED_STEPS)}, ROUNDS)[mode]
    return {"warm_up_s": warm_up_s, "loss_drop": loss_drop, "ms": 1000 * seconds / TIMED_STEPS}


def compare_modes(arguments: argparse.Namespace) -> dict[str, Any]:
    """Run each mode in its own process: a compilation frees memory that earlier graphs use."""
    modes = [mode for mode in MODES if has_triton() or "compiled" not in mode]
    figures = {}
    with tempfile.TemporaryDirectory() as directory:
        for mode in modes:
            command = [sys.executable, *sys.orig_argv[1:], "--mode", mode, "--cache", directory]
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            mode_figures = json.loads(output.splitlines()[-1])
            figures |= {f"{mode}_{name}": value for name, value in mode_figures.items()}
    gaps = [abs(figures[f"{mode}_loss_drop"] / figures["eager_loss_drop"] - 1) for mode in modes]
    device = device_name(choose_device(arguments.device))
    metadata = {"stage": arguments.stage, "profile": arguments.profile, "device": device}
    return metadata | figures | {"losses_agree": all(gap <= MAX_LOSS_GAP for gap in gaps)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["head", "trunk"])
    parser.add_argument("--profile", default="fast")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--mode", choices=MODES, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    print_json(
        measure_mode(arguments.mode, arguments) if arguments.mode else compare_modes(arguments)
    )


if __name__ == "__main__":
    main()
