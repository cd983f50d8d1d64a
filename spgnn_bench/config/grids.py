"""Grids: a row for each combination of some settings' values. The ratio sweep is one."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from spgnn_bench.config.profiles import NARROWING, parse_assignments, resolve
from spgnn_bench.config.settings import MANNEQUIN, SECTION_OF, TRUNK_LAYERS
from spgnn_bench.config.variants import Variant, load_variant
from spgnn_bench.errors import InputError

MAX_ROWS = 200
Grid = Mapping[str, Sequence[Any]]


def parse_grid(words: Sequence[str]) -> dict[str, list[Any]]:
    """Read words like `tau_m=1.5,2,4` and `module_dilations=[1,2,3],[2,2,2]`."""
    for word in (word for word in words if "=" not in word):
        raise InputError(f"'{word}' has no values. Write it like tau_m=1.5,2,4.")
    if len(texts := parse_assignments(words)) < len(words):
        raise InputError("A setting is swept twice. Give all its values at once, like tau_m=2,4.")
    values = {key: re.findall(r"\[[\d,\s]*\]|[^,\s][^,]*", text) for key, text in texts.items()}
    return {key: [_listed(x.strip()) for x in own] for key, own in values.items()}


def _listed(text: str) -> object:
    return [*map(int, re.findall(r"\d+", text))] if text.startswith("[") else text


def written(value: object) -> str:
    """Write a value as it would be typed."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def grid_rows(starts: Sequence[Variant], grid: Grid) -> list[Variant]:
    if (count := len(starts) * math.prod(map(len, grid.values()))) > MAX_ROWS:
        raise InputError(f"This grid has {count:,} rows, and the most is {MAX_ROWS}. Split it up.")
    for key, values in grid.items():
        if not values:
            raise InputError(f"{key} has no values to sweep. Give some, like {key}=A,B.")
        if SECTION_OF.get(key) == "runtime" and key != "dtype":
            raise InputError(f"{key} changes no result, so it cannot be swept. Give it with --set.")
    combinations = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    return [_row(start, values, len(starts) > 1) for start in starts for values in combinations]


def _row(start: Variant, values: dict[str, Any], among_others: bool) -> Variant:
    settings = start.settings | values
    if start.folder and values.get("pretrain", "") not in ("", MANNEQUIN):
        settings["pretrain"] = str(start.folder / values["pretrain"])
    resolved = resolve("quick", settings).without_paths
    typed = resolved.flat | {"dtype": resolved.runtime.dtype, NARROWING: settings.get(NARROWING)}
    columns: dict[str, Any] = {
        key: x if type(x := typed[key]) in (int, float) else written(x) for key in values
    }
    words = [f"{key}={x:g}" if isinstance(x, float) else f"{key}={x}" for key, x in columns.items()]
    label = " ".join([start.label] * among_others + words)
    columns |= {"base": start.label} if among_others else {}
    return replace(start, label=label, description="", settings=settings, columns=columns)


def dilated_layers(count: int) -> str:
    return f"{TRUNK_LAYERS + 1 - count} to {TRUNK_LAYERS}" if count else "none"


def ratio_rows(ratios: str, variant: str = "full") -> list[Variant]:
    """Make a row for each ratio of `5:6`, `1:10,6:5` or `4:7..7:4`."""
    counts = list(dict.fromkeys(count for part in ratios.split(",") for count in _counts(part)))
    rows = []
    for dilated, row in zip(
        counts, grid_rows([load_variant(variant)], {"dilated_layers": counts}), strict=True
    ):
        ratio, about = f"{dilated}:{TRUNK_LAYERS - dilated}", f"dilates {dilated_layers(dilated)}"
        columns: dict[str, Any] = {
            "ratio": ratio,
            "dilated": dilated,
            "undilated": TRUNK_LAYERS - dilated,
        }
        rows.append(replace(row, label=ratio, description=about, columns=columns))
    return rows


def _counts(part: str) -> Iterable[int]:
    ends = [_dilated_count(end) for end in part.split("..", 1)]
    step = 1 if ends[0] <= ends[-1] else -1
    return range(ends[0], ends[-1] + step, step)


def _dilated_count(ratio: str) -> int:
    if not (parts := re.fullmatch(r"\s*([0-9]{1,9})\s*:\s*([0-9]{1,9})\s*", ratio)):
        raise InputError(f"'{ratio}' is not a ratio. Write one like 5:6, 1:10,6:5 or 4:7..7:4.")
    if (total := int(parts[1]) + int(parts[2])) != TRUNK_LAYERS:
        raise InputError(
            f"The parts of {ratio.strip()} sum to {total}, but the trunk has {TRUNK_LAYERS} "
            f"layers. Use parts that sum to {TRUNK_LAYERS}, like 5:6."
        )
    return int(parts[1])
