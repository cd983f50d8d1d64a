"""Which weights a user means by a row's name, a run's id or a run's folder."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from spgnn_bench.config.variants import load_variant
from spgnn_bench.errors import InputError, unknown
from spgnn_bench.paths import check_readable, is_file
from spgnn_bench.runtime.format_1 import unfinished_weights
from spgnn_bench.runtime.loading import Weights
from spgnn_bench.store.folder import CHECKPOINT, RECORD, REPAIR, ResultsFolder, read_failure
from spgnn_bench.store.records import EVALUATION, Experiment, Row, Run


def choose_weights(
    folder: ResultsFolder, name: str, plugin_folder: Path | None, seed: int | None = None
) -> tuple[str, Weights, Path | None]:
    """Return a short name for the weights, the weights, and where their plug-ins are looked for."""
    if name.lower().endswith(".toml"):
        file = Path(name).expanduser()
        plugin_folder = plugin_folder or file.parent
        name = load_variant(name).label if is_file(file) else file.stem
    if candidates := _on_the_last_data(folder, name):
        return name, _best(_of_seed(candidates, seed, name), plugin_folder), plugin_folder
    by_id = [folder.place(Run, name)] if re.fullmatch("[0-9a-f]{16}", name) else []
    for place in (*by_id, Path(name).expanduser()):
        if weights := _lying_in(place, plugin_folder):
            return weights.id, _of_seed([weights], seed, name)[0], plugin_folder
    rows = (row for experiment in _training_experiments(folder) for row in experiment.rows)
    trained = {row.label for row in rows if any(folder.finished(Run, id_) for id_ in row.runs)}
    if trained and not folder.damaged:
        error = unknown("trained variant", name, sorted(trained))
        raise InputError(f"In {folder.root}: {error} A run's id or folder will do too.")
    raise folder.nothing_found(
        f"There are no trained weights for '{name}'",
        "Run `spgnn-bench ablate` first, or name another folder with --out.",
    )


class TrainedRow(NamedTuple):
    label: str
    description: str
    seeds: list[Weights]
    plugin_folder: Path | None


def choose_rows(
    folder: ResultsFolder, names: Sequence[str] | None, plugin_folder: Path | None
) -> list[TrainedRow]:
    """A row's name stands for all the seeds of its best run's row, and an id for that run alone.

    Without names, take the very runs of the last command.
    """
    experiments = _training_experiments(folder)
    if names is None and experiments:
        last = experiments[0]
        return [_all_seeds(folder, last, row, plugin_folder) for row in last.rows]
    found = []
    for name in names or ["full"]:
        label, best, place = choose_weights(folder, name, plugin_folder)
        if not best.finished:
            raise InputError(f"Run {best.id} is unfinished, and cannot be scored. Finish it first.")
        rows = [(x, row) for x in experiments for row in x.rows if row.label == label]
        if alike := [(x, row) for x, row in rows if best.id in row.runs]:
            found.append(_all_seeds(folder, *max(alike, key=lambda x: len(x[1].runs)), place))
        else:
            about = f"{best.variant}, seed {best.seed}, trained on {best.data.name}"
            found.append(TrainedRow(label, about, [best], place))
    return found


def _all_seeds(
    folder: ResultsFolder, experiment: Experiment, row: Row, plugin_folder: Path | None
) -> TrainedRow:
    runs = {run_id: folder.finished(Run, run_id) for run_id in row.runs}
    seeds = [Weights.of(run, folder.place(Run, run.id)) for run in runs.values() if run]
    # The seeds that survived a failure would flatter the row.
    if not seeds or any(read_failure(folder.place(Run, x)) for x in runs if not runs[x]):
        raise InputError(
            f"In {folder.root}, the row '{row.label}' is unfinished or has a failed seed: see "
            "`spgnn-bench status`. Finish it, or give --variants other rows or a run's id."
        )
    # Rows of one table may come from different commands, so each says how it was made.
    changes = (f"{key}={value}" for key, value in experiment.overrides.items())
    how = [experiment.profile, *changes, f"{len(seeds)} seed{'s' * (len(seeds) > 1)}"]
    about = f"trained on {seeds[0].data.name} ({', '.join(how)})"
    return TrainedRow(row.label, about, seeds, plugin_folder)


def _training_experiments(folder: ResultsFolder) -> list[Experiment]:
    """Return those that trained something, the last one asked for first."""
    found = (each for each in folder.experiments() if each.study != EVALUATION)
    return sorted(found, key=folder.last_asked_for, reverse=True)


def _of_seed(candidates: list[Weights], seed: int | None, name: str) -> list[Weights]:
    if not (own := [each for each in candidates if seed in (None, each.seed)]):
        seeds = ", ".join(map(str, sorted({each.seed for each in candidates})))
        raise InputError(f"'{name}' has no run with seed {seed}. Choose from: {seeds}.")
    return own


def knowledge(weights: Weights) -> str:
    """Say what the weights have seen, and how well they did there."""
    data, scores = weights.data, weights.test
    text = f"These weights know only {data.name}{' (synthetic)' * data.synthetic}"
    if other := weights.settings.training.pretrain:
        text += f", after {other}"
    if (accuracy := scores.get("accuracy")) is None:
        return f"{text}."
    return (
        f"{text}. On its test split, with true boxes, their A is {accuracy:.3f}, and the mean "
        f"pose's {scores['mean_pose_accuracy']:.3f}. Expect less on other scenes."
    )


def describe(weights: Weights) -> str:
    accuracy, epochs = weights.val_accuracy, weights.settings.training.epochs
    length = f"{epochs} epoch{'s' * (epochs > 1)}"
    return (
        f"run {weights.id}, seed {weights.seed}, trained on {weights.data.name} for "
        + (length if weights.finished else f"{weights.steps:,} steps of {length} (unfinished)")
        + ("; not validated" if accuracy is None else f"; validation A {accuracy:.3f}")
    )


def _on_the_last_data(folder: ResultsFolder, name: str) -> list[Weights]:
    """Return a row's runs on the data of the last command that had it."""
    runs = [
        run
        for experiment in _training_experiments(folder)
        for row in experiment.rows
        for run_id in (row.runs if row.label == name else ())
        if (run := folder.finished(Run, run_id))
    ]
    same = (run for run in runs if run.data.fingerprint == runs[0].data.fingerprint)
    return list({run.id: Weights.of(run, folder.place(Run, run.id)) for run in same}.values())


