import itertools
import json
import subprocess
import sys

import pytest
import torch

from spgnn_bench.runtime.crop_feed import should_keep_on_gpu
from spgnn_bench.runtime.device_errors import advise_on_cuda_build

# Each starting state is a forked process, since cuDNN's initial precision cannot be restored.
PRECISION_SCRIPT = """
import json, os, sys
import torch
from torch import backends
from spgnn_bench.runtime.precision import force_true_fp32

def read_precisions(backend):
    get = torch._C._get_fp32_precision_getter
    return [get(backend, operator) for operator in ("conv", "rnn", "matmul")]

def probe_state():
    "Read every switch, and then how each follows a change of the root."
    states = []
    for root_precision in (backends.fp32_precision, "ieee", "tf32", "none"):
        backends.fp32_precision = root_precision
        states += read_precisions("cuda") + read_precisions("mkldnn")
        for read in (torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32):
            try:
                states.append(read())
            except RuntimeError:
                states.append("mixed")
    return states

for setup, device in json.loads(sys.argv[1]):
    if os.fork():
        os.wait()
        continue
    exec(setup)
    inside = None
    if device:
        with force_true_fp32(torch.device(device)):
            inside = read_precisions("cuda" if device == "cuda" else "mkldnn")
            inside.append(backends.cuda.matmul.allow_tf32)
    print(json.dumps([inside, probe_state()]), flush=True)
    os._exit(0)
"""
SETUPS = [
    "",
    "backends.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.cudnn.fp32_precision = 'tf32'",
    "backends.mkldnn.conv.fp32_precision = 'bf16'",
    "backends.cuda.matmul.allow_tf32 = True",
    "backends.cudnn.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_force_true_fp32_holds_inside_and_leaves_torch_unchanged():
    cases = list(itertools.product(SETUPS, [None, "cpu", "cuda"]))
    command = [sys.executable, "-c", PRECISION_SCRIPT, json.dumps(cases)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    results = dict(zip(cases, map(json.loads, lines), strict=True))
    for setup, device in itertools.product(SETUPS, ["cpu", "cuda"]):
        inside, state = results[setup, device]
        assert inside == ["ieee", "ieee", "ieee", False], (setup, device)
        assert state == results[setup, None][1], (setup, device)


@pytest.mark.parametrize(
    ("capability", "mentions_driver", "mentions_older_build"),
    [((12, 0), True, False), ((8, 6), True, True), ((6, 1), False, True), (None, True, True)],
)
def test_advice_for_an_old_driver_fits_the_gpu(
    monkeypatch, capability, mentions_driver, mentions_older_build
):
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    advice = advise_on_cuda_build(capability, is_driver_usable=False)
    assert ("driver to 580" in advice) == mentions_driver
    assert ("CUDA 12.6" in advice) == mentions_older_build


@pytest.mark.parametrize(
    ("cache_gb", "free_gb", "expected"),
    [(39, 80, True), (39, 45, False), (1, 6, True), (2, 6, False)],
)
def test_should_keep_on_gpu(cache_gb, free_gb, expected):
    assert should_keep_on_gpu(cache_gb * 10**9, free_gb * 10**9) == expected
