import json
import shutil
import sys

import pytest
import torch

from spgnn_bench.config import NeuronConfig, resolve
from spgnn_bench.model.neuron import Neuron
from spgnn_bench.runtime.compiling import compile_for, worth_compiling
from tests.conftest import csv_rows, succeed, tiny_flags

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")


def train(dots, out, **changes):
    finished = succeed(
        "ablate", "--variants", "full", *tiny_flags(dots, out, clip_frames=2, **changes)
    )
    return json.loads(next(out.glob("runs/*/record.json")).read_text()), finished.err


@needs_compiler
def test_the_compiled_neuron_equals_the_eager_one():
    torch.manual_seed(0)
    layer, current = (
        Neuron(NeuronConfig(threshold="literal")),
        torch.randn(4, 2, 18, 8).add(1).requires_grad_(),
    )
    eager, fast = layer(current), compile_for(torch.device("cpu"), layer)(current)
    assert torch.equal(eager, fast)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), [current, *layer.parameters()]) for x in (eager, fast))
    )


@needs_compiler
def test_compiled_training_agrees_with_eager_within_rounding(dots, tmp_path):
    (eager, _), (fast, _) = (train(dots, tmp_path / mode, compile=mode) for mode in ("off", "on"))
    assert (eager["training"]["compiled"], fast["training"]["compiled"]) == (False, True)
    assert fast["history"][0]["loss"] == pytest.approx(eager["history"][0]["loss"], rel=1e-3)
    assert fast["test"]["error_px"] == pytest.approx(eager["test"]["error_px"], rel=0.02)


def test_where_compiling_fails_the_run_goes_on_eagerly_and_says_so(dots, tmp_path, monkeypatch):
    def no_compiler(graph, inputs):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(
        "spgnn_bench.runtime.compiling.compile_for",
        lambda _, step: torch.compile(step, backend=no_compiler),
    )
    (eager, _), (fallen, messages) = (
        train(dots, tmp_path / mode, compile=mode) for mode in ("off", "on")
    )
    assert "goes on eagerly" in messages
    assert (fallen["test"], fallen["training"]["compiled"]) == (eager["test"], False)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_only_long_runs_are_compiled(device, monkeypatch):
    monkeypatch.setattr("spgnn_bench.runtime.compiling.has_triton", lambda: True)
    assert not worth_compiling(resolve("quick"), 560, torch.device(device))
    assert worth_compiling(resolve("paper"), 70_000, torch.device(device))


def test_nothing_is_compiled_for_a_gpu_without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert not worth_compiling(resolve("paper"), 70_000, torch.device("cuda"))


@pytest.mark.parametrize("honest", [True, False])
def test_a_compiled_network_is_measured_only_if_it_gives_the_eager_poses(
    ablated, monkeypatch, honest
):
    monkeypatch.setattr(
        "spgnn_bench.runtime.compiling.compile_for",
        lambda _, call, use_graphs: lambda x: call(x) + (not honest),
    )
    words = ("--out", ablated, "--device", "cpu", "--rounds", 1, "--batch", 1, "--compile")
    said = succeed("measure", *words).err
    assert csv_rows(ablated / "ablation.csv")[0]["energy_compiled"] == str(honest)
    assert ("moves 100% of its joints" not in said) == honest
