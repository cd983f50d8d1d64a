"""One stage, from its first step or its checkpoint to its record."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch

from spgnn_bench.data.prepare import PreparedData
from spgnn_bench.data.traces import traces_of
from spgnn_bench.errors import RunFailedError, StoppedError
from spgnn_bench.evaluation.fitting import fit_running
from spgnn_bench.evaluation.scores import evaluate
from spgnn_bench.execution.signals import deferred_signals
from spgnn_bench.model.checks import examine_plugins
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.model.plugins import load_plugins
from spgnn_bench.model.trunks.conv import receptive_field_px
from spgnn_bench.model.trunks.pretrained import PretrainedBody, published_weights
from spgnn_bench.model.trunks.spiking import SpikingBody
from spgnn_bench.planning.stages import RECIPE, DataSpec, StageSpec, plain_parent
from spgnn_bench.runtime.compiling import should_capture_steps, worth_compiling
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.device import card_uuid, device_name, open_meter, versions
from spgnn_bench.runtime.loading import read_weights, save_tensors
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.sightings import Sightings
from spgnn_bench.store.folder import CHECKPOINT, ResultsFolder
from spgnn_bench.store.records import Run, Stage, StageSummary, TrainingCost, Window
from spgnn_bench.training.checkpoint import dump_checkpoint, restore_checkpoint
from spgnn_bench.training.lessons import HeadLessons, Lessons
from spgnn_bench.training.trainer import Trainer

# How often a stage writes down, for `status`, how it stands.
POST_EVERY_S = 5


class News(NamedTuple):
    """How far a stage has come."""

    stage: str
    step: int = 0
    loss: float | None = None
    val_accuracy: float | None = None
    over: bool = False
    is_synchronized: bool = False
    """Whether the device has finished `step`, and not only queued it."""


def standing(spec: StageSpec, news: News) -> str:
    if spec.recipe is None:
        return "scoring"
    if not news.step:
        return "starting"
    parts = [f"epoch {-(-news.step // spec.recipe.steps_per_epoch)} of {spec.recipe.epochs}"]
    parts += [f"loss {news.loss:.3f}"] if news.loss is not None else []
    parts += [f"validation A {news.val_accuracy:.3f}"] if news.val_accuracy is not None else []
    return ", ".join(parts)


def build_network(spec: StageSpec) -> PoseNetwork:
    """Return the network as the stage's seed makes it."""
    plugins = load_plugins(spec.settings, spec.plugin_folder)
    digests = {reference: plugin.digest for reference, plugin in plugins.items()}
    # A pretraining stage may have other clips than those on which the plug-ins were examined.
    examined = plugins and spec.kind != "pretraining"
    if digests != spec.plugins or (
        examined and examine_plugins(spec.settings.as_trained, plugins) != spec.loads
    ):
        raise RunFailedError(
            "its source, or a file that it loads, changed after the command began. "
            "Repeat the command"
        )
    torch.manual_seed(spec.seed)
    return PoseNetwork(spec.settings, spec.number_format, plugins, spec.has_head)


def make_trainer(
    spec: StageSpec, network: PoseNetwork, data: PreparedData, feed: CropFeed
) -> Trainer:
    assert spec.recipe and spec.kind != "evaluation"
    kind = HeadLessons if spec.kind == "head" else Lessons
    lessons = kind(data.index, feed, spec.recipe, spec.seed)
    network.trained_joints_J.copy_(torch.from_numpy(lessons.batches.trained_joints_J))
    predictor_of = partial(Predictor, settings=spec.settings)
    use_graph = should_capture_steps(spec.settings, spec.steps, feed.device)
    return Trainer(spec.kind, network.to(feed.device), lessons, predictor_of, use_graph)


