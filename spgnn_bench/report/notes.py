"""What stands under a table: where its numbers come from, and what they leave out."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, product

from spgnn_bench.analysis.caveats import MORE_TRAINING, not_learned
from spgnn_bench.analysis.joules import has_mixed_throttling, training_readings, training_remarks
from spgnn_bench.analysis.quantities import QUANTITIES, firing_rate, part, uncounted
from spgnn_bench.analysis.results import Results
from spgnn_bench.defaults import ROUNDS, WINDOW_S
from spgnn_bench.energy.traffic import break_even, memory_estimate_j
from spgnn_bench.observer import format_count
from spgnn_bench.skeleton import JOINTS, SIDES
from spgnn_bench.store.records import EVALUATION, Conditions


def joined(texts: Iterable[str], by: str = "; ") -> str:
    return by.join(sorted(set(texts)))


def data_name(results: Results) -> str:
    return results.data.name + (" (synthetic)" if results.data.synthetic else "")


def setting_of(results: Results) -> str:
    experiment = results.experiment
    changes = "".join(f", {key}={value}" for key, value in experiment.overrides.items())
    return f"{data_name(results)}, {experiment.profile} profile{changes}"


def meanings(names: Iterable[str]) -> list[str]:
    return [
        f"{q.header.removesuffix(', J')}: {q.meaning}." for q in map(QUANTITIES.__getitem__, names)
    ]


def _scored_joints(joints: list[str]) -> str:
    if len(joints) == len(JOINTS):
        return f"all {len(JOINTS)}"
    names = []
    for joint in joints:
        part = joint.rpartition("_")[2]
        names.append(f"{part}s" if {f"{side}_{part}" for side in SIDES} <= {*joints} else joint)
    return f"{len(joints)} ({', '.join(dict.fromkeys(names))})"


def coverage(results: Results) -> str:
    """Say what the intervals of the test split's scores allow for."""
    if not (units := results.units):
        old = any(run.format_version == 1 for run in results.runs)
        return "cover seeds only, and not other people: " + (
            "release 0.1.0 kept no scores by person"
            if old
            else "the rows were scored on different test frames"
            if not results.one_test_split
            else "the test split has fewer than ten people or recordings"
        )
    people = " and ".join(dict.fromkeys(filter(None, units.people)))
    covered = "test people" if units.kind == "person" else "recordings"
    limit = f" of {people}, but not other people" if people else ""
    return f"cover seeds and the choice of {covered}{limit} (mAP, Val A and rates: seeds only)"


def provenance(results: Results) -> list[str]:
    data, seeds = results.data, results.seeds
    up_to = "up to " * any(len(row.runs) < seeds for row in results.experiment.rows)
    mean_pose = results.runs[0].test.get("mean_pose_accuracy") if results.runs else None
    notes = [
        f"{data.frames['test']:,} test frames; 2D, true boxes; joints scored: "
        f"{_scored_joints(data.joints)}."
        + (f" Always guessing the mean pose gives A = {mean_pose:.3f}." if mean_pose else ""),
        *_data_notes(results, advice=False),
        *["The rows' test frames differ, and that count is the first row's."]
        * (not results.one_test_split),
        "One seed, so no intervals: differences of a few hundredths may be noise."
        if seeds == 1
        else f"Means of {up_to}{seeds} seeds ± 95% intervals, which {coverage(results)}.",
        *_on_training(results),
    ]
    # Release 0.1.0 described `full` in the paper's own word.
    described = (row for row in results.experiment.rows if row.description not in ("", "Ours"))
    alike = groupby(described, lambda row: row.description)
    if lines := [f"{', '.join(row.label for row in rows)} = {text}" for text, rows in alike]:
        notes.append(f"Rows: {'; '.join(lines)}.")
    for row in results.rows:
        notes += [f"{row.row.label} failed for seed {seed}." for seed in row.failures]
    return notes + results.experiment.notes


def _data_notes(results: Results, advice: bool) -> list[str]:
    """A reader's note may end in what to type, which has no place under a printed table."""
    sentences = (x for note in results.data.notes for x in re.split(r"(?<=\.) (?=[A-Z])", note))
    return [x for x in sentences if bool(re.search(r"`spgnn-bench | --set ", x)) == advice]


def _on_training(results: Results) -> Iterator[str]:
    if results.experiment.study == EVALUATION:
        return
    if weak := not_learned(results):
        yield f"{weak}."
    if idle := [row for row in results.rows if row.uncorrected]:
        names = (
            row.row.label
            + f" ({row.uncorrected} of {len(row.runs)} seeds)" * (row.uncorrected < len(row.runs))
            for row in idle
        )
        yield f"A head that loses to its trunk on validation corrects nothing: {', '.join(names)}."
    for row in results.rows:
        if harm := results.head_harm(row):
            yield (
                f"The head of {row.row.label} scores {harm:.3f} under its own trunk. "
                "A row that beats it may owe that to this harm."
            )


