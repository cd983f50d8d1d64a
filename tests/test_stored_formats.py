"""What a release has stored must open in every later one. The fixture is never regenerated."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from spgnn_bench import api
from spgnn_bench.predict.trained import load_trained
from spgnn_bench.store.folder import CHECKPOINT, ResultsFolder
from tests.conftest import cli, csv_rows, snapshot, succeed, tiny_flags

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"
CHECKPOINT_1 = FORMAT_1.with_name("format-1-checkpoint.safetensors")
FULL = "5b2f274d92583228"


def test_results_of_format_1_open_whole(tmp_path):
    out = shutil.copytree(FORMAT_1, tmp_path / "results")
    stored = {row["variant"]: row for row in csv_rows(out / "ablation.csv")}
    for row in csv_rows(api.report(out, "csv")):
        for column in ("accuracy", "map", "estimated_energy_j", "frames_per_s"):
            assert float(row[column]) == pytest.approx(float(stored[row["variant"]][column]))
    assert "data:image/png" in api.report(out, "html")


@pytest.mark.parametrize("variant", ["tdc", "full"])
def test_weights_of_format_1_still_give_the_poses_stored_beside_them(variant):
    record = next(
        p for p in FORMAT_1.glob("runs/*/record.json") if f'"variant": "{variant}"' in p.read_text()
    )
    sample = safetensors.torch.load_file(record.with_name("sample.safetensors"))
    pose = api.load_network(variant, FORMAT_1)(sample["crops"]).pose_BTJ3
    assert (pose[..., :2] - sample["pose"][..., :2]).abs().max() < 1e-4


@pytest.mark.parametrize("pattern", ["runs/*/record.json", "experiments/*", "measurements/*"])
def test_a_newer_format_is_refused(tmp_path, pattern):
    out = shutil.copytree(FORMAT_1, tmp_path / "results")
    (file := next(out.glob(pattern))).write_text('{"format_version": 99, "something": "new"}')
    cli("report", "--out", out).refused(str(file), "format 99", "Upgrade")


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("weights.safetensors", {"format_version": "99"}),
        (CHECKPOINT, {"progress": '{"format_version": 99}'}),
    ],
)
def test_newer_weights_and_checkpoints_are_refused(tmp_path, name, header):
    out = shutil.copytree(FORMAT_1, tmp_path / "results")
    for run in out.glob("runs/*"):
        safetensors.torch.save_file({}, run / name, header)
        if name == CHECKPOINT:
            (run / "record.json").unlink()
    cli("status" if name == CHECKPOINT else "measure", "--out", out).refused("format 99")


def test_a_folder_of_format_1_is_measured_and_takes_new_runs(dots, tmp_path):
    out = shutil.copytree(FORMAT_1, tmp_path / "results")
    old = api.results(out)[["variant", "accuracy", "val_accuracy"]]
    succeed("measure", "--out", out, "--device", "cpu", "--rounds", 1)
    succeed("ablate", "--variants", "rfm", *tiny_flags(dots, out))
    now = api.results(out)
    assert now[old.columns][:2].equals(old)
    assert now["status"].tolist() == ["finished"] * 3
    assert "data:image/png" in api.report(out, "html")
    succeed("predict", dots / "test/clip5.mp4", "--out", out, "--save", tmp_path / "drawn")


@pytest.fixture
def unfinished(tmp_path):
    """The folder as release 0.1.0 left it when `full` was at step 4 of 6."""
    out = shutil.copytree(FORMAT_1, tmp_path / "results")
    shutil.rmtree(out / "runs" / FULL)
    (out / "runs" / FULL).mkdir()
    shutil.copy(CHECKPOINT_1, out / "runs" / FULL / CHECKPOINT)
    return out


def test_an_unfinished_run_of_format_1_shows_and_its_best_weights_load(unfinished):
    assert "partial, saved at step 4 of 6" in succeed("status", "--out", unfinished).out
    best = safetensors.torch.load_file(CHECKPOINT_1)["best/head.readout.weight"]
    for name in (FULL, unfinished / "runs" / FULL):
        network = api.load_network(name, unfinished)
        assert torch.equal(network.head.readout.weight, best)
        assert [layer.conv.dilation[0] for layer in network.trunk.body][-4:] == [2, 1, 2, 3]


def test_nothing_is_written_beside_an_unfinished_run_of_format_1(dots, unfinished):
    before = snapshot(unfinished)
    for words in (["ablate", *tiny_flags(dots, unfinished)], ["measure", "--out", unfinished]):
        cli(*words).refused(FULL, "Finish that run with 0.1.0", "delete", "--out")
    assert snapshot(unfinished) == before
    shutil.rmtree(unfinished / "runs" / FULL)
    succeed("ablate", "--variants", "tdc", *tiny_flags(dots, unfinished))


FORMAT_2 = FORMAT_1.with_name("format-2")
ROWS_2 = ["tdc", "full", "spiky", "gated", "int8"]


def test_results_of_format_2_open_whole(tmp_path):
    out = shutil.copytree(FORMAT_2, tmp_path / "results")
    stored, now = (
        csv_rows(out / "stored.csv"),
        csv_rows(api.report(out, "csv", experiment="stored")),
    )
    assert [row["label"] for row in stored] == ROWS_2
    for then, row in zip(stored, now, strict=True):
        for column in ("accuracy", "val_accuracy", "trunk_share", "memory_energy_j", "time_s"):
            assert float(row[column]) == pytest.approx(float(then[column]))
    assert "data:image/png" in api.report(out, "html")
    assert "partial, trunk saved at step 4 of 6" in succeed("status", "--out", out).out
    succeed("measure", "--out", out, "--device", "cpu", "--rounds", 1, "--batch", 1)


@pytest.mark.parametrize("label", ROWS_2)
def test_weights_of_format_2_still_give_the_poses_stored_beside_them(label):
    trained = load_trained(ResultsFolder(FORMAT_2), label, "cpu", None)
    sample = safetensors.torch.load_file(trained.run.place / "sample.safetensors")
    gap = (trained.predictor(sample["crops"]) - sample["pose"])[..., :2].abs()
    # Another processor may round a spike, or an 8-bit value, the other way.
    assert gap.median() < 1e-4 and gap.max() < (0.05 if label in ("spiky", "int8") else 1e-4)
