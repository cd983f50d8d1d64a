"""The checks of `make gpu-check`. Each prints its figures, and `passed`, as lines of JSON."""

import csv
import importlib.util
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness import print_json

ROOT = Path(__file__).resolve().parents[1]
MAX_ENERGY_GAP = 0.02
SHORT_PROTOCOL = {"energy_rounds": 2, "energy_window_s": 0.5}
# The simulated GPU computes on the CPU, one Python call for each operator.
SIMULATED_SIZE = {"width": 16, "head_width": 8, "crop_px": 32, "stored_px": 40, "dtype": "fp32"}


@dataclass(frozen=True)
class Target:
    """The GPU that is checked."""

    device: str
    is_simulated: bool

    @property
    def python(self) -> list[str]:
        """The command that runs Python with this GPU."""
        wrapper = ["-m", "tests.run_on_fake_gpu"] if self.is_simulated else []
        return [sys.executable, *wrapper]

    def scale_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | SIMULATED_SIZE if self.is_simulated else settings

    def build_flags(self, settings: dict[str, Any]) -> list[str]:
        assignments = (f"--set={key}={x}" for key, x in self.scale_settings(settings).items())
        return ["--device", self.device, *assignments]

    def run_command(self, *argv: str) -> None:
        subprocess.run([*self.python, "-m", "spgnn_bench", *argv], stdout=sys.stderr, check=True)
        print_json({argv[0]: "ran"})

    def run_benchmark(self, name: str, *argv: str) -> dict[str, Any]:
        command = [*self.python, ROOT / "benchmarks" / name, *argv]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return json.loads(output.splitlines()[-1])


def check_machine(target: Target) -> None:
    from spgnn_bench.cli.doctor import examine_machine
    from spgnn_bench.runtime.device import versions

    (table,) = examine_machine(target.device).blocks
    findings = [": ".join(filter(None, map(str, row))) for row in table.rows]
    passed = "energy can be trusted" in table.notes[0]
    print_json({"versions": versions(), "doctor": findings, "passed": passed})


