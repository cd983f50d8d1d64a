"""What the commands and notebooks call. docs/extending.md describes it.

Heavy libraries are imported inside the functions that need them, so that a report needs no torch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spgnn_bench.analysis.results import Results, gather, load_all
from spgnn_bench.config import resolve
from spgnn_bench.config.studies import Study, load_study, ratio_study, sweep_study
from spgnn_bench.config.variants import built_in, load_variant
from spgnn_bench.defaults import ROUNDS, WINDOW_S
from spgnn_bench.errors import BenchError, InputError
from spgnn_bench.observer import Observer
from spgnn_bench.paths import is_present
from spgnn_bench.planning.options import RunOptions, SlurmOptions
from spgnn_bench.report import flat
from spgnn_bench.report.build import Wanted, build_report
from spgnn_bench.report.document import Chapter
from spgnn_bench.report.formats.terminal import PIPE, Screen
from spgnn_bench.store.folder import ResultsFolder
from spgnn_bench.store.records import Experiment

if TYPE_CHECKING:
    import pandas
    import torch

__all__ = [
    "BenchError", "InputError", "Observer", "Outcome", "RunOptions", "SlurmOptions",
    "ablation", "dry_run", "evaluate", "export", "load_network", "measure", "measure_callable",
    "predict", "ratio_sweep", "report", "results", "run", "run_study", "studies", "submit", "sweep",
]  # fmt: skip

SILENT = Observer()


@dataclass(frozen=True)
class Outcome:
    """The experiments of one call, joined to their runs."""

    experiments: list[Results]

    @property
    def failures(self) -> list[str]:
        """Each failed run, with its cause and remedy."""
        return list(
            dict.fromkeys(
                f"{row.row.label}, seed {seed}: {cause}"
                for results in self.experiments
                for row in results.rows
                for seed, cause in row.failures.items()
            )
        )

    def frame(self) -> pandas.DataFrame:
        """Return a row for each variant, with the columns of the CSV files."""
        import pandas

        return pandas.DataFrame(flat.flat_rows(self.experiments))


def ablation(variants: Sequence[str] | None = None) -> list[Study]:
    """Return the paper's ablation, or the same on other variants: names, or TOML files."""
    study = load_study("ablation")
    if variants is None:
        return [study.with_rows(study.rows, ["ablate"])]
    call = ["ablate", "--variants", ",".join(Path(name).name for name in variants)]
    return [study.with_rows([load_variant(name) for name in variants], call)]


def ratio_sweep(ratios: str = "4:7..7:4", variant: str = "full") -> list[Study]:
    """Return a row of `variant` for each ratio of dilated to undilated layers."""
    return [ratio_study(ratios, variant)]


def sweep(grid: Mapping[str, Sequence[Any]], variant: str = "full") -> list[Study]:
    """Return a row for each combination of these settings' values."""
    return [sweep_study(grid, variant)]


def studies(name: str | Path) -> list[Study]:
    """Return a built-in study, the one in a TOML file, or `all` that download nothing."""
    named: dict[str, Callable[[], list[Study]]] = {"ablation": ablation, "ratio-sweep": ratio_sweep}
    names = built_in("studies") if name == "all" else [str(name)]
    found = [named[one]()[0] if one in named else load_study(one) for one in names]
    return [study for study in found if not (name == "all" and study.downloads)]


def _conclude(
    folder: ResultsFolder,
    experiments: Sequence[Experiment],
    wanted: Sequence[Study],
    observer: Observer,
) -> Outcome:
    outcome = Outcome(gather(folder, experiments))
    names = ", ".join(flat.write_csv(folder, found).name for found in outcome.experiments)
    observer.say(f"Wrote {names} in {folder.root}")
    for study, found in zip(wanted, outcome.experiments, strict=False):
        if study.picture and found.runs:
            from spgnn_bench.report.figures import draw_one

            draw_one(study.picture, found, observer)
    return outcome


