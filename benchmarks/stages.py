"""A row's trainers, set up as a command sets them up, for the benchmarks that time steps."""

from pathlib import Path
from typing import Any

import torch

from spgnn_bench import api
from spgnn_bench.execution.runner import build_network, make_trainer
from spgnn_bench.execution.worker import decode_all
from spgnn_bench.planning.plan import make_plan
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.device import choose_number_format
from spgnn_bench.training.trainer import Trainer


def trainers(variant: str, device: torch.device, **options: Any) -> list[Trainer]:
    """`options` are the fields of `RunOptions`."""
    given = api.RunOptions(seeds=1, out=Path(options["cache_dir"]), **options)
    number_format = choose_number_format(given.settings.get("dtype", "auto"), device)
    plan = make_plan(api.ablation([variant]), given, device.type, number_format)
    (data,) = decode_all(plan.data, api.Observer()).values()
    feed = CropFeed(data.cache, device)
    return [make_trainer(spec, build_network(spec), data, feed) for spec in plan.job.stages[:-1]]
