"""Every stage for a step or more at Human3.6M's size, on a sparse cache: its peak memory and disk.

The real command runs with the `paper` profile. A CPU would take a day to look at all the frames,
so the trunk's answer to its first batch is repeated. The head has 100 steps, and as many batches
are stored for it. Everything else has its real size.
"""

import os
import re
import sys
import tempfile
import threading
import time
from pathlib import Path

from data import write_human36m
from harness import print_json

from spgnn_bench import api
from spgnn_bench.cli.display import Display
from spgnn_bench.runtime.predictor import Predictor

FRAMES = 420_000
STEPS = {"epochs": 1, "steps_per_epoch": 1, "compile": "off", "energy_rounds": 0}
# A dry run for a cluster counts the disk, and times nothing.
NO_TIMING = api.SlurmOptions(gpus="0")


class Watch(Display):
    """Keeps each stage's peak of memory that is not a mapped file."""

    def __init__(self) -> None:
        super().__init__()
        self.stage, self.peaks_gb = "planning", {}
        threading.Thread(target=self.sample, daemon=True).start()

    def doing(self, key: str, text: str | None) -> None:
        if text:
            self.stage = (re.search(r", (\w+):", text) or [0, "evaluation"])[1]

    def sample(self) -> None:
        while True:
            kb = int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])
            self.peaks_gb[self.stage] = max(self.peaks_gb.get(self.stage, 0), kb / 1e6)
            time.sleep(0.01)


def repeat_answers() -> None:
    see, last = Predictor.see, {}

    def see_once(predictor: Predictor, crops: object, state: None = None) -> object:
        key = id(predictor), crops.shape[1]
        if key not in last or len(last[key]) < len(crops):
            last[key] = see(predictor, crops, state)
        return last[key][: len(crops)].clone()

    Predictor.see = see_once


def main() -> None:
    repeat_answers()
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, so that it adds nothing to the peaks.
        if not (child := os.fork()):
            write_human36m(Path(folder), 5 * FRAMES // 840)
            os._exit(0)
        os.waitpid(child, 0)
        root, watch = Path(folder), Watch()
        where = {"data": root / "h36m", "cache_dir": root / "cache", "out": root / "results"}
        settings = STEPS | {"head_steps_share": 100, "pretrain": "mannequin"}
        settings |= dict(pair.split("=") for pair in sys.argv[1:])
        options = api.RunOptions(seeds=1, settings=settings, **where)
        counted = api.dry_run(api.ablation(["full"]), options, watch, NO_TIMING)
        watch.say(" ".join(counted.blocks[0].notes))
        api.run(api.ablation(["full"]), options, watch)
        stored = sum(path.stat().st_size for path in root.glob("cache/*/*.sightings"))
    peaks = {f"{stage}_gb": peak for stage, peak in watch.peaks_gb.items()}
    print_json({"frames": FRAMES, "descriptors_mb": stored / 1e6, **peaks})


if __name__ == "__main__":
    main()
