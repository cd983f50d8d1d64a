"""Everything that needs a GPU, in under 15 minutes. It writes results/gpu-check.json.

The most important checks come first. Each runs in a process of its own, under its own limit, and
what it has found is saved as soon as it says so: a failure or a hang costs only that check.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gpu_checks import CHECKS, ROOT, Target

TOTAL_S = 880
SIMULATED_SLOWDOWN = 5
SIMULATED_NOTE = (
    "SIMULATED GPU: this checks the CUDA code path only. No real GPU or compiler was used, and no "
    "time or joule below is a measurement."
)
VERDICTS = {True: "passed", False: "FAILED", None: "skipped"}


def run_apart(
    command: list[str], folder: str, limit_s: float, found: Callable[[dict[str, Any]], None]
) -> None:
    """Pass on each line of JSON that a command prints, and its failure if it fails."""
    started_s, last_lines = time.monotonic(), deque[str](maxlen=12)
    process = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        env=os.environ | {"SPGNN_BENCH_CACHE": folder}, start_new_session=True,
    )  # fmt: skip

    def stop() -> None:
        # With its children, which would otherwise keep the card.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()

    (timer := threading.Timer(limit_s, stop)).start()
    try:
        for line in process.stdout:
            if line.startswith('{"'):
                found(json.loads(line))
            else:
                # The file may be sent with a bug report.
                last_lines.append(
                    line.rstrip().replace(str(ROOT), ".").replace(str(Path.home()), "~")
                )
        status, seconds = process.wait(), time.monotonic() - started_s
    finally:
        timer.cancel()
        stop()
    found({"seconds": round(seconds)})
    if status:
        cause = f"stopped after {limit_s:.0f} s" if seconds >= limit_s else f"exit status {status}"
        found({"error": cause, "last_lines": [*last_lines], "passed": False})


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_format_value(item)}" for key, item in value.items())
    with suppress(TypeError, ValueError):
        if "." in str(value):
            return f"{float(value):.5g}"
    return str(value)


def format_report(report: dict[str, dict[str, Any]], target: Target) -> str:
    """Return all figures as one fenced block, to paste into a bug report."""
    lines = [SIMULATED_NOTE] if target.is_simulated else []
    for name, figures in report.items():
        lines.append(f"{name}: {VERDICTS[figures.get('passed', False)]}")
        for key, value in figures.items():
            if isinstance(value, list):
                lines.append(f"  {key}:")
                lines += [f"    {_format_value(item)}" for item in value]
            elif key != "passed":
                lines.append(f"  {key}: {_format_value(value)}")
    return "\n".join(["```text", *lines, "```"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"Default: all of {', '.join(CHECKS)}.")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--save", type=Path, default=Path("results/gpu-check.json"))
    parser.add_argument("--simulated", action="store_true", help="Use the tests' simulated GPU.")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - CHECKS.keys():
        parser.error(f"there is no check {unknown.pop()}")
    target = Target(arguments.device, arguments.simulated)
    if arguments.here:
        CHECKS[arguments.checks[0]].run(target)
        return
    slowdown = SIMULATED_SLOWDOWN if target.is_simulated else 1
    end_s = time.monotonic() + slowdown * TOTAL_S
    report: dict[str, dict[str, Any]] = {}
    arguments.save.parent.mkdir(parents=True, exist_ok=True)

    def save_figures(name: str, figures: dict[str, Any]) -> None:
        report.setdefault(name, {"simulated": True} if target.is_simulated else {}).update(figures)
        arguments.save.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")

    command = [*target.python, str(Path(__file__).resolve()), "--here", "--device", target.device]
    if target.is_simulated:
        command.append("--simulated")
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.checks or CHECKS:
            timeout_s = end_s - time.monotonic()
            if not arguments.checks:
                timeout_s = min(timeout_s, slowdown * CHECKS[name].timeout_s)
            if reason := CHECKS[name].find_skip_reason(target):
                save_figures(name, {"skipped": reason, "passed": None})
            elif timeout_s < 5:
                error = f"no time was left; give GPU_CHECK={name}"
                save_figures(name, {"error": error, "passed": False})
            else:
                run_apart([*command, name], directory, timeout_s, partial(save_figures, name))
            verdict = VERDICTS[report[name].get("passed", False)]
            print(f"{name}: {verdict}", file=sys.stderr, flush=True)
    print(format_report(report, target))
    print(f"Saved in {arguments.save}", file=sys.stderr)
    sys.exit(any(figures.get("passed", False) is False for figures in report.values()))


if __name__ == "__main__":
    main()
