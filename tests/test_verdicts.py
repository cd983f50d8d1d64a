"""What the intervals cover, and what a verdict says besides itself."""

import json
import shutil

import numpy as np
import pytest

from spgnn_bench import api
from spgnn_bench.data.clips import Clip, Dataset
from spgnn_bench.evaluation.units import split_by_unit
from spgnn_bench.metrics import Tally
from tests.conftest import csv_rows, succeed, tiny_flags
from tests.scenes import write_clip
from tests.test_stored_formats import FORMAT_1


def units_of(clips, **about):
    """Each clip has one frame, in which it hits as many joints as its number."""

    class Source:
        def __init__(self, name):
            self.name = name

    made = [Clip(name, Source(name), None, None, subject=subject) for name, subject in clips]
    numbers = np.arange(len(made))
    tally = Tally(numbers, np.full(len(made), 1000))
    return split_by_unit(Dataset("", "", made, **about), numbers, {"accuracy": (tally, numbers)})


def test_the_unit_is_the_person_else_the_recording_else_there_is_none():
    people = units_of([(f"v{n}", f"P{n % 10}" if n < 10 else f"p{n % 10}") for n in range(20)])
    assert (people.kind, people.tops["accuracy"]) == ("person", [10 + 2 * n for n in range(10)])
    recordings = units_of([(f"v{n}", "AB"[n % 2]) for n in range(10)])
    assert (recordings.kind, recordings.people) == ("recording", ["A"] * 5 + ["B"] * 5)
    assert units_of([(f"v{n}", "") for n in range(9)]) is None


def test_the_cameras_of_a_take_are_one_unit_and_many_stills_are_pooled():
    takes = [(f"S9/Walking {n // 4}.5413896{n % 4}", "S9") for n in range(40)]
    assert units_of(takes, human36m=True).bottoms["accuracy"] == [4000] * 10
    stills = units_of([(f"{n}.jpg", "") for n in range(300)])
    assert stills.bottoms["accuracy"] == [3000] * 100
    assert sum(stills.tops["accuracy"]) == 299 * 300 / 2


@pytest.fixture(scope="module")
def _two_people(tmp_path_factory):
    root = tmp_path_factory.mktemp("two-people")
    people = [("train", "Ada")] * 2 + [("val", "Bo")] + [("test", "S9"), ("test", "S11")] * 5
    for seed, (split, subject) in enumerate(people):
        write_clip(root / "data" / split / f"{seed}.mp4", 4, seed, subject=subject)
    succeed("ablate", "--seeds", 3, *tiny_flags(root / "data", root / "out"))
    return root / "out"


@pytest.fixture
def two_people(_two_people, tmp_path):
    return shutil.copytree(_two_people, tmp_path / "out")


def rewrite(out, hits_of, mean_pose=10, kept=1):
    """Give each run so many hits of 100 in each of its ten recordings."""
    for path in out.glob("runs/*/record.json"):
        record = json.loads(path.read_text())
        hits = hits_of(record["variant"], record["seed"], np.array(record["units"]["people"]))
        scores = dict.fromkeys(("accuracy", "trunk_accuracy"), hits)
        for name, tops in (scores | {"mean_pose_accuracy": np.full(10, mean_pose)}).items():
            record["units"]["tops"][name], record["units"]["bottoms"][name] = (
                tops.tolist(),
                [100] * 10,
            )
            record["test"][name] = tops.mean() / 100
        record["stages"][-1]["kept_epoch"] = kept
        path.write_text(json.dumps(record))
    claims = json.loads(api.report(out, "json"))["claims"]
    return {tuple(c["comparisons"][0]["rows"]): c for c in claims if c["comparisons"]}


def test_the_units_add_up_to_every_score_that_they_split(two_people):
    for path in two_people.glob("runs/*/record.json"):
        record = json.loads(path.read_text())
        units = record["units"]
        assert set(record["test"]) - set(units["tops"]) == {"map"}
        for name, tops in units["tops"].items():
            total = sum(units["bottoms"][name])
            assert record["test"][name] == (pytest.approx(sum(tops) / total) if total else None)


