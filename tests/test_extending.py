import math
import subprocess
import sys
from pathlib import Path

import pytest

from spgnn_bench import api
from spgnn_bench.store.folder import ResultsFolder
from tests.conftest import TINY, cli, csv_rows, succeed, tiny_flags

EXAMPLES = Path(__file__).parents[1] / "examples"
PARTS = """
import torch
from torch import nn
from helper import GAIN

class Head(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.linear = nn.Linear(settings.model.width + 3, 3)
    def forward(self, x):
        return GAIN * self.linear(x)

class Attentive(nn.Module):
    def __init__(self, settings):
        super().__init__()
        frames = settings.data.clip_frames
        self.register_buffer("mask", torch.full((frames, frames), -torch.inf).triu(1))
        self.unused, self.linear = nn.Linear(8, 8), nn.LazyLinear(3)
    def forward(self, x):
        return self.linear(torch.einsum("ts,bsjc->btjc", self.mask.softmax(-1), x))

class Flat(Head):
    def forward(self, x):
        return self.linear(x).flatten(2)

class Forgetful(Head):
    calls = 0
    def forward(self, x):
        self.calls += 1
        return self.linear(x) + self.calls

class Broken(Head):
    def forward(self, x):
        return self.missing(x)

class Trunk(nn.Sequential):
    def __init__(self, settings):
        super().__init__(nn.Conv2d(3, settings.model.width, 4, 4), nn.ReLU())

class Soft(nn.Module):
    def __init__(self, settings):
        super().__init__()
    def forward(self, current):
        return current.sigmoid()
"""


@pytest.fixture
def ablate_own(dots, tmp_path):
    """Write a variant beside `parts.py`, away from the current folder, and train it."""
    (tmp_path / "parts.py").write_text(PARTS)
    (tmp_path / "helper.py").write_text("GAIN = 1\n")

    def run(keys):
        (tmp_path / "mine.toml").write_text(keys)
        return cli(
            "ablate", "--variants", tmp_path / "mine.toml", *tiny_flags(dots, tmp_path / "out")
        )

    return run


@pytest.mark.parametrize("keys", ['trunk = "parts:Trunk"', 'neuron = "parts:Soft"'])
def test_a_trunk_or_neuron_of_ones_own_trains(ablate_own, tmp_path, keys):
    assert ablate_own(f'base = "full"\n{keys}').status == 0
    (row,) = csv_rows(tmp_path / "out/ablation.csv")
    assert (row["variant"], row["status"]) == ("mine", "finished")
    assert 0 <= float(row["firing_rate"]) <= 1
    assert (row["receptive_field_px"] == "") == ("trunk" in keys)


def test_a_head_with_lazy_unused_and_infinite_tensors_trains_and_loads(ablate_own, tmp_path):
    assert ablate_own('base = "rfm"\nhead = "parts:Attentive"').status == 0
    network = api.load_network("mine", tmp_path / "out", plugins=tmp_path)
    assert network.head.mask[0].tolist() == [0, -math.inf, -math.inf, -math.inf]


def last_loss(tmp_path):
    folder = ResultsFolder(tmp_path / "out")
    return folder.run(folder.experiments()[-1].rows[0].runs[0]).history[-1].loss


def test_editing_the_file_the_class_or_its_helper_makes_a_new_run(ablate_own, tmp_path):
    keys = 'base = "rfm"\nhead = "parts:Head"\n'
    assert "1 to train" in ablate_own(keys).err
    assert "0 to train" in ablate_own(f"# a remark\n{keys}").err
    first = last_loss(tmp_path)

    (tmp_path / "helper.py").write_text("GAIN = 9\n")
    assert "1 to train" in ablate_own(keys).err
    assert last_loss(tmp_path) != first
    (tmp_path / "parts.py").write_text(PARTS.replace("GAIN *", "GAIN +"))
    assert "1 to train" in ablate_own(keys).err
    assert "1 to train" in ablate_own(keys + "dropout = 0.1").err