def _ranked(candidates: list[Weights]) -> Iterator[Weights]:
    """Best on validation first. A run with no validation goes before those that trained no more."""
    scored = [each for each in candidates if each.val_accuracy is not None]
    scored.sort(key=lambda each: (each.val_accuracy, each.steps), reverse=True)
    unscored = [each for each in candidates if each.val_accuracy is None]
    for each in sorted(unscored, key=lambda each: -each.steps):
        while scored and scored[0].steps > each.steps:
            yield scored.pop(0)
        yield each
    yield from scored


def _best(candidates: list[Weights], plugin_folder: Path | None) -> Weights:
    """Pass over runs whose plug-ins have since been edited."""
    errors = []
    for weights in _ranked(candidates):
        try:
            weights.load_plugins(plugin_folder)
        except InputError as error:
            errors.append(error)
        else:
            return weights
    raise errors[0]


def _lying_in(place: Path, plugin_folder: Path | None) -> Weights | None:
    place = place.resolve()
    around = ResultsFolder(place.parent.parent)
    if run := around.load(Run, place / RECORD):
        return Weights.of(run, place)
    check_readable(place / RECORD)
    if around.damaged:
        raise InputError(f"{place / RECORD} is damaged, or is not a run's record. {REPAIR}")
    if is_file(place / CHECKPOINT):
        return unfinished_weights(around, place.name, plugin_folder)
    return None
