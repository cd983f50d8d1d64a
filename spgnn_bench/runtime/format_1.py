"""The best weights so far of a run that release 0.1.0 left unfinished.

Its checkpoint does not hold its settings. They are put together from its experiment and from its
variant's or study's file, and are trusted only if they hash to the run's id.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from spgnn_bench.config import Settings, resolve
from spgnn_bench.config.studies import load_study
from spgnn_bench.config.variants import CHANGED, Variant, load_variant
from spgnn_bench.errors import InputError
from spgnn_bench.files import name_for
from spgnn_bench.model.plugins import load_plugins
from spgnn_bench.paths import list_directory
from spgnn_bench.runtime.loading import BEFORE_FORMAT_2, Weights
from spgnn_bench.store.folder import CHECKPOINT, ResultsFolder, read_progress
from spgnn_bench.store.records import Experiment, Row, Run

_QUICK: dict[str, dict[str, Any]] = {
    "model": {
        "trunk": "conv", "width": 32, "dilated_layers": 0, "module_dilations": [],
        "module_activation": "elu", "head": "temporal", "head_width": 32, "dropout": 0.25,
    },
    "neuron": {
        "neuron": "lif", "threshold": "fixed", "tau_m": 2, "v_reset": 0, "v_th": 1, "tau_th": 0.9,
        "rho": 0.5, "steps_per_frame": 2,
    },
    "data": {
        "crop_px": 64, "stored_px": 96, "max_frames": 5000, "clip_frames": 4, "train_on_val": False,
    },
    "training": {
        "epochs": 70, "steps_per_epoch": 8, "batch_clips": 8, "learning_rate": 0.008,
        "weight_decay": 0.05, "temporal_decay": 3, "coordinate_weight": 5, "heatmap_sigma": 0.7,
        "flip": 0.5, "rotation_deg": 12, "zoom": 0.1, "shift": 0.05, "colour": 0.15,
        "occlusion": 0.15, "labelled_share": 1, "teacher": False,
    },
}  # fmt: skip
_PAPER = {
    "width": 96, "head_width": 64, "crop_px": 128, "stored_px": 176, "max_frames": 0,
    "clip_frames": 8, "steps_per_epoch": 0, "batch_clips": 32, "learning_rate": 0.002,
    "rotation_deg": 25, "zoom": 0.2, "shift": 0.08, "colour": 0.3, "temporal_decay": 0.05,
}  # fmt: skip


def unfinished_weights(
    folder: ResultsFolder, run_id: str, plugin_folder: Path | None
) -> Weights | None:
    place = folder.place(Run, run_id)
    if not (progress := read_progress(place / CHECKPOINT)):
        return None
    best = max((epoch.val_accuracy or 0 for epoch in progress.history), default=0) or None
    for experiment in folder.experiments():
        for row in (row for row in experiment.rows if run_id in row.runs):
            seed = row.runs.index(run_id)
            for settings in _candidates(experiment, row, plugin_folder or Path()):
                loaded = load_plugins(settings, plugin_folder)
                plugins = {name: plugin.home_digest for name, plugin in loaded.items()}
                if run_id in _ids(settings, experiment.data.fingerprint, seed, plugins):
                    about = (plugins, experiment.data, best, progress.step)
                    return Weights(place, row.variant, seed, settings, *about, finished=False)
    raise InputError(
        f"{place} is an unfinished run of spgnn-bench 0.1.0, whose checkpoint does not say what "
        "network it holds. Keep it in its results folder, and put the variant's or study's file, "
        "as it was then, in the current folder or in the one given with --plugins."
    )


def _candidates(experiment: Experiment, row: Row, folder: Path) -> Iterator[Settings]:
    variants: list[Variant] = []
    for name in (row.variant, experiment.study, *map(str, list_directory(folder, "*.toml"))):
        with suppress(InputError):
            variants.append(load_variant(name))
        with suppress(InputError):
            variants += load_study(name).rows
    names = (row.label, row.variant)
    ratio = {"dilated_layers": row.columns["dilated"]} if "dilated" in row.columns else {}
    profile = [*_QUICK.values(), _PAPER if experiment.profile == "paper" else {}, BEFORE_FORMAT_2]
    for variant in (each for each in variants if each.label.removesuffix(CHANGED) in names):
        layers: list[Any] = [*profile, experiment.overrides, variant.settings, ratio]
        yield (settings := resolve("quick", *layers))
        yield settings.changed(clip_frames=1, batch_clips=settings.batch_frames)


def _ids(settings: Settings, fingerprint: str, seed: int, plugins: dict[str, str]) -> set[str]:
    """Hash as format 1 did, for each kind of device and number format."""
    keys = {section: set(values) for section, values in _QUICK.items()}
    if settings.model.head != "temporal":
        keys["training"].remove("temporal_decay")
    if not plugins and settings.model.head != "graph":
        del keys["neuron"]
    elif not plugins and settings.neuron.threshold == "fixed":
        keys["neuron"] -= {"tau_th", "rho"}
    shaping = settings.model_dump(mode="json", include=keys)
    places = product(("cpu", "cuda"), ("fp32", "bf16", "fp16"))
    return {name_for([1, shaping, fingerprint, seed, *where, plugins]) for where in places}
