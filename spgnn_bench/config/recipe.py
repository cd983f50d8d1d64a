"""How one stage is trained.

A trainer is given its recipe and never the settings, and the stage's id hashes the recipe whole.
So nothing can shape training without making a new stage.
"""

import math
from typing import Any

from spgnn_bench.config.profiles import in_proportion
from spgnn_bench.config.settings import Section, Settings


class Recipe(Section):
    """A field that has a setting's name has that setting's meaning."""

    epochs: int
    steps_per_epoch: int
    validate_every: int
    """0 for no validation: the stage trains on that split too."""
    clips: int
    frames: int
    """With `clips`, the shape of a batch."""
    learning_rate: float
    muon_scale: float
    averaging: float
    coordinate_weight: float
    flip: float
    rotation_deg: float
    zoom: float
    shift: float
    colour: float
    occlusion: float
    lost_share: float
    labelled_share: float
    # What follows is left at its default by a stage that has no use for it.
    trunk_decay: float = 0
    muon_decay: float = 0
    heatmap_sigma: float = 0
    teacher: bool = False
    distil: float = 0
    head_decay: float = 0
    described_steps: int = 0
    """How many batches a frozen trunk describes for its heads to learn from."""

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def validated_epochs(self) -> set[int]:
        every = self.validate_every
        return {*range(every, self.epochs, every), self.epochs} if every else set()

    def rate(self, epoch: int) -> float:
        """Follow the paper: halved after epoch 20 of 70, and a twentieth after epoch 50."""
        first, second = (in_proportion(milestone, self.epochs) for milestone in (20, 50))
        return self.learning_rate / (1 if epoch <= first else 2 if epoch <= second else 20)


def make_recipe(
    settings: Settings, windows: int, *, trunk: bool, head: bool, memory: bool
) -> Recipe:
    """Return the recipe for training a `trunk`, a `head` or both, on this many windows.

    A part with no `memory` learns from frames drawn one by one, since the frames of a clip are
    nearly the same picture.
    """
    training = settings.training
    steps_per_pass = math.ceil(windows / training.batch_clips)
    needed = (name for name, field in Recipe.model_fields.items() if field.is_required())
    values: dict[str, Any] = training.model_dump(include={*needed}) | {
        "steps_per_epoch": training.steps_per_epoch or steps_per_pass,
        "validate_every": min(training.validate_every, training.epochs),
        "clips": training.batch_clips if memory else settings.batch_frames,
        "frames": settings.data.clip_frames if memory else 1,
    }
    if settings.data.train_on_val:
        values["validate_every"] = 0
    if trunk:
        values |= {
            "trunk_decay": training.weight_decay,
            "muon_decay": training.muon_decay if training.muon_scale else 0,
            "heatmap_sigma": training.heatmap_sigma,
            "teacher": training.teacher and training.labelled_share < 1,
            "distil": training.distil if settings.model.trunk == "spiking" else 0,
        }
    else:
        base_steps = training.head_steps_per_epoch or values["steps_per_epoch"]
        steps = math.ceil(training.head_steps_share * base_steps)
        described = min(training.head_views * steps_per_pass, training.epochs * steps)
        values |= {"steps_per_epoch": steps, "described_steps": described}
    if head:
        temporal = settings.model.head == "temporal"
        values["head_decay"] = training.temporal_decay if temporal else training.weight_decay
    return Recipe(**values)
