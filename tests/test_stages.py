"""Which stages a row stands for, what their ids depend on, and what rows share."""

import json
import os
import re
import shutil

import pytest

from spgnn_bench import api
from spgnn_bench.config import SECTION_OF
from spgnn_bench.config.variants import Variant
from spgnn_bench.execution.room import estimate_disk
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.planning.plan import make_plan
from tests.conftest import TINY, cli, csv_rows, succeed, tiny_flags, write_other
from tests.scenes import take, write_coco
from tests.test_survival import outcomes

# Another value for every setting that is not about how the work is carried out.
OTHER = {
    "trunk": "movepose", "width": 10, "dilated_layers": 3, "module_dilations": [2],
    "module_activation": "relu", "sharpness": 1, "head": "none", "head_width": 6, "dropout": 0.5,
    "neuron": "relu", "threshold": "anchored", "tau_m": 3, "v_reset": -0.2, "v_th": 0.7,
    "tau_th": 0.5, "rho": 2, "steps_per_frame": 3, "crop_px": 36, "stored_px": 44,
    "max_frames": 9000, "clip_frames": 2, "train_on_val": True, "epochs": 3, "steps_per_epoch": 2,
    "batch_clips": 3, "head_steps_share": 2, "head_views": 1, "validate_every": 2,
    "learning_rate": 0.001, "muon_scale": 1, "muon_decay": 0, "averaging": 0.5, "weight_decay": 1,
    "temporal_decay": 9, "coordinate_weight": 1, "heatmap_sigma": 2, "flip": 0, "rotation_deg": 1,
    "zoom": 0, "shift": 0, "colour": 0, "occlusion": 1, "labelled_share": 0.5, "teacher": True,
    "end_to_end": True, "pretrain": "mannequin", "pretrain_epochs": 1, "finetune_share": 1,
    "trunk_neuron": "lif", "trunk_tau_m": 3, "trunk_steps": 3, "distil": 0, "lost_share": 0.2,
    "gate": 0.5, "every_frames": 2, "int8": True, "max_train_frames": 20, "head_steps_per_epoch": 5,
}  # fmt: skip


def request(dots, variant, out="unused", **changes):
    (study,) = api.ablation([variant])
    shared = {key: changes.pop(key) for key in [*changes] if SECTION_OF[key] == "data"}
    row = Variant(variant, variant, settings=study.rows[0].settings | changes)
    settings = {key: value for key, value in TINY.items() if key not in row.settings}
    options = api.RunOptions(data=dots, out=out, device="cpu", settings=settings | shared)
    return [study.with_rows([row], [])], options


def ids(dots, variant, **changes):
    plan = make_plan(*request(dots, variant, **changes), "cpu", "fp32")
    return {spec.kind: spec.id for spec in plan.job.stages}


def runs(out):
    return [json.loads(path.read_text()) for path in out.glob("runs/*/record.json")]


def test_rows_share_the_stages_that_they_have_in_common(ablated):
    assert len(list(ablated.glob("stages/*/record.json"))) == 2 * (3 + 5)
    for seed in (0, 1):
        own = {run["variant"]: run for run in runs(ablated) if run["seed"] == seed}
        trunks = {
            (own[name]["stages"][0]["id"], own[name]["test"]["trunk_accuracy"])
            for name in ("rfm", "spgnn", "full")
        }
        assert len(trunks) == 1
    for row in csv_rows(ablated / "ablation.csv"):
        assert float(row["val_accuracy"]) >= float(row["val_trunk_accuracy"])
        gain = float(row["accuracy"]) - float(row["trunk_accuracy"])
        assert float(row["head_gain"]) == pytest.approx(gain, abs=1e-9)


def test_a_new_head_neither_trains_nor_runs_its_trunk(dots, tmp_path, monkeypatch):
    succeed("ablate", "--variants", "rfm", *tiny_flags(dots, tmp_path))
    frames, see = [], PoseNetwork.see
    monkeypatch.setattr(PoseNetwork, "see", lambda *x: frames.append(len(x[1])) or see(*x))
    finished = succeed("ablate", "--variants", "full", *tiny_flags(dots, tmp_path, tau_m=3))
    assert "Stages to train: 1 head\n" in finished.err
    # Only the one batch that is kept as a sample, and single frames that check the folding.
    assert frames == [1, 1, 2]


