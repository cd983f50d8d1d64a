"""Kills, signals, full disks, and several processes on one results folder."""

import errno
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch

from spgnn_bench.analysis.joules import training_joules, training_remarks
from spgnn_bench.execution import locks
from spgnn_bench.observer import Observer
from spgnn_bench.planning.options import SlurmOptions
from spgnn_bench.runtime.device import choose_devices
from spgnn_bench.store import folder as store
from spgnn_bench.store.records import Reading, Window
from spgnn_bench.training.trainer import Trainer
from tests.conftest import cli, csv_rows, succeed, tiny_flags, write_other

TAUGHT = {"labelled_share": 0.5, "teacher": True}


def outcomes(out):
    """Return what each run computed, to the last digit and the last weight."""
    found = {}
    for path in out.glob("runs/*/record.json"):
        record = json.loads(path.read_text())
        found[record["id"]] = (
            record["test"],
            record["history"],
            path.with_name("weights.safetensors").read_bytes(),
        )
    assert found
    return found


def start(*words):
    command = [sys.executable, "-m", "spgnn_bench", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def at_step(patch, step, action, kinds=("trunk", "network")):
    learn = Trainer.learn

    def watched(trainer, *given):
        learn(trainer, *given)
        if trainer.step == step and trainer.kind in kinds:
            action()

    patch.setattr(Trainer, "learn", watched)


@pytest.mark.parametrize(
    ("number", "status", "keys", "changes", "kind"),
    [
        (signal.SIGINT, 130, 'base = "tdc"', {}, "trunk"),
        (signal.SIGINT, 130, 'base = "tdc"', {}, "head"),
        (signal.SIGTERM, 1, 'base = "full"', {"pretrain": "mannequin"}, "pretraining"),
        (signal.SIGTERM, 1, 'base = "full"', {"dtype": "bf16"}, "trunk"),
        (signal.SIGUSR2, 1, 'base = "full"\nend_to_end = true', TAUGHT, "network"),
    ],
)
def test_a_signal_checkpoints_and_the_resumed_run_equals_an_unbroken_one(
    dots, tmp_path, monkeypatch, number, status, keys, changes, kind
):
    (tmp_path / "row.toml").write_text(keys)

    def words(out):
        return [
            "ablate",
            "--variants",
            tmp_path / "row.toml",
            *tiny_flags(dots, out, epochs=4, **changes),
        ]

    succeed(*words(tmp_path / "whole"))
    with monkeypatch.context() as patch:
        at_step(patch, 4, lambda: signal.raise_signal(number), [kind])
        stopped = cli(*words(tmp_path / "broken"))
    assert (stopped.status, "Repeat the command" in stopped.err) == (status, True)
    state = succeed("status", "--out", tmp_path / "broken").out
    assert re.search(f"partial, {kind} saved at step.*5.*of 12", " ".join(state.split()))
    assert "1 partial" in succeed(*words(tmp_path / "broken"), "--dry-run").out

    assert "resuming at step 5" in succeed(*words(tmp_path / "broken")).err
    assert outcomes(tmp_path / "broken") == outcomes(tmp_path / "whole")
    assert not list(tmp_path.glob("broken/*/*/checkpoint*"))


def test_a_full_disk_leaves_the_last_checkpoint_usable(dots, tmp_path, monkeypatch):
    def words(out):
        return ["ablate", "--variants", "tdc", *tiny_flags(dots, out, checkpoint_every_s=0)]

    write_bytes = Path.write_bytes

    def half_then_full(path, content):
        write_bytes(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    succeed(*words(tmp_path / "whole"))
    with monkeypatch.context() as patch:
        at_step(patch, 4, lambda: patch.setattr(Path, "write_bytes", half_then_full))
        stopped = cli(*words(tmp_path / "full"))
    assert (stopped.status, "No space left on device" in stopped.err) == (1, True)
    assert "resuming at step 4" in succeed(*words(tmp_path / "full")).err
    assert outcomes(tmp_path / "full") == outcomes(tmp_path / "whole")


def test_too_little_room_is_found_before_training(dots, tmp_path, monkeypatch):
    usage = store.shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: usage)
    cli("ablate", *tiny_flags(dots, tmp_path / "out")).refused("are free", "--out")
    assert not list((tmp_path / "out").iterdir())


def test_kills_in_every_stage_change_no_digit(dots, tmp_path):
    """KILLS=4 kills each stage four times, at other moments."""
    other = write_other(tmp_path / "other")

    def words(name):
        flags = tiny_flags(dots, tmp_path / name, epochs=12, checkpoint_every_s=0, pretrain=other)
        return ["ablate", "--variants", "full", "--cache-dir", tmp_path / f"{name}-cache", *flags]

    succeed(*words("whole"))
    out, rng = tmp_path / "killed", random.Random(0)

    def count(pattern):
        return len(list(tmp_path.glob(pattern)))

    def training(stage):
        done = count("killed/stages/*/record.json")
        return done > stage or (done == stage and count("killed/stages/*/checkpoint.*"))

    moments = [
        lambda: count("killed-cache/*/*"),
        lambda: training(0),
        lambda: training(1),
        lambda: count("killed-cache/*/*.sightings"),
        lambda: training(2),
        lambda: count("killed/stages/*/record.json") == 3,
    ]
    for has_come in (moment for moment in moments for _ in range(int(os.environ.get("KILLS", 1)))):
        with start(*words("killed")) as process:
            while not has_come() and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02))
            process.kill()
    succeed(*words("killed"))
    assert outcomes(out) == outcomes(tmp_path / "whole")


