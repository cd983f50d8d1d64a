"""Trunk and head together.

B = clips, T = frames, J = joints, C = channels, P = heatmap cells, H and W = the crop's size.
"""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from spgnn_bench.config import TIMM, NumberFormat, Settings
from spgnn_bench.config.settings import trunk_neurons
from spgnn_bench.model.folding import Folding, find_folding, fold
from spgnn_bench.model.gate import EvenSkipping, Gate
from spgnn_bench.model.heads.graph import GraphHead
from spgnn_bench.model.heads.hold import HoldHead
from spgnn_bench.model.heads.temporal import TemporalHead
from spgnn_bench.model.int8 import POINTS, observed_ranges, quantised
from spgnn_bench.model.neuron import Neuron
from spgnn_bench.model.plugins import TRUNK_NEURON, Builders, Plugin, builders
from spgnn_bench.model.state import State, part_of
from spgnn_bench.model.trunks.conv import ConvBody
from spgnn_bench.model.trunks.movepose import CoordinateClassifier, MovePoseBody
from spgnn_bench.model.trunks.pretrained import PretrainedBody
from spgnn_bench.model.trunks.spiking import SpikingBody
from spgnn_bench.model.trunks.trunk import (
    DESCRIPTOR_EXTRAS,
    MIDDLE,
    POSE,
    SPREAD,
    SoftArgmax,
    Trunk,
)
from spgnn_bench.skeleton import JOINTS

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# A head's x and y are scaled down, so that its first updates cannot throw a good position away.
CORRECTION_SCALE = (0.05, 0.05, 1.0)


class Output(NamedTuple):
    """A pose is x and y, from -1 to 1 across the view, and the confidence's logit."""

    pose_BTJ3: Tensor
    trunk_pose_BTJ3: Tensor
    log_maps_BTJP: Tensor


def build_trunk(settings: Settings, plugins: Builders) -> Trunk:
    model = settings.model
    if model.trunk == "movepose":
        locator = CoordinateClassifier(settings.data.crop_px, model.sharpness)
        return Trunk(model.width, locator, lambda: MovePoseBody(model))
    if model.trunk.startswith(TIMM):
        pretrained = partial(PretrainedBody, model.trunk, model.width, settings.data.crop_px)
        return Trunk(model.width, SoftArgmax(model.sharpness), pretrained)

    def neuron() -> nn.Module:
        own = model.trunk_neuron in plugins
        return plugins[TRUNK_NEURON]() if own else Neuron(trunk_neurons(model))

    bodies = {"conv": lambda: ConvBody(model), "spiking": lambda: SpikingBody(model, neuron)}
    body = {**bodies, **plugins}[model.trunk]
    return Trunk(model.width, SoftArgmax(model.sharpness), body)


def build_head(settings: Settings, plugins: Builders) -> nn.Module | None:
    model, inputs = settings.model, settings.model.width + DESCRIPTOR_EXTRAS
    if model.head in plugins:
        return plugins[model.head]()
    if model.head == "none":
        return None

    def neuron() -> nn.Module:
        if (name := settings.neuron.neuron) in plugins:
            return plugins[name]()
        return Neuron(settings.neuron) if name == "lif" else nn.ReLU()

    head: GraphHead | HoldHead | TemporalHead
    if model.head == "graph":
        # Ordinary activations keep no state, so further steps would only repeat the first.
        steps = 1 if settings.neuron.neuron == "relu" else settings.neuron.steps_per_frame
        head = GraphHead(model, inputs, steps, neuron)
    elif model.head == "hold":
        head = HoldHead(inputs, CORRECTION_SCALE[0])
    else:
        head = TemporalHead(model, inputs, settings.data.clip_frames)
    # A head starts out by agreeing with its trunk.
    nn.init.zeros_(head.readout.weight)
    nn.init.zeros_(head.readout.bias)
    return head


def held_tensors(part: nn.Module) -> list[Tensor]:
    """Return its parameters, its buffers, and the tensors that it keeps as plain attributes."""
    plain = (x for module in part.modules() for x in vars(module).values() if isinstance(x, Tensor))
    return [*part.parameters(), *part.buffers(), *plain]


