"""--slurm on a real one-node SLURM."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from spgnn_bench.execution.slurm import describe_default_resources
from spgnn_bench.planning.options import SlurmOptions
from tests.conftest import cli, csv_rows, succeed, tiny_flags
from tests.test_survival import outcomes

SCRIPT = Path(__file__).parents[1] / "scripts" / "local-slurm"
pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "sbatch"))) or os.geteuid() != 0,
    reason="it takes root, slurmctld, slurmd and munge to start a SLURM",
)


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        subprocess.run([SCRIPT, "start", home], check=True)
        patch.setenv("SLURM_CONF", f"{home}/slurm.conf")
        yield
        subprocess.run([SCRIPT, "stop", home], check=True)


def wait_until(condition):
    for _ in range(1800):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail(subprocess.check_output(["squeue"], text=True))


def queue_is_empty():
    return not subprocess.check_output(["squeue", "--noheader"]).strip()


def test_jobs_that_are_requeued_or_warned_midway_resume_and_change_no_digit(dots, tmp_path):
    def words(out):
        return [
            "ablate",
            "--variants",
            "tdc,spgnn,full",
            *tiny_flags(dots, out, epochs=200, head_steps_share=0.3, checkpoint_every_s=0.5),
        ]

    out = tmp_path / "cluster"
    submit = [
        *words(out),
        "--slurm",
        "--partition",
        "local",
        "--time",
        "30",
        "--cache-dir",
        tmp_path / "cache",
    ]
    assert "Submitted 3 runs" in succeed(*submit).err
    assert "3 runs are in the queue already" in succeed(*submit).err

    interruptions = [["scontrol", "requeue"], ["scancel", "--signal=USR2"]]
    jobs = {path.read_text() for path in out.glob("runs/*/slurm-job.txt")}

    def interrupt_those_under_way():
        for checkpoint in out.glob("stages/*/checkpoint.safetensors"):
            if (job := checkpoint.with_name("slurm-job.txt").read_text()) in jobs:
                jobs.remove(job)
                subprocess.run([*interruptions.pop(), job], check=True)
        return not jobs

    wait_until(interrupt_those_under_way)
    wait_until(queue_is_empty)

    assert "not measured" in succeed(*submit).out
    assert [row["status"] for row in csv_rows(out / "ablation.csv")] == ["finished"] * 3
    logs = "".join(path.read_text() for path in out.glob("slurm/*.out"))
    assert logs.count("resuming at step") == 2
    assert logs.count("trunk: kept epoch") == 2
    succeed(*words(tmp_path / "local"))
    assert outcomes(out) == outcomes(tmp_path / "local")


def test_a_second_command_waits_in_the_queue_for_the_trunk_that_it_shares(dots, tmp_path):
    flags = [*tiny_flags(dots, tmp_path), "--slurm"]
    succeed("ablate", "--variants", "rfm", *flags)
    succeed("ablate", "--variants", "full", *flags)
    waits = subprocess.check_output(["squeue", "--noheader", "--format=%E"], text=True)
    assert re.search(r"afterok:\d+.*,afterany:\d+", waits)
    wait_until(queue_is_empty)
    logs = "".join(path.read_text() for path in tmp_path.glob("slurm/*.out"))
    assert (logs.count("trunk: kept epoch"), logs.count("seed 0: A =")) == (1, 2)


def test_a_folder_whose_name_slurm_would_expand_is_refused(dots, tmp_path):
    cli("ablate", *tiny_flags(dots, tmp_path / "50%jobs"), "--slurm").refused("%", "--out")


def test_a_job_that_slurm_refuses_is_explained(dots, tmp_path):
    cli("ablate", *tiny_flags(dots, tmp_path), "--slurm", "--partition", "absent").refused(
        "partition"
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_worker_without_its_gpu_fails_and_status_says_why(dots, tmp_path, monkeypatch):
    # This cluster has no GPU to ask for, so the request is dropped on its way.
    from submitit import SlurmExecutor

    update = SlurmExecutor.update_parameters
    monkeypatch.setattr(
        SlurmExecutor,
        "update_parameters",
        lambda self, **given: update(self, **given | {"gres": None}),
    )
    succeed(
        "ablate", "--variants", "tdc", *tiny_flags(dots, tmp_path), "--device", "cuda", "--slurm"
    )
    wait_until(queue_is_empty)
    status = " ".join(succeed("status", "--out", tmp_path).out.split())
    assert "failed" in status
    assert "Cannot use --device cuda" in status
    assert not list(tmp_path.glob("runs/*/record.json"))


def test_describe_default_resources_names_only_the_missing_flags():
    plan = SimpleNamespace(data={"": SimpleNamespace(cache=SimpleNamespace(size_bytes=39 * 10**9))})
    # 39 GB of crops and 5 GB besides are 40.98 GiB.
    assert describe_default_resources(plan, SlurmOptions()).endswith("Add --memory 41G --cpus 6.")
    assert describe_default_resources(plan, SlurmOptions(memory="8G")).endswith("Add --cpus 6.")
    assert describe_default_resources(plan, SlurmOptions(memory="8G", cpus=2)) is None
