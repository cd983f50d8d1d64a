"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Out = Annotated[Path, Option("--out", metavar="DIR", help="The results folder.")]
Outs = Annotated[
    list[Path] | None,
    Option("--out", metavar="DIR", help="A results folder. It may be repeated. Default: results."),
]
Device = Annotated[str, Option("--device", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")]
CacheDir = Annotated[
    Path | None,
    Option(
        "--cache-dir",
        metavar="DIR",
        help="Where decoded crops are kept. Default: $SPGNN_BENCH_CACHE, or your cache folder.",
    ),
]
Profile = Annotated[
    str | None,
    Option(
        metavar="quick|fast|paper", help="Default: paper for Human3.6M, quick for all other data."
    ),
]
Plugins = Annotated[
    Path | None,
    Option(metavar="DIR", help="Where your own classes lie, if not in the current folder."),
]
RESULTS = Path("results")


def listed(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]
