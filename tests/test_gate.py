"""Skipping frames, and running in 8 bits."""

import json
import shutil
import sys

import cv2
import numpy as np
import pytest
import torch

from spgnn_bench.config import resolve
from spgnn_bench.data.crops import cut_crop
from spgnn_bench.evaluation.gating import fit_threshold, frames_run
from spgnn_bench.evaluation.subjects import Subject
from spgnn_bench.model.gate import MAX_THRESHOLD, EvenSkipping, Gate
from spgnn_bench.runtime.choosing import choose_weights
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.onnx import execute_in_integers
from spgnn_bench.runtime.skipping import Skipper
from spgnn_bench.runtime.views import SplitViews
from spgnn_bench.store.folder import ResultsFolder
from tests.conftest import LEARNS, cli, csv_rows, succeed, tiny_flags
from tests.scenes import picture, poses, write_video
from tests.test_predict import errors_px, write_boxes

CPU = torch.device("cpu")


def scene(seed):
    rough = np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8)
    return cv2.resize(rough, (320, 240), interpolation=cv2.INTER_CUBIC)


def fired(frames, views=None, threshold=0.08):
    views = np.float32(views if views is not None else [(160, 120, 100)] * len(frames))
    crops = [
        cut_crop(x, *view[:2], 1.5 * view[2], 96) for x, view in zip(frames, views, strict=True)
    ]
    gate, fresh = Gate(resolve("quick").data), torch.arange(len(frames))[None] == 0
    gate.threshold.fill_(threshold)
    ran = gate(torch.from_numpy(np.stack(crops))[None], torch.from_numpy(views)[None], fresh, {})
    return ran[0].nonzero().flatten().tolist()


def test_a_still_scene_runs_the_trunk_once_despite_noise_and_a_wandering_box():
    rng = np.random.default_rng(0)
    frames = [
        (scene(0) + rng.normal(0, 3, (240, 320, 3))).clip(0, 255).astype(np.uint8)
        for _ in range(60)
    ]
    assert fired(frames, rng.uniform((152, 112, 92), (168, 128, 108), (60, 3))) == [0]


@pytest.mark.parametrize("threshold", [0.08, MAX_THRESHOLD])
def test_a_cut_runs_it_at_once(threshold):
    assert fired([scene(0)] * 5 + [scene(1)] * 5, threshold=threshold) == [0, 5]


def test_a_slow_drift_is_caught_even_if_the_box_follows_it():
    shifts = 0.05 * np.arange(120)
    frames = [
        cv2.warpAffine(scene(0), np.float32([[1, 0, x], [0, 1, 0]]), (320, 240)) for x in shifts
    ]
    for views in (None, [(160 + x, 120, 100) for x in shifts]):
        gaps = np.diff(fired(frames, views))
        # Neighbours differ by far less than the threshold, and the pose is never 2 px stale.
        assert len(gaps) >= 3 and gaps.min() > 5 and gaps.max() < 40


def test_even_skipping_counts_from_each_stretchs_start_across_calls():
    fresh, state = torch.tensor([[1, 0, 0, 0, 0, 1, 0, 0, 0]]).bool(), {}
    ran = torch.cat([EvenSkipping(3)(None, None, x, state) for x in fresh.split(4, 1)], dim=1)
    assert ran.int().tolist() == [[1, 0, 0, 1, 0, 1, 0, 0, 1]]


@pytest.fixture(scope="module")
def cheap(dots, trained, tmp_path_factory):
    out = shutil.copytree(trained, tmp_path_factory.mktemp("cheap") / "out")
    rows = {"gated": "gate = 0.5", "third": "every_frames = 3", "int8": "int8 = true"}
    text = "".join(f'[[rows]]\nlabel = "{name}"\n{line}\n' for name, line in rows.items())
    (out / "cheap.toml").write_text(f'variants = ["full"]\n{text}')
    said = succeed("study", out / "cheap.toml", *tiny_flags(dots, out, **LEARNS)).err
    assert "none; only scoring is left" in said
    return out


def load(out, name):
    _, weights, _ = choose_weights(ResultsFolder(out), name, None)
    return weights, weights.load("fp32", CPU)


def test_a_skipping_row_is_charged_for_the_frames_that_ran(cheap):
    rows = {row["label"]: row for row in csv_rows(cheap / "cheap.csv")}
    # Two clips of ten frames.
    assert [float(rows[name]["trunk_share"]) for name in ("full", "third")] == [1, 0.4]
    assert 0.2 <= float(rows["gated"]["trunk_share"]) <= 0.8

    def trunk_macs(name):
        record = json.loads((load(cheap, name)[0].place / "record.json").read_text())
        return sum(x["dense_macs"] for x in record["operations"] if x["name"].startswith("trunk"))

    assert trunk_macs("third") == pytest.approx(0.4 * trunk_macs("full"))