def run(wanted: Sequence[Study], options: RunOptions, observer: Observer = SILENT) -> Outcome:
    """Train whatever the studies lack, measure it, and write their CSV files."""
    from spgnn_bench.execution.local import carry_out
    from spgnn_bench.execution.locks import holding_card
    from spgnn_bench.execution.preparing import announce_paper_estimate, prepare
    from spgnn_bench.runtime.device import card_uuid

    plan, devices = prepare(wanted, options, observer)
    # The GPU is held throughout, since even an idle context of ours would show as sharing.
    with holding_card(card_uuid(devices[0]), observer):
        if observer is not SILENT:
            announce_paper_estimate(plan, wanted, options, devices, observer)
        carry_out(plan, devices, observer)
    return _conclude(plan.folder, plan.experiments, wanted, observer)


def evaluate(
    variants: Sequence[str] | None = None,
    predictions: Sequence[Path | str] = (),
    *,
    plugins: Path | str | None = None,
    observer: Observer = SILENT,
    **options: Any,
) -> Outcome:
    """Score trained rows, or another tool's predictions. `options` are those of `RunOptions`."""
    from spgnn_bench.execution.evaluating import evaluate_all

    given, files = RunOptions(**options), [*map(Path, predictions)]
    experiment = evaluate_all(given, variants, files, _path(plugins), observer)
    return _conclude(ResultsFolder(given.out), [experiment], [], observer)


def export(
    variant: Path | str,
    save: Path | str,
    format: str = "onnx",
    out: Path | str = "results",
    *,
    plugins: Path | str | None = None,
    observer: Observer = SILENT,
) -> None:
    from spgnn_bench.export import export_weights

    folder = ResultsFolder(out)
    export_weights(
        folder, str(variant), format, Path(save).expanduser(), _path(plugins), observer.say
    )


def _path(given: Path | str | None) -> Path | None:
    return Path(given).expanduser() if given else None


def dry_run(
    wanted: Sequence[Study],
    options: RunOptions,
    observer: Observer = SILENT,
    slurm: SlurmOptions | None = None,
) -> Chapter:
    from spgnn_bench.execution import dry_run
    from spgnn_bench.execution.preparing import prepare

    plan, devices = prepare(wanted, options, observer, slurm, can_download=False)
    return dry_run.dry_run(plan, devices, observer)


def submit(
    wanted: Sequence[Study], options: RunOptions, slurm: SlurmOptions, observer: Observer = SILENT
) -> Outcome | None:
    """Send the unfinished runs to SLURM. Once there are none, return the outcome instead."""
    from spgnn_bench.execution import slurm as cluster
    from spgnn_bench.execution.preparing import begin, prepare

    cluster.require_slurm()
    plan, _ = prepare(wanted, options, observer, slurm)
    if plan.pending():
        cluster.submit(plan, slurm, observer)
        return None
    begin(plan, [])
    outcome = _conclude(plan.folder, plan.experiments, wanted, observer)
    if not all(results.measurement for results in outcome.experiments):
        observer.say("For joules, run `spgnn-bench measure` on a node with a GPU, as under srun.")
    return outcome


def run_study(name: str | Path, observer: Observer = SILENT, **options: Any) -> pandas.DataFrame:
    """Run a study by name, with the fields of `RunOptions`. A failed run raises `BenchError`."""
    outcome = run(studies(name), RunOptions(**options), observer)
    if outcome.failures:
        raise BenchError(f"Failed: {'; '.join(outcome.failures)}. The other runs are kept.")
    return outcome.frame()


def _folders(out: Path | str | Sequence[Path | str]) -> list[ResultsFolder]:
    paths = [out] if isinstance(out, Path | str) else out
    return [*map(ResultsFolder, dict.fromkeys(map(Path, paths)))]


def results(out: Path | str | Sequence[Path | str] = "results") -> pandas.DataFrame:
    """Return every experiment in one or more results folders, a row for each variant."""
    return Outcome(load_all(_folders(out), SILENT)).frame()


