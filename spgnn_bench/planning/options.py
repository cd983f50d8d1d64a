"""What the user asks of a study, besides its rows."""

import operator
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from spgnn_bench.errors import InputError

MAX_SEEDS = 1000


def cache_folder(chosen: Path | str | None) -> Path:
    default = os.environ.get("SPGNN_BENCH_CACHE") or platformdirs.user_cache_dir("spgnn-bench")
    return Path(chosen or default).expanduser().absolute()


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The run options of the command line, under the same names."""

    data: Path | str | None = None
    profile: str | None = None
    seeds: int | None = None
    epochs: int | None = None
    device: str = "auto"
    out: Path | str = "results"
    cache_dir: Path | str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What `--set` gives."""

    def __post_init__(self) -> None:
        if self.seeds is not None and not 1 <= self.seeds <= MAX_SEEDS:
            raise InputError(f"--seeds is {self.seeds}. Give a number from 1 to {MAX_SEEDS:,}.")
        if self.data == "":
            raise InputError("--data is empty. Give a path, or leave it out for the mannequin.")

    @property
    def overrides(self) -> dict[str, Any]:
        return {**self.settings, **({} if self.epochs is None else {"epochs": self.epochs})}


@dataclass(frozen=True, kw_only=True)
class SlurmOptions:
    partition: str | None = None
    account: str | None = None
    time: str = "4:00:00"
    gpus: str = "1"
    cpus: int | None = None
    memory: str | None = None

    def __post_init__(self) -> None:
        # These are written into a batch script.
        for name in ("partition", "account", "gpus", "memory"):
            if not re.fullmatch(r"[\w.,:+-]*", getattr(self, name) or ""):
                raise InputError(f"--{name} '{getattr(self, name)}' is no SLURM name. Correct it.")
        if not re.fullmatch(r"(.+:)?[01]", self.gpus):
            raise InputError(f"--gpus is {self.gpus}, but a run uses one. Give 1, TYPE:1 or 0.")
        if self.minutes < 1:
            raise InputError(
                f"--time {self.time} is no time limit. Write it like 90 or 1-12:00:00."
            )

    @property
    def minutes(self) -> int:
        """Read any of SLURM's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. 0 if it is none."""
        if not (parts := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", self.time)):
            return 0
        clock = [int(part) for part in parts[2].split(":")]
        units = (3600, 60, 1) if parts[1] or len(clock) == 3 else (60, 1)
        seconds = 86400 * int(parts[1] or 0) + sum(map(operator.mul, clock, units))
        return -(-seconds // 60)

    @property
    def memory_bytes(self) -> int | None:
        """SLURM counts in powers of 1,024, and in megabytes if no unit is given."""
        size = re.fullmatch(r"([0-9]+)([KMGT]?)B?", (self.memory or "").upper())
        return int(size[1]) * 1024 ** " KMGT".index(size[2] or "M") if size else None

    def device(self, asked: str) -> str:
        """Say which kind of device the jobs get. The login node's own is beside the point."""
        if asked == "auto":
            return "cpu" if self.gpus == "0" else "cuda"
        if asked == "cpu" or (asked == "cuda" and self.gpus != "0"):
            return asked
        raise InputError(
            "With --slurm, use --device cpu, or cuda with a GPU. SLURM picks the card."
        )


def repeat_command(
    call: list[str], data_name: str | None, profile: str, seeds: int, overrides: Mapping[str, Any]
) -> str:
    """Write the command that repeats an experiment, without the paths of this machine."""
    words = ["spgnn-bench", *call, *(["--data", data_name] if data_name else [])]
    words += ["--profile", profile, "--seeds", str(seeds)]
    for key, value in overrides.items():
        words += ["--set", f"{key}={value}"]
    return shlex.join(words)
