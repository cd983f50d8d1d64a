"""Finding the pictures that a label file names, wherever its tool has put them."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from spgnn_bench.data.readers.source import Source
from spgnn_bench.data.readers.split_names import split_among
from spgnn_bench.errors import InputError
from spgnn_bench.paths import check_readable

PICTURES_TRIED, PICTURES_PROBED = 20, 3
MAX_FOLDERS = 2000


def locate_pictures(source: Source, file: Path, names: Sequence[str]) -> Callable[[str], str]:
    """Return a function from a picture's name in `file` to its path within the data."""
    tried = [_tail(name, 0) for name in names[:: len(names) // PICTURES_TRIED + 1]]
    candidates = _usual_folders(source, file)
    usual = list(filter(os.path.isdir, candidates))
    folder, cut = max(usual, key=lambda folder: _count(folder, tried)), 0
    if tried and not _count(folder, tried):
        # A name may start with folders of the machine that it was exported on. Within the data,
        # its last folder stays, since every video may have a 000001.jpg.
        foreign = bool(re.match(r"/|[A-Za-z]:|\.\./", tried[0]))
        for depth in range(max(tried[0].count("/") + foreign, 1)):
            if found := _search(source, file, usual, [_tail(name, depth) for name in tried]):
                if len({_tail(name, depth) for name in names}) == len(set(names)):
                    folder, cut = found, depth
                break
    if not _count(folder, [_tail(name, cut) for name in tried]):
        _check_searchable(candidates, tried)
    prefix = f"{source.relative(folder)}/".removeprefix("./")
    return lambda name: path if (path := _tail(name, cut)).startswith("/") else prefix + path


def _tail(name: str, cut: int) -> str:
    return name.replace("\\", "/").split("/", cut)[-1]


def _check_searchable(directories: Sequence[Path], names: Sequence[str]) -> None:
    """Raise if the images were not found because one of `directories` is unreadable."""
    for directory in directories:
        for name in names:
            check_readable(directory / name)


def _count(folder: Path, names: Sequence[str]) -> int:
    """Count the images found. An unreadable neighbouring directory is not an error here."""
    return sum(os.path.isfile(os.path.join(folder, name)) for name in names)


def _usual_folders(source: Source, file: Path) -> list[Path]:
    stem = file.stem
    tags = [stem.removeprefix("person_keypoints_"), stem.rpartition("_")[2], source.split_of(file)]
    places = [f"{top}{tag}" for tag in tags if tag for top in ("images/", "")]
    places += ["images", "images/default", ""]
    folders = (home / place for home in file.parents[:3] for place in places)
    return list(folders)


def _search(source: Source, file: Path, usual: list[Path], names: list[str]) -> Path | None:
    """Look in the usual folders, in those of the file's own split, and in those of none."""
    probes = names[:: len(names) // PICTURES_PROBED + 1]
    if found := next((folder for folder in usual if _count(folder, probes)), None):
        return found
    split = source.split_of(file)
    holders = {
        os.path.realpath(folder): folder
        for folder in source.folders[:MAX_FOLDERS]
        if _count(folder, probes)
    }
    own, others = [], []
    for folder in holders.values():
        splits = set(map(split_among, source.relative(folder).split("/"))) - {None}
        # Another split's pictures may have the very same names.
        if split in splits:
            own.append(folder)
        elif not (split and splits):
            others.append(folder)
    if len(rivals := own or others) > 1:
        raise InputError(
            f"The pictures of {file} could be those in {rivals[0]} or in {rivals[1]}. "
            "Move the right ones into a folder `images` beside it."
        )
    return next(iter(rivals), None)
