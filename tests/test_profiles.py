"""The `fast` profile, and what a command says before it trains."""

import numpy as np
import pytest

from spgnn_bench import api
from spgnn_bench.analysis.caveats import describe_unfair_fields
from spgnn_bench.config import resolve
from spgnn_bench.config.recipe import make_recipe
from spgnn_bench.config.variants import built_in, load_variant
from spgnn_bench.data.index import build_index
from spgnn_bench.data.prepare import load_dataset
from spgnn_bench.model.trunks.conv import receptive_field_px
from tests.conftest import cli, csv_rows, succeed, tiny_flags


@pytest.mark.parametrize("variant", built_in("variants"))
def test_fast_has_the_networks_of_paper(variant):
    fast, paper = (resolve(name, load_variant(variant).settings) for name in ("fast", "paper"))
    assert (fast.model, fast.neuron) == (paper.model, paper.neuron)
    assert (fast.data.crop_px, fast.data.clip_frames) == (128, 8)


@pytest.mark.parametrize("window_count", [1, 33, 900, 32_768])
def test_fast_trains_a_trunk_on_at_most_a_tenth_of_the_frames(window_count):
    frame_counts = []
    for profile in ("fast", "paper"):
        recipe = make_recipe(resolve(profile), window_count, trunk=True, head=False, memory=False)
        frame_counts.append(recipe.steps * recipe.clips * recipe.frames)
    assert 10 * frame_counts[0] <= frame_counts[1]


def test_head_steps_do_not_depend_on_the_data():
    settings = resolve(
        "quick", {"head_steps_per_epoch": 50, "head_steps_share": 2, "steps_per_epoch": 0}
    )
    for window_count in (10, 10_000):
        recipe = make_recipe(settings, window_count, trunk=False, head=True, memory=True)
        assert recipe.steps_per_epoch == 100


def test_max_train_frames_leaves_the_test_split_whole():
    mannequin = load_dataset(None)
    whole_index, _ = build_index(mannequin)
    index, notes = build_index(mannequin, max_train_frames=120)
    # Its clips have 12 frames, and validation gets a fifth.
    assert np.bincount(index.split_N).tolist() == [120, 24, len(whole_index.of("test"))]
    assert "with the whole test split" in notes[0]


def test_paper_estimates_its_own_time_and_that_of_fast(dots, tmp_path):
    flags = tiny_flags(dots, tmp_path, head_steps_per_epoch=2)
    command = ["ablate", "--variants", "tdc", "--profile", "paper", "--seeds", 1, *flags]
    stderr = succeed(*command).err
    assert "in all, from a few timed steps" in stderr
    assert stderr.index("With --profile fast: about") < stderr.index("kept epoch")
    assert len(list(tmp_path.glob("experiments/*"))) == 1
    assert "--profile fast" not in succeed(*command).err


@pytest.mark.parametrize(
    ("profile", "first", "second", "is_unfair"),
    [
        ("quick", {"dilated_layers": 5}, {}, True),
        ("paper", {"dilated_layers": 5}, {}, False),
        (
            "paper",
            {"dilated_layers": 7, "module_dilations": [1, 2, 3]},
            {"dilated_layers": 4},
            False,
        ),
        ("quick", {"module_dilations": [1, 2, 3]}, {"module_dilations": [2, 2, 2]}, False),
    ],
)
def test_describe_unfair_fields(profile, first, second, is_unfair):
    pair = [resolve(profile, overrides) for overrides in (first, second)]
    fields_px = [receptive_field_px(settings.model) for settings in pair]
    remark = describe_unfair_fields(fields_px, [settings.data.crop_px for settings in pair])
    assert bool(remark) == is_unfair


def test_describe_unfair_fields_starts_above_1_7_crops():
    assert not describe_unfair_fields([50, 170], [100, 100])
    assert describe_unfair_fields([50, 171], [100, 100])


def test_untestable_claims_are_announced_with_their_reasons(dots, tmp_path):
    def get_stderr(*flags):
        command = ["ablate", "--variants", "tdc,dilated", "--dry-run", *tiny_flags(dots, tmp_path)]
        return succeed(*command, *flags).err

    accuracy, energy = (f":\n  Dilating layers 7 to 11 {x}" for x in ("raises", "saves"))
    stderr = get_stderr()
    assert f"--seeds of 2 or more{accuracy}" in stderr
    assert f"see all of it{accuracy}" in stderr
    assert f"(see `spgnn-bench doctor`){energy}" in stderr
    stderr = get_stderr("--seeds", 2, "--set", "crop_px=72", "--set", "stored_px=72")
    assert stderr.count("Cannot test") == 1


def test_ratio_sweep_takes_another_variant(dots, ablated):
    flags = tiny_flags(dots, ablated)
    result = succeed("ratio-sweep", "5:6,6:5", "--variant", "dilated", *flags)
    # `dilated` itself has the ratio 5:6.
    assert "Runs: 1 to train, 1 already finished" in result.err
    rows = csv_rows(ablated / "ratio_sweep.csv")
    assert [row["receptive_field_px"] for row in rows] == ["119.0", "127.0"]
    assert "ratio-sweep 5:6,6:5 --variant dilated" in api.report(ablated)
    cli("ratio-sweep", "--variant", "absent", *flags).refused("There is no variant 'absent'")


def test_failed_estimate_does_not_stop_a_paper_run(dots, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("the step cannot be timed")

    monkeypatch.setattr("spgnn_bench.execution.preparing.estimate_time", fail)
    flags = tiny_flags(dots, tmp_path)
    result = succeed("ablate", "--variants", "tdc", "--profile", "paper", "--seeds", 1, *flags)
    assert "Cannot estimate the time: the step cannot be timed" in result.err
    assert csv_rows(tmp_path / "ablation.csv")[0]["status"] == "finished"