@pytest.mark.parametrize(
    ("variant", "base", "idle"),
    [
        ("tdc", {}, {"module_activation", "neuron", "tau_m", "threshold", "teacher", "max_frames"}),
        ("spgnn", {}, {"rho", "tau_th", "dropout", "temporal_decay", "pretrain_epochs"}),
        ("full", {"neuron": "relu"}, {"tau_m", "threshold", "steps_per_frame", "v_th"}),
        (
            "full",
            {"trunk": "spiking", "end_to_end": True, "distil": 0},
            {"module_activation", "head_views"},
        ),
        ("tdc", {"trunk": "movepose", "head": "none"}, {"dilated_layers", "head_width"}),
    ],
)
def test_a_setting_that_leaves_the_id_alone_changes_no_digit(dots, tmp_path, variant, base, idle):
    assert set(OTHER) == {k for k, s in SECTION_OF.items() if s != "runtime"} - {"fold", "overrule"}
    plain = ids(dots, variant, **base)
    tried = {k: x for k, x in OTHER.items() if k != "int8" or "trunk" not in base}
    same = {k: x for k, x in tried.items() if ids(dots, variant, **base | {k: x}) == plain}
    assert idle <= set(same)
    api.run(*request(dots, variant, tmp_path / "plain", **base))
    api.run(*request(dots, variant, tmp_path / "changed", **base | same))
    assert outcomes(tmp_path / "plain") == outcomes(tmp_path / "changed")


def test_a_heads_settings_leave_its_trunk_alone_and_a_trunks_reach_its_head(dots):
    plain = ids(dots, "full")
    for key in ("tau_m", "rho", "head_width", "head_steps_share", "steps_per_frame"):
        changed = ids(dots, "full", **{key: OTHER[key]})
        assert [changed[kind] == plain[kind] for kind in plain] == [True, False, False]
    assert not set(ids(dots, "full", muon_decay=0).values()) & set(plain.values())


def test_a_trunk_without_memory_learns_from_single_frames(dots):
    def shape(**changes):
        plan = make_plan(*request(dots, "full", **changes), "cpu", "fp32")
        return [(spec.recipe.clips, spec.recipe.frames) for spec in plan.job.stages[:-1]]

    assert shape() == [(8, 1), (2, 4)]
    assert shape(trunk="spiking") == [(8, 1), (8, 1), (2, 4)]
    assert shape(trunk="spiking", trunk_steps=1, distil=0) == [(2, 4), (2, 4)]
    assert shape(end_to_end=True) == [(2, 4)]


def test_a_head_that_does_not_beat_its_trunk_on_validation_corrects_nothing(
    dots, tmp_path, monkeypatch
):
    # A head that is rewarded for moving joints away can only do harm.
    monkeypatch.setattr("spgnn_bench.training.lessons.head_loss", lambda pose, *_: -pose.sum())
    finished = succeed("ablate", "--variants", "tdc", *tiny_flags(dots, tmp_path, epochs=12))
    (run,) = runs(tmp_path)
    assert (run["stages"][1]["kept_epoch"], run["history"][run["kept_epoch"] - 1]["stage"]) == (
        0,
        "trunk",
    )
    assert run["test"]["accuracy"] == run["test"]["trunk_accuracy"] > 0
    assert "loses to its trunk on validation corrects nothing: tdc" in " ".join(
        finished.out.split()
    )


def test_pretraining_is_shared_named_without_its_path_and_starts_the_trunk(dots, tmp_path):
    other, out = write_other(tmp_path / "other"), tmp_path / "out"
    flags = tiny_flags(dots, out, pretrain=other)
    finished = succeed("ablate", "--variants", "rfm,full", *flags)
    assert "1 pretraining, 1 trunk, 2 heads" in finished.err
    assert "pretrain=other" in " ".join(finished.out.split())
    assert not any(str(tmp_path) in path.read_text() for path in out.rglob("*.json"))
    run = runs(out)[0]
    assert [(stage["kind"], stage["data"]) for stage in run["stages"]] == [
        ("pretraining", "other"), ("trunk", "dots"), ("head", "dots"),
    ]  # fmt: skip
    assert run["training"]["steps"] == 18

    moved = shutil.move(other, tmp_path / "moved")
    again = succeed("ablate", "--variants", "rfm,full", *tiny_flags(dots, out, pretrain=moved))
    assert "0 to train" in again.err

    def first_loss(name, **changes):
        flags = tiny_flags(dots, tmp_path / name, epochs=1, **changes)
        succeed("ablate", "--variants", "tdc", *flags)
        return runs(tmp_path / name)[0]["history"][0]["loss"]

    assert first_loss("after", pretrain=moved, pretrain_epochs=20) < 0.8 * first_loss("afresh")


