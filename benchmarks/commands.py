"""Every command and API call, timed whole, on small and on large inputs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import footage, interleaved, print_json, write_clip

from spgnn_bench.files import name_for

PROGRAM = [sys.executable, "-m", "spgnn_bench"]
SHORT_RUN = ["--variants", "full", "--epochs", "1"]


def run(root: Path, *command: str) -> dict[str, float]:
    """Return a command's seconds and peak memory."""
    start, environment = (
        time.perf_counter(),
        os.environ | {"SPGNN_BENCH_CACHE": str(root / "cache")},
    )
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, cwd=root, env=environment, stdout=subprocess.DEVNULL, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        if status:
            sys.exit(log.read().decode())
    return {"seconds": time.perf_counter() - start, "peak_gb": usage.ru_maxrss / 1e6}


def timed(root: Path, *words: str) -> None:
    print_json({"command": " ".join(words), **run(root, *PROGRAM, *words)})


def multiply_runs(source: Path, target: Path, runs: int) -> None:
    """Copy an ablation's records into experiments of 5 seeds, with full-length histories."""
    experiment = json.loads(next(source.glob("experiments/*")).read_text())
    (target / "experiments").mkdir(parents=True)
    for number in range(runs // 25):
        rows = []
        for row in experiment["rows"]:
            rows.append(
                row | {"runs": [name_for([number, row["label"], seed]) for seed in range(5)]}
            )
            for seed, run_id in enumerate(rows[-1]["runs"]):
                folder = shutil.copytree(source / "runs" / row["runs"][0], target / "runs" / run_id)
                record = json.loads((folder / "record.json").read_text())
                record |= {"id": run_id, "seed": seed, "history": record["history"] * 70}
                record["test"]["accuracy"] += int(run_id, 16) % 100 / 1e4
                (folder / "record.json").write_text(json.dumps(record, indent=1))
        copy = experiment | {"id": name_for(number), "rows": rows}
        (target / "experiments" / f"{copy['id']}.json").write_text(json.dumps(copy))


def write_inputs(root: Path) -> None:
    for seed in range(4):
        write_clip(root / "1920x1080" / f"{seed}.mp4", *footage(seed, 50, 1920, 1080), repeats=3)
    for seed in range(1000):
        write_clip(root / "1000-clips" / f"{seed}.mp4", *footage(seed, 8, 320, 240))
    for seed, (split, repeats) in enumerate((("train", 1000), ("val", 2), ("test", 2))):
        write_clip(
            root / "one-long" / split / "a.mp4", *footage(seed, 50, 320, 240), repeats=repeats
        )
    for repeats in (5, 50):
        write_clip(root / f"{50 * repeats}-frames.mp4", *footage(0, 50, 720, 576), repeats=repeats)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        # In a process of its own, since a child's peak memory starts at its parent's.
        run(root, sys.executable, __file__, folder)
        timed(root, "ablate", "--epochs", "1")
        timed(root, "ablate", "--epochs", "1")
        for runs in (200, 500):
            multiply_runs(root / "results", root / f"{runs}-runs", runs)
        calls = {
            "help": partial(run, root, *PROGRAM, "--help"),
            "report_200_runs": partial(run, root, *PROGRAM, "report", "--out", "200-runs"),
            "import_pandas_scipy": partial(
                run, root, sys.executable, "-c", "import pandas, scipy.stats"
            ),
        }
        print_json({f"{name}_s": value for name, value in interleaved(calls, 5).items()})
        for words in (
            "variants",
            "study",
            "doctor",
            "measure --rounds 2",
            "study all --dry-run",
            "report --format html",
            "report --format latex --experiment ablation",
            "sweep tau_m=1.5,3,4 --epochs 1",
            "sweep gate=0.3,0.5 int8=false,true --variant tdc --epochs 1",
            "export tdc --save tdc.onnx",
            "export full --save full.onnx",
        ):
            timed(root, *words.split())
        for words in (
            "status",
            "report",
            "report --format json",
            "report --format latex --no-figures",
            # The second time, its figures are there.
            *["report --format html"] * 2,
        ):
            timed(root, *words.split(), "--out", "500-runs")
        script = "from spgnn_bench import api; api.results('500-runs')"
        print_json(
            {"command": "api.results on 500 runs", **run(root, sys.executable, "-c", script)}
        )
        for data in ("1920x1080", "1000-clips", "one-long"):
            for command in ("labels", "check", "preview"):
                timed(root, "data", command, data)
            timed(root, "ablate", "--data", data, "--out", f"out-{data}", *SHORT_RUN)
            timed(root, "evaluate", "--data", data, "--variants", "full")
        run(root, "sh", "-c", f"{shlex.join(PROGRAM)} data labels 1000-clips > labels.csv")
        timed(root, "evaluate", "--data", "1000-clips", "--predictions", "labels.csv")
        timed(root, "remove", name_for(0), "--yes", "--out", "500-runs")
        for video in ("250-frames.mp4", "2500-frames.mp4", "1920x1080/0.mp4"):
            timed(root, "predict", video)


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1])) if len(sys.argv) > 1 else main()
