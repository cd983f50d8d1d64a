"""From energy windows to the figures of a table. A missing reading stays missing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from spgnn_bench.energy.estimate import FRAMES
from spgnn_bench.observer import duration
from spgnn_bench.store.records import Measurement, Reading, Run, SensorKind, Window

ByRound = dict[int, float]
# Another process may compute on the GPU for this fraction of a run's training, which is about
# a sensor's drift.
MAX_SHARED_FRACTION = 0.02


def main_source(device_type: str) -> SensorKind:
    return "gpu" if device_type == "cuda" else "cpu"


@dataclass
class Energy:
    """One network's figures in each round that counts. Joules are for 1,000 frames."""

    values: dict[str, ByRound] = field(default_factory=dict)
    throttled: bool = False
    """Whether `values` come from throttled windows."""
    batch_clips: int | None = None
    launch_bound: bool = False
    remarks: set[str] = field(default_factory=set)


def _remarks(reading: Reading, source: SensorKind) -> set[str]:
    if not reading.joules:
        return {reading.reason or "no reading"}
    unsure = source == "gpu" and reading.sharing == "cannot tell"
    return {*reading.flags, *(["cannot tell whether the card was shared"] if unsure else [])}


def should_use_throttled(measurement: Measurement, run_ids: Iterable[str]) -> bool:
    """Choose between clean and throttled windows for all the rows of a table at once.

    A hot GPU has other clocks and voltages. Clean windows are used unless the throttled ones give
    the worst-covered row more rounds, counted up to the two that an interval needs.
    """
    source, table_ids = main_source(measurement.conditions.device_type), set(run_ids)
    rounds: dict[tuple[str | None, bool], set[int]] = defaultdict(set)
    for window in measurement.windows:
        reading = window.readings[source]
        if window.run in table_ids and reading.joules and reading.sharing != "shared":
            rounds[window.run, bool(reading.throttled)].add(window.round)
    measured_ids = {run_id for run_id, _ in rounds}
    clean_count, throttled_count = (
        min([2, *(len(rounds[run_id, is_throttled]) for run_id in measured_ids)])
        for is_throttled in (False, True)
    )
    return throttled_count > clean_count


def has_mixed_throttling(energies: Iterable[Energy]) -> bool:
    return len({energy.throttled for energy in energies if energy.values}) > 1


def energy_of(measurement: Measurement, run_id: str, use_throttled: bool = False) -> Energy:
    """A run that has no window of the kind that `use_throttled` selects gets the other kind."""
    source, energy = main_source(measurement.conditions.device_type), Energy()
    windows = [window for window in measurement.windows if window.run == run_id]
    for window in windows:
        reading = window.readings[source]
        energy.remarks |= _remarks(reading, source)
        if reading.spoiled:
            energy.remarks.add(f"spoiled windows: {reading.spoiled}")
    alone = [window for window in windows if window.readings[source].sharing != "shared"]
    read = [window for window in alone if window.readings[source].joules]
    selected = [x for x in read if bool(x.readings[source].throttled) == use_throttled] or read
    energy.throttled = any(window.readings[source].throttled for window in selected)
    if windows:
        energy.batch_clips = measurement.batch_clips.get(run_id, measurement.conditions.batch_clips)
    energy.launch_bound = run_id in (measurement.launch_bound or ())
    idle_w = {}
    for window in measurement.idle if read else ():
        reading = window.readings[source]
        doubts = _remarks(reading, source) | {reading.spoiled or ""}
        energy.remarks |= {f"idle, for Net: {x}" for x in doubts - energy.remarks - {""}}
        if reading.joules and reading.sharing != "shared":
            idle_w[window.round] = reading.joules / window.seconds
    for window in selected or alone:
        for name, value in _figures(window, source, idle_w.get(window.round)).items():
            if value is not None:
                energy.values.setdefault(name, {})[window.round] = value
    if any(net_j < 0 for net_j in energy.values.get("net_energy_j", {}).values()):
        energy.remarks.add("net joules are negative: the idle reading was higher than the load's")
    return energy


def _figures(window: Window, source: SensorKind, idle_w: float | None) -> dict[str, float | None]:
    scale = FRAMES / window.frames
    joules = {name: reading.joules for name, reading in window.readings.items()}
    gross, cpu, dram = joules[source], joules.get("cpu"), joules.get("dram")
    return {
        "frames_per_s": window.frames / window.seconds,
        "time_s": window.seconds * scale,
        "energy_j": gross and gross * scale,
        "net_energy_j": gross and idle_w and (gross - idle_w * window.seconds) * scale,
        "power_w": gross and gross / window.seconds,
        "host_cpu_energy_j": cpu and cpu * scale if source == "gpu" else None,
        "dram_energy_j": dram and dram * scale,
    }


def choose_measurement(
    measurements: Sequence[Measurement], run_ids: Sequence[str], with_joules: bool = False
) -> Measurement | None:
    """Return the newest that covers most of these runs, preferring one that has joules for them."""

    def merit(measurement: Measurement) -> tuple[bool, int]:
        covered = {*run_ids} & {window.run for window in measurement.windows}
        joules = (energy_of(measurement, run_id).values.get("energy_j") for run_id in covered)
        return covered | {*measurement.left_out} >= {*run_ids} and all(joules), len(covered)

    best = max(reversed(measurements), key=merit, default=None)
    whole, covered = merit(best) if best else (False, 0)
    return best if covered and (whole or not with_joules) else None


def training_readings(run: Run) -> list[Reading]:
    return [piece.readings[main_source(run.device_type)] for piece in run.training.pieces]


def _sum_shared_seconds(run: Run) -> float:
    """Count a shared piece in full if its record predates `shared_s`."""
    return sum(
        piece.seconds if reading.shared_s is None else reading.shared_s
        for piece, reading in zip(run.training.pieces, training_readings(run), strict=True)
        if reading.sharing == "shared"
    )


def training_joules(run: Run) -> float | None:
    """Sum the pieces of a run. None if one is unmeasured, or too much of the time was shared."""
    joules = [reading.joules for reading in training_readings(run)]
    total_s = sum(piece.seconds for piece in run.training.pieces)
    if not joules or not all(joules) or _sum_shared_seconds(run) > MAX_SHARED_FRACTION * total_s:
        return None
    return sum(filter(None, joules))


def training_remarks(run: Run) -> set[str]:
    readings, source = training_readings(run), main_source(run.device_type)
    remarks = {remark for reading in readings for remark in _remarks(reading, source)}
    remarks |= {f"throttled ({', '.join(x.throttled)})" for x in readings if x.throttled}
    if shared_s := _sum_shared_seconds(run):
        total_s = sum(piece.seconds for piece in run.training.pieces)
        remarks.add(
            f"another process was computing on the card for about {duration(shared_s)} of the "
            f"{duration(total_s)} of {run.variant}, seed {run.seed}"
        )
    measured = [reading.joules for reading in readings if reading.joules]
    if 0 < len(measured) < len(readings):
        remarks.add(
            f"incomplete for {run.variant}, seed {run.seed}: {sum(measured):,.0f} J in "
            f"{len(measured)} of its {len(readings)} pieces"
        )
    return remarks
