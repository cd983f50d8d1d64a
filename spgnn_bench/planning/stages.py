"""The stages that a row stands for, each with an id that hashes all that shapes it.

[pretraining] -> trunk -> head -> evaluation
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch

from spgnn_bench.config import TIMM, DataConfig, NumberFormat, Recipe, Section, Settings
from spgnn_bench.config.profiles import STRONG_AUGMENTATION
from spgnn_bench.config.reading import watching
from spgnn_bench.config.recipe import make_recipe
from spgnn_bench.config.settings import ADDED_DEFAULTS
from spgnn_bench.data.prepare import PreparedData
from spgnn_bench.files import name_for
from spgnn_bench.model.checks import examine_plugins
from spgnn_bench.model.network import build_head, build_trunk
from spgnn_bench.model.plugins import Builders, builders, load_plugins
from spgnn_bench.model.trunks.pretrained import digest_published
from spgnn_bench.runtime.views import training_split
from spgnn_bench.store.records import Run, Stage, StageKind

# Raise this when a change to the code alters what a stage computes.
RECIPE = 2
# Pretraining is usually long, and a long run does better at a lower rate.
PRETRAINING_SHARE = 0.5


class DataSpec(Section):
    path: Path | None
    config: DataConfig
    fingerprint: str
    for_pretraining: bool = False


class StageSpec(Section):
    """All that a worker needs to know about one stage. It bears the name of its first row."""

    id: str
    kind: StageKind | Literal["evaluation"]
    parent: str | None
    trunk: str | None
    """The stage whose frozen trunk it shares with other rows."""
    recipe: Recipe | None
    variant: str
    label: str
    profile: str
    seed: int
    settings: Settings
    data: DataSpec
    learned_from: list[DataSpec]
    """The data of all the stages of its run."""
    device_type: str
    number_format: NumberFormat
    plugins: dict[str, str]
    """The digest of each plug-in's source."""
    loads: dict[str, str]
    """The digest of what else each plug-in loads."""
    plugin_folder: Path | None

    @property
    def record(self) -> type[Stage]:
        return Run if self.kind == "evaluation" else Stage

    @property
    def steps(self) -> int:
        return self.recipe.steps if self.recipe else 0

    @property
    def has_head(self) -> bool:
        return self.kind not in ("pretraining", "trunk")

    @property
    def row(self) -> str:
        return f"{self.label}, seed {self.seed}"

    def __str__(self) -> str:
        return self.row if self.kind == "evaluation" else f"{self.row}, {self.kind}"


@dataclass(frozen=True)
class PlannedData:
    path: Path | None
    prepared: PreparedData
    for_pretraining: bool = False

    @cached_property
    def identity(self) -> list[Any]:
        """The frames that are used, and the size of their crops."""
        index, config = self.prepared.index, self.prepared.cache.config
        used = hashlib.sha256(index.clip_N.tobytes() + index.frame_N.tobytes()).hexdigest()
        return [self.prepared.fingerprint, used, config.crop_px, config.stored_px]

    @cached_property
    def spec(self) -> DataSpec:
        path, data = self.path and self.path.absolute(), self.prepared
        return DataSpec(
            path=path,
            config=data.cache.config,
            fingerprint=data.fingerprint,
            for_pretraining=self.for_pretraining,
        )

    @cached_property
    def windows(self) -> int:
        config = self.prepared.cache.config
        train = training_split(self.prepared.index, config.train_on_val)
        return len(train.windows(1 if self.prepared.stills else config.clip_frames)[0])

    def suited(self, settings: Settings) -> Settings:
        """Stills are clips of one frame, with as many frames in a batch."""
        if not self.prepared.stills:
            return settings
        return settings.changed(clip_frames=1, batch_clips=settings.batch_frames)


class _Step(Section):
    """A stage, apart from its seed."""

    kind: StageKind | Literal["evaluation"]
    identity: list[Any]
    recipe: Recipe | None
    settings: Settings
    data: DataSpec


