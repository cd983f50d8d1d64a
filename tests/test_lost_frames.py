"""Heads can learn: where frames are lost, memory must pay."""

import numpy as np
import torch

from spgnn_bench import api
from spgnn_bench.data.labels import JOINT_COLUMNS
from spgnn_bench.model.heads.hold import HoldHead
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.views import SplitViews
from spgnn_bench.training.batches import Batches
from tests.conftest import TINY
from tests.scenes import picture, poses, write_video
from tests.test_batches import recipe

FRAMES, MIDDLE = 16, np.array([80, 60])


def write_leaning_clip(path, seed):
    cos, sin = np.cos(angle := np.random.default_rng(seed).uniform(-1, 1)), np.sin(angle)
    clip = (poses(FRAMES, seed) - MIDDLE) @ np.array([[cos, sin], [-sin, cos]]) + MIDDLE
    write_video(path, [picture(pose) for pose in clip])
    rows = np.column_stack([np.arange(FRAMES), clip.reshape(FRAMES, -1)])
    header = ",".join(["frame", *JOINT_COLUMNS])
    np.savetxt(path.with_suffix(".csv"), rows, "%g", ",", header=header, comments="")


def test_where_frames_are_lost_heads_with_memory_gain_on_their_trunk(tmp_path):
    for seed, split in enumerate(["train"] * 80 + ["val"] * 15 + ["test"] * 30):
        write_leaning_clip(tmp_path / "data" / split / f"{seed}.avi", seed)
    small = {key: TINY[key] for key in ("crop_px", "stored_px", "dtype", "energy_rounds")}
    options = {"data": tmp_path / "data", "out": tmp_path, "device": "cpu"}
    table = api.run_study("lost-frames", **options, settings=small | {"width": 12, "flip": 0})
    gains = table.set_index("label")["head_gain"]
    assert table["trunk_accuracy"].nunique() == 1
    assert (gains.drop("no-memory") > gains["no-memory"] + 0.02).all(), gains


def blank(crops):
    return (crops == 128).flatten(2).all(dim=2)


def test_the_stated_share_is_lost_and_scoring_loses_the_same_frames_in_any_window(data):
    feed, index = CropFeed(data.cache, torch.device("cpu")), data.index
    batches = Batches(index.of("train"), feed, recipe(lost_share=0.3), 0).at(range(40))
    lost = torch.cat([blank(batch.inputs_BT) for batch in batches])
    assert abs(lost.float().mean() - 0.3) < 3 * (0.21 / lost.numel()) ** 0.5
    single, fours = (
        blank(views.load(views.rows_WT)())[views.real_WT]
        for views in (SplitViews(index, feed, frames, 0.3) for frames in (1, 4))
    )
    assert torch.equal(single, fours)
    assert abs(single.float().mean() - 0.3) < 3 * (0.21 / len(single)) ** 0.5


def test_holding_keeps_the_last_trusted_position():
    head, descriptors = HoldHead(4, 1).eval(), torch.zeros(1, 4, 18, 4)
    head.readout.weight.data, head.readout.bias.data = torch.eye(1, 72), torch.zeros(1)
    descriptors[0, :, 0, 0] = torch.tensor([1, -1, -1, 1])
    descriptors[0, :, 5, 1] = 3 * torch.tensor([1, 2, 3, 4])
    assert head(descriptors)[0, :, 5, 0].tolist() == [0, -1, -2, 0]
