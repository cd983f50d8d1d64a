"""The claims that a plan cannot test, as far as that is known before training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from spgnn_bench.analysis.caveats import describe_changed_network, describe_unfair_fields
from spgnn_bench.analysis.quantities import QUANTITIES, SCORED
from spgnn_bench.claim import Claim, split_operand
from spgnn_bench.model.trunks.conv import receptive_field_px
from spgnn_bench.observer import Observer, format_count
from spgnn_bench.planning.plan import Plan
from spgnn_bench.planning.stages import StageSpec
from spgnn_bench.runtime.onnx import why_no_int8
from spgnn_bench.store.records import Experiment

_SPEEDS = ("frames_per_s", "time_s")


def _find_unmeasurable_reason(
    claim: Claim, runs: Sequence[StageSpec], has_sensor: bool
) -> str | None:
    is_measured = not QUANTITIES[claim.metric].of_run
    needs_joules = claim.metric == "train_energy_j" or (is_measured and claim.metric not in _SPEEDS)
    if needs_joules and not has_sensor:
        return "no energy sensor answers here (see `spgnn-bench doctor`)"
    if not is_measured:
        return None
    if runs[0].settings.runtime.energy_rounds < 2:
        return "a verdict on cost needs energy_rounds of 2 or more"
    if any(run.settings.running.int8 for run in runs):
        return why_no_int8(runs[0].device_type)
    return None


def _find_unfair_fields(claim: Claim, runs_by_label: Mapping[str, StageSpec]) -> str | None:
    for operands in claim.comparisons:
        pair = [runs_by_label[split_operand(operand)[0]].settings for operand in operands]
        fields_px = [receptive_field_px(settings.model) for settings in pair]
        if reason := describe_unfair_fields(
            fields_px, [settings.data.crop_px for settings in pair]
        ):
            return reason
    return None


def _find_untestable_reasons(
    claim: Claim, experiment: Experiment, runs_by_label: Mapping[str, StageSpec], has_sensor: bool
) -> list[str]:
    runs = [runs_by_label[label] for label in sorted(claim.labels)]
    reasons = [
        describe_changed_network(claim, experiment.overrides),
        _find_unmeasurable_reason(claim, runs, has_sensor),
    ]
    if QUANTITIES[claim.metric].of_run and len(experiment.rows[0].runs) < 2:
        reasons.append("a verdict needs --seeds of 2 or more")
    if claim.metric.startswith("val_") and runs[0].settings.data.train_on_val:
        reasons.append("with train_on_val there is no validation score")
    if claim.metric in SCORED:
        reasons.append(_find_unfair_fields(claim, runs_by_label))
    return list(filter(None, reasons))


def announce_untestable_claims(plan: Plan, has_sensor: bool, observer: Observer) -> None:
    """Give each reason once, with its claims."""
    if not plan.pending():
        return
    runs_by_id = {run.id: run for run in plan.job.runs}
    claims_by_reason = defaultdict(list)
    for experiment in plan.experiments:
        runs_by_label = {row.label: runs_by_id[row.runs[0]] for row in experiment.rows}
        for claim in experiment.claims:
            for reason in _find_untestable_reasons(claim, experiment, runs_by_label, has_sensor):
                claims_by_reason[reason].append(claim.claim)
    for reason, claims in claims_by_reason.items():
        observer.say(f"Cannot test {format_count(len(claims), 'claim')}; {reason}:")
        for text in claims:
            observer.say(f"  {text}")
