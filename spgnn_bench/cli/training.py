"""The commands that train: `ablate`, `ratio-sweep`, `sweep` and `study`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from spgnn_bench.cli.options import RESULTS, CacheDir, Out, Profile, listed
from spgnn_bench.errors import BenchError, InputError

if TYPE_CHECKING:
    from spgnn_bench.config.studies import Study

app = typer.Typer()


@dataclass(kw_only=True)
class RunFlags:
    data: Annotated[
        str | None,
        Option(
            metavar="PATH", help="A data folder or label file. Default: the built-in mannequin."
        ),
    ] = None
    profile: Profile = None
    seeds: Annotated[
        int | None, Option(metavar="N", help="Seeds for each row. Default: 1 (quick), else 3.")
    ] = None
    epochs: Annotated[int | None, Option(metavar="N", help="Default: 7 (fast), else 70.")] = None
    device: Annotated[
        str,
        Option("--device", metavar="DEVICE", help="auto, cpu, cuda, cuda:N, cuda:0,1,2 or all."),
    ] = "auto"
    out: Out = RESULTS
    cache_dir: CacheDir = None
    set: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Change a setting for all rows (docs/settings.md)."),
    ] = None
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would run, and for how long. Writes nothing.")
    ] = False
    slurm: Annotated[bool, Option("--slurm", help="Submit the runs to SLURM, and return.")] = False
    partition: Annotated[str | None, Option(metavar="NAME", help="SLURM partition.")] = None
    account: Annotated[str | None, Option(metavar="NAME", help="SLURM account.")] = None
    time: Annotated[
        str | None, Option(metavar="LIMIT", help="SLURM time limit of each job. Default: 4:00:00.")
    ] = None
    gpus: Annotated[
        str | None,
        Option(
            metavar="[TYPE:]N", help="SLURM GPU of each job: 1 (default), a100:1, or 0 for none."
        ),
    ] = None
    cpus: Annotated[int | None, Option(metavar="N", help="SLURM cores of each job.")] = None
    memory: Annotated[str | None, Option(metavar="SIZE", help="SLURM memory of each job.")] = None


def with_run_flags(choose: "Callable[..., list[Study]]") -> Callable[..., None]:
    """Make a command of a function that chooses studies, by giving it the run options."""

    @functools.wraps(choose)
    def command(**given: Any) -> None:
        flags = RunFlags(**{field.name: given.pop(field.name) for field in fields(RunFlags)})
        if studies := choose(**given):
            _run(studies, flags)

    own = inspect.signature(choose).parameters.values()
    parameters = [*own, *inspect.signature(RunFlags).parameters.values()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _run(studies: "list[Study]", flags: RunFlags) -> None:
    from spgnn_bench import api
    from spgnn_bench.cli.display import Display, show
    from spgnn_bench.config import parse_assignments
    from spgnn_bench.report import chapters

    cluster = {
        name: value
        for name in ("partition", "account", "time", "gpus", "cpus", "memory")
        if (value := getattr(flags, name)) is not None
    }
    if cluster and not flags.slurm:
        raise InputError(f"--{next(iter(cluster))} is for a cluster. Add --slurm, or leave it out.")
    slurm = api.SlurmOptions(**cluster) if flags.slurm else None
    options = api.RunOptions(
        data=flags.data,
        profile=flags.profile,
        seeds=flags.seeds,
        epochs=flags.epochs,
        device=flags.device,
        out=flags.out,
        cache_dir=flags.cache_dir,
        settings=parse_assignments(flags.set or []),
    )
    display = Display()
    if flags.dry_run:
        show([api.dry_run(studies, options, display, slurm)])
        return
    outcome = (
        api.submit(studies, options, slurm, display)
        if slurm
        else api.run(studies, options, display)
    )
    if outcome is None:
        display.say("Follow it with `spgnn-bench status`. Then repeat this command for the tables.")
        return
    display.say("")
    show(chapters.outcome_chapters(outcome.experiments))
    if outcome.failures:
        raise BenchError(f"Some runs failed. {'. '.join(outcome.failures)}.")


@app.command(epilog="Example: spgnn-bench ablate --data ~/h36m --seeds 5")
@with_run_flags
def ablate(
    variants: Annotated[
        str | None,
        Option(metavar="A,B", help="Names, or TOML files of your own. Default: all five."),
    ] = None,
) -> "list[Study]":
    """Train the paper's five variants and print its Table 4."""
    from spgnn_bench import api

    return api.ablation(None if variants is None else listed(variants))


@app.command(epilog="Example: spgnn-bench ratio-sweep 4:7..7:4")
@with_run_flags
def ratio_sweep(
    ratios: Annotated[
        str, Argument(help="Like 5:6, 1:10,6:5 or 4:7..7:4. The parts sum to 11.")
    ] = "4:7..7:4",
    variant: Annotated[str, Option(metavar="NAME", help="A name, or a TOML file.")] = "full",
) -> "list[Study]":
    """Train a variant with each ratio of dilated to undilated layers."""
    from spgnn_bench import api

    return api.ratio_sweep(ratios, variant)


@app.command(epilog="Example: spgnn-bench sweep tau_m=1.5,2,4 --seeds 5")
@with_run_flags
def sweep(
    grid: Annotated[
        list[str], Argument(metavar="KEY=A,B,C...", help="Settings, with their values.")
    ],
    variant: Annotated[str, Option(metavar="NAME", help="A name, or a TOML file.")] = "full",
) -> "list[Study]":
    """Train a variant with every combination of some settings' values."""
    from spgnn_bench import api
    from spgnn_bench.config.grids import parse_grid

    return api.sweep(parse_grid(grid), variant)


@app.command(epilog="Example: spgnn-bench study controls --seeds 5")
@with_run_flags
def study(
    name: Annotated[
        str | None, Argument(help="A study's name, all, or a TOML file. Leave out to list them.")
    ] = None,
) -> "list[Study]":
    """Run the paper's other experiments, or one of your own."""
    from spgnn_bench import api
    from spgnn_bench.cli.display import show
    from spgnn_bench.cli.listings import studies_chapter

    if name is None:
        show([studies_chapter()])
        return []
    return api.studies(name)