def advice(results: Results) -> list[str]:
    lines = [MORE_TRAINING] * bool(not_learned(results) and results.experiment.study != EVALUATION)
    lines += _data_notes(results, advice=True)
    for row in results.rows:
        lines += [f"{row.row.label}, seed {n}, failed: {why}." for n, why in row.failures.items()]
    if any(row.status != "finished" and not row.failures for row in results.rows):
        lines.append("Some runs are unfinished or damaged. Repeat the command to complete them.")
    if not any("energy_j" in row.energy.values for row in results.rows):
        lines.append("Energy is not measured. `spgnn-bench doctor` says what this machine can do.")
    return lines


def _describe_batches(results: Results, conditions: Conditions) -> str:
    frames = format_count(conditions.clip_frames, "frame")
    if not conditions.clip_frames:
        frames = "each row's own length"
    if conditions.batch_clips:
        return f"batches of {format_count(conditions.batch_clips, 'clip')} of {frames}"
    measured_rows = (row for row in results.rows if row.energy.batch_clips)
    sizes = ", ".join(f"{row.row.label} {row.energy.batch_clips}" for row in measured_rows)
    return f"each row at its fastest batch, in clips of {frames} ({sizes})"


def _describe_conditions(results: Results, conditions: Conditions) -> str:
    mode = "compiled" if conditions.compiled else "eager"
    batches = _describe_batches(results, conditions)
    return f"{conditions.device}; {batches}, {conditions.number_format}, {mode}"


def energy_notes(results: Results) -> list[str]:
    if not (measurement := results.measurement):
        return []
    sensors, rounds, window_s = measurement.sensors, measurement.rounds, measurement.window_s
    conditions = _describe_conditions(results, measurement.conditions)
    if any("energy_j" in row.energy.values for row in results.rows):
        source = "CPU joules from RAPL, for the whole socket"
        if measurement.conditions.device_type == "cuda":
            source = f"GPU joules from NVML (driver {sensors.get('driver')})"
        protocol = f"{rounds} interleaved rounds of {window_s:g} s; the interval is over rounds"
        if rounds < ROUNDS or window_s < WINDOW_S:
            protocol += f" (shortened from the protocol's {ROUNDS} rounds of {WINDOW_S:g} s)"
        notes = [f"E is gross {source}. Conditions: {conditions}; {protocol}."]
    else:
        notes = [f"Timed on {conditions}; the interval is over {rounds} rounds."]
    for row in results.rows:
        if reason := measurement.left_out.get(row.row.runs[0]):
            notes.append(f"The cost of {row.row.label} is not measured: {reason}.")
    remarks = joined(remark for row in results.rows for remark in row.energy.remarks)
    if remarks and "absent" not in sensors:
        notes.append(f"Energy readings: {remarks}.")
    if has_mixed_throttling(row.energy for row in results.rows):
        notes.append("Only some rows ran throttled, so the costs do not compare.")
    if any(row.energy.launch_bound for row in results.rows):
        notes.append(
            "† Bound by launches: twice the batch is over 10% faster, so this is partly the cost "
            "of starting kernels, and not of the network."
        )
    elif measurement.launch_bound is None:
        notes.append("Release 0.1.0 did not check whether this mostly timed kernel launches.")
    if sensors.get("power_source") == "battery":
        notes.append("The machine was on battery power.")
    return notes


def estimate_notes(results: Results) -> list[str]:
    return [
        f"≥ The estimates for {row.row.label} are lower bounds: {', '.join(names)} is not counted."
        for row in results.rows
        if (names := uncounted(row.runs))
    ]


def break_even_notes(results: Results) -> Iterator[str]:
    """Set each spiking trunk beside the first row that runs every frame in int8."""
    firsts = [(row.row.label, row.runs[0]) for row in results.rows if row.runs]
    plain = {"gate": 0, "every_frames": 1, "int8": True}
    rivals = [(name, run) for name, run in firsts if run.settings.get("running") == plain]
    for (rival, other), (name, run) in product(rivals[:1], firsts):
        if rate := firing_rate(trunk := part(run, "trunk")):
            rest = [layer for layer in run.operations if layer not in trunk]
            share = break_even(trunk, memory_estimate_j(other.operations) - memory_estimate_j(rest))
            yield (
                f"The trunk of {name} fires at a rate of {rate:.3f}. By the memory estimate, it "
                + (
                    f"would match {rival} at {share * rate:.3f}."
                    if share > 0
                    else f"would cost more than {rival} even if it never fired."
                )
            )


def training_notes(results: Results) -> list[str]:
    if not results.trained_on_one_device:
        return ["E train is left out, since the runs were trained on different devices."]
    remarks = joined(remark for run in results.runs for remark in training_remarks(run))
    on_cpu = any(run.device_type == "cpu" for run in results.runs)
    if not any(reading.joules for run in results.runs for reading in training_readings(run)):
        return [f"Training's energy is not measured: {remarks}."] * bool(remarks)
    return [f"E train ({'CPU' if on_cpu else 'GPU'})" + (f": {remarks}." if remarks else ".")]
