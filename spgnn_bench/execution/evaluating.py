"""Scoring, with no training: trained rows on other data, and another tool's predictions."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import torch

from spgnn_bench.config import DataConfig, Settings, default_profile, resolve
from spgnn_bench.data.clips import some_of
from spgnn_bench.data.doubts import Doubt
from spgnn_bench.data.outside import read_outside
from spgnn_bench.data.prepare import PreparedData, decode_data, load_dataset, plan_for_scoring
from spgnn_bench.data.traces import known_test_clips
from spgnn_bench.errors import InputError
from spgnn_bench.evaluation.judging import judge_poses, kept_predictions
from spgnn_bench.evaluation.scores import evaluate
from spgnn_bench.execution.locks import holding_card
from spgnn_bench.files import digest_files, name_for
from spgnn_bench.observer import Observer
from spgnn_bench.planning.options import RunOptions, cache_folder
from spgnn_bench.planning.stages import RECIPE, PlannedData
from spgnn_bench.runtime.choosing import choose_rows
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.device import card_uuid, choose_device, using, versions
from spgnn_bench.runtime.loading import Weights, read_weights, save_tensors
from spgnn_bench.runtime.sightings import Sightings
from spgnn_bench.skeleton import JOINTS, labelled
from spgnn_bench.store.folder import RECORD, ResultsFolder, read_tensors
from spgnn_bench.store.records import EVALUATION, FORMAT_VERSION, Experiment, Row, Run, TrainingCost

# What may be set: these choose the frames that are scored.
_DATA_KEYS = ("fold", "overrule", "max_frames")
OUTSIDE = " (outside)"


def evaluate_all(
    options: RunOptions,
    variants: Sequence[str] | None,
    predictions: Sequence[Path],
    plugins: Path | None,
    observer: Observer,
) -> Experiment:
    """Without `variants` or `predictions`, take every row of the last command."""
    for key in options.overrides.keys() - set(_DATA_KEYS):
        raise InputError(f"--set {key} is for training. Here, set only {', '.join(_DATA_KEYS)}.")
    folder = ResultsFolder(options.out)
    rows = [] if predictions and variants is None else choose_rows(folder, variants, plugins)
    path = None if options.data is None else Path(options.data).expanduser()
    dataset = load_dataset(path, resolve("quick", options.overrides).data)
    profile = options.profile or default_profile(dataset.human36m)
    shared, cache_dir = resolve(profile, options.overrides), cache_folder(options.cache_dir)

    @cache
    def prepared(config: DataConfig) -> PreparedData:
        return decode_data(plan_for_scoring(dataset, config, cache_dir), observer)

    def data_for(settings: Settings) -> PreparedData:
        sizes = {key: getattr(settings.data, key) for key in ("crop_px", "stored_px")}
        return prepared(shared.changed(**sizes).data)

    folder.require_writable()
    scoring, made = _Scoring(folder, choose_device(options.device), profile, []), list[Row]()
    for row in rows:
        scoring.check(row.seeds[0], data_for(row.seeds[0].settings))
    outside = [scoring.outside(file, shared, data_for(shared)) for file in predictions]
    total = sum(len(row.seeds) for row in rows)
    with (
        holding_card(card_uuid(scoring.device), observer),
        observer.task("Scoring", total) as advance,
    ):
        for label, about, seeds, place in rows:
            ids = []
            for weights in seeds:
                ids.append(scoring.trained(weights, data_for(weights.settings), place))
                advance(1)
            made.append(Row(label=label, description=about, variant=seeds[0].variant, runs=ids))
    made += outside
    labels = [row.label for row in made]
    for label in {label for label in labels if labels.count(label) > 1}:
        raise InputError(f"Two rows are called '{label}'. Drop or rename one of them.")
    summary = data_for(rows[0].seeds[0].settings if rows else shared).summary()
    words = ["spgnn-bench", "evaluate", *(["--data", summary.name] if path else [])]
    words += ["--variants", ",".join(row.label for row in rows)] if variants else []
    words += (word for file in predictions for word in ("--predictions", file.name))
    words += (
        word for key, value in options.overrides.items() for word in ("--set", f"{key}={value}")
    )
    experiment = Experiment(
        id=name_for([row.model_dump() for row in made]), study=EVALUATION, title="Evaluation",
        command=shlex.join(words), data=summary, profile=profile, overrides=options.overrides,
        rows=made, notes=list(dict.fromkeys(scoring.notes)),
    )  # fmt: skip
    if folder.experiment(experiment.id) is None:
        folder.save(experiment)
    folder.note_asked_for(experiment.id)
    return experiment


@dataclass(frozen=True)
class _Scoring:
    folder: ResultsFolder
    device: torch.device
    profile: str
    notes: list[str]

    def check(self, weights: Weights, data: PreparedData) -> None:
        """Refuse test frames that the weights have learned from, and note what they lack."""
        name, origin = data.dataset.name, weights.data.name
        trained_J = read_weights(weights.place)["trained_joints_J"].tolist()
        if lacking := [x for x in data.summary().joints if not trained_J[JOINTS.index(x)]]:
            self.notes.append(f"{origin} does not label {', '.join(lacking)}, which {name} scores.")
        traces = read_tensors(weights.place / "predictions.safetensors").get("learned")
        if traces is None:
            finding = f"Release 0.1.0 did not record which frames of {origin} it trained on"
            known = (
                [name] if name == origin and data.fingerprint != weights.data.fingerprint else []
            )
            self.notes.append(f"{finding}, so no overlap could be looked for.")
        else:
            # Its own test split was checked when it was made.
            known = (
                []
                if data.fingerprint == weights.data.fingerprint
                else known_test_clips(data, traces)
            )
            finding = f"The weights from {origin} were trained or validated on {some_of(known, 3)}"
        if known:
            doubt = Doubt("overlap", f"{finding}, so {name} is no test", "Score them on other data")
            self.notes.append(doubt.note(data.cache.config))

    def trained(self, weights: Weights, data: PreparedData, plugins: Path | None) -> str:
        folder, device = self.folder, self.device
        number_format, frames = weights.number_format(device), PlannedData(None, data).identity
        content = digest_files([weights.place / "weights.safetensors"])
        run_id = name_for([RECIPE, weights.id, content, frames, device.type, number_format])
        if folder.finished(Run, run_id):
            return run_id
        source, place = folder.load(Run, weights.place / RECORD), folder.place(Run, run_id)
        assert source
        with using(device, weights.settings):
            predictor = weights.load(number_format, device, plugins)
            sightings = Sightings(predictor, CropFeed(data.cache, device), None)
            # Whichever seed comes first in a row may be the one that is measured.
            found = evaluate(sightings, data, weights.settings, seed=0)
        before = read_tensors(weights.place / "predictions.safetensors")
        learned = {key: before[key] for key in before.keys() & {"learned"}}
        save_tensors(folder, place, "predictions", found.predictions | learned)
        save_tensors(folder, place, "sample", found.sample)
        save_tensors(folder, place, "weights", read_weights(weights.place))
        own = {"id": run_id, "created": datetime.now(UTC), "format_version": FORMAT_VERSION}
        own |= {"data": data.summary(), "trained_on": weights.data, "versions": versions()}
        folder.save(source.model_copy(update=found.fields | own))
        return run_id

    def outside(self, path: Path, settings: Settings, data: PreparedData) -> Row:
        test = data.index.of("test")
        pose_NJ3 = read_outside(path.expanduser(), data.dataset, test)
        run_id = name_for([RECIPE, pose_NJ3.tobytes().hex(), PlannedData(None, data).identity])
        label, wanted_NJ = path.resolve().stem + OUTSIDE, labelled(test.keypoints_NJ2)
        place = self.folder.place(Run, run_id)
        save_tensors(self.folder, place, "predictions", kept_predictions(test, pose=pose_NJ3))
        run = Run(
            id=run_id, variant=label, profile=self.profile, seed=0, recipe=0, data=data.summary(),
            settings=settings.changed(head="none").model_dump(mode="json"), history=[],
            kept_epoch=0, training=TrainingCost(steps=0, compiled=False), device_type="cpu",
            device="another tool", number_format="unknown", versions=versions(), parameters=0,
            receptive_field_px=None, operations=[], **judge_poses(data, pose_NJ3, {}),
        )  # fmt: skip
        self.folder.save(run)
        about = "another tool's joints, with boxes and training data of its own"
        if missing := int((wanted_NJ & ~labelled(pose_NJ3)).sum()):
            about += f"; it lacks {missing:,} of {wanted_NJ.sum():,} joints, which count as misses"
        return Row(label=label, description=about, variant=label, runs=[run_id])
