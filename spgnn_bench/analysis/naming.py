"""What an experiment is called, and how it is told from others of its study."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from spgnn_bench.analysis.results import Results
from spgnn_bench.config.studies import load_study
from spgnn_bench.config.variants import built_in
from spgnn_bench.store.records import Experiment

MAX_NAMED_ROWS = 5


def is_reproduction(experiment: Experiment) -> bool:
    """It takes one of our own studies, unchanged, and trained on all of Human3.6M."""
    ours = experiment.study in built_in("studies") and not experiment.own
    if experiment.study in ("ablation", "ratio-sweep"):
        ours &= {row.variant for row in experiment.rows} <= {*built_in("variants")}
    unchanged = ours and experiment.overrides.keys() <= {"dtype", "train_on_val"}
    return experiment.data.whole_human36m and experiment.profile == "paper" and unchanged


def title_of(experiment: Experiment) -> str:
    """A table is one of the paper's only with the paper's rows, data and settings."""
    if experiment.own:
        return experiment.title
    labels = [row.label for row in experiment.rows]
    if experiment.study == "ablation" and labels != [x.label for x in load_study("ablation").rows]:
        return ", ".join(labels) if len(labels) <= MAX_NAMED_ROWS else f"{len(labels)} variants"
    if is_reproduction(experiment):
        return experiment.title
    return re.sub(r" \(the paper's Table \d\)$", "", experiment.title)


def date_of(experiment: Experiment) -> str:
    return f"{experiment.created.astimezone():%Y-%m-%d %H:%M}"


def _facts(results: Results) -> dict[str, Any]:
    experiment, runs = results.experiment, results.runs
    facts: dict[str, Any] = {"data": experiment.data.name, "profile": experiment.profile}
    facts |= {"seeds": results.seeds, "rows": len(experiment.rows), **experiment.overrides}
    for run in runs[:1]:
        facts |= {"device": run.device_type, "number format": run.number_format}
    return facts | {"folder": results.folder.root.name}


def distinctions(all_results: Sequence[Results]) -> dict[str, str]:
    """Say, by id, how each experiment differs from the others of its study, if there are any."""
    by_study = defaultdict(list)
    for results in all_results:
        by_study[results.experiment.study].append(results)
    told = {}
    for group in (group for group in by_study.values() if len(group) > 1):
        facts = [_facts(results) for results in group]
        keys = dict.fromkeys(key for own in facts for key in own)
        differing = [key for key in keys if len({str(own.get(key)) for own in facts}) > 1]
        for results, own in zip(group, facts, strict=True):
            parts = [f"{key}={own[key]}" for key in differing if key in own]
            if not parts and differing:
                parts = ["default settings"]
            if facts.count(own) > 1:
                parts.append(_hidden_difference(results, group))
            told[results.experiment.id] = f"{date_of(results.experiment)}; {', '.join(parts)}"
    return told


def _hidden_difference(results: Results, group: Sequence[Results]) -> str:
    """Name what differs between experiments whose commands look the same."""
    kinds: dict[str, Callable[[Results], object]] = {
        "its data's content": lambda each: each.experiment.data.fingerprint,
        "its rows": lambda each: [row.label for row in each.experiment.rows],
        "its own code": lambda each: [run.plugins for run in each.runs],
        "its rows' settings": lambda each: [run.settings for run in each.runs],
    }
    differing = (name for name, of in kinds.items() if any(of(x) != of(results) for x in group))
    return f"differs in {next(differing, 'its claims, notes or files')}"
