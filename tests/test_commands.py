import json
import re
import shutil
import subprocess
import sys

import pytest
import torch

from spgnn_bench.metrics import JointHits
from spgnn_bench.runtime.loading import read_weights
from spgnn_bench.training.trainer import Trainer
from tests.conftest import cli, csv_rows, snapshot, succeed, tiny_flags
from tests.scenes import write_folder

CONTRACT = [
    "variant", "data", "profile", "seeds", "accuracy", "precision", "recall", "map", "energy_j",
    "train_energy_j", "estimated_energy_j", "val_accuracy", "trunk_accuracy",
]  # fmt: skip


def records(out):
    return [json.loads(path.read_text()) for path in sorted(out.glob("runs/*/record.json"))]


def test_the_ablation_writes_five_rows_of_means(ablated):
    rows = csv_rows(ablated / "ablation.csv")
    assert list(rows[0])[:13] == CONTRACT
    assert [row["variant"] for row in rows] == ["tdc", "dilated", "rfm", "spgnn", "full"]
    for row in rows:
        one, other = (
            r["test"]["accuracy"] for r in records(ablated) if r["variant"] == row["variant"]
        )
        assert float(row["accuracy"]) == pytest.approx((one + other) / 2)
        assert (row["seeds"], row["energy_j"], row["train_energy_j"]) == ("2", "", "")
        assert float(row["estimated_energy_j"]) > 0


def test_repeating_a_command_trains_nothing_even_after_moving(dots, ablated, tmp_path):
    data = shutil.copytree(dots, tmp_path / "elsewhere" / "renamed")
    out = ablated.rename(tmp_path / "moved")
    before, cache = snapshot(out), tmp_path / "empty-cache"

    finished = succeed("ablate", "--seeds", 2, "--cache-dir", cache, *tiny_flags(data, out))

    assert "0 to train, 10 already finished" in finished.err
    assert snapshot(out / "runs").items() <= before.items()
    assert not cache.exists()
    assert "not measured" in finished.out
    assert "\x1b" not in finished.out + finished.err
    assert max(map(len, finished.out.splitlines())) <= 80


def test_the_same_seed_gives_the_same_numbers(dots, ablated, tmp_path):
    succeed("ablate", "--variants", "full,tdc", *tiny_flags(dots, tmp_path / "again"))
    first = {record["id"]: record for record in records(ablated)}
    again = records(tmp_path / "again")
    assert len(again) == 2
    for record in again:
        assert (record["test"], record["history"]) == (
            first[record["id"]]["test"],
            first[record["id"]]["history"],
        )


def test_the_sweep_reuses_full_for_5_to_6(dots, ablated):
    finished = succeed("ratio-sweep", "4:7..7:4", *tiny_flags(dots, ablated))
    rows = csv_rows(ablated / "ratio_sweep.csv")
    assert "3 to train, 1 already finished" in finished.err
    assert [(row["ratio"], row["dilated"], row["undilated"]) for row in rows] == [
        ("4:7", "4", "7"), ("5:6", "5", "6"), ("6:5", "6", "5"), ("7:4", "7", "4"),
    ]  # fmt: skip
    assert [float(row["receptive_field_px"]) for row in rows] == [159, 167, 175, 183]
    assert "7 to 11" in finished.out


def test_the_network_learns(dots, tmp_path):
    flags = tiny_flags(
        dots, tmp_path, epochs=10, steps_per_epoch=12, batch_clips=4, width=16, flip=0
    )
    succeed("ablate", "--variants", "full", *flags)
    (record,) = records(tmp_path)
    assert record["test"]["accuracy"] > 0.9
    assert record["test"]["recall"] > 0.8


def test_training_on_validation_keeps_the_last_epoch(dots, tmp_path):
    succeed("ablate", "--variants", "tdc", *tiny_flags(dots, tmp_path, train_on_val="true"))
    assert [stage["kept_epoch"] for stage in records(tmp_path)[0]["stages"]] == [2, 2]
    assert csv_rows(tmp_path / "ablation.csv")[0]["val_accuracy"] == ""


@pytest.mark.parametrize(("train_on_val", "kept"), [(False, 2), (True, 3)])
def test_the_weights_that_are_kept_are_those_of_the_kept_epoch(
    dots, tmp_path, monkeypatch, train_on_val, kept
):
    averages, finish = [], Trainer._finish_epoch

    def note(trainer, number):
        averages.append({name: x.clone() for name, x in trainer.average.items()})
        with monkeypatch.context() as patch:
            patch.setattr(JointHits, "accuracy", lambda _: [0.3, 0.6, 0.5][number - 1])
            finish(trainer, number)

    monkeypatch.setattr(Trainer, "_finish_epoch", note)
    succeed(
        "ablate",
        "--variants",
        "tdc",
        *tiny_flags(dots, tmp_path, epochs=3, train_on_val=train_on_val),
    )
    weights = read_weights(next(tmp_path.glob("runs/*")))
    for stage in (averages[:3], averages[3:]):
        # The head's stage sets the scale of its corrections.
        names = stage[0].keys() - {"correction_scale_3"}
        same = [all(torch.equal(weights[name], own[name]) for name in names) for own in stage]
        assert same == [epoch == kept for epoch in (1, 2, 3)]


def test_the_mannequin_is_the_default_and_is_called_synthetic(dots, tmp_path):
    finished = succeed("ablate", "--variants", "full", *tiny_flags(dots, tmp_path)[2:])
    assert "mannequin (synthetic)" in finished.out
    assert set(records(tmp_path)[0]["accuracy_by_group"]) == {"upright", "seated", "walking"}


