"""Every command down its CUDA branch, on a card that is only pretended."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from spgnn_bench import api
from spgnn_bench.evaluation.subjects import Subject
from spgnn_bench.execution import locks, pace
from spgnn_bench.execution.runner import build_network, make_trainer
from spgnn_bench.execution.worker import decode_all
from spgnn_bench.planning.plan import make_plan
from spgnn_bench.predict.finder import Finder
from spgnn_bench.runtime import crop_feed
from spgnn_bench.runtime.choosing import choose_weights
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.training import loss
from spgnn_bench.training.trainer import Trainer
from tests.conftest import TINY, cli, csv_rows, succeed, tiny_flags
from tests.fake_nvml import failing, processes
from tests.pretend_card import CUDA, pretend_card
from tests.scripted_gpu import scripted_gpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


@pytest.fixture
def card(monkeypatch):
    with scripted_gpu(monkeypatch) as card:
        yield card


def on_card(dots, out, **changes):
    return [*tiny_flags(dots, out, **changes), "--device", "cuda"]


def measured(out, *words):
    finished = succeed("measure", "--out", out, "--rounds", 2, *words)
    return {row["variant"]: row for row in csv_rows(out / "ablation.csv")}, finished.out


def energy_claims(out):
    claims = json.loads(api.report(out, "json"))["claims"]
    return [x for x in claims if x["metric"] == "energy_j" and x["study"] == "ablation"]


@pytest.fixture(scope="module")
def _pair(dots, tmp_path_factory):
    out = tmp_path_factory.mktemp("pair")
    succeed("ablate", "--variants", "tdc,full", *tiny_flags(dots, out))
    return out


@pytest.fixture
def pair(_pair, tmp_path):
    return shutil.copytree(_pair, tmp_path / "pair")


def test_every_command(card, dots, tmp_path, monkeypatch):
    flags = on_card(dots, tmp_path, dtype="auto", energy_rounds=2)
    succeed("ablate", "--variants", "tdc,full", *flags, "--dry-run")
    output = succeed("ablate", "--variants", "tdc,full", *flags).out
    assert "GPU joules from NVML" in " ".join(output.split())
    assert all(float(row["energy_j"]) > 0 for row in csv_rows(tmp_path / "ablation.csv"))
    succeed("ratio-sweep", "5:6", *tiny_flags(dots, tmp_path), "--device", "cuda")
    succeed("evaluate", "--data", dots, "--variants", "tdc", "--out", tmp_path)
    card.clock.sleep(1)
    assert "GPU energy can be trusted" in succeed("doctor").out
    find = Finder.find
    monkeypatch.setattr(Finder, "find", lambda *x: card.clock.sleep(1e-4) or find(*x))
    video = sorted(dots.rglob("*.[ma][pv][4i]"))[0]
    said = succeed("predict", video, "--out", tmp_path, "--save", tmp_path / "drawn").err
    assert "shorter than one tick" in said


def test_the_cheaper_rows_are_scored_on_the_card_and_int8_is_not_measured_there(
    card, dots, tmp_path
):
    flags = on_card(dots, tmp_path, energy_rounds=1)
    text = succeed("sweep", "gate=0,0.5", "int8=false,true", "--variant", "tdc", *flags).out
    assert [bool(row["energy_j"]) for row in csv_rows(tmp_path / "sweep.csv")] == [True, False] * 2
    assert "no runtime here executes int8 on a GPU" in " ".join(text.split())
    weights = choose_weights(ResultsFolder(tmp_path), "gate=0.5 int8=false", None)[1]
    play = Subject(weights, weights.load("fp16", CUDA), CUDA)._playing(2)
    card.log.waits.clear()
    play()
    assert card.log.waits == ["aten.nonzero"]


def test_resuming_in_fp16_with_a_teacher(card, dots, tmp_path, monkeypatch):
    flags = on_card(dots, tmp_path, dtype="fp16", teacher=True, labelled_share=0.5)
    learn = Trainer.learn

    def stop(self, *given):
        learn(self, *given)
        if (self.kind, self.step) == ("trunk", 3):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Trainer, "learn", stop)
    assert cli("ablate", "--variants", "full", *flags).status == 130
    assert "resuming at step 4" in succeed("ablate", "--variants", "full", *flags).err


def test_by_default_e_follows_the_arithmetic_and_at_one_clip_it_is_marked(pair, card):
    card.most_clips = 256
    rows, text = measured(pair)
    true_ratio = card.flops["full"] / card.flops["tdc"]

    def ratio():
        return float(rows["full"]["energy_j"]) / float(rows["tdc"]["energy_j"])

    assert ratio() == pytest.approx(true_ratio, rel=0.1)
    assert ("†" in text, rows["full"]["energy_launch_bound"]) == (False, "False")
    assert [claim["verdict"] for claim in energy_claims(pair) if claim["comparisons"]] == [
        "contradicted"
    ]

    # `full` launches more kernels, and so needs the larger batch.
    tdc_clips, full_clips = (int(rows[name]["energy_batch_clips"]) for name in ("tdc", "full"))
    assert tdc_clips < full_clips
    assert f"(tdc {tdc_clips}, full {full_clips})" in " ".join(text.split())
    rows, text = measured(pair, "--batch", 1)
    assert [row["energy_batch_clips"] for row in rows.values()] == ["1", "1"]
    assert ratio() > 1.15 * true_ratio
    assert "† Bound by launches" in " ".join(text.split())
    (claim,) = (claim for claim in energy_claims(pair) if claim["comparisons"])
    assert (claim["verdict"], "launching" in claim["remark"]) == ("not tested", True)


def test_where_memory_ends_the_largest_batch_is_taken_and_marked(pair, card):
    card.most_clips = 2
    row = measured(pair)[0]["full"]
    assert (row["energy_batch_clips"], row["energy_launch_bound"]) == ("2", "True")


def test_each_row_gets_its_own_joules(pair, card):
    card.busy_w = {"tdc": 280, "full": 100}
    rows, _ = measured(pair)
    assert float(rows["tdc"]["power_w"]) > 240
    assert float(rows["full"]["power_w"]) == pytest.approx(100, rel=0.02)


def test_a_desktop_whose_processes_also_compute_spoils_nothing(pair, card):
    card.queries["GraphicsRunningProcesses"] = processes(4, 5, os.getpid())
    card.queries["ComputeRunningProcesses"] = processes(4, 5, os.getpid())
    rows, text = measured(pair)
    assert (rows["tdc"]["energy_windows"], "drawing a desktop" in " ".join(text.split())) == (
        "2",
        True,
    )
    card.queries["ComputeRunningProcesses"] = processes(4, 6, os.getpid())
    assert "another process" in " ".join(measured(pair)[1].split())


@pytest.mark.parametrize(
    ("capability", "advice"),
    [((7, 0), "CUDA 12.6"), ((8, 9), None), ((12, 1), None), ((13, 0), "newer build")],
)
def test_a_card_that_the_wheel_has_no_kernels_for(monkeypatch, pair, capability, advice):
    usable = advice is None
    with scripted_gpu(monkeypatch, capability=capability):
        finished = cli("measure", "--out", pair, "--rounds", 1, "--batch", 1)
        doctor = " ".join(succeed("doctor").out.split())
    assert (finished.status == 0, "kernels" not in doctor) == (usable, usable)
    if not usable:
        finished.refused(f"sm_{capability[0]}0", advice, "--device cpu")


def test_bf16_is_refused_on_a_card_that_lacks_it(monkeypatch, dots, pair):
    with scripted_gpu(monkeypatch, capability=(7, 5)):
        cli("ablate", *on_card(dots, pair, dtype="bf16")).refused("lacks bf16", "dtype=fp16")
        cli("measure", "--out", pair, "--dtype", "bf16").refused("lacks bf16")


@pytest.mark.skipif(not hasattr(os, "fork") or os.geteuid(), reason="it takes root to change user")
def test_a_second_user_takes_a_card_that_the_first_has_left(monkeypatch):
    script = """if True:
        import os, sys
        from spgnn_bench.execution.locks import holding_card
        from spgnn_bench.observer import Observer
        Observer.say = lambda _, text: print(text)
        with holding_card("GPU-warm", Observer()):
            os.setuid(int(sys.argv[1]))
        with holding_card("GPU-ours", Observer(), wait=False) as ours:
            print(ours)
    """
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o1777)
        monkeypatch.setattr(tempfile, "tempdir", shared)

        def as_user(number):
            command, env = [sys.executable, "-c", script, number], os.environ | {"TMPDIR": shared}
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout

        assert [as_user("60001"), as_user("60002")] == ["True\n"] * 2
        with locks.holding_card("GPU-ours", api.Observer()):
            assert as_user("60001") == "Another spgnn-bench command is using GPU-ours.\nFalse\n"


def test_a_cache_larger_than_memory_is_streamed_with_a_note(monkeypatch, dots, tmp_path):
    def train(out, **about):
        with scripted_gpu(monkeypatch, **about):
            said = succeed("ablate", "--variants", "tdc", *on_card(dots, out)).err
        return csv_rows(out / "ablation.csv")[0]["error_px"], "read from disk throughout" in said

    error_px, noted = train(tmp_path / "roomy")
    monkeypatch.setattr("spgnn_bench.execution.local.memory_bytes", lambda: 10**4)
    assert (noted, *train(tmp_path / "tight", memory_bytes=10**4)) == (False, error_px, True)


def waits_in(dots, studies):
    """Return, for each stage of these rows, how the host waited in a step and in a call."""
    settings = {key: TINY[key] for key in ("crop_px", "stored_px", "batch_clips", "head_width")}
    options = api.RunOptions(data=dots, settings=settings)
    plan = make_plan(studies, options, "cuda", "fp16")
    (data,) = decode_all(plan.data, api.Observer()).values()
    waits = {}
    with pretend_card() as log:
        feed = crop_feed.CropFeed(data.cache, CUDA)
        for spec in (spec for spec in plan.job.stages if spec.recipe):
            trainer = make_trainer(spec, build_network(spec), data, feed)
            predictor = trainer.predictor()
            trainer.lessons.parent = predictor.network if spec.recipe.distil else None
            log.waits.clear()
            (batch,) = trainer.lessons.batches.at([0])
            predictor(crops := batch.inputs_BT)
            trainer.learn(
                batch._replace(inputs_BT=predictor.see(crops)) if spec.kind == "head" else batch,
                1e-3,
            )
            waits[str(spec)] = log.waits.copy()
    return waits


def test_no_step_or_call_of_any_built_in_row_makes_the_host_wait(dots):
    waits = waits_in(dots, api.studies("all"))
    assert len(waits) > 30
    assert {stage: found for stage, found in waits.items() if found} == {}


def test_planted_faults_are_caught(dots, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(crop_feed.CropFeed, "stage", lambda _, x: torch.from_numpy(x.copy()))
        assert all("upload" in found for found in waits_in(dots, api.ablation(["tdc"])).values())
    with monkeypatch.context() as patch:
        patch.setattr(loss, "_mean", lambda values, counted: values[counted].mean())
        assert all(waits_in(dots, api.ablation(["tdc"])).values())
    centres = loss.cell_centres
    monkeypatch.setattr(loss, "cell_centres", lambda cells, _: centres(cells, "cpu"))
    with pytest.raises(RuntimeError, match="same device"):
        waits_in(dots, api.ablation(["tdc"]))


def throttle_while(card, is_hot):
    """Report a thermal slowdown during the calls of each row for which `is_hot(row)` is true."""
    card.queries["CurrentClocksEventReasons"] = lambda _: 0x40 if is_hot(card.running_row) else 0


def test_rows_get_no_verdict_if_only_one_is_throttled(pair, card):
    throttle_while(card, lambda row: row == "full")
    rows, text = measured(pair, "--batch", 64, "--window", 2)
    assert [row["energy_throttled"] for row in rows.values()] == ["False", "True"]
    assert "Only some rows ran throttled" in " ".join(text.split())
    (claim,) = (claim for claim in energy_claims(pair) if claim["comparisons"])
    assert claim["verdict"] == "not tested"
    assert "only full ran throttled" in claim["remark"]
    assert "**" not in api.report(pair, "markdown", columns=["energy_j"])


def test_throttled_windows_are_used_for_all_rows_if_one_has_no_others(pair, card):
    throttle_while(card, lambda _: True)
    measured(pair, "--batch", 64, "--window", 2)
    (path,) = pair.glob("measurements/*.json")
    record = json.loads(path.read_text())
    # Give `tdc` alone a clean window of 1 J in each round.
    for window in [window for window in record["windows"] if window["run"] == record["runs"][0]]:
        reading = window["readings"]["gpu"] | {"throttled": [], "joules": 1.0}
        record["windows"].append(window | {"readings": {"gpu": reading}})
    path.write_text(json.dumps(record))

    table = api.results(pair)
    assert table["energy_throttled"].tolist() == [True, True]
    assert table["power_w"].min() > 100


@pytest.mark.parametrize(("shared_s", "has_joules"), [(3, True), (60, False)])
def test_training_joules_stand_if_few_seconds_were_shared(
    card, dots, tmp_path, monkeypatch, shared_s, has_joules
):
    learn, start_s = Trainer.learn, card.clock.now()
    monkeypatch.setattr(Trainer, "learn", lambda *x: card.clock.sleep(30) or learn(*x))

    describe = Predictor.see
    monkeypatch.setattr(Predictor, "see", lambda *x: card.clock.sleep(0.1) or describe(*x))

    def list_processes(*_):
        other_pids = [4] if 10 < card.clock.now() - start_s < 10 + shared_s else []
        return processes(os.getpid(), *other_pids)()

    card.queries["ComputeRunningProcesses"] = list_processes
    # In the shared cache, another test's descriptors would bring their own energy window.
    succeed("ablate", "--variants", "tdc", "--cache-dir", tmp_path / "c", *on_card(dots, tmp_path))
    (row,) = csv_rows(tmp_path / "ablation.csv")
    if has_joules:
        # Two stages of six steps of 30 s, at the idle 20 W.
        assert float(row["train_energy_j"]) == pytest.approx(7200, rel=0.01)
    else:
        assert row["train_energy_j"] == ""
    remark = re.search(r"card for about (\d+) s of the 6 min", api.report(tmp_path, details=True))
    assert int(remark[1]) == pytest.approx(shared_s, abs=1)


def test_doctor_and_predict_leave_a_locked_gpu_alone(card, pair, dots, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    messages = []

    class Listener(api.Observer):
        def say(self, text):
            messages.append(text)
            raise KeyboardInterrupt

    with locks.holding_card("GPU-ours", api.Observer()):
        assert "so it was not probed" in " ".join(succeed("doctor").out.replace("│", "").split())
        with pytest.raises(KeyboardInterrupt):
            api.predict(dots / "test/clip5.mp4", out=pair, save=tmp_path, observer=Listener())
    assert messages == ["Another spgnn-bench command is using GPU-ours. Waiting."]
    assert card.log.launches == 0


def test_missing_triton_is_reported_once(card, dots, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr("spgnn_bench.runtime.compiling.MIN_GPU_STEPS", 1)
    stderr = succeed("ablate", "--variants", "tdc", *on_card(dots, tmp_path)).err
    assert stderr.count("Triton") == 1
    assert "Compiling failed" not in stderr
    assert "Triton is not" in succeed("doctor").out


def fail_at_step(monkeypatch, step, fail):
    learn = Trainer.learn
    monkeypatch.setattr(Trainer, "learn", lambda t, *x: fail() if t.step == step else learn(t, *x))


def test_sticky_cuda_error_ends_in_one_line_and_resumes(card, dots, tmp_path, monkeypatch):
    command = ["ablate", "--variants", "tdc", *on_card(dots, tmp_path, checkpoint_every_s=0)]
    with monkeypatch.context() as patch:
        raise_error = failing(torch.AcceleratorError("CUDA error: an illegal memory access"))

        def break_gpu():
            patch.setattr(torch.cuda, "synchronize", raise_error)
            patch.setattr(torch.cuda, "set_rng_state", raise_error)
            raise_error()

        fail_at_step(patch, 4, break_gpu)
        result = cli(*command)
    assert result.status == 1
    assert result.err.splitlines()[-1].startswith("Error: cuda:0 failed (CUDA error: an illegal")
    assert not list(tmp_path.rglob("failure.txt"))
    assert "resuming at step 4" in succeed(*command).err


def test_cuda_error_in_the_batch_search_ends_in_one_line(pair, card, monkeypatch):
    monkeypatch.setattr(Subject, "workload", failing(torch.AcceleratorError("CUDA error: unknown")))
    result = cli("measure", "--out", pair)
    assert result.status == 1
    assert "cuda:0 failed (CUDA error: unknown)" in result.err


def test_out_of_memory_gives_the_memory_and_the_retraining_cost(dots, tmp_path, monkeypatch):
    fail_at_step(monkeypatch, 0, failing(torch.AcceleratorError("CUDA error: out of memory")))
    with scripted_gpu(monkeypatch, memory_bytes=10**9):
        stderr = cli("ablate", "--variants", "tdc", *on_card(dots, tmp_path)).err
    phrases = ("estimated 1.3 GB", "1.0 of its 1.0 GB", "Close other", "trains every stage again")
    indices = [stderr.index(phrase) for phrase in phrases]
    assert indices == sorted(indices)


def test_time_estimate_waits_for_the_gpu(card, dots, tmp_path, monkeypatch):
    """A step is queued at once and takes the GPU 100 s, which only a loss check waits for."""
    now_s, check_loss = [0], Trainer._check_loss

    def wait_for_gpu(trainer, epoch):
        now_s[0] = 100 * trainer.step
        check_loss(trainer, epoch)

    monkeypatch.setattr(Trainer, "_check_loss", wait_for_gpu)
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now_s[0]))
    flags = on_card(dots, tmp_path, epochs=3, steps_per_epoch=20)
    (tmp_path / "bare.toml").write_text('base = "tdc"\nhead = "none"\n')
    stderr = succeed("ablate", "--variants", tmp_path / "bare.toml", *flags).err
    # After the second epoch, 20 steps are left, and scoring counts as one.
    assert "Time estimate: about 35 min" in stderr


def test_out_of_memory_without_a_context_ends_in_one_line(card, dots, tmp_path, monkeypatch):
    error = torch.AcceleratorError("CUDA error: out of memory")
    monkeypatch.setattr(torch.cuda, "mem_get_info", failing(error))
    result = cli("ablate", "--variants", "tdc", *on_card(dots, tmp_path))
    assert result.status == 1
    assert "Error: cuda:0 ran out of memory. Training needs an estimated" in result.err


def test_paper_estimate_and_training_share_one_gpu_lock(card, dots, tmp_path, monkeypatch):
    """A context that outlived its lock would count as sharing in another command's joules."""
    launch_counts, take_card = [], locks._take_card

    def record_launches(*arguments):
        launch_counts.append(card.log.launches)
        return take_card(*arguments)

    monkeypatch.setattr(locks, "_take_card", record_launches)
    flags = on_card(dots, tmp_path, head_steps_per_epoch=2)
    result = succeed("ablate", "--variants", "tdc", "--profile", "paper", "--seeds", 1, *flags)
    assert "With --profile fast" in result.err
    assert launch_counts == [0]
