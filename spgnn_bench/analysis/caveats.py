"""What a reader must know besides a claim's verdict, and what keeps it from having one."""

from collections.abc import Iterator, Mapping, Sequence
from math import nan
from statistics import fmean

import numpy as np

from spgnn_bench.analysis.joules import has_mixed_throttling
from spgnn_bench.analysis.quantities import ENERGY, ESTIMATES, QUANTITIES, SCORED, uncounted
from spgnn_bench.analysis.results import Results, RowResult
from spgnn_bench.claim import Claim, split_operand
from spgnn_bench.store.records import Run

# A field is centred on its cell. Above this many crops, most cells see the whole crop.
MAX_FIELD_CROPS = 1.7
# Given to every row by --set, these make other networks than the paper's.
_NETWORK_SETTINGS = ("trunk", "neuron", "module_activation", "gate", "every_frames", "int8")
MAX_INEQUALITY = 0.1
MORE_TRAINING = "For undertrained rows, raise --epochs, or --seeds if the lead is only uncertain."


def bar_to_a_verdict(results: Results, claim: Claim) -> tuple[str, str] | None:
    """Return why a claim that has its numbers cannot be judged, and what to do about it."""
    if claim.metric in SCORED and not results.one_test_split:
        return "the rows were scored on different test frames", ""
    rows, overrides = [results.row(x) for x in sorted(claim.labels)], results.experiment.overrides
    if changed_network := describe_changed_network(claim, overrides):
        return changed_network, ""
    if claim.metric in ENERGY and has_mixed_throttling(row.energy for row in rows):
        throttled = " and ".join(row.row.label for row in rows if row.energy.throttled)
        return (
            f"only {throttled} ran throttled",
            "Let the GPU cool, then run `spgnn-bench measure`.",
        )
    if claim.metric in ENERGY and (bound := [x.row.label for x in rows if x.energy.launch_bound]):
        cause = f"at this batch, {' and '.join(bound)} waited on the launching of kernels"
        return cause, "For a verdict on energy, run `spgnn-bench measure` with a larger --batch."
    if claim.metric in ESTIMATES and (partly := [x.row.label for x in rows if uncounted(x.runs)]):
        return f"the estimate for {' and '.join(partly)} is only a lower bound", ""
    if unequal := _unequal(results, claim):
        return unequal, ""
    # Two networks that have not learned may well differ, and it means nothing.
    if claim.metric in SCORED and not all(map(results.has_learned, rows)):
        return not_learned(results), MORE_TRAINING
    return None


def describe_changed_network(claim: Claim, overrides: Mapping[str, object]) -> str | None:
    """Return why `overrides` rule out a claim of the paper's, or None."""
    keys = [key for key in _NETWORK_SETTINGS if key in overrides]
    if not (claim.paper and keys):
        return None
    return f"with {keys[0]}={overrides[keys[0]]}, these are not the paper's networks"


def describe_unfair_fields(fields_px: Sequence[int | None], crops_px: Sequence[int]) -> str | None:
    """Return why two rows' receptive fields cannot be compared at their crop sizes, or None."""
    first_px, second_px = fields_px
    if first_px is None or second_px is None or first_px == second_px:
        return None
    wider_px, crop_px = max(zip((first_px, second_px), crops_px, strict=True))
    if wider_px <= MAX_FIELD_CROPS * crop_px:
        return None
    return (
        f"no fair test of a wider receptive field: the crop is {crop_px} px, and most cells of "
        "the wider field see all of it"
    )


def _unequal(results: Results, claim: Claim) -> str | None:
    """A gate's share of frames is set on validation, and may come out otherwise in the test."""
    for labels in claim.comparisons if claim.at_equal else ():
        rows, name = (results.row(split_operand(x)[0]) for x in labels), claim.at_equal or ""
        one, other = (fmean(results.repeats(row, name).values() or [nan]) for row in rows)
        if not abs(one - other) <= MAX_INEQUALITY * max(one, other):
            return (
                f"the {QUANTITIES[name].meaning} is {one:.2f} for {labels[0]} and {other:.2f} for "
                f"{labels[1]}, which is not equal"
            )
    return None


