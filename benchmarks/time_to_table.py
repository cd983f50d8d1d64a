"""How long a researcher waits for the ablation's table, and how accurate its rows are.

Whole commands of this checkout and of release 0.1.0 take turns, each starting with no cache, and
the PyTorch and SpikingJelly baseline follows. Times are of the default command, which has one
seed. Accuracies are means over the five variants and over all the seeds.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import print_json, seconds_of

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "cb054f2"
FEWER_EPOCHS = 20
NEW_NEURON = ["--variants", "full", "--set", "tau_m=3"]


def ablate(code: Path, place: Path, *words: object) -> float:
    """Return the seconds of one command, with its results and its cache in `place`."""
    place.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "spgnn_bench", "ablate", "--cache-dir", "cache"]
    command += ["--set", "energy_rounds=0", *map(str, words)]
    options = {"cwd": place, "env": os.environ | {"PYTHONPATH": str(code)}, "check": True}
    return seconds_of(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, **options))


def accuracies(place: Path) -> dict[str, Any]:
    with (place / "results" / "ablation.csv").open(encoding="utf-8") as file:
        rows = {row["variant"]: float(row["accuracy"]) for row in csv.DictReader(file)}
    return {"mean_accuracy": statistics.mean(rows.values()), "accuracy": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Videos with CSV labels, in three splits.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--baseline-seeds", type=int, default=3)
    arguments = parser.parse_args()
    data, figures = ["--data", arguments.data.resolve()], {}

    def note(name: str, **found: Any) -> None:
        figures.setdefault(name, {}).update(found)
        print_json({"contender": name, **found})

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        subprocess.run(["git", "clone", "--quiet", ROOT, root / "code"], check=True)
        subprocess.run(["git", "-C", root / "code", "checkout", "--quiet", RELEASE], check=True)
        contenders = {
            "now": (ROOT, data),
            "fewer_epochs": (ROOT, [*data, "--epochs", FEWER_EPOCHS]),
            "release": (root / "code", data),
        }
        for name, (code, words) in contenders.items():
            note(name, seconds=ablate(code, root / name, *words))
            if arguments.seeds > 1:
                more = ablate(code, root / name, *words, "--seeds", arguments.seeds)
                note(name, further_seeds_s=more)
            note(name, seeds=arguments.seeds, **accuracies(root / name))
            if name != "fewer_epochs":
                note(name, new_neuron_s=ablate(code, root / name, *words, *NEW_NEURON))

        from baseline_table import baseline_table

        from spgnn_bench.runtime.device import choose_device, device_name, versions

        tables = [baseline_table(data[1], root, seed) for seed in range(arguments.baseline_seeds)]
        mean = statistics.mean(value for _, values in tables for value in values)
        note("baseline", seconds=tables[0][0], seeds=len(tables), mean_accuracy=mean)

    shares = {
        f"{ours}_of_{theirs}": figures[ours]["seconds"] / figures[theirs]["seconds"]
        for ours in ("now", "fewer_epochs")
        for theirs in ("release", "baseline")
    }
    new_neuron = figures["now"]["new_neuron_s"] / figures["release"]["new_neuron_s"]
    note("time_shares", **shares, new_neuron_of_release=new_neuron)
    print_json({"data": data[1].name, "device": device_name(choose_device("auto")), **versions()})


if __name__ == "__main__":
    main()