def _check_ablation_table(output_directory: str) -> None:
    with Path(output_directory, "ablation.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    has_learned = all(float(row["accuracy"]) > float(row["mean_pose_accuracy"]) for row in rows)
    columns = ("variant", "accuracy", "energy_j", "energy_batch_clips", "energy_launch_bound")
    print_json({
        "data": "mannequin (synthetic)",
        "rows": [{name: row[name] for name in columns} for row in rows],
        "passed": has_learned and all(row["energy_j"] for row in rows),
    })  # fmt: skip


def check_three_commands(target: Target) -> None:
    flags = target.build_flags(SHORT_PROTOCOL | {"epochs": 20})
    target.run_command("ablate", *flags)
    target.run_command("ratio-sweep", "5:6,6:5", *flags)
    target.run_command("report")
    _check_ablation_table("results")


def check_fast_profile(target: Target) -> None:
    flags = target.build_flags(SHORT_PROTOCOL | {"head_steps_per_epoch": 20})
    rows = ["--variants", "tdc,full", "--seeds", "1"]
    target.run_command("ablate", "--profile", "fast", "--out", "fast", *rows, *flags)
    _check_ablation_table("fast")


def check_head_step(target: Target) -> None:
    figures = target.run_benchmark("step_modes.py", "head", *target.build_flags({}))
    # Times on the simulated GPU are those of a CPU.
    is_faster = target.is_simulated or figures["graph_ms"] < figures["eager_ms"]
    print_json(figures | {"passed": figures["losses_agree"] and is_faster})


def check_energy(target: Target) -> None:
    """Two measurements by default must agree. A third, of single clips, shows the batch's part."""
    from spgnn_bench import api

    # `paper`'s networks, which keep a GPU busy, trained for just long enough to have weights.
    settings = {"epochs": 1, "steps_per_epoch": 2, "max_frames": 300, "energy_rounds": 0}
    options = api.RunOptions(
        out="paper",
        profile="paper",
        seeds=1,
        device=target.device,
        settings=target.scale_settings(settings),
    )
    api.run(api.ablation(["tdc", "full"]), options)
    columns = ["variant", "energy_j", "frames_per_s", "energy_batch_clips", "energy_launch_bound"]

    def measure_joules(name: str, batch: int | None, window_s: float) -> Any:
        outcome = api.measure(
            "paper", device=target.device, batch=batch, rounds=1, window_s=window_s
        )
        table = outcome.frame()
        print_json({name: json.loads(table[columns].to_json(orient="records"))})
        return table["energy_j"].astype(float)

    gaps = (measure_joules("first", None, 7) / measure_joules("second", None, 7) - 1).abs()
    passed = bool((gaps <= MAX_ENERGY_GAP).all())
    print_json({"gaps": json.loads(gaps.to_json(orient="values")), "passed": passed})
    measure_joules("one_clip", 1, 2)


def check_against_zeus(target: Target) -> None:
    import torch
    from zeus.monitor import ZeusMonitor

    from spgnn_bench.runtime.device import choose_device, open_meter

    gpu = choose_device(target.device)
    matrix, meter = torch.randn(4096, 4096, device=gpu), open_meter(gpu)
    monitor = ZeusMonitor(gpu_indices=[gpu.index], cpu_indices=[])

    def load_gpu(seconds: float) -> None:
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            matrix @ matrix
            meter.synchronize()

    load_gpu(1)
    monitor.begin_window("check")
    with meter.window() as read_window:
        load_gpu(12)
        reading = read_window().readings["gpu"]
        zeus_j = monitor.end_window("check").gpu_energy[gpu.index]
    passed = bool(reading.joules and zeus_j and abs(reading.joules / zeus_j - 1) <= MAX_ENERGY_GAP)
    print_json({"ours": reading.model_dump(), "zeus_j": zeus_j, "passed": passed})


def run_cuda_tests(_: Target) -> None:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "not compiled"]
    result = subprocess.run(
        [*command, "tests/test_cuda.py"], cwd=ROOT, capture_output=True, text=True
    )
    print(result.stdout, result.stderr, file=sys.stderr)
    summary = result.stdout.strip().rpartition("\n")[2]
    print_json({"summary": summary, "passed": result.returncode == 0 and "passed" in summary})


def check_training_speed(target: Target, extra_argv: tuple[str, ...] = ()) -> None:
    argv = ["--profile", "paper", "--rounds", "2", "--device", target.device, *extra_argv]
    figures = target.run_benchmark("training.py", *argv)
    passed = figures["speedup"] >= 3 and (figures["gpu_busy_percent"] or 0) >= 90
    print_json(figures | {"passed": passed})


def check_neuron_speed(target: Target) -> None:
    figures = target.run_benchmark("neuron.py", "--device", target.device)
    print_json(figures | {"passed": figures["speedup"] >= 2})


class Check(NamedTuple):
    """A check, its timeout on a real GPU, and what it needs."""

    run: Callable[[Target], None]
    timeout_s: int
    package: str | None = None
    """A check that needs another package compares with it, or times it, on a real GPU."""

    def find_skip_reason(self, target: Target) -> str | None:
        if self.package and target.is_simulated:
            return "it needs a real GPU"
        if self.package and importlib.util.find_spec(self.package) is None:
            return f"{self.package} is not installed"
        return None


# The most important come first. The second training finds the first one's compiled kernels.
CHECKS = {
    "machine": Check(check_machine, 30),
    "three_commands": Check(check_three_commands, 150),
    "energy": Check(check_energy, 120),
    "fast_profile": Check(check_fast_profile, 120),
    "head_step": Check(check_head_step, 240),
    "zeus": Check(check_against_zeus, 35, "zeus"),
    "cuda_tests": Check(run_cuda_tests, 90, "pytest"),
    "training_resident": Check(check_training_speed, 170, "spikingjelly"),
    "training_streamed": Check(
        partial(check_training_speed, extra_argv=("--streamed",)), 120, "spikingjelly"
    ),
    "neuron": Check(check_neuron_speed, 60, "spikingjelly"),
}