class PoseNetwork(nn.Module):
    trained_joints_J: Tensor
    correction_scale_3: Tensor
    int8_ranges_L32: Tensor | None

    def __init__(
        self,
        settings: Settings,
        number_format: NumberFormat = "fp32",
        plugins: Mapping[str, Plugin] | None = None,
        with_head: bool = True,
    ) -> None:
        super().__init__()
        running = settings.running
        self.conv_dtype = DTYPES["fp32" if running.int8 else number_format]
        self.clip_shape = (1, settings.data.clip_frames, *[settings.data.crop_px] * 2, 3)
        plugins, neurons = plugins or {}, (settings.neuron.neuron, settings.model.trunk_neuron)
        self.own_neurons = [plugins[name].part for name in neurons if name in plugins]
        own = builders(plugins, settings)
        self.trunk = build_trunk(settings, own)
        self.head = build_head(settings, own) if with_head else None
        self.trunk.hears_head = settings.training.end_to_end and self.head is not None
        self.register_buffer("trained_joints_J", torch.ones(len(JOINTS), dtype=torch.bool))
        self.register_buffer("correction_scale_3", torch.tensor(CORRECTION_SCALE))
        layers = len([*self.trunk.body.children()])
        self.register_buffer(
            "int8_ranges_L32", torch.zeros(layers, POINTS, 2) if running.int8 else None
        )
        self.gate: Gate | EvenSkipping | None = None
        """It needs the picture around each crop, so `Skipper` runs it, and `forward` does not."""
        if running.skips:
            self.gate = Gate(settings.data) if running.gate else EvenSkipping(running.every_frames)
        if any(map(nn.parameter.is_lazy, held_tensors(self))):
            # A user's lazy layers learn their sizes from a first call.
            with torch.no_grad():
                self.eval()(torch.zeros(self.clip_shape))
            self.train()
        self.trunk.to(memory_format=torch.channels_last)

    def normalised(self, crops_BTHW3: Tensor) -> Tensor:
        crops_BTHW3 = crops_BTHW3.to(self.conv_dtype, memory_format=torch.contiguous_format)
        return ((crops_BTHW3 - MIDDLE) / SPREAD).flatten(0, 1).permute(0, 3, 1, 2)

    def see(self, crops_BTHW3: Tensor, state: State = None) -> tuple[Tensor, Tensor]:
        """Run the trunk on RGB crops from 0 to 255. Return its log maps and its sightings."""
        clips, frames = crops_BTHW3.shape[:2]
        crops_N3HW = self.normalised(crops_BTHW3)
        log_maps_NJP, sightings_NJC = self.trunk(crops_N3HW, frames, part_of(state, "trunk"))
        return log_maps_NJP.unflatten(0, (clips, frames)), sightings_NJC.unflatten(
            0, (clips, frames)
        )

    def correct(self, sightings_BTJC: Tensor, state: State = None) -> Tensor:
        """Run the head, and return the poses."""
        pose_BTJ3 = sightings_BTJC[..., :POSE]
        if self.head is None:
            return pose_BTJ3
        # The heatmap of a joint that the data lacks is noise, which no head should read.
        descriptors_BTJC = sightings_BTJC[..., POSE:] * self.trained_joints_J[:, None]
        in_time = () if state is None else (part_of(state, "head"),)
        return pose_BTJ3 + self.head(descriptors_BTJC, *in_time) * self.correction_scale_3

    def forward(self, crops_BTHW3: Tensor, state: State = None) -> Output:
        log_maps_BTJP, sightings_BTJC = self.see(crops_BTHW3, state)
        pose_BTJ3 = self.correct(sightings_BTJC, state)
        return Output(pose_BTJ3, sightings_BTJC[..., :POSE], log_maps_BTJP)

    def for_inference(self, weights: Mapping[str, Tensor] | None = None) -> Self:
        """Return a frozen copy with its trunk's norms folded and its weights cast.

        `weights` take the place of those of the same names.
        """
        frozen = self._folded(weights or {})
        if self.int8_ranges_L32 is not None:
            frozen.trunk.body = quantised(frozen.trunk.body, self.int8_ranges_L32).eval()
        return frozen

    def calibrate(self, batches_BTHW3: Iterable[Tensor]) -> None:
        """Fit the ranges of 8 bits to some crops."""
        body = self._folded({}).trunk.body
        self.int8_ranges_L32 = observed_ranges(body, map(self.normalised, batches_BTHW3))

    def _folded(self, weights: Mapping[str, Tensor]) -> Self:
        frozen = self._copy()
        frozen.load_state_dict(weights, strict=False)
        fold(frozen.trunk.body, self._folding, self.conv_dtype)
        return frozen.requires_grad_(False)

    def _copy(self) -> Self:
        # Another library's neurons may hold on to their last state, which deepcopy refuses.
        states = {id(x): x.detach() for x in held_tensors(self) if not x.is_leaf}
        return copy.deepcopy(self, states).eval()

    @cached_property
    def _folding(self) -> Folding:
        device = self.trained_joints_J.device
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
            trial, crops_BTHW3 = self._copy(), torch.zeros(self.clip_shape, device=device)
            crops_BTHW3.requires_grad_()
            return find_folding(
                trial.trunk.body, lambda: trial.see(crops_BTHW3)[0], self.conv_dtype
            )
