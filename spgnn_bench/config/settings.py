"""Every setting, with its limits and its value under `quick`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

TRUNK_LAYERS = 11
MAX_STORED_PX = 1024
# Fixes the mannequin, the splits and the choice of frames, whatever the run's own seed.
DATA_SEED = 2304
# What `pretrain` calls the built-in data.
MANNEQUIN = "mannequin"
# What the name of a pretrained trunk starts with.
TIMM = "timm:"

NumberFormat = Literal["fp32", "bf16", "fp16"]
Share = Annotated[float, Field(ge=0, le=1)]


def _built_in_or_own(*built_in: str) -> AfterValidator:
    def check(name: str) -> str:
        pretrained = f"{TIMM}NAME" in built_in and re.fullmatch(rf"{TIMM}[\w.-]+", name)
        own = re.fullmatch(r"\w+(\.\w+)*:\w+", name) and not name.startswith(TIMM)
        if not (name in built_in or pretrained or own):
            raise ValueError(f"use {', '.join(built_in)} or a class of your own as module:Class")
        return name

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NeuronConfig(Section):
    """Eq. 2 and 3 of the paper. `tau_th` and `rho` are starting values; both are learned."""

    neuron: Annotated[str, _built_in_or_own("lif", "relu")] = "lif"
    threshold: Literal["fixed", "literal", "anchored"] = "fixed"
    tau_m: float = Field(default=2.0, ge=1)
    v_reset: float = 0.0
    v_th: float = Field(default=1.0, gt=0)
    tau_th: float = Field(default=0.9, gt=0, lt=1)
    rho: float = Field(default=0.5, gt=0)
    steps_per_frame: int = Field(default=2, ge=2, le=32)


class ModelConfig(Section):
    trunk: Annotated[str, _built_in_or_own("conv", "spiking", "movepose", f"{TIMM}NAME")] = "conv"
    trunk_neuron: Annotated[str, _built_in_or_own("lif")] = "lif"
    trunk_tau_m: float = Field(default=2.0, ge=1)
    trunk_steps: int = Field(default=2, ge=1, le=32)
    """A spiking trunk's time steps for each frame. With 1, the frames of a clip are the steps."""
    width: int = Field(default=32, ge=2, le=1024)
    dilated_layers: int = Field(default=0, ge=0, le=TRUNK_LAYERS)
    """How many of the trunk's last layers are dilated by 2."""
    module_dilations: tuple[Annotated[int, Field(ge=1, le=16)], ...] = ()
    """The receptive field module: one convolution for each dilation."""
    module_activation: Literal["elu", "relu"] = "elu"
    sharpness: float = Field(default=3.0, ge=1, le=4)
    """A heatmap is raised to this power before its mean is taken. At 1, a joint that could be in
    two places is put between them."""
    head: Annotated[str, _built_in_or_own("temporal", "graph", "hold", "none")] = "temporal"
    head_width: int = Field(default=32, ge=1, le=1024)
    dropout: float = Field(default=0.25, ge=0, lt=1)


def trunk_neurons(model: ModelConfig) -> NeuronConfig:
    """Their threshold is fixed: Eq. 3 has a rho for each joint, which a map does not have."""
    return NeuronConfig(tau_m=model.trunk_tau_m, v_th=0.5)


class DataConfig(Section):
    crop_px: int = Field(default=64, ge=16, le=512, multiple_of=4)
    stored_px: int = Field(default=96, le=MAX_STORED_PX, multiple_of=2)
    max_frames: int = Field(default=8000, ge=0)
    """About the most frames that a split may use; 0 for all."""
    max_train_frames: int = Field(default=0, ge=0)
    """As `max_frames`, but the test split stays whole."""
    clip_frames: int = Field(default=4, ge=1, le=64)
    train_on_val: bool = False
    """Train on the validation split too, and keep the last epoch."""
    fold: str = ""
    """Which of the data's several official splits to use."""
    overrule: str = ""
    """The checks on the data that may not refuse it, by name, with commas between them."""

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.stored_px < self.crop_px:
            raise ValueError(f"stored_px ({self.stored_px}) is under crop_px ({self.crop_px})")
        return self


