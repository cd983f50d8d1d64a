import csv
import io
import os
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest
import torch

from spgnn_bench.cli.main import main
from spgnn_bench.config import resolve
from spgnn_bench.data.prepare import decode_data, load_dataset, plan_data
from spgnn_bench.energy import rapl
from spgnn_bench.observer import Observer
from tests.scenes import write_clip, write_folder

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")

# Each of pytest's processes keeps to one core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

# The Hugging Face client passes this timeout to poll(), which overflows above 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")

# A network and a budget so small that a run takes a fraction of a second.
TINY = {
    "width": 8, "head_width": 8, "crop_px": 32, "stored_px": 40, "batch_clips": 2,
    "epochs": 2, "steps_per_epoch": 3, "dtype": "fp32", "energy_rounds": 0, "energy_window_s": 0.5,
    "threads": 1, "validate_every": 1,
}  # fmt: skip
LEARNS = {"epochs": 10, "steps_per_epoch": 12, "batch_clips": 4, "width": 16, "flip": 0}


def tiny_flags(data, out, **changes):
    pairs = (f"--set={key}={value}" for key, value in (TINY | changes).items() if value is not None)
    return ["--data", str(data), "--out", str(out), "--device", "cpu", *pairs]


def write_other(root):
    """Write data that shares nothing with `dots`."""
    for seed, split in enumerate(["train", "train", "val", "test"], start=50):
        write_clip(root / split / f"other{seed}.mp4", 6, seed)
    return root


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *phrases):
        """Check that the call was turned down with one message that has these phrases."""
        assert self.status == 2, self.err
        assert sum(line.startswith("Error:") for line in self.err.splitlines()) == 1
        for phrase in phrases:
            assert phrase in self.err.partition("Error:")[2]


def cli(*words):
    """Run the program in this process. Any exception that would be a traceback escapes."""
    out, err, before = io.StringIO(), io.StringIO(), sys.argv
    sys.argv = ["spgnn-bench", *map(str, words)]
    try:
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main()
    finally:
        sys.argv = before
    return Finished(stop.value.code or 0, out.getvalue(), err.getvalue())


def succeed(*words):
    finished = cli(*words)
    assert finished.status == 0, finished.err
    return finished


def csv_rows(source):
    text = source.read_text(encoding="utf-8") if isinstance(source, Path) else source
    return list(csv.DictReader(io.StringIO(text)))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="session", autouse=True)
def _apart_from_this_machine(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPGNN_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("COLUMNS", "80")
        patch.setattr(rapl, "POWERCAP", tmp_path_factory.mktemp("no-rapl"))
        patch.setattr("spgnn_bench.execution.processes.usable_cores", lambda: 1)
        yield


def create_published_model(name):
    """Return a timm model with its real weights. Skip the test if they cannot be downloaded."""
    import timm

    try:
        return timm.create_model(name, pretrained=True)
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("huggingface.co cannot be reached")


@pytest.fixture(scope="session")
def trained(dots, tmp_path_factory):
    """`tdc` and `full`, trained until they find the dots. Tests must not change the folder."""
    out = tmp_path_factory.mktemp("trained")
    succeed("ablate", "--variants", "tdc,full", *tiny_flags(dots, out, **LEARNS))
    return out


@pytest.fixture(scope="session")
def dots(tmp_path_factory):
    """A folder of videos with CSV labels. Tests must not change it."""
    return write_folder(tmp_path_factory.mktemp("data") / "dots")


@pytest.fixture(scope="session")
def data(dots, tmp_path_factory):
    """The same, decoded at the size of `quick`."""
    planned = plan_data(load_dataset(dots), resolve("quick").data, tmp_path_factory.mktemp("crops"))
    return decode_data(planned, Observer())


@pytest.fixture(scope="session")
def _ablated(dots, tmp_path_factory):
    out = tmp_path_factory.mktemp("ablated")
    succeed("ablate", "--seeds", 2, *tiny_flags(dots, out))
    return out


@pytest.fixture
def ablated(_ablated, tmp_path):
    """A test's own copy of a finished ablation of two seeds."""
    return shutil.copytree(_ablated, tmp_path / "results")
