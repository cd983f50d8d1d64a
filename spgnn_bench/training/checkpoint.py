"""All that a stage needs to go on as if it had never stopped, as one safetensors file."""

from pathlib import Path

import safetensors.torch
import torch

from spgnn_bench.runtime.loading import packed, read_checkpoint
from spgnn_bench.store.folder import CHECKPOINT, read_progress
from spgnn_bench.store.records import Progress, Window
from spgnn_bench.training.trainer import Trainer


def dump_checkpoint(trainer: Trainer, pieces: list[Window]) -> bytes:
    own = {"epoch_loss": trainer.epoch_loss, "cpu_rng": torch.get_rng_state()}
    if trainer.device.type == "cuda":
        own["cuda_rng"] = torch.cuda.get_rng_state(trainer.device)
    if (taught_NJ2 := trainer.lessons.batches.taught_NJ2) is not None:
        own["taught"] = torch.from_numpy(taught_NJ2)
    groups = {
        "own": own,
        "network": trainer.network.state_dict(),
        "average": trainer.average,
        "best": trainer.best_weights,
        "optimiser": trainer.optimiser.state,
    }
    progress = Progress(
        step=trainer.step,
        steps=trainer.recipe.steps,
        history=trainer.history,
        scaler=trainer.scaler.state_dict(),
        pieces=pieces,
    )
    tensors = {f"{group}/{name}": x for group, named in groups.items() for name, x in named.items()}
    return safetensors.torch.save(packed(tensors), {"progress": progress.model_dump_json()})


def restore_checkpoint(trainer: Trainer, place: Path) -> list[Window]:
    """Resume from the checkpoint in `place`, if it is whole. Return the energy windows so far."""
    if (progress := read_progress(place / CHECKPOINT)) is None:
        return []
    groups = read_checkpoint(place)
    trainer.network.load_state_dict(groups["network"])
    trainer.best_weights = groups.get("best", {})
    # Copied into place, since the fused optimiser pairs values by where they lie in memory.
    for group, tensors in (("average", trainer.average), ("optimiser", trainer.optimiser.state)):
        for name, tensor in tensors.items():
            tensor.copy_(groups[group][name])
    own = groups["own"]
    trainer.scaler.load_state_dict(progress.scaler)
    trainer.epoch_loss.copy_(own["epoch_loss"])
    trainer.step, trainer.history = progress.step, list(progress.history)
    if "taught" in own:
        trainer.lessons.batches.teach(own["taught"].numpy())
    torch.set_rng_state(own["cpu_rng"])
    if "cuda_rng" in own:
        torch.cuda.set_rng_state(own["cuda_rng"], trainer.device)
    return progress.pieces
