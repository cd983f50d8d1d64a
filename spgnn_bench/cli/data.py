"""The `data` commands: looking at a data set before training on it."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from spgnn_bench.cli.options import CacheDir, Profile
from spgnn_bench.errors import InputError

app = typer.Typer(
    help="Check, print and preview a data set, and manage the crop cache.",
    epilog="Example: spgnn-bench data check ~/h36m",
    no_args_is_help=True,
)
DataPath = Annotated[Path, Argument(help="A data folder, or one label file.")]
Fold = Annotated[
    str, Option(metavar="NAME", help="Which of several official splits. Default: the first.")
]


@app.command(epilog="Example: spgnn-bench data labels ~/recordings > labels.csv")
def labels(path: DataPath, fold: Fold = "") -> None:
    """Print the labels as they are read, in our own CSV form."""
    from spgnn_bench.cli.display import Display
    from spgnn_bench.config import DataConfig
    from spgnn_bench.data.anatomy import doubts_about
    from spgnn_bench.data.labels import write_labels
    from spgnn_bench.data.readers import read_dataset

    dataset = read_dataset(path, DataConfig(fold=fold), alone=True)
    doubts = (f"{doubt.finding}. {doubt.remedy}." for doubt in doubts_about(dataset))
    for note in (*dataset.notes, *doubts):
        Display().say(note)
    write_labels(dataset, sys.stdout)


@app.command(epilog="Example: spgnn-bench data check ~/h36m")
def check(
    path: DataPath,
    profile: Profile = None,
    cache_dir: CacheDir = None,
    decode: Annotated[bool, Option(help="Decode every video and picture, to find damage.")] = True,
    fold: Fold = "",
    overrule: Annotated[
        str, Option(metavar="A,B", help="Checks that are wrong about this data, such as twins.")
    ] = "",
) -> None:
    """Describe a data set, and look for faults that would ruin a study. Exits 2 if it finds any."""
    from spgnn_bench.cli.data_screens import check_chapter
    from spgnn_bench.cli.display import Display, show
    from spgnn_bench.config import DataConfig, default_profile, resolve
    from spgnn_bench.data.check import inspect
    from spgnn_bench.data.readers import read_dataset
    from spgnn_bench.planning.options import cache_folder

    dataset = read_dataset(path, DataConfig(fold=fold, overrule=overrule))
    profile = profile or default_profile(dataset.human36m)
    config = resolve(profile, {"overrule": overrule}).data
    inspection = inspect(dataset, config, Display(), decode)
    show([check_chapter(inspection, profile, cache_folder(cache_dir))])
    if count := len(inspection.faults):
        raise InputError(
            f"{path} has {count:,} fault{'s' * (count > 1)}. Correct what is listed above."
        )


@app.command(epilog="Example: spgnn-bench data preview ~/recordings --save sheet.png")
def preview(
    path: DataPath,
    save: Annotated[Path | None, Option(metavar="FILE.png", help="Default: preview.png.")] = None,
    fold: Fold = "",
) -> None:
    """Save a contact sheet with the labelled skeletons drawn: left in blue, right in orange."""
    from spgnn_bench.config import DataConfig
    from spgnn_bench.data.preview import contact_sheet
    from spgnn_bench.data.readers import read_dataset
    from spgnn_bench.files import write_atomically

    if save is None and Path.cwd().is_relative_to(path.resolve()):
        raise InputError("preview.png would land in the data folder. Name a file with --save.")
    save = save or Path("preview.png")
    if save.suffix.lower() != ".png":
        raise InputError(
            f"The preview is a PNG, and cannot be saved as {save}. End the name in .png."
        )
    sheet = contact_sheet(read_dataset(path, DataConfig(fold=fold), alone=True))
    try:
        write_atomically(save, sheet)
    except OSError as error:
        raise InputError(f"Cannot write {save}: {error.strerror}. Name another file.") from error
    print(save)


@app.command(epilog="Example: spgnn-bench data cache --clear")
def cache(
    cache_dir: CacheDir = None,
    clear: Annotated[
        bool, Option("--clear", help="Delete them. They are rebuilt on need.")
    ] = False,
) -> None:
    """Show the caches of decoded crops, or clear them."""
    from spgnn_bench.cli.data_screens import cache_chapter
    from spgnn_bench.cli.display import Display, show
    from spgnn_bench.data.cache import clear_cache, list_caches
    from spgnn_bench.planning.options import cache_folder

    root = cache_folder(cache_dir)
    for folder, name, _ in list(list_caches(root)) if clear else ():
        gone = clear_cache(folder)
        Display().say(
            f"Cleared the cache of {name}." if gone else f"Kept {name}: it is being built."
        )
    show([cache_chapter(root)])
