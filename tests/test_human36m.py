import json

import numpy as np
import pytest
import torch

from spgnn_bench.config import resolve
from spgnn_bench.data.prepare import decode_data, plan_data
from spgnn_bench.data.readers import read_dataset
from spgnn_bench.metrics import JointHits, mean_average_precision
from spgnn_bench.observer import Observer
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.skeleton import INDEX, JOINTS
from tests import human36m_trees as trees
from tests.conftest import cli, csv_rows, succeed, tiny_flags

KEPT = [take for take in trees.TAKES if take.action]
SPLIT = {8: "val", 9: "test", 11: "test"}


@pytest.fixture(scope="module", params=trees.LAYOUTS)
def tree(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("h36m"))


def test_every_layout_gives_the_scenes_joints_without_the_bad_clips(tree):
    rows = csv_rows(succeed("data", "labels", tree).out)
    assert len(rows) == len(KEPT) * trees.FRAMES
    for take in KEPT:
        own = [r for r in rows if (r["subject"], r["action"]) == (f"S{take.subject}", take.action)]
        assert {row["split"] for row in own} == {SPLIT.get(take.subject, "train")}
        assert [int(row["frame"]) for row in own] == list(range(trees.FRAMES))
        cells = [[[row[f"{j}_{axis}"] or "nan" for axis in "xy"] for j in JOINTS] for row in own]
        np.testing.assert_allclose(np.array(cells, float), take.poses, atol=1e-3)


def test_every_layout_has_left_and_right_on_their_own_pixels_and_scores_alike(tree, tmp_path):
    data = decode_data(plan_data(read_dataset(tree), resolve("quick").data, tmp_path), Observer())
    index = data.index
    assert set(index.frame_N) == {0, 5, 10, 15, 20}
    crops = CropFeed(data.cache, torch.device("cpu")).fetch(index.slot_N[None], 16)()[0].numpy()
    pixels = ((index.to_view(index.keypoints_NJ2) + 1) * 32).round()
    for joint, channel in (("right_ankle", 0), ("right_wrist", 0), ("left_knee", 2), ("nose", 1)):
        x, y = pixels[:, INDEX[joint]].astype(int).T
        assert set(crops[np.arange(len(index)), y, x].argmax(axis=-1)) == {channel}

    # The scene's own joints, with both ankles 9 px off: outside a tolerance of about 8 px.
    test = index.of("test")
    takes = sorted(
        (t for t in KEPT if t.subject > 8), key=lambda take: f"S{take.subject}/{take.stem}"
    )
    guess = np.nan_to_num(np.concatenate([take.poses[::5] for take in takes]))
    guess[:, [INDEX["left_ankle"], INDEX["right_ankle"]], 0] += 90
    guess = np.dstack([guess, np.ones(guess.shape[:2])]).astype(np.float32)
    assert JointHits.judge(test.keypoints_NJ2, guess).accuracy() == pytest.approx(11 / 13)
    # An OKS of 11/13 = 0.846 passes 7 of the 10 thresholds.
    assert mean_average_precision(test.keypoints_NJ2, guess, test.mask_area_N) == pytest.approx(0.7)


def test_the_download_trains_with_the_paper_profile_and_says_what_it_left_out(tmp_path):
    data = trees.downloaded(tmp_path / "h36m")
    finished = succeed(
        "ablate", "--variants", "full", "--seeds", 1, *tiny_flags(data, tmp_path / "o")
    )
    record = json.loads(next(tmp_path.glob("o/runs/*/record.json")).read_text())

    assert record["profile"] == "paper"
    assert record["data"]["frames"] == {"train": 25, "val": 5, "test": 15}
    assert set(record["accuracy_by_action"]) == {"Greeting", "SittingDown", "Walking"}
    assert set(record["accuracy_by_group"]) == {"upright", "seated", "walking"}
    assert not record["data"]["whole_human36m"]
    assert "Left out 3 S9 clips" in finished.out
    assert "S11/Directions.54138969" in finished.out


def test_unevenly_spaced_frames_are_stills(tmp_path):
    dataset = read_dataset(trees.fetch(tmp_path, kept=[0, 1, 2, 6, 7, 13, 20]))
    data = plan_data(dataset, resolve("quick").data, tmp_path / "cache")
    assert data.stills
    assert set(data.index.stretches[1]) == {1}
    assert len(data.index) == 7 * len(KEPT)


def test_a_damaged_cdf_is_named(tmp_path):
    file = next(trees.downloaded(tmp_path).glob("S7/*/D2_Positions/*.cdf"))
    file.write_bytes(file.read_bytes()[:900])
    cli("data", "labels", tmp_path).refused(file.name, "unpack it again")


def test_moon_labels_that_fit_neither_camera_convention_are_refused(tmp_path):
    file = trees.moon(tmp_path) / "annotations/Human36M_subject1_camera.json"
    cameras = json.loads(file.read_text())
    file.write_text(json.dumps({key: one | {"c": [900, 900]} for key, one in cameras.items()}))
    cli("data", "labels", tmp_path).refused("subject1", "both camera conventions")
