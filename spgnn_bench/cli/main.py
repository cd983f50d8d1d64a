"""The `spgnn-bench` program: its commands, and what becomes of an error."""

import io
import os
import sys
from typing import Annotated

import typer

from spgnn_bench import __version__
from spgnn_bench.cli import data, results, training, weights
from spgnn_bench.errors import BenchError, InputError

app = typer.Typer(
    help="Train the variants of the Spiking Pulse Graph Neural Network, and report their "
    "accuracy and measured joules.",
    epilog="Example: spgnn-bench ablate --data ~/h36m",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(training.app)
app.add_typer(results.app)
app.add_typer(weights.app)
app.add_typer(data.app, name="data")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"spgnn-bench {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _require_one_folder(words: list[str]) -> None:
    """An option that is given twice would otherwise keep its last value, in silence."""
    if sum(word.partition("=")[0] == "--out" for word in words) > 1 and words[0] not in (
        "report",
        "status",
    ):
        raise InputError(f"{words[0]} takes one --out. Only report and status take several.")


def main() -> None:
    # torch's idle threads spin for milliseconds by default, which starves any other command on
    # the same cores. A short spin costs a lone command nothing. It must be set before torch loads.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")
    # Reports are UTF-8 wherever they are piped to.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _require_one_folder(sys.argv[1:])
        app(prog_name="spgnn-bench")
    except (BenchError, OSError) as error:
        from spgnn_bench.cli.display import Display

        Display().say(f"Error: {error}")
        sys.exit(error.exit_status if isinstance(error, BenchError) else 1)
