"""Nothing stale is reused, the right weights are taken, and nothing of the user's is lost."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from spgnn_bench import api
from spgnn_bench.planning.plan import check_request
from tests.conftest import cli, csv_rows, succeed, tiny_flags, write_other

HEAD = """
import sys, torch, safetensors.torch
from torch import nn
{top}

class Head(nn.Module):
    {reads}
    def __init__(self, settings):
        super().__init__()
        self.linear = nn.Linear(settings.model.width + 3, 3)
        {built}
    def forward(self, x):
        {called}
        return self.linear(x)
"""


@pytest.fixture
def own_head(dots, tmp_path, monkeypatch):
    """Write a head in a folder below the current one, and return a command that trains it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "variants").mkdir()
    (tmp_path / "variants/mine.toml").write_text('base = "rfm"\nhead = "my_head:Head"\n')

    def write(**parts):
        blank = dict.fromkeys(("top", "reads", "built", "called"), "")
        (tmp_path / "variants/my_head.py").write_text(HEAD.format(**blank | parts))
        words = ["ablate", "--variants", "variants/mine.toml"]
        return lambda **changes: cli(*words, *tiny_flags(dots, "results", **changes))

    return write


@pytest.mark.parametrize(
    ("file", "parts"),
    [
        ("common.py", {"top": "from common import GAIN"}),
        ("lib/deep/common.py", {"top": "sys.path.insert(0, 'lib')\nfrom deep import common"}),
        ("on-path/late.py", {"called": "import late"}),
        ("gain.txt", {"top": "GAIN = open('gain.txt').read()"}),
    ],
)
def test_editing_what_a_plug_in_imports_or_reads_makes_a_new_head(
    own_head, tmp_path, monkeypatch, file, parts
):
    monkeypatch.syspath_prepend(tmp_path / "on-path")
    (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("GAIN = 1\n")
    train = own_head(**parts)
    assert "1 trunk, 1 head" in train().err
    assert "0 to train" in train().err
    path.write_text("GAIN = 2\n")
    assert "Stages to train: 1 head\n" in train().err


@pytest.mark.parametrize(
    ("save", "built"),
    [
        (torch.save, "self.linear.bias.data += torch.load('start')['bias']"),
        (
            safetensors.torch.save_file,
            "self.linear.load_state_dict(safetensors.torch.load_file('start'), strict=False)",
        ),
    ],
)
def test_replacing_the_weights_that_a_plug_in_starts_from_makes_a_new_head(own_head, save, built):
    train = own_head(built=built)
    for value, expected in ((1.0, "1 to train"), (1.0, "0 to train"), (2.0, "1 to train")):
        save({"bias": torch.full((3,), value)}, "start")
        assert expected in train().err


def test_a_plug_in_that_declares_its_settings_depends_on_those_alone(own_head):
    train = own_head(reads='reads = ("width", "tau_m")')
    train()
    assert "0 to train" in train(dropout=0.1).err
    assert "1 to train" in train(tau_m=3).err
    own_head(reads='reads = ("tau_m",)')().refused("'width'", "`reads`")
    own_head(reads='reads = ("widht",)')().refused("Did you mean 'width'")


def test_after_an_edit_what_still_fits_the_source_is_measured_and_used(own_head, dots):
    own_head()()
    own_head(top="# edited")()
    measured = succeed("measure", "--rounds", 1, "--device", "cpu", "--plugins", "variants")
    assert measured.err.count("Not measured: The source of my_head:Head has changed") == 1
    first, second = (row["runs"][0] for row in rows_of("results"))
    assert api.results("results")["frames_per_s"].isna().tolist() == [True, False]

    for parts, expected in (({}, first), ({"top": "# edited"}, second)):
        own_head(**parts)
        video = dots / "test/clip5.mp4"
        assert f"run {expected}" in succeed("predict", video, "--variant", "variants/mine.toml").err


def rows_of(out):
    report = json.loads(api.report(out, "json"))
    return [row for experiment in report["experiments"] for row in experiment["rows"]]


def chosen(name, out):
    said = []

    class Listener(api.Observer):
        def say(self, text):
            said.append(text)

    api.load_network(name, out, observer=Listener())
    return said[0]


def test_a_name_means_the_best_run_on_the_data_of_the_last_command(dots, tmp_path):
    out, other = tmp_path / "out", write_other(tmp_path / "other")

    def train(data, **changes):
        succeed("ablate", "--variants", "tdc", *tiny_flags(data, out, **changes))

    train(dots, epochs=20)
    train(dots, epochs=1)
    train(dots, epochs=2, train_on_val=True)
    good = rows_of(out)[0]
    assert chosen("tdc", out) == (
        f"tdc: run {good['runs'][0]}, seed 0, trained on dots for 20 epochs; "
        f"validation A {good['val_accuracy']:.3f}"
    )
    train(other)
    assert "trained on other" in chosen("tdc", out)
    train(dots, epochs=1)
    assert "dots for 20 epochs" in chosen("tdc", out)
    train(dots, epochs=20, train_on_val=True)
    assert "dots for 20 epochs; not validated" in chosen("tdc", out)


def test_a_run_loads_by_its_id_and_from_its_folder_alone(ablated, dots, tmp_path):
    run_id = rows_of(ablated)[4]["runs"][1]
    assert f"run {run_id}, seed 1" in chosen(run_id, ablated)
    sent = shutil.copytree(ablated / "runs" / run_id, tmp_path / "mail" / "from a colleague")
    shutil.rmtree(ablated)
    sample = safetensors.torch.load_file(sent / "sample.safetensors")
    pose = api.load_network(sent)(sample["crops"]).pose_BTJ3
    torch.testing.assert_close(pose[..., :2], sample["pose"][..., :2])
    succeed("predict", dots / "test/clip5.mp4", "--variant", sent, "--save", tmp_path / "drawn")


def test_a_labelled_variant_goes_by_its_file_or_its_label(dots, tmp_path):
    (file := tmp_path / "mine.toml").write_text('base = "tdc"\nlabel = "Wide, deep"\n')
    succeed("ablate", "--variants", file, *tiny_flags(dots, tmp_path))
    for name in (file, "Wide, deep"):
        words = ["--variant", name, "--out", tmp_path, "--save", tmp_path / "drawn"]
        assert "Wide, deep: run" in succeed("predict", dots / "test/clip5.mp4", *words).err


def write_study(path, rate, label='label = "mine"', first="mine"):
    path.write_text(f"""
        variants = ["dilated"]
        [[rows]]
        {label}
        variant = "tdc"
        learning_rate = {rate}
        [[claims]]
        claim = "Dilating layers 7 to 11 raises accuracy"
        metric = "accuracy"
        comparisons = [["{first}", "dilated"]]
    """)
    return path


def dilation_claims(out):
    claims = json.loads(api.report(out, "json"))["claims"]
    return {c["study"]: c for c in claims if c["claim"].endswith("11 raises accuracy")}


def test_a_verdict_belongs_to_the_rows_of_the_study_as_it_now_is(dots, tmp_path):
    for rate, seeds in ((1e-6, 3), (0.006, 2)):
        study = write_study(tmp_path / "lr.toml", rate)
        succeed("study", study, "--seeds", seeds, *tiny_flags(dots, tmp_path))
    claim = dilation_claims(tmp_path)["lr"]
    assert (claim["comparisons"][0]["repeats"], "other rows" in claim["remark"]) == (2, True)


def test_an_edited_copy_of_a_study_takes_neither_its_verdicts_nor_its_names(
    dots, ablated, tmp_path
):
    before, table = dilation_claims(ablated), (ablated / "ablation.csv").read_bytes()
    study = write_study(tmp_path / "ablation.toml", 1e-6, label="", first="tdc")
    succeed("study", study, "--seeds", 2, *tiny_flags(dots, ablated))
    after = dilation_claims(ablated)
    assert (after["ablation"], (ablated / "ablation.csv").read_bytes()) == (
        before["ablation"],
        table,
    )
    assert after["ablation-own"]["comparisons"][0]["rows"] == ["tdc (changed)", "dilated"]
    assert csv_rows(ablated / "ablation_own.csv")[1]["variant"] == "tdc (changed)"


def test_a_studys_csv_replaces_only_our_own(dots, tmp_path):
    (own := tmp_path / "ablation.csv").write_text("my,own,notes\n")
    for _ in range(2):
        finished = succeed("ablate", "--variants", "tdc", *tiny_flags(dots, tmp_path))
        assert "Wrote ablation.2.csv" in finished.err
    succeed("measure", "--out", tmp_path, "--rounds", 1, "--device", "cpu")
    assert own.read_text() == "my,own,notes\n"
    assert float(csv_rows(tmp_path / "ablation.2.csv")[0]["frames_per_s"]) > 0


@pytest.mark.parametrize("name", ["weights", "sample", "predictions"])
@pytest.mark.parametrize("keep", [None, 0, 0.5])
def test_a_run_whose_tensors_are_damaged_is_named_and_made_again(dots, ablated, name, keep):
    path = ablated / "runs" / rows_of(ablated)[0]["runs"][0] / f"{name}.safetensors"
    content = path.read_bytes()
    path.unlink()
    if keep is not None:
        path.write_bytes(content[: int(keep * len(content))])
    status = succeed("status", "--out", ablated).out
    assert (status.count("finished"), str(path) in status) == (9, True)
    assert "only scoring is left" in succeed("ablate", *tiny_flags(dots, ablated)).err
    assert path.read_bytes() == content


@pytest.mark.parametrize("command", [["report"], ["status"], ["measure"], ["predict", "a.mp4"]])
def test_lost_experiments_are_named_with_the_remedy(ablated, command):
    (path,) = ablated.glob("experiments/*")
    path.write_text("")
    cli(*command, "--out", ablated).refused(str(path), "repeat the command")
    shutil.rmtree(path.parent)
    cli(*command, "--out", ablated).refused(str(path.parent), "repeat the command")


def test_the_stored_size_follows_a_larger_crop_unless_it_is_given():
    settings = check_request(api.ablation(), api.RunOptions(settings={"crop_px": 112}))
    assert settings.data.stored_px == 96 * 112 // 64
    sizes = {"crop_px": 112, "stored_px": 96}
    with pytest.raises(api.InputError, match="stored_px"):
        check_request(api.ablation(), api.RunOptions(profile="quick", settings=sizes))


def test_a_dry_run_that_exhausts_the_hosts_memory_says_so(dots, tmp_path, monkeypatch):
    def exhaust(*_):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate")

    monkeypatch.setattr("spgnn_bench.model.network.PoseNetwork.see", exhaust)
    finished = cli("ablate", "--dry-run", *tiny_flags(dots, tmp_path))
    assert (finished.status, "ran out of memory" in finished.err) == (1, True)