class Runner:
    """Does stages on one device."""

    def __init__(
        self,
        data: Mapping[DataSpec, PreparedData],
        device: torch.device,
        folder: ResultsFolder,
        say: Callable[[str], None],
        tell: Callable[[News], None],
    ) -> None:
        self.data, self.device, self.folder, self.say, self.tell = data, device, folder, say, tell
        self.meter = open_meter(device)
        self._feeds = {spec: CropFeed(each.cache, device) for spec, each in data.items()}

    def complete(self, spec: StageSpec) -> Stage:
        folder, place = self.folder, self.folder.place(spec.record, spec.id)
        network, parent = build_network(spec), None
        if spec.parent:
            if (parent := folder.finished(Stage, spec.parent)) is None:
                raise RunFailedError("a stage that it starts from is gone. Repeat the command")
            # A parent that has no head leaves this stage's as the seed made it.
            network.load_state_dict(read_weights(folder.place(Stage, spec.parent)), strict=False)
        elif isinstance(body := network.trunk.body, PretrainedBody):
            weights = published_weights(spec.settings.model.trunk, spec.settings.data.crop_px)
            body.backbone.load_state_dict(weights)
        try:
            if parent and spec.kind == "evaluation":
                record: Stage = self._evaluate(spec, network, parent)
            else:
                record = self._train(spec, network, parent)
        except RunFailedError:
            # Its checkpoint may hold NaN already, so another try must start afresh.
            folder.discard_progress(place)
            raise
        save_tensors(folder, place, "weights", network.state_dict())
        folder.save(record)
        folder.discard_progress(place)
        return record

    def _sightings(self, spec: StageSpec, network: PoseNetwork) -> Sightings:
        predictor = Predictor(network.to(self.device).for_inference(), spec.settings)
        stage = self.folder.place(Stage, spec.trunk) if spec.trunk and not network.gate else None
        limit_bytes = spec.settings.runtime.descriptor_cache_gb * 1e9
        return Sightings(predictor, self._feeds[spec.data], stage, limit_bytes)

    def _evaluate(self, spec: StageSpec, network: PoseNetwork, parent: Stage) -> Run:
        data, place = self.data[spec.data], self.folder.place(Run, spec.id)
        feed = self._feeds[spec.data]
        validation = fit_running(network.to(self.device), data.index, feed, spec.settings)
        sightings = self._sightings(spec, network)
        with sightings.protect_files():
            found = evaluate(sightings, data, spec.settings, spec.seed)
        learned = traces_of(self.data[each] for each in spec.learned_from)
        save_tensors(self.folder, place, "predictions", found.predictions | {"learned": learned})
        save_tensors(self.folder, place, "sample", found.sample)
        return Run(
            **spec.model_dump(include={"id", "variant", "profile", "seed", "plugins"}),
            **parent.model_dump(include={"stages", "history", "kept_epoch", "training"}),
            **found.fields,
            validation=validation,
            recipe=RECIPE,
            settings=spec.settings.without_paths.model_dump(mode="json"),
            data=data.summary(),
            device_type=spec.device_type,
            device=parent.stages[-1].device,
            card_uuid=parent.stages[-1].card_uuid,
            number_format=spec.number_format,
            versions=versions(),
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            receptive_field_px=receptive_field_px(spec.settings.model),
        )

    def _train(self, spec: StageSpec, network: PoseNetwork, parent: Stage | None) -> Stage:
        """Leave the weights that are kept in the network."""
        data, plain = self.data[spec.data], None
        if parent and spec.recipe and spec.recipe.distil:
            plain = self._start_from_plain(spec, network, parent)
        trainer = make_trainer(spec, network, data, self._feeds[spec.data])
        trainer.lessons.parent = plain
        with ExitStack() as stack:
            if isinstance(trainer.lessons, HeadLessons):
                sightings = self._sightings(spec, network)
                stack.enter_context(sightings.protect_files())
                trainer.lessons.describe(sightings, self.meter)
            pieces = trainer.lessons.pieces + self._take_steps(spec, trainer)
        best = trainer.best_epoch
        network.load_state_dict(trainer.best_weights)
        # "No correction" is a candidate too. The head still runs, so that it is still paid for.
        validated = spec.kind == "head" and best.val_accuracy is not None
        corrects = not validated or (best.val_accuracy or 0) > (best.val_trunk_accuracy or 0)
        if not corrects:
            network.correction_scale_3.zero_()
        summary = StageSummary(
            kind=trainer.kind,
            id=spec.id,
            data=data.dataset.name,
            kept_epoch=best.epoch if corrects else 0,
            device=device_name(self.device),
            card_uuid=card_uuid(self.device),
        )
        cost = TrainingCost(pieces=pieces, steps=trainer.step, compiled=trainer.compiled)
        own = Stage(
            id=spec.id,
            stages=[summary],
            history=trainer.history,
            kept_epoch=best.epoch,
            training=cost,
        )
        return own.after(parent) if parent else own

    def _start_from_plain(
        self, spec: StageSpec, network: PoseNetwork, parent: Stage
    ) -> PoseNetwork:
        """Give a spiking trunk its parent's weights, and return that parent, frozen."""
        plain = PoseNetwork(plain_parent(spec.settings), spec.number_format, with_head=False)
        plain.load_state_dict(read_weights(self.folder.place(Stage, parent.id)))
        assert isinstance(network.trunk.body, SpikingBody)
        network.trunk.body.start_from(plain.trunk.body)
        return plain.to(self.device).for_inference()

    def _take_steps(self, spec: StageSpec, trainer: Trainer) -> list[Window]:
        """Return the energy windows: one for each time that the stage was started."""
        place = self.folder.place(Stage, spec.id)
        earlier = restore_checkpoint(trainer, place)
        if trainer.step:
            self.say(f"{spec}: resuming at step {trainer.step:,} of {spec.steps:,}.")
        if trainer.step == spec.steps:
            return earlier
        compile = worth_compiling(spec.settings, spec.steps, self.device, spec.kind != "head")
        trainer.warm_up(compile, lambda text: self.say(f"{spec}: {text}"))
        every_s, saved_s = spec.settings.runtime.checkpoint_every_s, time.monotonic()
        posted_s = saved_s
        with deferred_signals() as signals, self.meter.window() as so_far:
            for _ in trainer.steps():
                news = News(
                    spec.id,
                    trainer.step,
                    trainer.recent_loss,
                    trainer.recent_accuracy,
                    is_synchronized=trainer.is_synchronized,
                )
                self.tell(news)
                if time.monotonic() - posted_s >= POST_EVERY_S and news.loss is not None:
                    self.folder.write_status_text(place, standing(spec, news))
                    posted_s = time.monotonic()
                if (stopping := bool(signals)) or time.monotonic() - saved_s >= every_s:
                    content = dump_checkpoint(trainer, [*earlier, so_far()])
                    self.folder.write(place / CHECKPOINT, content)
                    saved_s = time.monotonic()
                if stopping:
                    raise StoppedError(signals[0])
            pieces = [*earlier, so_far()]
        if signals:
            self.folder.write(place / CHECKPOINT, dump_checkpoint(trainer, pieces))
            raise StoppedError(signals[0])
        return pieces
