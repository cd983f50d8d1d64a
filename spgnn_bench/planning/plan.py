"""From studies and options to the experiments and stages that they stand for."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from spgnn_bench.analysis.quantities import require_quantities
from spgnn_bench.config import (
    MANNEQUIN,
    PROFILES,
    DataConfig,
    NumberFormat,
    Section,
    Settings,
    default_profile,
    in_proportion,
    resolve,
)
from spgnn_bench.config.studies import Study
from spgnn_bench.config.variants import Variant
from spgnn_bench.data.clips import Dataset
from spgnn_bench.data.overlap import require_no_shared_media
from spgnn_bench.data.prepare import PreparedData, load_dataset, plan_data
from spgnn_bench.errors import InputError
from spgnn_bench.files import name_for
from spgnn_bench.planning.options import RunOptions, cache_folder, repeat_command
from spgnn_bench.planning.stages import DataSpec, PlannedData, RowStages, StageSpec
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.store.records import DataSummary, Experiment

Chain = list[StageSpec]


class Job(Section):
    """Stages to be done, in a form that another process can be sent. Parents come first."""

    cache_dir: Path
    out: Path
    data: list[DataSpec]
    stages: list[StageSpec]

    @property
    def runs(self) -> list[StageSpec]:
        return [spec for spec in self.stages if spec.kind == "evaluation"]

    def of(self, stages: Sequence[StageSpec]) -> "Job":
        return self.model_copy(update={"stages": list(stages)})


@dataclass(frozen=True)
class Plan:
    experiments: list[Experiment]
    job: Job
    data: dict[DataSpec, PreparedData]
    folder: ResultsFolder

    def pending(self, runs: Sequence[StageSpec] | None = None) -> list[StageSpec]:
        """Return the unfinished runs, and the unfinished stages that they wait for."""
        needed = {spec.id for spec in (self.job.runs if runs is None else runs)}
        pending = []
        for spec in reversed(self.job.stages):
            if spec.id in needed and not self.folder.finished(spec.record, spec.id):
                pending.append(spec)
                needed.add(spec.parent or "")
        return pending[::-1]


def check_request(studies: Sequence[Study], options: RunOptions) -> Settings:
    """Refuse, before any data is read, what can be told to be wrong without it."""
    for study in studies:
        claimed = (name for x in study.claims for name in (x.metric, x.at_equal) if name)
        require_quantities(study.name, [*study.metrics, *claimed])
        for row in study.rows:
            for key in options.overrides.keys() & row.settings.keys():
                raise InputError(
                    f"--set {key} would undo what makes the row '{row.label}' what it is. "
                    "Make a variant file of your own instead: see docs/extending.md."
                )
    return resolve(options.profile or "quick", options.overrides)


def make_plan(
    studies: Sequence[Study],
    options: RunOptions,
    device_type: str,
    number_format: NumberFormat,
    can_download: bool = True,
) -> Plan:
    """`number_format` is for the rows that leave theirs to `auto`.

    Without `can_download`, the ids of a row whose published weights are absent are placeholders.
    """
    path = None if options.data is None else Path(options.data).expanduser()
    cache_dir = cache_folder(options.cache_dir)
    data: dict[DataSpec, PreparedData] = {}

    @cache
    def labels(path: Path | None, fold: str, overrule: str) -> Dataset:
        return load_dataset(path, DataConfig(fold=fold, overrule=overrule))

    @cache
    def planned(
        path: Path | None, config: DataConfig, for_pretraining: bool = False
    ) -> PlannedData:
        prepared = plan_data(labels(path, config.fold, config.overrule), config, cache_dir)
        found = PlannedData(path, prepared, for_pretraining)
        data[found.spec] = prepared
        return found

    asked = check_request(studies, options).data
    fold = str(studies[0].rows[0].settings.get("fold", asked.fold))
    profile = options.profile or default_profile(labels(path, fold, asked.overrule).human36m)
    seeds = range(options.seeds or PROFILES[profile].seeds)
    shared = resolve(profile, options.overrides)

    def chains(study: Study, row: Variant) -> list[Chain]:
        settings = _validating_for(study, resolve(profile, options.overrides, row.settings))
        main, other, dtype = planned(path, settings.data), None, settings.runtime.dtype
        if name := settings.training.pretrain:
            config = settings.changed(train_on_val=False, fold="").data
            other = planned(None if name == MANNEQUIN else Path(name).expanduser(), config, True)
            require_no_shared_media(other.prepared, main.prepared)
        stages = RowStages(settings, main, other, row.folder, can_download)
        about = {"variant": row.name, "label": row.label, "profile": profile}
        about |= {
            "device_type": device_type,
            "number_format": number_format if dtype == "auto" else dtype,
        }
        return [stages.for_seed(seed, **about) for seed in seeds]

    overrides = _changes(shared.without_paths, resolve(profile))
    experiments = []
    specs: dict[str, StageSpec] = {}
    for study in studies:
        rows = [chains(study, row) for row in study.rows]
        for spec in (spec for row in rows for chain in row for spec in chain):
            specs.setdefault(spec.id, spec)
        if study.grid and len(rows) > 1 and len({row[0][-1].id for row in rows}) == 1:
            raise InputError(
                f"{' and '.join(study.grid)} changes nothing in {study.rows[0].name}, so all rows "
                "would be the same. Choose a variant that uses it."
            )
        experiments.append(_experiment(study, rows, data[rows[0][0][-1].data].summary(), overrides))
    folder, stages = ResultsFolder(options.out), _in_turn([*specs.values()])
    job = Job(cache_dir=cache_dir, out=folder.root.absolute(), data=[*data], stages=stages)
    return Plan(experiments, job, data, folder)


def _in_turn(specs: Sequence[StageSpec]) -> list[StageSpec]:
    """Seed by seed, so that a study cut short has compared every row at least once.

    Within a seed the long stages start first, and of those the ones that most others wait for.
    That leaves the short ones to fill the cores. The stages on one trunk stay together, so that
    its descriptors are not evicted between them. A stage always follows its parent.
    """
    kinds = ["pretraining", "network", "trunk", "head", "evaluation"]
    waiting = Counter(spec.parent for spec in specs)
    turns: dict[str | None, tuple[int, int]] = {None: (0, -1)}
    for spec in specs:
        kind, place = turns[spec.parent]
        turns[spec.id] = max((kinds.index(spec.kind), 0), (kind, place + 1))
    indices: dict[str | None, int] = {spec.id: index for index, spec in enumerate(specs)}
    return sorted(
        specs,
        key=lambda spec: (spec.seed, turns[spec.id], indices.get(spec.trunk, 0), -waiting[spec.id]),
    )


def _validating_for(study: Study, settings: Settings) -> Settings:
    """Validate often enough to meet every epoch that the study asks about."""
    training = settings.training
    asked = {*study.epochs, *(epoch for claim in study.claims for epoch in claim.epochs)}
    epochs = {in_proportion(epoch, training.epochs) for epoch in asked} - {training.epochs}
    return settings.changed(validate_every=math.gcd(training.validate_every, *epochs))


def _experiment(
    study: Study, rows: Sequence[Sequence[Chain]], data: DataSummary, overrides: dict[str, Any]
) -> Experiment:
    profile, data_name = rows[0][0][0].profile, None if data.synthetic else data.name
    content = {
        "study": study.name,
        "title": study.title,
        "profile": profile,
        "rows": [
            {
                "label": row.label,
                "description": row.description,
                "variant": row.name,
                "runs": [chain[-1].id for chain in chains],
                "columns": row.columns,
            }
            for row, chains in zip(study.rows, rows, strict=True)
        ],
        "metrics": study.metrics,
        "epochs": study.epochs,
        "claims": [claim.model_dump() for claim in study.claims],
        "notes": study.notes,
    }
    stages = {
        chain[-1].id: [(spec.kind, spec.id) for spec in chain[:-1]]
        for chains in rows
        for chain in chains
    }
    command = repeat_command(study.call, data_name, profile, len(rows[0]), overrides)
    about = {"id": name_for(content), "command": command, "data": data, "overrides": overrides}
    return Experiment.model_validate(content | about | {"stages": stages})


def _changes(settings: Settings, profile: Settings) -> dict[str, Any]:
    """Return the settings that bear on results and differ from the profile's."""
    ours, theirs = (each.flat | {"dtype": each.runtime.dtype} for each in (settings, profile))
    return {key: value for key, value in ours.items() if value != theirs[key]}