@pytest.mark.parametrize(
    ("keys", "phrases"),
    [
        ('base = "full"\nhead_widht = 3', ["mine.toml", "Did you mean 'head_width'"]),
        ('base = "full"\nmax_frames = 20', ["must share 'max_frames'"]),
        ('head = "none"', ['base = "full"']),
        ("base = full", ["not valid"]),
        ('base = "full"\nhead = "lstm"', ["module:Class"]),
        ('base = "full"\nhead = "absent:Head"', ["No module named 'absent'"]),
        ('base = "full"\nhead = "os:system"', ["subclass of torch.nn.Module"]),
        ('base = "full"\nhead = "parts:Flat"', ["shape (2, 4, 54)", "(2, 4, 18, 3)"]),
        ('base = "full"\nhead = "parts:Forgetful"', ["Reset its state"]),
        ('base = "full"\nhead = "parts:Broken"', ["AttributeError", "parts.py, line"]),
        ('base = "tdc"\nneuron = "parts:Soft"', ["never used"]),
    ],
)
def test_a_mistake_is_explained_before_any_training(ablate_own, tmp_path, keys, phrases):
    ablate_own(keys).refused(*phrases)
    assert not (tmp_path / "out").exists()


def test_a_results_folder_never_decides_what_is_imported(ablate_own, tmp_path):
    ablate_own('base = "rfm"\nhead = "parts:Head"')
    measure = ["measure", "--out", tmp_path / "out", "--rounds", 1, "--device", "cpu"]
    succeed(*measure, "--plugins", tmp_path)
    (tmp_path / "helper.py").write_text(f"GAIN = 1\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n")

    report = [sys.executable, "-m", "spgnn_bench", "report", "--out", "out", "--format", "html"]
    assert b"mine" in subprocess.run(report, cwd=tmp_path, capture_output=True, check=True).stdout
    cli(*measure).refused("parts:Head")
    assert not (tmp_path / "ran").exists()
    cli(*measure, "--plugins", tmp_path).refused("has changed")


def test_the_example_variants_are_rows_like_any_other(dots, tmp_path):
    variants = f"full,{EXAMPLES / 'wide.toml'},{EXAMPLES / 'jelly.toml'}"
    succeed("ablate", "--variants", variants, *tiny_flags(dots, tmp_path, head_width=None))
    rows = csv_rows(tmp_path / "ablation.csv")
    assert [(row["variant"], row["status"]) for row in rows] == [
        (n, "finished") for n in ("full", "wide", "jelly")
    ]
    assert float(rows[1]["params"]) > float(rows[0]["params"])


def test_the_example_script_runs(dots, tmp_path):
    command = [sys.executable, EXAMPLES / "notebook.py", dots / "test/clip5.mp4"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "no-spikes" in finished.stdout
    assert "poses: (8, 4, 18, 3)" in finished.stdout
    assert len(csv_rows(tmp_path / "predictions/clip5.full.csv")) == 10


def test_a_study_of_ones_own_gives_a_data_frame_and_a_verdict(dots, tmp_path):
    (study := tmp_path / "depth.toml").write_text("""
        variants = ["tdc"]
        [[rows]]
        label = "deep"
        variant = "tdc"
        module_dilations = [1, 1]
        [[claims]]
        claim = "Depth is free"
        metric = "estimated_energy_j"
        comparisons = [["deep", "tdc"]]
    """)
    table = api.run_study(study, data=dots, out=tmp_path, seeds=2, device="cpu", settings=TINY)
    assert table["label"].tolist() == api.results(tmp_path)["label"].tolist() == ["tdc", "deep"]
    assert table["variant"].tolist() == ["tdc", "deep"]
    assert table["energy_j"].isna().all()
    line = next(line for line in api.report(tmp_path).splitlines() if "| Depth is free" in line)
    assert line.endswith("| contradicted |")

    study.write_text(study.read_text().replace("estimated_energy_j", "speed"))
    cli("study", study).refused("no metric 'speed'")


def test_the_papers_claims_are_judged_on_the_papers_rows_only(tmp_path):
    (tmp_path / "full.toml").write_text('base = "tdc"')
    assert len(api.ablation(["tdc", "full"])[0].claims) == 2
    assert api.ablation(["tdc", str(tmp_path / "full.toml")])[0].claims == []
    assert [len(claim.comparisons) for claim in api.ratio_sweep("1:10..10:1")[0].claims] == [9, 9]
    assert api.ratio_sweep("5:6,6:5")[0].claims == []


@pytest.mark.parametrize(("metric", "row"), [("val_accuracy", "full@900"), ("accuracy", "full@20")])
def test_a_claim_about_an_epoch_is_checked_before_training(tmp_path, metric, row):
    claim = f'[[claims]]\nclaim = "?"\nmetric = "{metric}"\ncomparisons = [["{row}", "full"]]'
    (tmp_path / "s.toml").write_text(f'variants = ["full"]\n{claim}')
    cli("study", tmp_path / "s.toml").refused("from 1 to 70")
