"""The commands that train nothing: they report, measure, tidy and explain."""

import gc
from typing import Annotated

import typer
from typer import Argument, Option

from spgnn_bench.cli.options import RESULTS, Device, Out, Outs, Plugins, listed
from spgnn_bench.defaults import ROUNDS, WINDOW_S
from spgnn_bench.errors import BenchError

app = typer.Typer()


@app.command(epilog="Example: spgnn-bench report --format html > report.html")
def report(
    format: Annotated[
        str,
        Option("--format", metavar="FORMAT", help="terminal, markdown, latex, csv, json or html."),
    ] = "terminal",
    out: Outs = None,
    experiment: Annotated[
        str | None,
        Option(metavar="NAME", help="Print one table, to paste: a study's name, or an id."),
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="A,B", help="Print tables with only these CSV columns.")
    ] = None,
    details: Annotated[
        bool | None,
        Option(help="Scores by joint and more. Default: not in a terminal.", show_default=False),
    ] = None,
    figures: Annotated[
        bool | None,
        Option(
            help="Draw figures into OUT/figures. Default: for html and latex.", show_default=False
        ),
    ] = None,
    layers: Annotated[bool, Option("--layers", help="Add operation counts by layer.")] = False,
) -> None:
    """Print the findings of a results folder: its tables, and a verdict on each claim."""
    from spgnn_bench import api
    from spgnn_bench.cli.display import Display, screen

    # Records and figures are millions of small objects, which the collector would keep rescanning.
    gc.set_threshold(50_000)
    text = api.report(
        out or RESULTS,
        format,
        experiment=experiment,
        columns=listed(columns),
        details=details,
        figures=figures,
        layers=layers,
        observer=Display(),
        screen=screen(),
    )
    print(text, end="")


@app.command(epilog="Example: spgnn-bench measure --batch 1 --dtype fp32")
def measure(
    out: Out = RESULTS,
    device: Device = "auto",
    batch: Annotated[
        int | None,
        Option(metavar="N", help="Clips in a batch; 1 is live video. Default: enough to be busy."),
    ] = None,
    dtype: Annotated[str, Option(metavar="FORMAT", help="auto, fp32, bf16 or fp16.")] = "auto",
    rounds: Annotated[int, Option(metavar="N", help="Rounds over all networks.")] = ROUNDS,
    window: Annotated[
        float, Option(metavar="SECONDS", help="The length of each window.")
    ] = WINDOW_S,
    compile: Annotated[bool, Option("--compile", help="Measure compiled networks.")] = False,
    plugins: Plugins = None,
) -> None:
    """Measure energy again from saved weights. It needs no data set."""
    from spgnn_bench import api
    from spgnn_bench.cli.display import Display, show
    from spgnn_bench.report.chapters import energy_chapters

    outcome = api.measure(
        out,
        device=device,
        batch=batch,
        dtype=dtype,
        rounds=rounds,
        window_s=window,
        compile=compile,
        plugins=plugins,
        observer=Display(),
    )
    show(energy_chapters(outcome.experiments))


@app.command(epilog="Example: spgnn-bench status --out results")
def status(out: Outs = None) -> None:
    """Show each experiment's runs: how far they are, or why they failed."""
    from spgnn_bench.cli.display import show
    from spgnn_bench.cli.status import status_chapter
    from spgnn_bench.store.folder import ResultsFolder

    show([status_chapter([*map(ResultsFolder, dict.fromkeys(out or [RESULTS]))])])


@app.command(epilog="Example: spgnn-bench remove 3f2a9c1e")
def remove(
    ids: Annotated[
        list[str], Argument(metavar="ID...", help="Of experiments or runs: see status.")
    ],
    out: Out = RESULTS,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove experiments or runs, and the stages that nothing else needs. It asks first."""
    from spgnn_bench.execution.removing import plan_removal
    from spgnn_bench.report.formats import printable
    from spgnn_bench.store.folder import ResultsFolder

    removal = plan_removal(ResultsFolder(out), ids)
    print(*map(printable, removal.lines()), sep="\n")
    if not yes:
        typer.confirm("Remove these for good?", abort=True)
        # Another command may have come to need some of it while we waited.
        if plan_removal(ResultsFolder(out), ids).places != removal.places:
            raise BenchError(f"{out} has changed meanwhile, so nothing was removed. Try again.")
    removal.carry_out()
    print("Removed.")


@app.command(epilog="Example: spgnn-bench variants")
def variants() -> None:
    """List the five variants."""
    from spgnn_bench.cli.display import show
    from spgnn_bench.cli.listings import variants_chapter

    show([variants_chapter()])


@app.command(epilog="Example: spgnn-bench doctor --device cuda:1")
def doctor(device: Device = "auto") -> None:
    """Check the device and its sensors, and say whether energy can be trusted here now."""
    from spgnn_bench.cli.display import show
    from spgnn_bench.cli.doctor import examine_machine

    show([examine_machine(device)])
