"""Every quantity that a table can show or a claim can be about, under its CSV column's name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from spgnn_bench.analysis.joules import training_joules
from spgnn_bench.energy.estimate import estimate_j
from spgnn_bench.energy.traffic import memory_estimate_j
from spgnn_bench.errors import InputError, unknown
from spgnn_bench.store.records import LayerOperations, Run

HIGHER, LOWER = 1, -1
SHARES_OF_HITS = (
    "accuracy", "precision", "recall", "map", "trunk_accuracy", "pck05", "val_accuracy",
    "val_trunk_accuracy",
)  # fmt: skip
# What depends on how well a network has learned.
SCORED = (
    *SHARES_OF_HITS, "head_gain", "dropped", "error_px", "jitter_px", "phantom_cut_off",
    "phantom_crowded",
)  # fmt: skip
# Counts, which no seed need change.
ESTIMATES = ("estimated_energy_j", "effective_energy_j", "memory_energy_j")
EXACT = ("params", "receptive_field_px", "trunk_share", *ESTIMATES)
ENERGY = ("energy_j", "net_energy_j", "frames_per_s", "time_s", "power_w")


def fixed(value: float) -> str:
    return f"{value:.3f}"


def signed(value: float) -> str:
    return f"{round(value, 3) or 0:+.3f}"


def significant(value: float) -> str:
    """Give three figures at least, and never round a small value to 0."""
    return f"{value:,.0f}" if abs(value) >= 100 or not value else f"{value:#.3g}".rstrip(".")


@dataclass(frozen=True)
class Quantity:
    header: str
    meaning: str
    better: int
    of_run: Callable[[Run], float | None] | None
    """None for what is measured in energy rounds, and not for each seed."""
    write: Callable[[float], str] = fixed


def part(run: Run, name: str) -> list[LayerOperations]:
    """Return the layers of the `trunk` or of the `head`."""
    return [layer for layer in run.operations if layer.name.partition(".")[0] == name]


def firing_rate(layers: Iterable[LayerOperations]) -> float | None:
    neurons = [layer for layer in layers if layer.neuron_updates]
    updates = sum(layer.neuron_updates for layer in neurons)
    return sum(layer.spikes for layer in neurons) / updates if neurons else None


def _test(name: str) -> Callable[[Run], float | None]:
    return lambda run: run.test.get(name)


def _head_gain(run: Run) -> float | None:
    head, trunk = run.test.get("accuracy"), run.test.get("trunk_accuracy")
    headless = run.settings["model"]["head"] == "none"
    return None if headless or head is None or trunk is None else head - trunk


def _memory_estimate_j(run: Run) -> float | None:
    """Format 1 did not record the sizes that it needs."""
    sized = any(layer.weight_size for layer in run.operations)
    return memory_estimate_j(run.operations) if sized else None


def uncounted(runs: Iterable[Run]) -> list[str]:
    """Name the operators that make these runs' estimates lower bounds."""
    return sorted({name for run in runs for layer in run.operations for name in layer.uncounted})


_SCORES = {
    "accuracy": ("A", "share of joints within 0.1 of the person's size (PCK@0.1)", HIGHER),
    "precision": ("P", "share of detected joints that are hits", HIGHER),
    "recall": ("R", "share of joints that are detected and hit", HIGHER),
    "map": ("mAP", "COCO keypoint AP, OKS 0.50:0.95", HIGHER),
    "trunk_accuracy": ("Trunk A", "A before the head's correction", HIGHER),
    "pck05": ("PCK@0.05", "A at half the distance", HIGHER),
    "dropped": ("Dropped", "share of present joints that are not detected", LOWER),
    "phantom_cut_off": ("Phantom, cut", "share of cut-off joints detected all the same", LOWER),
    "phantom_crowded": (
        "Phantom, crowd",
        "share of joints behind a second person that are detected all the same",
        LOWER,
    ),
    "trunk_share": ("Trunk runs", "share of the frames on which the trunk ran", LOWER),
    "mean_pose_accuracy": ("Mean pose", "A of always guessing the mean pose", HIGHER),
}
_BY_RUN: dict[str, tuple[str, str, int, Callable[[Run], float | None]]] = {
    "error_px": ("Error px", "mean distance in the frame's pixels", LOWER, _test("error_px")),
    "jitter_px": ("Jitter px", "error in a joint's move between frames", LOWER, _test("jitter_px")),
    "train_energy_j": ("E train, J", "measured joules of training", LOWER, training_joules),
    "estimated_energy_j": (
        "E estimate, J",
        "joules for 1,000 frames, from operation counts; not a measurement",
        LOWER,
        lambda run: estimate_j(run.operations) or None,
    ),
    "effective_energy_j": (
        "Effective estimate, J",
        "the estimate with every zero input free",
        LOWER,
        lambda run: estimate_j(run.operations, effective=True) or None,
    ),
    "memory_energy_j": (
        "Memory estimate, J",
        "an estimate that also charges memory traffic and neurons' state, by their bit widths",
        LOWER,
        _memory_estimate_j,
    ),
    "params": ("Parameters", "learned values", LOWER, lambda run: run.parameters or None),
    "receptive_field_px": (
        "Field px",
        "receptive field of a heatmap cell",
        HIGHER,
        lambda run: run.receptive_field_px,
    ),
}
_BY_ROUND = {
    "energy_j": ("E, J", "measured joules for 1,000 frames", LOWER),
    "net_energy_j": ("Net, J", "E less the idle power over the same time", LOWER),
    "frames_per_s": ("Frames/s", "measured speed of inference", HIGHER),
    "time_s": ("Time, s", "measured seconds for 1,000 frames", LOWER),
    "power_w": ("Watts", "mean power during inference", LOWER),
    "host_cpu_energy_j": ("Host CPU, J", "the CPU packages' joules, apart from the GPU's", LOWER),
    "dram_energy_j": ("DRAM, J", "the host memory's joules, apart from the rest", LOWER),
}
QUANTITIES = {
    **{name: Quantity(*about, _test(name)) for name, about in _SCORES.items()},
    "head_gain": Quantity("Head gain", "A less Trunk A", HIGHER, _head_gain, signed),
    "val_accuracy": Quantity("Val A", "A on validation, at the kept epoch", HIGHER, Run.validated),
    "val_trunk_accuracy": Quantity(
        "Val trunk A",
        "Val A before the head's correction",
        HIGHER,
        lambda run: run.validated("val_trunk_accuracy"),
    ),
    "firing_rate": Quantity(
        "Firing rate",
        "spikes per head neuron and step",
        LOWER,
        lambda run: firing_rate(part(run, "head")),
    ),
    "trunk_firing_rate": Quantity(
        "Trunk firing rate",
        "spikes per trunk neuron and step",
        LOWER,
        lambda run: firing_rate(part(run, "trunk")),
    ),
    **{name: Quantity(*about, significant) for name, about in _BY_RUN.items()},
    **{name: Quantity(*about, None, significant) for name, about in _BY_ROUND.items()},
}


def require_quantities(study: str, names: Iterable[str]) -> None:
    for name in set(names) - QUANTITIES.keys():
        raise InputError(f"In the study '{study}': {unknown('metric', name, QUANTITIES)}")