def test_a_lead_on_some_recordings_only_gets_no_verdict_however_well_the_seeds_agree(two_people):
    def hits(variant, seed, people):
        lead = np.array([20, -10] * 5) + seed / 10
        return 50 + lead * (variant == "dilated")

    claim = rewrite(two_people, hits)["dilated", "tdc"]
    # The recordings' differences have a deviation of 0.158: 2.262 x 0.158 / sqrt(10) = 0.113.
    assert claim["comparisons"][0]["ci95"] == pytest.approx(0.113, abs=0.001)
    assert (claim["verdict"], "larger test split" in claim["remark"]) == ("inconclusive", True)


def test_a_verdict_on_recordings_names_the_people_and_a_narrow_crop(two_people):
    def hits(variant, seed, people):
        return 50 + (np.where(people == "S9", 10, 12) + seed - 1) * (variant == "dilated")

    claim = rewrite(two_people, hits)["dilated", "tdc"]
    assert claim["verdict"] == "supported"
    for phrase in ("for S11 and S9 only", "S11 +0.120, S9 +0.100", "the crop is 32 px"):
        assert phrase in claim["remark"]
    text = api.report(two_people)
    assert "choice of recordings of S11 and S9, but not other people" in text
    assert "0.694 to 0.701, gain +2%" in text
    assert "gain +22%" in text


def test_rows_that_have_not_learned_get_no_verdict(two_people):
    def hits(variant, seed, people):
        return np.full(10, 20 + (10 + seed) * (variant == "dilated"))

    claim = rewrite(two_people, hits, mean_pose=25)["dilated", "tdc"]
    assert (claim["verdict"], claim["remark"][:38]) == (
        "not tested",
        "tdc, rfm, spgnn, full are undertrained",
    )
    assert "--epochs" in claim["remark"]
    assert "The lead of dilated" in api.report(two_people)
    rewrite(two_people, hits, mean_pose=45)
    assert "No row clearly beats always guessing" in api.report(two_people)


def test_heads_that_kept_no_correction_get_no_verdict_and_are_named(two_people):
    claim = rewrite(two_people, lambda _, seed, __: np.arange(50, 60) + seed, kept=0)[
        "full", "spgnn"
    ]
    assert claim["verdict"] == "inconclusive"
    assert "the head of full corrects nothing for 3 of 3 seeds" in claim["remark"]


def test_format_1_keeps_intervals_over_seeds_and_gets_no_margins(tmp_path):
    out = shutil.copytree(FORMAT_1, tmp_path / "results")
    (path,) = out.glob("experiments/*")
    experiment = json.loads(path.read_text())
    for number, row in enumerate(experiment["rows"]):
        row["runs"].append(f"{number:016x}")
        copy = shutil.copytree(out / "runs" / row["runs"][0], out / "runs" / row["runs"][1])
        record = json.loads((copy / "record.json").read_text()) | {"id": copy.name, "seed": 1}
        record["test"]["accuracy"] += 0.02
        (copy / "record.json").write_text(json.dumps(record))
    path.write_text(json.dumps(experiment))
    # Two values 0.02 apart: 12.706 x 0.01.
    assert float(csv_rows(api.report(out, "csv"))[0]["accuracy_ci95"]) == pytest.approx(
        0.12706, 1e-4
    )
    assert "cover seeds only" in api.report(out)
    claims = json.loads(api.report(out, "json"))["claims"]
    assert {x["margin"] for claim in claims for x in claim["comparisons"]} == {None}


@pytest.mark.parametrize(("share", "verdict"), [(0.36, "supported"), (0.46, "not tested")])
def test_a_claim_at_an_equal_share_is_judged_only_there(two_people, share, verdict):
    (path,) = two_people.glob("experiments/*")
    experiment = json.loads(path.read_text())
    experiment["claims"][0]["at_equal"] = "trunk_share"
    path.write_text(json.dumps(experiment))
    for path in two_people.glob("runs/*/record.json"):
        record = json.loads(path.read_text())
        units, own = record["units"], share if record["variant"] == "dilated" else 0.34
        units["tops"]["trunk_share"] = [own * x for x in units["bottoms"]["trunk_share"]]
        path.write_text(json.dumps(record))
    claim = rewrite(
        two_people, lambda name, seed, _: np.full(10, 50 + (10 + seed) * (name == "dilated"))
    )
    assert claim["dilated", "tdc"]["verdict"] == verdict
