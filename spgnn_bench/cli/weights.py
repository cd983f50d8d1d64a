"""The commands that put trained weights to use: `evaluate`, `predict` and `export`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from spgnn_bench.cli.options import RESULTS, CacheDir, Device, Out, Plugins, Profile, listed

app = typer.Typer()


@app.command(epilog="Example: spgnn-bench evaluate --data ~/other --variants tdc,full")
def evaluate(
    data: Annotated[str, Option(metavar="PATH", help="The data whose test split is scored.")],
    variants: Annotated[
        str | None,
        Option(metavar="A,B", help="Rows' names, or runs' ids or folders. Default: the last rows."),
    ] = None,
    predictions: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="Another tool's joints: CSV, a folder of those, or COCO results."
        ),
    ] = None,
    out: Out = RESULTS,
    profile: Profile = None,
    set: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="fold, overrule or max_frames.")
    ] = None,
    device: Device = "auto",
    cache_dir: CacheDir = None,
    plugins: Plugins = None,
) -> None:
    """Score trained rows on other data, or another tool's predictions. Nothing is trained."""
    from spgnn_bench import api
    from spgnn_bench.cli.display import Display, show
    from spgnn_bench.config import parse_assignments
    from spgnn_bench.report.chapters import outcome_chapters

    outcome = api.evaluate(
        listed(variants) or None, predictions or (), data=data, out=out, profile=profile,
        settings=parse_assignments(set or []), device=device, cache_dir=cache_dir, plugins=plugins,
        observer=Display(),
    )  # fmt: skip
    show(outcome_chapters(outcome.experiments))


@app.command(epilog="Example: spgnn-bench predict walk.mp4 --variant tdc,full")
def predict(
    video: Annotated[Path, Argument(help="A video, a folder of frames, or a picture.")],
    variant: Annotated[
        str,
        Option(
            metavar="A,B",
            help="A row's name, or a run's id or folder. Several are drawn side by side.",
        ),
    ] = "full",
    out: Out = RESULTS,
    boxes: Annotated[
        Path | None,
        Option(
            metavar="CSV", help="frame, x, y, width, height [, person]. Default: find the person."
        ),
    ] = None,
    save: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("predictions"),
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """Draw a trained variant's skeletons on your video, and save the joints as CSV."""
    from spgnn_bench import api
    from spgnn_bench.cli.display import Display

    written = api.predict(
        video,
        variant,
        out,
        boxes=boxes,
        save=save,
        device=device,
        plugins=plugins,
        observer=Display(),
    )
    print(*written, sep="\n")


@app.command(epilog="Example: spgnn-bench export full --format onnx --save full.onnx")
def export(
    variant: Annotated[str, Argument(help="A row's name, or a run's id or folder.")],
    save: Annotated[Path, Option(metavar="FILE", help="Where to write.")],
    format: Annotated[
        str, Option("--format", metavar="onnx|nir", help="nir is for a spiking trunk.")
    ] = "onnx",
    out: Out = RESULTS,
    plugins: Plugins = None,
) -> None:
    """Write a trained network for other tools."""
    from spgnn_bench import api
    from spgnn_bench.cli.display import Display

    api.export(variant, save, format, out, plugins=plugins, observer=Display())
    print(save)