def report(
    out: Path | str | Sequence[Path | str] = "results",
    format: str = "markdown",
    *,
    experiment: str | None = None,
    columns: Sequence[str] = (),
    details: bool | None = None,
    figures: bool | None = None,
    layers: bool = False,
    observer: Observer = SILENT,
    screen: Screen = PIPE,
) -> str:
    """Return the report on one or more folders. `experiment` or `columns` gives tables alone."""
    wanted = Wanted(
        experiment=experiment, columns=columns, details=details, figures=figures, layers=layers
    )
    return build_report(_folders(out), format, wanted, observer, screen)


def measure(
    out: Path | str = "results",
    *,
    device: str = "auto",
    batch: int | None = None,
    dtype: str = "auto",
    rounds: int = ROUNDS,
    window_s: float = WINDOW_S,
    compile: bool = False,
    plugins: Path | str | None = None,
    observer: Observer = SILENT,
) -> Outcome:
    """Measure every table of a results folder again, and return them under the new readings."""
    from spgnn_bench.execution.measuring import measure_folder

    folder = ResultsFolder(out)
    protocol = {"energy_rounds": rounds, "energy_window_s": window_s, "dtype": dtype}
    chosen = protocol | {"compile": "on" if compile else "off"}
    runtime = resolve("quick", chosen).runtime
    measured = measure_folder(folder, device, batch, runtime, _path(plugins), observer)
    flat.refresh_csvs(folder, gather(folder, folder.experiments()))
    return Outcome(measured)


def measure_callable(
    call: Callable[[], object],
    frames: int = 1,
    *,
    device: str = "auto",
    rounds: int = ROUNDS,
    window_s: float = WINDOW_S,
) -> dict[str, Any]:
    """Measure any callable by our protocol. `frames` is how many one call processes."""
    from spgnn_bench.execution.measuring import measure_call

    runtime = resolve("quick", {"energy_rounds": rounds, "energy_window_s": window_s}).runtime
    return measure_call(call, frames, device, runtime)


def load_network(
    variant: Path | str = "full",
    out: Path | str = "results",
    *,
    seed: int | None = None,
    dtype: str | None = None,
    device: str = "cpu",
    plugins: Path | str | None = None,
    observer: Observer = SILENT,
) -> torch.nn.Module:
    """Return a trained network, ready for inference, by a row's name or a run's id or folder."""
    from spgnn_bench.predict.trained import load_trained

    folder = ResultsFolder(out)
    trained = load_trained(folder, str(variant), device, _path(plugins), seed, dtype)
    observer.say(trained.about)
    return trained.predictor.network


def predict(
    source: Path | str,
    variants: Sequence[str] | str = "full",
    out: Path | str = "results",
    *,
    boxes: Path | str | None = None,
    save: Path | str = "predictions",
    device: str = "auto",
    plugins: Path | str | None = None,
    observer: Observer = SILENT,
) -> list[Path]:
    """Find poses in a video, a folder of frames or a picture. Return the files written."""
    from spgnn_bench.execution.locks import holding_card
    from spgnn_bench.predict.pipeline import predict_poses
    from spgnn_bench.predict.trained import load_trained
    from spgnn_bench.runtime.choosing import knowledge
    from spgnn_bench.runtime.device import card_uuid, choose_device

    folder, plugin_folder = ResultsFolder(out), _path(plugins)
    names = [variants] if isinstance(variants, str) else variants
    labels = {row.label for experiment in folder.experiments() for row in experiment.rows}
    if isinstance(variants, str) and variants not in labels and not is_present(Path(variants)):
        names = variants.split(",")
    with holding_card(card_uuid(choose_device(device)), observer):
        models = [
            load_trained(folder, name.strip(), device, plugin_folder)
            for name in dict.fromkeys(names)
        ]
        for model in models:
            observer.say(f"{model.about}. {knowledge(model.run)}")
        return predict_poses(
            Path(source).expanduser(), models, _path(boxes), Path(save).expanduser(), observer
        )
