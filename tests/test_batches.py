import numpy as np
import pytest
import torch

from spgnn_bench.config import resolve
from spgnn_bench.config.recipe import make_recipe
from spgnn_bench.data.crops import cut_crop
from spgnn_bench.runtime import crop_feed
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.views import SplitViews
from spgnn_bench.skeleton import INDEX, JOINTS
from spgnn_bench.training.augment import draw_augmentation, move_joints
from spgnn_bench.training.batches import Batches
from tests.scenes import BODY

PLAIN = {"flip": 0, "rotation_deg": 0, "zoom": 0, "shift": 0, "colour": 0, "occlusion": 0}


def recipe(profile="quick", **changes):
    return make_recipe(resolve(profile, changes), 1, trunk=True, head=True, memory=True)


def batches(data, seed=0, **changes):
    feed = CropFeed(data.cache, torch.device("cpu"))
    return Batches(data.index.of("train"), feed, recipe(**changes), seed)


def colours_under(batch, joint):
    """Return the strongest channel of the pixel under a joint, wherever it is present."""
    pixels = ((batch.joints_BTJ2[:, :, INDEX[joint]] + 1) * 32).long().clamp(0, 63)
    return {
        "RGB"[
            int(
                batch.inputs_BT[
                    clip, frame, pixels[clip, frame, 1], pixels[clip, frame, 0]
                ].argmax()
            )
        ]
        for clip, frame in batch.present_BTJ[:, :, INDEX[joint]].nonzero()
    }


@pytest.mark.parametrize("flip", [0, 1])
def test_joints_follow_their_pixels_through_crop_flip_and_rotation(data, flip):
    wild = PLAIN | {"flip": flip, "rotation_deg": 180, "zoom": 0.2, "shift": 0.1}
    for batch in batches(data, **wild).at(range(3)):
        for joint in BODY:
            # The right side is red, and in a mirror the red side is called the left.
            expected = "G" if joint == "nose" else "R" if ("right" in joint) != flip else "B"
            assert colours_under(batch, joint) == {expected}


def test_a_crop_is_exact_to_a_fraction_of_a_pixel_at_any_scale():
    y, x = np.mgrid[:1000, :1000]
    spot = 255 * np.exp(-((x - 600) ** 2 + (y - 400) ** 2) / 200)
    frame = np.dstack([spot.round().astype(np.uint8)] * 3)
    for side in (150, 300, 700, 1500):
        weights = cut_crop(frame, 580, 420, side, 96)[..., 0].astype(float)
        found = [(weights.sum(axis) @ np.arange(96)) / weights.sum() for axis in (0, 1)]
        assert found == pytest.approx(47.5 + np.array([20, -20]) * 96 / side, abs=0.05)


def test_a_crop_is_black_beyond_the_frame_and_does_not_alias():
    stripes = np.zeros((600, 600, 3), np.uint8)
    stripes[:, ::2] = 200
    crop = cut_crop(stripes, 0, 300, 500, 64)
    assert (crop[:, :30].max(), set(crop[:, 34:].ravel())) == (0, {100})
    assert not cut_crop(stripes, -900, 300, 500, 64).any()


def test_an_unaugmented_batch_shows_the_view_that_is_scored(data):
    training = batches(data, **PLAIN)
    views = SplitViews(training.index, training.feed, 4)
    every_view = views.load(np.arange(len(training.index))[None])()[0].float()
    for crop in next(training.at([0])).inputs_BT.flatten(0, 1):
        assert (every_view - crop).abs().amax(dim=(1, 2, 3)).min() < 0.01
    extent = np.nanmax(np.abs(training.joints_NJ2), axis=(1, 2))
    assert extent == pytest.approx(1 / 1.25, abs=1e-5)


def test_a_batch_depends_on_the_seed_and_the_step_alone(data, monkeypatch):
    in_order = list(batches(data).at(range(6)))[5]
    torch.manual_seed(99)
    monkeypatch.setattr(crop_feed, "SMALL_CACHE_BYTES", 0)
    prefetched = list(batches(data, head="graph").at([9, 8, 7, 6, 0, 5]))[-1]
    assert all(map(torch.equal, in_order, prefetched))
    assert not torch.equal(in_order.inputs_BT, next(batches(data, 1).at([5])).inputs_BT)


def test_a_neck_is_trained_but_joints_that_the_data_lacks_are_not(data):
    batch = next(batches(data, **PLAIN).at([0]))
    trained = {JOINTS[joint] for joint in batch.labelled_BTJ.any(dim=(0, 1)).nonzero()}
    assert trained == {*BODY, "neck"}
    assert "neck" not in data.summary().joints


def test_covered_joints_are_absent_and_their_pixels_hidden(data):
    batch = next(batches(data, **PLAIN | {"occlusion": 1, "batch_clips": 32}).at([0]))
    hidden = batch.labelled_BTJ & ~batch.present_BTJ
    assert 0.05 < hidden.sum() / batch.labelled_BTJ.sum() < 0.6

    cover = draw_augmentation(1, recipe(**PLAIN), np.random.default_rng(0))
    cover = cover._replace(cover_B4=np.array([[-2, 0.2, 2, 2]], np.float32))
    joints = np.zeros((1, 1, 18, 2), np.float32)
    joints[0, 0, 1], joints[0, 0, 2] = (0, 0.3), (1.1, 0)
    assert move_joints(joints, cover)[1][0, 0, :3].tolist() == [True, False, False]


def test_windows_score_every_frame_once_and_stay_in_their_clip(data):
    test = data.index.of("test")
    windows = SplitViews(test, None, 4)
    assert windows.rows_WT[:4].tolist() == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8, 9, 9, 9],
        [10, 11, 12, 13],
    ]
    assert windows.rows_WT[windows.real_WT].tolist() == list(range(20))


def test_withheld_labels_never_reach_training(data):
    training = batches(data, labelled_share=0.5)
    assert training.withheld_N.sum() == 20
    assert np.isnan(training.joints_NJ2[training.withheld_N]).all()
    assert all(batch.labelled_BTJ.any(dim=-1).all() for batch in training.at(range(4)))

    training.teach(np.full((20, 18, 2), np.nan, np.float32))
    assert next(training.at([0])).labelled_BTJ.any(dim=(1, 2)).tolist() == [True] * 4 + [False] * 4


def test_the_learning_rate_follows_the_paper():
    rates = [recipe("paper").rate(epoch) for epoch in (1, 20, 21, 50, 51, 70)]
    assert rates == pytest.approx([0.002, 0.002, 0.001, 0.001, 0.0001, 0.0001])
    short = recipe(epochs=7, learning_rate=1)
    assert [short.rate(epoch) for epoch in range(1, 8)] == [1, 1, 0.5, 0.5, 0.5, 0.05, 0.05]
