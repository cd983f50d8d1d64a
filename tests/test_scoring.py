"""Which frames and which weights are scored, and the scores that need a network."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from spgnn_bench.data.clips import SPLITS
from spgnn_bench.data.prepare import decode_data, load_dataset, plan_data
from spgnn_bench.evaluation.hard_views import phantoms
from spgnn_bench.evaluation.judging import mean_pose_accuracy
from spgnn_bench.metrics import JointHits
from spgnn_bench.observer import Observer
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.loading import Weights
from spgnn_bench.runtime.sightings import Sightings
from spgnn_bench.runtime.views import SplitViews
from spgnn_bench.skeleton import INDEX, JOINTS
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.store.records import Run
from spgnn_bench.training.lessons import Lessons
from spgnn_bench.training.teacher import consistent_joints
from tests.conftest import succeed, tiny_flags
from tests.test_batches import recipe


@pytest.fixture
def feed(data):
    return CropFeed(data.cache, torch.device("cpu"))


def phantom_rates(sightings, test):
    return {name: tally.value for name, (tally, _) in phantoms(sightings, test).items()}


class Stubborn:
    """A predictor that gives one pose, whatever it sees."""

    network = SimpleNamespace(
        trained_joints_J=torch.ones(18, dtype=torch.bool), trunk=torch.nn.Identity()
    )
    batch_frames, foreign_trunk = 16, False

    def __init__(self, detected, **places):
        rows = [[*places.get(name, (0, 0)), 9.0 if name in detected else -9.0] for name in JOINTS]
        self.pose = torch.tensor(rows)

    def see(self, crops):
        return self.pose.expand(*crops.shape[:2], 18, 3)

    def correct(self, sightings):
        return sightings


@pytest.mark.parametrize(
    ("train_on_val", "trained"), [(False, {"train"}), (True, {"train", "val"})]
)
def test_training_never_sees_the_test_split(data, feed, train_on_val, trained):
    trainer = Lessons(data.index, feed, recipe(train_on_val=train_on_val), 0)
    assert {SPLITS[n] for n in trainer.batches.index.split_N} == trained
    validated = (
        {SPLITS[n] for n in trainer.validation.index.split_N} if trainer.validation else set()
    )
    assert validated == {"train", "val"} - trained


def test_the_saved_weights_score_what_the_best_validation_epoch_did(dots, tmp_path):
    flags = tiny_flags(dots, tmp_path, epochs=8, learning_rate=0.1, averaging=0)
    succeed("ablate", "--variants", "tdc,full", "--seeds", 3, *flags)
    folder, not_the_last = ResultsFolder(tmp_path), 0
    for run in (folder.run(id_) for row in folder.experiments()[0].rows for id_ in row.runs):
        weights = Weights.of(run, folder.place(Run, run.id))
        planned = plan_data(load_dataset(dots), weights.settings.data, tmp_path / "crops")
        own = decode_data(planned, Observer())
        views = SplitViews(own.index.of("val"), CropFeed(own.cache, torch.device("cpu")), 4)
        poses = views.predict(weights.load("fp32", torch.device("cpu")))
        best_trunk = max(epoch.val_accuracy for epoch in run.history if epoch.stage == "trunk")
        best = max(epoch.val_accuracy for epoch in run.history)
        assert [views.judge(pose).accuracy() for pose in poses] == [best, best_trunk]
        assert (run.kept.val_accuracy, run.kept.val_trunk_accuracy) == (best, best_trunk)
        not_the_last += run.history[7].val_accuracy < best_trunk
    assert not_the_last

    stored = folder.tensors(run.id, "predictions")
    assert JointHits.judge(stored["keypoints"], stored["pose"]).accuracy() == run.test["accuracy"]


def test_phantoms_are_counted_among_the_hidden_joints_only(data, feed):
    test = SplitViews(data.index.of("test"), feed, 4)
    # The cut hides both knees and both ankles; the second person hides the figure's left.
    ankles = phantom_rates(
        Sightings(Stubborn({"left_ankle", "right_ankle", "nose"}), feed, None), test
    )
    assert ankles["phantom_cut_off"] == 0.5
    for side, rate in (("left", 1), ("right", 0)):
        one_side = Stubborn({name for name in JOINTS if name.startswith(side)})
        assert phantom_rates(Sightings(one_side, feed, None), test)["phantom_crowded"] == rate


def test_the_teacher_keeps_joints_that_are_detected_alike_in_a_mirror(data, feed):
    teacher = Stubborn(
        {"left_wrist", "right_wrist", "left_knee", "right_knee", "left_hip"},
        left_wrist=(0.5, 0.2),
        right_wrist=(-0.46, 0.2),
        left_knee=(0.1, 0.5),
        right_knee=(-0.3, 0.5),
    )
    taught = consistent_joints(teacher, SplitViews(data.index.of("val"), feed, 4))[0]
    assert [JOINTS[j] for j in np.flatnonzero(~np.isnan(taught[:, 0]))] == [
        "right_wrist",
        "left_wrist",
    ]
    assert taught[INDEX["left_wrist"]] == pytest.approx([0.48, 0.2], abs=1e-5)


def test_the_mean_pose_is_the_training_splits(data):
    train, test = data.index.of("train"), data.index.of("test")
    # All the figures stand alike to within 4 px of 80, until their wrists are swapped.
    assert mean_pose_accuracy(train, test).value == 1
    swapped, wrists = test.keypoints_NJ2.copy(), [INDEX["left_wrist"], INDEX["right_wrist"]]
    swapped[:, wrists] = swapped[:, wrists[::-1]]
    assert mean_pose_accuracy(train, replace(test, keypoints_NJ2=swapped)).value == pytest.approx(
        11 / 13
    )
