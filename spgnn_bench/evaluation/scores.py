"""Scoring a trained network on the test split, once, and the tensors kept beside its record."""

from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spgnn_bench.config import Settings
from spgnn_bench.data.prepare import PreparedData
from spgnn_bench.evaluation.counts import OperationCounter
from spgnn_bench.evaluation.gating import frames_run, holding, tape
from spgnn_bench.evaluation.hard_views import phantoms
from spgnn_bench.evaluation.judging import judge_poses, kept_predictions
from spgnn_bench.metrics import Tally
from spgnn_bench.model.gate import EvenSkipping, Gate
from spgnn_bench.model.neuron import Neuron
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.sightings import Sightings
from spgnn_bench.runtime.views import Predictions, SplitViews
from spgnn_bench.store.records import LayerOperations


@dataclass(frozen=True)
class Evaluation:
    fields: dict[str, Any]
    """Of the run's record."""
    predictions: dict[str, Any]
    sample: dict[str, Tensor]


def evaluate(sightings: Sightings, data: PreparedData, settings: Settings, seed: int) -> Evaluation:
    index = data.index.of("test")
    test = SplitViews(
        index, sightings.feed, settings.data.clip_frames, settings.training.lost_share
    )
    gate = sightings.predictor.network.gate
    ran_N = frames_run(gate, test) if gate else np.ones(len(index), bool)
    seen = holding(test, ran_N) if gate else test
    (pose_NJ3, trunk_pose_NJ3), operations = _predict_and_count(sightings, seen)
    sample = _sample(sightings.predictor, test.spread(settings.training.batch_clips))
    if gate:
        operations = _behind(gate, operations, float(ran_N.mean()))
        # Only the first seed is measured, and a gate does the same for all.
        sample |= tape(test, ran_N) if seed == 0 else {}
    own = {
        "trunk_accuracy": test.judge(trunk_pose_NJ3).tallies()["accuracy"],
        "trunk_share": Tally(ran_N, np.ones(len(index))),
    }
    more = {name: (tally, index.clip_N) for name, tally in own.items()} | phantoms(sightings, test)
    fields = judge_poses(data, pose_NJ3, more) | {"operations": operations}
    return Evaluation(
        fields, kept_predictions(index, pose=pose_NJ3, trunk_pose=trunk_pose_NJ3), sample
    )


def _behind(
    gate: Gate | EvenSkipping, layers: list[LayerOperations], share: float
) -> list[LayerOperations]:
    """Charge the trunk for the frames on which it ran, and the gate for all."""
    own = LayerOperations(
        name="gate", dense_macs=gate.macs_a_frame, effective_macs=gate.macs_a_frame
    )
    return [own, *(x.scaled(share) if x.name.startswith("trunk") else x for x in layers)]


def _predict_and_count(
    sightings: Sightings, test: SplitViews
) -> tuple[Predictions, list[LayerOperations]]:
    """The trunk's counts are stored with its sightings, since it runs once for all its heads."""
    predictor, frames = sightings.predictor, test.rows_WT.size
    trunk, head = predictor.network.trunk, predictor.network.head
    neurons = predictor.network.own_neurons

    def see(facts: dict[str, Any]) -> Iterator[Tensor]:
        counter = OperationCounter()
        with counter.watching(trunk, "trunk", predictor.foreign_trunk, neurons):
            yield from test.see(predictor)
        facts["operations"] = [layer.model_dump() for layer in counter.per_frame(frames)]

    facts: dict[str, Any] = {}
    counter, foreign = OperationCounter(), not predictor.built_in
    with nullcontext() if head is None else counter.watching(head, "head", foreign, neurons):
        predictions = test.correct(predictor, sightings.stream(["test", test.frames], see, facts))
    in_trunk = map(LayerOperations.model_validate, facts["operations"])
    return predictions, [*in_trunk, *counter.per_frame(frames)]


def _sample(predictor: Predictor, windows: SplitViews) -> dict[str, Tensor]:
    """Keep one batch: its crops, labels and poses, and the head's spikes and thresholds."""
    crops_BTHW3 = windows.load(windows.rows_WT)()
    joints_BTJ2 = windows.index.to_view(windows.index.keypoints_NJ2)[windows.rows_WT]
    sample = {"crops": crops_BTHW3, "keypoints": torch.from_numpy(joints_BTJ2)}

    def keep(layer: int, neuron: Neuron, inputs: tuple[Tensor, ...]) -> None:
        spikes, thresholds = zip(*neuron.trace(inputs[0]), strict=True)
        sample[f"spikes.{layer}"] = torch.stack(spikes).bool()
        sample[f"thresholds.{layer}"] = torch.stack(thresholds).half()

    head = predictor.network.head
    parts = head.modules() if head is not None else []
    with ExitStack() as hooks:
        for layer, neuron in enumerate(part for part in parts if isinstance(part, Neuron)):
            hooks.enter_context(neuron.register_forward_pre_hook(partial(keep, layer)))
        sample["pose"] = predictor(crops_BTHW3)
    sample["pose"][..., 2].sigmoid_()
    return sample