def test_two_copies_of_a_command_train_each_run_once_and_both_print_the_table(dots, tmp_path):
    words = [
        "ablate",
        "--cache-dir",
        tmp_path / "cache",
        *tiny_flags(dots, tmp_path, epochs=12, threads=1),
    ]
    first, second = (process.communicate() for process in [start(*words), start(*words)])
    assert (first[1] + second[1]).count("seed 0: A =") == 5
    assert (first[1] + second[1]).count("trunk: kept epoch") == 3
    assert first[0] == second[0]
    assert [row["status"] for row in csv_rows(tmp_path / "ablation.csv")] == ["finished"] * 5


def test_a_helper_process_takes_a_stage_and_computes_the_same(dots, tmp_path, monkeypatch):
    def words(out):
        return ["ablate", "--variants", "tdc,full", *tiny_flags(dots, out, threads=1)]

    def wait_for_the_helper():
        for _ in range(1200):
            if list(tmp_path.glob("two/runs/*/record.json")):
                return
            time.sleep(0.1)

    succeed(*words(tmp_path / "one"))
    monkeypatch.setattr("spgnn_bench.execution.processes.usable_cores", lambda: 2)
    at_step(monkeypatch, 0, wait_for_the_helper)
    finished = succeed(*words(tmp_path / "two"))
    assert finished.err.index("full, seed 0: A") < finished.err.index("tdc, seed 0: A")
    assert outcomes(tmp_path / "two") == outcomes(tmp_path / "one")


def test_one_card_serves_one_command_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(locks.tempfile, "tempdir", str(tmp_path))
    events, waiting = [], threading.Event()

    class Listener(Observer):
        def say(self, text):
            waiting.set()

    def second_command():
        with locks.holding_card("GPU-a", Listener()):
            events.append("second")

    with locks.holding_card("GPU-a", Observer()), locks.holding_card("GPU-b", Observer()):
        (thread := threading.Thread(target=second_command)).start()
        assert waiting.wait(30)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_lists_of_cards(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80"])
    assert [device.index for device in choose_devices("cuda:2,0,cuda:2")] == [2, 0]
    assert [device.index for device in choose_devices("all")] == [0, 1, 2]


@pytest.mark.parametrize(("pieces", "total"), [([30, 12], 42), ([30, None], None)])
def test_training_joules_are_summed_over_pieces_or_marked_incomplete(ablated, pieces, total):
    folder = store.ResultsFolder(ablated)
    run = folder.run(folder.experiments()[0].rows[0].runs[0])
    run.training.pieces[:] = [
        Window(seconds=1, readings={"cpu": Reading(joules=j)}) for j in pieces
    ]
    assert training_joules(run) == total
    assert any("incomplete" in remark for remark in training_remarks(run)) == (total is None)


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [("90", 90), ("1:30", 2), ("4:00:00", 240), ("1-12", 2160), ("2-0:30:00", 2910)],
)
def test_slurm_time_limits(limit, minutes):
    assert SlurmOptions(time=limit).minutes == minutes


def test_nothing_but_a_name_reaches_a_batch_script():
    cli("ablate", "--slurm", "--partition", "gpu\nrm -r x").refused("--partition")
