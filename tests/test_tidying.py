"""`status` and `remove`, and several results folders at once."""

import io
import re

import pytest

from spgnn_bench.execution import runner
from spgnn_bench.execution.locks import holding
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.store.records import Run
from spgnn_bench.training.trainer import Trainer
from tests.conftest import cli, csv_rows, snapshot, succeed, tiny_flags


@pytest.fixture
def two(dots, ablated):
    """The ablation, and then `full` with a head of its own. Returns the folder and both."""
    succeed("ablate", "--variants", "full", *tiny_flags(dots, ablated, tau_m=3))
    return ablated, *ResultsFolder(ablated).experiments()


def test_remove_shows_what_would_go_and_asks_first(two, monkeypatch):
    out, _, short = two
    before = snapshot(out)
    for answer in ("", "n\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        finished = cli("remove", short.id[:6], "--out", out)
        assert (finished.status, snapshot(out)) == (1, before)
    assert f"run {short.rows[0].runs[0]}: full, seed 0\n  trained stages: 1\n" in finished.out
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    succeed("remove", short.id, "--out", out)
    assert (len(list(out.glob("stages/*"))), len(csv_rows(out / "ablation.csv"))) == (16, 5)


def test_a_stage_that_another_run_needs_stays(dots, two):
    out, whole, short = two
    succeed("remove", whole.id, "--out", out, "--yes")
    assert {x.name for x in out.glob("stages/*")} == {
        id_ for _, id_ in short.stages[short.rows[0].runs[0]]
    }
    assert (
        "0 to train" in succeed("ablate", "--variants", "full", *tiny_flags(dots, out, tau_m=3)).err
    )


def test_a_removed_run_is_trained_again_and_one_in_use_is_not_removed(dots, two):
    out, whole, _ = two
    folder, run_id = ResultsFolder(out), whole.rows[0].runs[1]
    with holding(folder, folder.place(Run, run_id)):
        cli("remove", run_id, "--out", out, "--yes").refused("being trained")
    cli("remove", "../..", "--out", out, "--yes").refused("no experiment's or run's id")
    succeed("remove", run_id, "--out", out, "--yes")
    said = succeed("ablate", "--seeds", 2, *tiny_flags(dots, out)).err
    assert "Stages to train: 1 trunk, 1 head\n" in said


def test_experiments_are_told_apart_by_date_and_by_what_differs(two):
    for command in ("status", "report"):
        text = " ".join(succeed(command, "--out", two[0]).out.split())
        told = re.findall(r"\(\d{4}-\d\d-\d\d \d\d:\d\d; ([^;)]*)", text)
        assert sorted(told) == ["seeds=1, rows=1, tau_m=3.0", "seeds=2, rows=5"]


def test_several_folders_are_reported_together_and_none_is_ignored(ablated, trained, tmp_path):
    both = ("--out", ablated, "--out", trained)
    assert len(csv_rows(succeed("report", *both, "--format", "csv").out)) == 7
    assert succeed("status", *both).out.count("finished") == 12
    cli("report", *both, "--out", tmp_path / "none").refused("none")
    cli("measure", *both).refused("takes one --out")


def test_status_shows_a_running_stages_epoch_loss_and_accuracy(dots, tmp_path, monkeypatch):
    learn, seen = Trainer.learn, []

    def look(self, *given):
        if (self.kind, self.step) == ("trunk", 4):
            seen.append(" ".join(succeed("status", "--out", tmp_path).out.split()))
        learn(self, *given)

    monkeypatch.setattr(runner, "POST_EVERY_S", 0)
    monkeypatch.setattr(Trainer, "learn", look)
    succeed("ablate", "--variants", "tdc", *tiny_flags(dots, tmp_path))
    assert re.search(r"running, trunk at epoch 2 of 2, loss \d\.\d+, validation A 0\.\d+", seen[0])