class RowStages:
    def __init__(
        self,
        settings: Settings,
        data: PlannedData,
        pretraining: PlannedData | None,
        plugin_folder: Path | None,
        can_download: bool,
    ) -> None:
        self.can_download = can_download
        self.plugin_folder = plugin_folder
        self.plugins = load_plugins(settings, plugin_folder)
        scored, settings = data.suited(settings), settings.as_trained
        own = data.suited(settings)
        self.loads = examine_plugins(own, self.plugins) if self.plugins else {}
        has_head = settings.model.head != "none"
        whole = has_head and settings.training.end_to_end
        self.steps: list[_Step] = []
        distilled = settings.model.trunk == "spiking" and settings.training.distil > 0
        first = plain_parent(settings) if distilled else settings
        if pretraining:
            self._add("pretraining", pretraining.suited(_for_pretraining(first)), pretraining)
        tuned = _gentler(own, own.training.finetune_share) if pretraining else own
        if distilled:
            self._add("trunk", plain_parent(tuned), data)
        self._add("network" if whole else "trunk", tuned, data)
        if has_head and not whole:
            self._add("head", own, data)
        # These say how the test split is cut up, and how much of it is kept as a sample.
        scoring = [own.data.clip_frames, own.training.batch_clips, scored.running.model_dump()]
        self.steps.append(
            _Step(kind="evaluation", identity=scoring, recipe=None, settings=scored, data=data.spec)
        )

    def for_seed(self, seed: int, **about: Any) -> list[StageSpec]:
        """`about` holds the row's names, the kind of device and the number format."""
        digests = {reference: plugin.digest for reference, plugin in self.plugins.items()}
        where = [RECIPE, seed, about["device_type"], about["number_format"]]
        specs: list[StageSpec] = []
        trunk = None
        for step in self.steps:
            parent = specs[-1].id if specs else None
            specs.append(
                StageSpec(
                    id=name_for([*where, parent, step.kind, step.identity]),
                    kind=step.kind,
                    parent=parent,
                    trunk=trunk if step.kind in ("head", "evaluation") else None,
                    recipe=step.recipe,
                    seed=seed,
                    settings=step.settings,
                    data=step.data,
                    learned_from=[*dict.fromkeys(each.data for each in self.steps)],
                    plugins={name: digests[name] for name in step.settings.plugins},
                    loads={name: self.loads[name] for name in step.settings.plugins},
                    plugin_folder=self.plugin_folder,
                    **about,
                )
            )
            if step.kind in ("trunk", "network"):
                trunk = specs[-1].id if step.kind == "trunk" else None
        return specs

    def _add(self, kind: StageKind, settings: Settings, data: PlannedData) -> None:
        trunk, head = kind != "head", kind in ("head", "network")
        wanted = ((build_trunk, trunk), (build_head, head))
        parts = [self._part(build, settings) for build, trained in wanted if trained]
        memory = head or parts[0][0].memory
        recipe = make_recipe(settings, data.windows, trunk=trunk, head=head, memory=memory)
        identity = [data.identity, recipe.model_dump(), *(shaping for _, shaping in parts)]
        self.steps.append(
            _Step(kind=kind, identity=identity, recipe=recipe, settings=settings, data=data.spec)
        )

    def _part(
        self, build: Callable[[Settings, Builders], Any], settings: Settings
    ) -> tuple[Any, dict[str, Any]]:
        """Build a trunk or a head. Return it, with the settings and the code that shaped it."""
        watched, read = watching(settings)
        with torch.random.fork_rng([]):
            part = build(watched, builders(self.plugins, settings))
        if read.get("trunk", "").startswith(TIMM):
            read["published"] = digest_published(read["trunk"], read["crop_px"], self.can_download)
        # A plug-in may look at its settings at any time, so watching it would not do.
        for reference in [name for name in self.plugins if name in read.values()]:
            plugin = self.plugins[reference]
            keys = settings.flat.keys() - {"pretrain"} if plugin.reads is None else plugin.reads
            in_trunk = read.get("trunk_neuron") == reference
            values = (settings.for_trunk_neurons if in_trunk else settings).flat
            unchanged_keys = {
                key for key, default in ADDED_DEFAULTS.items() if values[key] == default
            }
            given = {key: values.get(key) for key in keys if key not in unchanged_keys}
            read[reference] = [plugin.digest, self.loads[reference], given]
        return part, read


def plain_parent(settings: Settings) -> Settings:
    """Return the settings of the trunk that a spiking one learns from."""
    return settings.changed(trunk="conv", trunk_neuron="lif")


def _gentler(settings: Settings, share: float) -> Settings:
    rate, decay = settings.training.learning_rate, settings.training.muon_decay
    return settings.changed(learning_rate=share * rate, muon_decay=share * decay)


def _for_pretraining(settings: Settings) -> Settings:
    training = settings.training
    # Weights that are to carry over to other data must not fit this one closely.
    strong = {key: max(getattr(training, key), least) for key, least in STRONG_AUGMENTATION.items()}
    return _gentler(settings, PRETRAINING_SHARE).changed(
        **strong,
        epochs=training.pretrain_epochs or training.epochs,
        train_on_val=False,
        lost_share=0.0,
        labelled_share=1.0,
        teacher=False,
    )
