"""What a command would do and how long it would take, without writing anything."""

from collections.abc import Sequence

import torch

from spgnn_bench.config import TIMM
from spgnn_bench.execution.locks import holding_card
from spgnn_bench.execution.room import estimate_disk, memory_bytes, streaming_note
from spgnn_bench.execution.states import state_of
from spgnn_bench.execution.time_estimate import TimeEstimate, estimate_time
from spgnn_bench.model.trunks.pretrained import find_downloaded_weights
from spgnn_bench.observer import Observer, duration, format_size
from spgnn_bench.planning.plan import Plan
from spgnn_bench.planning.stages import StageSpec
from spgnn_bench.report.document import Cell, Chapter, Table
from spgnn_bench.runtime.device import card_uuid


def _describe_disk(plan: Plan, pending: Sequence[StageSpec]) -> str:
    disk = estimate_disk(plan, pending)
    cache_bytes = sum(data.cache.size_bytes for data in plan.data.values())
    return (
        f"Disk estimate: about {format_size(disk.total_bytes)} more. That is "
        f"{format_size(disk.crop_bytes)} of crops still to be decoded, out of "
        f"{format_size(cache_bytes)}, and {format_size(disk.descriptor_bytes)} of descriptors, "
        f"both in {plan.job.cache_dir}; and {format_size(disk.result_bytes)} of results."
    )


def _describe_time(plan: Plan, estimate: TimeEstimate) -> str:
    parts = {
        "decoding": estimate.decoding_s,
        "training and scoring": estimate.training_s,
        "measuring": estimate.measuring_s,
    }
    breakdown = ", ".join(
        f"{name} {duration(seconds)}" for name, seconds in parts.items() if seconds
    )
    sentences = [
        f"Time estimate: about {duration(estimate.total_s)} ({breakdown}), from a few timed steps.",
        "A stage that rows share is counted in the first.",
    ]
    if estimate.will_compile:
        sentences.append("Compiling should shorten it.")
    sentences.append("It leaves out waiting for the disk.")
    return " ".join(filter(None, [*sentences, streaming_note(plan, memory_bytes())]))


def dry_run(plan: Plan, devices: list[torch.device], observer: Observer) -> Chapter:
    """Time the stages on `devices`. With none, as on a cluster's login node, give no time."""
    pending, estimate = plan.pending(), None
    if pending and devices:
        # Timing would disturb a command that holds the GPU.
        with holding_card(card_uuid(devices[0]), observer, wait=False) as is_acquired:
            estimate = estimate_time(plan, devices) if is_acquired else None
    stages = {run: own for each in plan.experiments for run, own in each.stages.items()}
    rows, words = [], []
    unassigned_s = dict(estimate.stage_s) if estimate else {}
    trunks = {run.settings.model.trunk for run in plan.job.runs}
    absent_trunks = {x for x in trunks if x.startswith(TIMM) and not find_downloaded_weights(x)}
    for run in plan.job.runs:
        state = state_of(plan.folder, run.id, stages[run.id])
        ids = [*(stage_id for _, stage_id in stages[run.id]), run.id]
        own_s = sum(unassigned_s.pop(id_, 0) for id_ in ids)
        run_id = "–" if run.settings.model.trunk in absent_trunks else run.id
        texts = (run.label, run.seed, run_id, state, duration(own_s) if own_s else "–")
        rows.append([Cell(str(text)) for text in texts])
        words.append(
            "done" if state.word == "finished" else "partial" if state.progress else "to do"
        )
    notes = [
        ", ".join(f"{words.count(word)} {word}" for word in ("done", "partial", "to do")) + ".",
        _describe_disk(plan, pending),
    ]
    notes += [
        f"The weights of {trunk} are not in the Hugging Face cache. The real command downloads "
        "them. Run ids depend on them, so these runs are shown as to do, with no id."
        for trunk in sorted(absent_trunks)
    ]
    if estimate:
        notes.append(_describe_time(plan, estimate))
    table = Table("Dry run", ["Row", "Seed", "Run", "State", "Estimate"], rows, notes, prose=True)
    return Chapter("Dry run", [table])
