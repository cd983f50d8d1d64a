"""What a stage learns from, and is validated on: crops, or a frozen trunk's sightings of them.

B = clips, T = frames, J = joints, C = channels, W = stored clips.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spgnn_bench.config import Recipe, in_proportion
from spgnn_bench.data.index import FrameIndex
from spgnn_bench.energy.meter import Meter
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.device import card_uuid
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.sightings import Sightings
from spgnn_bench.runtime.threads import in_order, inference_threads
from spgnn_bench.runtime.views import Predictions, SplitViews, training_split
from spgnn_bench.store.records import Window
from spgnn_bench.training.batches import Batch, Batches, Laps
from spgnn_bench.training.loss import head_loss, imitation_loss, trunk_loss
from spgnn_bench.training.teacher import TEACHING_EPOCHS, consistent_joints

# After its sighting, a stored joint has its label's x and y, two masks and its tolerance.
LABEL_CHANNELS = 5
_STORED_STREAM = 3


class Lessons:
    """Augmented crops, for a trunk with or without its head."""

    trains_trunk = True

    def __init__(self, index: FrameIndex, feed: CropFeed, recipe: Recipe, seed: int) -> None:
        self.feed, self.recipe = feed, recipe
        validated = bool(recipe.validate_every)
        self.batches = Batches(training_split(index, not validated), feed, recipe, seed)
        self.validation = self._views(index.of("val")) if validated else None
        self.pieces: list[Window] = []
        """The energy that went into making them."""
        self.parent: PoseNetwork | None = None
        """The plain trunk that a spiking one is to imitate."""

    def _views(self, index: FrameIndex) -> SplitViews:
        return SplitViews(index, self.feed, self.recipe.frames, self.recipe.lost_share)

    def at(self, steps: Iterable[int]) -> Iterator[Batch]:
        return self.batches.at(steps)

    def loss(self, network: PoseNetwork, batch: Batch) -> Tensor:
        output = network(batch.inputs_BT)
        loss = trunk_loss(output, batch, self.recipe)
        if self.parent:
            with torch.no_grad():
                taught_BTJP = self.parent.see(batch.inputs_BT)[0]
            loss = loss + self.recipe.distil * imitation_loss(
                output.log_maps_BTJP, taught_BTJP, batch
            )
        if network.head is None:
            return loss
        return loss + head_loss(output.pose_BTJ3, batch, self.recipe)

    def predict(self, predictor: Predictor, views: SplitViews) -> Predictions:
        return views.predict(predictor)

    def after_epoch(self, epoch: int, predictor: Callable[[], Predictor]) -> None:
        batches, recipe = self.batches, self.recipe
        due = epoch in [in_proportion(teaching, recipe.epochs) for teaching in TEACHING_EPOCHS]
        if recipe.teacher and due and batches.withheld_N.any():
            unlabelled = self._views(batches.index[batches.withheld_N])
            batches.teach(consistent_joints(predictor(), unlabelled))


class HeadLessons(Lessons):
    """The first batches of crops as a frozen trunk sees them. All its heads get the same ones."""

    trains_trunk = False

    def describe(self, sightings: Sightings, meter: Meter) -> None:
        """Run the trunk, unless that has been done. Every head is charged for that work."""
        recipe, batches, predictor = self.recipe, self.batches, sightings.predictor
        self.sightings = sightings

        def described(batch: Batch) -> Tensor:
            tolerance_BTJ = batch.tolerance_B11.expand_as(batch.present_BTJ)
            masks_BTJ3 = torch.stack([batch.labelled_BTJ, batch.present_BTJ, tolerance_BTJ], -1)
            parts = [predictor.see(batch.inputs_BT), batch.joints_BTJ2, masks_BTJ3]
            return torch.cat(parts, dim=-1).half()

        def make(facts: dict[str, Any]) -> Iterator[Tensor]:
            # One window for both splits: validation alone may be too short for a sensor.
            with meter.window() as so_far:
                threads = inference_threads(predictor, self.feed.device)
                yield from in_order(described, batches.at(range(recipe.described_steps)), threads)
                if self.validation:
                    next(sightings.of("val", self.validation))
                facts["window"] = so_far().model_dump(mode="json")

        # The trunk's own id stands for the data, the seed and the augmentation.
        what: list[object] = ["train", recipe.described_steps, recipe.clips, recipe.frames]
        # Joules from another card, or the lack of any, must not pass to this one's heads.
        what += [card_uuid(self.feed.device), meter.main_sensor is not None]
        self._stored_WTJC, facts = sightings.keep(what, make)
        self._order = Laps(np.arange(len(self._stored_WTJC)), batches.seed, _STORED_STREAM)
        self.pieces = [Window.model_validate(facts["window"])]

    def at(self, steps: Iterable[int]) -> Iterator[Batch]:
        def load(step: int) -> Tensor:
            return self.feed.stage(self._stored_WTJC[self._order.take(step, self.recipe.clips)])

        for staged in self.feed.ahead(load, steps):
            stored_BTJC = self.feed.send(staged).float()
            labels_BTJ5 = stored_BTJC[..., -LABEL_CHANNELS:]
            yield Batch(
                stored_BTJC[..., :-LABEL_CHANNELS],
                joints_BTJ2=labels_BTJ5[..., :2],
                labelled_BTJ=labels_BTJ5[..., 2] > 0,
                present_BTJ=labels_BTJ5[..., 3] > 0,
                tolerance_B11=labels_BTJ5[:, :1, :1, 4],
            )

    def loss(self, network: PoseNetwork, batch: Batch) -> Tensor:
        return head_loss(network.correct(batch.inputs_BT), batch, self.recipe)

    def predict(self, predictor: Predictor, views: SplitViews) -> Predictions:
        return views.correct(predictor, self.sightings.of("val", views))