def test_pretraining_on_what_will_be_scored_is_refused(dots, tmp_path):
    other = write_other(tmp_path / "other")
    for path in dots.glob("test/clip5.*"):
        shutil.copy(path, other / "train")
    for pretrain in (other, dots):
        for extra in ([], ["--dry-run"]):
            flags = tiny_flags(dots, tmp_path / "out", pretrain=pretrain)
            cli("ablate", *flags, *extra).refused("pretraining data", "overlaps")
    assert not list(tmp_path.glob("out/*"))


def test_test_frames_in_another_encoding_are_refused_or_said_to_be_overruled(tmp_path):
    def shots(*seeds):
        return {f"{chr(97 + seed)}.jpg": take(seed)[0] for seed in seeds}

    data, other = tmp_path / "data", tmp_path / "other"
    for seed, split in enumerate(["train", "val", "test"]):
        write_coco(data / split / "labels.json", shots(seed))
        write_coco(other / split / "labels.json", shots(seed + 3))
    write_coco(other / "train/labels.json", shots(3) | {"copy.png": take(2)[0]})
    flags = tiny_flags(data, tmp_path / "out", pretrain=other, crop_px=64, stored_px=64)
    words = ["ablate", "--variants", "tdc", *flags]
    cli(*words).refused("near twin", "overrule=overlap")
    assert "overruled" in succeed(*words, "--set", "overrule=overlap").out
    assert runs(tmp_path / "out")[0]["data"]["overruled"] == ["overlap"]


def test_lost_or_damaged_descriptors_are_made_again_and_were_counted_beforehand(dots, tmp_path):
    def train(name):
        cache = ["--cache-dir", tmp_path / "cache"]
        succeed("ablate", "--variants", "rfm,full", *cache, *tiny_flags(dots, tmp_path / name))
        return outcomes(tmp_path / name)

    options = api.RunOptions(data=dots, cache_dir=tmp_path / "cache", settings=TINY)
    plan = make_plan(api.ablation(["rfm", "full"]), options, "cpu", "fp32")
    counted, whole = estimate_disk(plan, plan.job.stages).descriptor_bytes, train("whole")
    files = sorted(tmp_path.glob("cache/*/*.sightings"))
    assert counted == sum(path.stat().st_size for path in files)
    assert estimate_disk(plan, plan.job.stages).descriptor_bytes == 0

    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:100])
    files[2].write_bytes(b"")
    files[3].with_suffix(".json").write_text("")
    assert train("again") == whole


def test_beside_a_read_only_cache_descriptors_go_with_their_trunk(dots, tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, _: f"cache{os.sep}" not in str(path))
    succeed(
        "ablate",
        "--variants",
        "tdc",
        "--cache-dir",
        tmp_path / "cache",
        *tiny_flags(dots, tmp_path),
    )
    assert {path.parent.parent.name for path in tmp_path.rglob("*.sightings")} == {"stages"}


def test_a_study_of_epochs_trains_end_to_end_and_validates_those_epochs(dots, tmp_path):
    flags = tiny_flags(dots, tmp_path, epochs=14, steps_per_epoch=1, validate_every=10)
    finished = succeed("study", "epochs", *flags)
    assert [[stage["kind"] for stage in run["stages"]] for run in runs(tmp_path)] == [
        ["network"]
    ] * 2
    rows = re.findall(r"^(\d+) +\d\.\d{3} +\d\.\d{3} +\d\.\d{3}$", finished.out, re.MULTILINE)
    assert rows == ["2", "4", "6", "10", "12", "14"]


def test_piped_progress_names_the_row_stage_epoch_loss_and_validation(dots, tmp_path, monkeypatch):
    monkeypatch.setattr("spgnn_bench.cli.display.LOG_EVERY_S", 0)
    finished = succeed("ablate", "--variants", "tdc", *tiny_flags(dots, tmp_path))
    line = r"tdc, seed 0, trunk: epoch 2 of 2, loss \d+\.\d{3}, validation A 0\.\d{3}\n"
    assert re.search(line, finished.err)


@pytest.mark.parametrize("end_to_end", [False, True])
def test_a_distilled_trunk_is_planned_after_the_trunk_that_it_learns_from(dots, end_to_end):
    plan = make_plan(*request(dots, "full", trunk="spiking", end_to_end=end_to_end), "cpu", "fp32")
    stages = plan.job.stages
    assert [spec.parent for spec in stages] == [None, *(spec.id for spec in stages[:-1])]


def test_a_study_is_planned_seed_by_seed(dots):
    options = api.RunOptions(data=dots, seeds=3, settings=TINY)
    stages = make_plan(api.ablation(["tdc", "full"]), options, "cpu", "fp32").job.stages
    assert [spec.seed for spec in stages] == [0] * 6 + [1] * 6 + [2] * 6