class TrainingConfig(Section):
    epochs: int = Field(default=70, ge=1)
    steps_per_epoch: int = Field(default=8, ge=0)
    """0 makes an epoch one pass over the training split."""
    batch_clips: int = Field(default=8, ge=2, le=4096)
    head_steps_per_epoch: int = Field(default=0, ge=0)
    """0 for as many as its trunk takes."""
    head_steps_share: float = Field(default=1.0, gt=0, le=100)
    """Multiplies a head's steps in an epoch."""
    head_views: int = Field(default=2, ge=1, le=100)
    """How many augmented views of each training clip are described for the heads."""
    validate_every: int = Field(default=10, ge=1)
    learning_rate: float = Field(default=0.016, gt=0)
    muon_scale: float = Field(default=2.5, ge=0)
    """The rate of Muon, on the hidden layers, in learning rates. 0 leaves them to AdamW."""
    muon_decay: float = Field(default=0.4, ge=0)
    averaging: Share = 0.1
    """The weights are averaged over about this share of the steps so far."""
    weight_decay: float = Field(default=0.05, ge=0)
    temporal_decay: float = Field(default=1.0, ge=0)
    """The temporal head's weight decay. With little, it learns a small data set by heart."""
    coordinate_weight: float = Field(default=5.0, ge=0)
    heatmap_sigma: float = Field(default=0.7, ge=0.1)
    flip: Share = 0.5
    rotation_deg: float = Field(default=12.0, ge=0, le=180)
    zoom: float = Field(default=0.1, ge=0, le=1)
    shift: Share = 0.05
    colour: Share = 0.15
    occlusion: Share = 0.15
    """The share of clips in which part of the body is cut off or covered."""
    lost_share: float = Field(default=0.0, ge=0, lt=1)
    """The share of the frames that are blanked, in training, validation and test."""
    labelled_share: float = Field(default=1.0, gt=0, le=1)
    """The share of the training clips whose labels may be used."""
    teacher: bool = False
    """Learn from the other clips too, by a teacher's consistent predictions."""
    end_to_end: bool = False
    """Train trunk and head as one stage, with the head's gradient reaching the trunk."""
    distil: float = Field(default=3.0, ge=0)
    """How strongly a spiking trunk is drawn to the heatmaps of the plain trunk that it starts
    from. With 0 it starts from nothing."""
    pretrain: str = ""
    """Other data that the trunk learns from first: a path, or `mannequin`."""
    pretrain_epochs: int = Field(default=0, ge=0)
    """0 for as many as `epochs`."""
    finetune_share: float = Field(default=0.25, gt=0, le=1)
    """What `learning_rate` and `muon_decay` are multiplied by for a pretrained trunk."""


class RunningConfig(Section):
    """Cheaper ways to run weights that are already trained."""

    gate: float = Field(default=0.0, ge=0, lt=1)
    """The share of the frames on which a gate is to run the trunk; 0 for no gate."""
    every_frames: int = Field(default=1, ge=1, le=1000)
    """Run the trunk on every so many frames."""
    int8: bool = False

    @property
    def skips(self) -> bool:
        return bool(self.gate) or self.every_frames > 1


class RuntimeConfig(Section):
    """How the work is carried out. Only the number format in use is part of a run's identity."""

    dtype: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: Literal["auto", "on", "off"] = "auto"
    cuda_graph: Literal["auto", "on", "off"] = "off"
    """Whether each training step on a GPU is replayed as one CUDA graph."""
    descriptor_cache_gb: float = Field(default=4.0, ge=0)
    """The disk space for stored descriptors. Those of a trunk in use are kept beyond it."""
    threads: int = Field(default=0, ge=0, le=1024)
    """CPU threads for each stage; 0 to choose by the network's size."""
    checkpoint_every_s: float = Field(default=120.0, ge=0)
    energy_rounds: int = Field(default=3, ge=0, le=1000)
    energy_window_s: float = Field(default=3.0, ge=0.5, le=3600)


class Settings(Section):
    model: ModelConfig
    neuron: NeuronConfig
    data: DataConfig
    training: TrainingConfig
    running: RunningConfig
    runtime: RuntimeConfig

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if self.running.gate and self.running.every_frames > 1:
            raise ValueError("gate and every_frames both choose the frames; use one of them")
        if self.running.int8 and self.model.trunk != "conv":
            raise ValueError(f"int8 needs the trunk conv, and not {self.model.trunk}")
        return self

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Settings":
        """Take values under the keys of `--set`."""
        sections: dict[str, dict[str, Any]] = {name: {} for name in _SECTIONS}
        for key, value in values.items():
            sections[SECTION_OF[key]][key] = value
        return Settings.model_validate(sections)

    @property
    def as_trained(self) -> "Settings":
        return self.model_copy(update={"running": RunningConfig()})

    @property
    def flat(self) -> dict[str, Any]:
        """Every setting that may bear on results, under the key that `--set` takes."""
        sections = self.model_dump(mode="json", exclude={"runtime"}).values()
        return {key: value for section in sections for key, value in section.items()}

    def changed(self, **values: Any) -> "Settings":
        return Settings.of({key: x for _, section in self for key, x in section} | values)

    @property
    def without_paths(self) -> "Settings":
        """As a record keeps them."""
        return self.changed(pretrain=Path(self.training.pretrain).name)

    @property
    def batch_frames(self) -> int:
        return self.training.batch_clips * self.data.clip_frames

    @property
    def step_activations(self) -> int:
        """A measure of how much work one training step is."""
        return self.batch_frames * self.data.crop_px**2 * self.model.width

    @property
    def plugins(self) -> list[str]:
        """The parts that are classes of the user's own."""
        parts = (self.model.trunk, self.model.head, self.neuron.neuron, self.model.trunk_neuron)
        return [part for part in dict.fromkeys(parts) if ":" in part and not part.startswith(TIMM)]

    @property
    def for_trunk_neurons(self) -> "Settings":
        """As a class of the user's own sees them when it stands in a spiking trunk."""
        ours = trunk_neurons(self.model).model_dump(exclude={"neuron", "steps_per_frame"})
        return self.changed(**ours)


_SECTIONS: dict[str, type[Section]] = {
    "model": ModelConfig,
    "neuron": NeuronConfig,
    "data": DataConfig,
    "training": TrainingConfig,
    "running": RunningConfig,
    "runtime": RuntimeConfig,
}
SECTION_OF = {key: name for name, section in _SECTIONS.items() for key in section.model_fields}
# Settings that release 0.2.0 lacked. At these values they are left out of a plug-in's stage id.
ADDED_DEFAULTS = {"max_train_frames": 0, "head_steps_per_epoch": 0}