def not_learned(results: Results) -> str:
    """Name the rows that have not learned, if there are any."""
    labels = [row.row.label for row in results.rows if not results.has_learned(row)]
    verb, does = ("is", "it does") if len(labels) == 1 else ("are", "they do")
    return bool(labels) * (
        f"{', '.join(labels)} {verb} undertrained: {does} not clearly beat always guessing the "
        "mean pose"
    )


def caveats(results: Results, claim: Claim, verdict: str) -> list[str]:
    if claim.metric not in SCORED:
        return []
    remarks = []
    for operands in claim.comparisons:
        first, second = (results.row(split_operand(operand)[0]) for operand in operands)
        remarks += [
            *_on_heads(first, second),
            *_on_fields(first, second),
            *_on_shares(first, second),
        ]
        harm = results.head_harm(second)
        if harm and verdict == "supported" and claim.metric == "accuracy":
            remarks.append(f"but the head of {second.row.label} costs its own trunk {harm:.3f}")
        remarks += _by_person(results, claim.metric, first, second)
    return list(dict.fromkeys(remarks))


def trunk_of(run: Run) -> str | None:
    """Return the stage that trained a run's own trunk, if that was frozen for its head."""
    last = next((stage for stage in run.stages[::-1] if stage.kind != "head"), None)
    return last.id if last and last.kind == "trunk" else None


def _on_heads(first: RowResult, second: RowResult) -> Iterator[str]:
    one, other = first.runs[0], second.runs[0]
    if one.id == other.id:
        return
    if not one.stages:
        if one.settings["model"] | {"head": ""} == other.settings["model"] | {"head": ""}:
            yield "release 0.1.0 kept another epoch of the trunk for each head"
    elif trunk_of(one) and trunk_of(one) == trunk_of(other):
        for row in (row for row in (first, second) if row.uncorrected):
            seeds = f"{row.uncorrected} of {len(row.runs)} seeds"
            yield f"the head of {row.row.label} corrects nothing for {seeds}"


def _on_fields(first: RowResult, second: RowResult) -> Iterator[str]:
    runs = (first.runs[0], second.runs[0])
    fields_px = [run.receptive_field_px for run in runs]
    if remark := describe_unfair_fields(
        fields_px, [run.settings["data"]["crop_px"] for run in runs]
    ):
        yield remark


def _on_shares(first: RowResult, second: RowResult) -> Iterator[str]:
    one, other = (row.runs[0].test.get("trunk_share") or 1 for row in (first, second))
    if max(one, other) < 1:
        yield (
            f"the trunk ran on {one:.0%} of the frames for {first.row.label}, "
            f"and on {other:.0%} for {second.row.label}"
        )


def _by_person(results: Results, metric: str, first: RowResult, second: RowResult) -> Iterator[str]:
    """Recordings say nothing of other people, so name the people and give each one's difference."""
    units, one, other = results.units, first.pooled(metric), second.pooled(metric)
    if not (units and one and other and any(units.people)):
        return
    people = list(dict.fromkeys(units.people))
    seeds, differences = sorted(one.keys() & other.keys()), []
    for person in people:
        theirs_U = np.array(units.people) == person
        sums_2S2 = np.array(
            [[x.tallies[s][:, theirs_U].sum(axis=1) for s in seeds] for x in (one, other)]
        )
        if sums_2S2[..., 1].all():
            values_2 = (sums_2S2[..., 0] / sums_2S2[..., 1]).mean(axis=1)
            differences.append(f"{person} {values_2[0] - values_2[1]:+.3f}")
    yield f"for {' and '.join(people)} only"
    yield f"{first.row.label} − {second.row.label}: {', '.join(differences)}"