def test_a_run_that_becomes_nan_fails_alone_and_gets_no_numbers(dots, tmp_path):
    (wild := tmp_path / "wild.toml").write_text('base = "tdc"\nlearning_rate = 1e30\n')
    words = ["ablate", "--variants", f"{wild},full", *tiny_flags(dots, tmp_path / "out")]
    finished = cli(*words)

    assert finished.status == 1
    assert re.search("wild, seed 0.*NaN.*learning_rate", finished.err.splitlines()[-1])
    failed, sound = csv_rows(tmp_path / "out/ablation.csv")
    assert (failed["status"], sound["status"]) == ("failed", "finished")
    assert {failed[column] for column in CONTRACT[3:]} == {""}
    assert "failure.txt" in succeed("status", "--out", tmp_path / "out").out.replace("\n", "")
    assert "1 to train" in cli(*words).err


def test_running_out_of_memory_is_a_failure_with_a_remedy(dots, tmp_path, monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("spgnn_bench.model.heads.temporal.TemporalHead.forward", exhaust)
    finished = cli("ablate", "--variants", "tdc,full", *tiny_flags(dots, tmp_path))
    assert finished.status == 1
    assert "lower --set batch_clips" in finished.err
    assert [record["variant"] for record in records(tmp_path)] == ["full"]

    timing = cli("ablate", "--dry-run", *tiny_flags(dots, tmp_path))
    assert (timing.status, "ran out of memory" in timing.err) == (1, True)


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        (["ablate", "--data", "nowhere"], ["nowhere", "does not exist"]),
        (["ablate", "--data", "empty"], ["empty", "is empty"]),
        (["ablate", "--data", "broken"], ["clip0.mp4 does not decode", "Replace"]),
        (["ratio-sweep", "4:6"], ["sum to 10", "5:6"]),
        (["ratio-sweep", "4:7..x"], ["'x' is not a ratio"]),
        (["ablate", "--variants", "ful"], ["no variant 'ful'", "Did you mean 'full'"]),
        (["ablate", "--variants", "full,full"], ["Two rows"]),
        (["ablate", "--variants", ","], ["no rows"]),
        (["ablate", "--set", "learnig_rate=1"], ["Did you mean 'learning_rate'"]),
        (["ablate", "--set", "learning_rate=nan"], ["learning_rate=nan", "finite"]),
        (["ablate", "--set", "width"], ["KEY=VALUE"]),
        (["ablate", "--set", "head=graph"], ["would undo", "variant file"]),
        (["ablate", "--set", "crop_px=128", "--set", "stored_px=96"], ["stored_px"]),
        (["ablate", "--epochs", "0"], ["epochs=0"]),
        (["ablate", "--seeds", "0"], ["--seeds"]),
        (["ablate", "--profile", "slow"], ["quick, fast, paper"]),
        (["ablate", "--device", "cuda:99"], ["cuda"]),
        (["ablate", "--device", "tpu"], ["no device 'tpu'"]),
        (["ablate", "--partition", "gpu"], ["Add --slurm"]),
        (["ablate", "--out", "results/ablation.csv"], ["Cannot write results", "--out"]),
        (["study", "nothing"], ["no study 'nothing'", "controls"]),
        (["report", "--out", "empty"], ["no finished runs", "spgnn-bench ablate"]),
        (["report", "--format", "pdf"], ["no format 'pdf'"]),
        (["measure", "--out", "nowhere"], ["no finished runs"]),
        (["measure", "--batch", "0"], ["--batch"]),
        (["measure", "--dtype", "int4"], ["dtype=int4"]),
        (["status", "--out", "empty"], ["Nothing has been run"]),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(words, phrases, ablated, monkeypatch):
    monkeypatch.chdir(ablated.parent)
    (ablated.parent / "empty").mkdir()
    if "broken" in words:
        for seed, video in enumerate(write_folder(ablated.parent / "broken").glob("*/*.mp4")):
            video.write_bytes(bytes([seed]) * 500)
    before = snapshot(ablated)
    cli(*words).refused(*phrases)
    assert snapshot(ablated) == before


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused():
    cli("ablate", "--device", "cuda").refused("--device cuda", "--device cpu")


def test_a_dry_run_tells_what_is_left_and_writes_nothing(dots, ablated, tmp_path):
    before = snapshot(ablated)
    finished = succeed("ablate", "--seeds", 3, "--dry-run", *tiny_flags(dots, ablated))
    assert "10 done, 0 partial, 5 to do" in finished.out
    assert "Time estimate" in finished.out
    assert "Disk estimate" in finished.out
    assert snapshot(ablated) == before

    succeed(
        "ablate", "--dry-run", "--cache-dir", tmp_path / "c", *tiny_flags(dots, tmp_path / "new")
    )
    assert not (tmp_path / "new").exists()
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize(
    "words", [["--help"], ["--version"], ["variants"], ["study"], ["report"], ["status"]]
)
def test_commands_that_train_nothing_import_no_torch(words, ablated):
    command = [sys.executable, "-X", "importtime", "-m", "spgnn_bench", *words]
    finished = subprocess.run(
        command, cwd=ablated.parent, capture_output=True, text=True, check=True
    )
    assert finished.stdout
    assert not re.search(r"\| +(torch|pandas|cv2|matplotlib)$", finished.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "command",
    "ablate ratio-sweep study report measure predict status variants doctor data".split()  # noqa: SIM905
    + [f"data {name}" for name in ("labels", "check", "preview", "cache")],
)
def test_every_help_has_an_example(command):
    assert f"Example: spgnn-bench {command}" in succeed(*command.split(), "--help").out