@pytest.mark.parametrize("name", ["gated", "third"])
def test_the_stream_that_is_measured_gives_the_poses_that_were_scored(cheap, name):
    weights, predictor = load(cheap, name)
    folder, skipper = ResultsFolder(cheap), Skipper(predictor, weights.settings.data)
    sample, state, found = folder.tensors(weights.id, "sample"), {}, []
    tapes = [
        torch.from_numpy(sample[f"tape.{x}"]).unflatten(0, (2, 10))
        for x in ("crops", "views", "fresh")
    ]
    for window in zip(*(tape.split(4, dim=1) for tape in tapes), strict=True):
        pose, views, _ = skipper(*window, state)
        found.append(pose[..., :2] * views[..., None, 2:] / 2 + views[..., None, :2])
    scored = folder.tensors(weights.id, "predictions")["pose"][..., :2]
    np.testing.assert_allclose(torch.cat(found, dim=1).flatten(0, 1), scored, atol=0.01)

    play = Subject(weights, predictor, CPU).workload(5).call
    ran = torch.cat([play().ran_BT for _ in range(11)][1:], dim=1)
    assert ran.float().mean() == pytest.approx(folder.run(weights.id).test["trunk_share"], abs=0.02)


def test_a_skipped_frames_pose_owes_nothing_to_its_own_box(cheap):
    tensors = ResultsFolder(cheap).tensors(load(cheap, "third")[0].id, "predictions")
    pose, ran = tensors["trunk_pose"], tensors["frame"] // 3 * 3 + 10 * (np.arange(20) >= 10)
    assert np.array_equal(pose, pose[ran]) and not np.array_equal(pose[0], pose[3])


def test_predict_keeps_the_gates_state_from_chunk_to_chunk(cheap, tmp_path):
    clip = poses(1, 5).repeat(40, axis=0)
    write_video(tmp_path / "still.avi", [*map(picture, clip)])
    words = ("--boxes", write_boxes(tmp_path / "b.csv", {"": clip}), "--save", tmp_path)
    said = succeed(
        "predict", tmp_path / "still.avi", "--variant", "gated,third", "--out", cheap, *words
    ).err
    assert "gated 0.03, third 0.35" in said
    assert errors_px(tmp_path / "still.gated.csv", clip).mean() < 5


def test_int8_has_8_bit_weights_and_a_runtime_gives_its_scores(cheap):
    (weights, predictor), (_, plain) = load(cheap, "int8"), load(cheap, "full")
    layer = predictor.network.trunk.body[3]
    steps = layer.conv.weight / layer.conv.weight.abs().amax(dim=(1, 2, 3), keepdim=True) * 127
    torch.testing.assert_close(steps, steps.round(), atol=1e-3, rtol=0)
    crops = torch.from_numpy(ResultsFolder(cheap).tensors(weights.id, "sample")["crops"])
    scored, unrounded = (each.see(crops)[..., :2] for each in (predictor, plain))
    execute_in_integers(predictor)
    rounding = (scored - unrounded).abs().mean()
    assert 0 < rounding < 0.01
    assert (predictor.see(crops)[..., :2] - scored).abs().mean() < rounding


def test_without_a_runtime_int8_is_not_measured_and_the_rest_is(cheap, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    out = shutil.copytree(cheap, tmp_path / "out")
    shutil.rmtree(out / "runs" / load(out, "tdc")[0].id)
    text = succeed("measure", "--out", out, "--device", "cpu", "--rounds", 1, "--batch", 2).out
    assert [bool(row["time_s"]) for row in csv_rows(out / "cheap.csv")] == [True, True, True, False]
    assert "int8 needs onnxruntime" in " ".join(text.split())


def test_settings_that_cannot_go_together(dots, tmp_path):
    cli("ablate", *tiny_flags(dots, tmp_path, gate=0.3, every_frames=2)).refused("use one of them")
    cli("ablate", *tiny_flags(dots, tmp_path, int8=True, trunk="spiking")).refused(
        "needs the trunk conv"
    )


def test_the_fitted_threshold_is_the_lowest_that_keeps_to_the_share(data):
    config = resolve("quick").data
    feed = CropFeed(data.cache, torch.device("cpu"))
    gate, views = Gate(config), SplitViews(data.index.of("train"), feed, 4)
    fit_threshold(gate, views, 0.6)
    assert gate.threshold < MAX_THRESHOLD and frames_run(gate, views).mean() <= 0.6
    gate.threshold.mul_(0.98)
    assert frames_run(gate, views).mean() > 0.6
