"""Tensors on disk, and a trained network brought back from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from spgnn_bench.config import NumberFormat, Settings, resolve
from spgnn_bench.errors import InputError
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.model.plugins import Plugin, explaining, load_plugins
from spgnn_bench.runtime.device import choose_number_format
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.store.folder import CHECKPOINT, ResultsFolder, read_tensors
from spgnn_bench.store.records import FORMAT_VERSION, DataSummary, Run, Scores

# A network of format 1 had no such settings, and behaves as it did with these values.
BEFORE_FORMAT_2 = {"sharpness": 1, "trunk_steps": 1, "trunk_tau_m": 1.3}


def packed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return tensors that safetensors accepts: on the host, in plain order, sharing nothing."""
    plain = torch.contiguous_format
    return {name: x.detach().cpu().clone(memory_format=plain) for name, x in tensors.items()}


def save_tensors(folder: ResultsFolder, place: Path, name: str, arrays: Mapping[str, Any]) -> None:
    tensors = {
        key: x if isinstance(x, Tensor) else torch.from_numpy(x) for key, x in arrays.items()
    }
    content = safetensors.torch.save(packed(tensors), {"format_version": str(FORMAT_VERSION)})
    folder.write(place / f"{name}.safetensors", content)


def read_weights(place: Path) -> dict[str, Tensor]:
    return {k: torch.from_numpy(x) for k, x in read_tensors(place / "weights.safetensors").items()}


def read_checkpoint(place: Path) -> dict[str, dict[str, Tensor]]:
    """Return a checkpoint's tensors in their groups."""
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in safetensors.torch.load((place / CHECKPOINT).read_bytes()).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return groups


def settings_of(run: Run) -> Settings:
    return resolve("quick", BEFORE_FORMAT_2, *run.settings.values())


@dataclass(frozen=True)
class Weights:
    """Where a trained network lies, and what is known of it without loading it."""

    place: Path
    variant: str
    seed: int
    settings: Settings
    plugins: dict[str, str]
    data: DataSummary
    val_accuracy: float | None
    steps: int
    finished: bool = True
    test: Scores = field(default_factory=dict)
    """On the data that it was trained on."""

    @classmethod
    def of(cls, run: Run, place: Path) -> Self:
        if run.outside:
            raise InputError(f"{place} holds another tool's predictions, and no weights.")
        about = (run.plugins, run.trained_on or run.data, run.validated(), run.training.steps)
        test = {} if run.trained_on else run.test
        return cls(place, run.variant, run.seed, settings_of(run), *about, test=test)

    @property
    def id(self) -> str:
        return self.place.name

    def number_format(self, device: torch.device) -> NumberFormat:
        """Weights that were told to use bf16 must still run on a card that lacks it."""
        wanted = self.settings.runtime.dtype
        return choose_number_format(
            "auto" if (device.type, wanted) == ("cuda", "bf16") else wanted, device
        )

    def load_plugins(self, folder: Path | None) -> dict[str, Plugin]:
        """A record never says where to import from: only the user's own folders are searched."""
        plugins = load_plugins(self.settings, folder)
        for reference, plugin in plugins.items():
            if self.plugins.get(reference) not in (plugin.digest, plugin.home_digest):
                raise InputError(
                    f"The source of {reference} has changed since run {self.id} of "
                    f"'{self.variant}' was trained. Give the folder of the old source with "
                    "--plugins, or train the row again and use that run."
                )
        return plugins

    def load(
        self, number_format: NumberFormat, device: torch.device, plugin_folder: Path | None = None
    ) -> Predictor:
        plugins = self.load_plugins(plugin_folder)
        with explaining(f"The network of '{self.variant}'", "being built"):
            network = PoseNetwork(self.settings, number_format, plugins)
        if self.finished:
            tensors = read_weights(self.place)
        else:
            groups = read_checkpoint(self.place)
            tensors = groups.get("best") or groups["network"]
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(
                f"The weights in {self.place} do not fit their record. "
                "Delete that folder and train the run again."
            ) from error
        return Predictor(network.to(device).for_inference(), self.settings)
