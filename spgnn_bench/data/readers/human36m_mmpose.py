"""Human3.6M as mmpose leaves it: npz files, or COCO-style JSON, beside `images/`."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spgnn_bench.data.clips import Clip, Dataset
from spgnn_bench.data.readers.human36m_facts import JOINTS_17, Recording, assemble
from spgnn_bench.data.readers.joint_names import plain, to_skeleton
from spgnn_bench.data.readers.source import MAX_LABEL_BYTES, Source, reading
from spgnn_bench.paths import is_directory
from spgnn_bench.skeleton import Floats

# The converter calls the right leg the left. So this list is recognised, and read by position.
_JSON_NAMES = [
    "rootpelvis", "lefthip", "leftknee", "leftfoot", "righthip", "rightknee", "rightfoot",
    "spine", "thorax", "neckbase", "head",
]  # fmt: skip
_PICTURE = re.compile(r"(?:.*[/\\])?((S\d+)_(.+\.\d{8}))_(\d+)\.\w+")


def array_names(file: Path) -> set[str]:
    """List an npz file without loading, let alone unpickling, anything."""
    try:
        with zipfile.ZipFile(file) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    except zipfile.BadZipFile:
        return set()


def is_mmpose_json(names: Sequence[str]) -> bool:
    return len(names) == len(JOINTS_17) and [*map(plain, names[: len(_JSON_NAMES)])] == _JSON_NAMES


def _is_human36m(file: Path) -> bool:
    """mmpose saves other data sets in the same form, with other joints."""
    if file.name.startswith("h36m_t") or not {"imgname", "part"} <= array_names(file):
        return file.name.startswith("h36m_t")
    with _arrays(file) as arrays:
        return any(_PICTURE.fullmatch(name) for name in arrays["imgname"][:1].astype(str))


@contextmanager
def _arrays(file: Path) -> Iterator[Any]:
    with reading(file, "mmpose's Human3.6M labels"), np.load(file, allow_pickle=False) as arrays:
        if max(entry.file_size for entry in arrays.zip.infolist()) > MAX_LABEL_BYTES:
            raise ValueError(f"it unpacks to over {MAX_LABEL_BYTES / 1e9:.0f} GB")
        yield arrays


def read(source: Source) -> Dataset | None:
    files = [file for file in source.with_suffix(".npz") if _is_human36m(file)]
    if not files:
        return None
    # fps10 holds the very frames that would be picked from fps50.
    files = [file for file in files if file.parent.name == "fps10"] or files
    clips: list[tuple[Recording, Clip]] = []
    for file in files:
        with _arrays(file) as arrays:
            points_NK3 = arrays["part"].astype(np.float32)
            points_NK3[(points_NK3[..., 2:] <= 0).any(axis=-1)] = np.nan
            keypoints_NJ2 = to_skeleton(points_NK3[..., :2], JOINTS_17)
            clips += clips_of(source, file, arrays["imgname"].astype(str).tolist(), keypoints_NJ2)
    return assemble(source.name, "mmpose npz", clips)


def clips_of(
    source: Source, file: Path, pictures: Sequence[str], keypoints_NJ2: Floats
) -> Iterator[tuple[Recording, Clip]]:
    """Gather rows into clips by names like `S1_Directions_1.54138969_000001.jpg`."""
    home = next(
        (folder for folder in file.parents[:3] if is_directory(folder / "images")), source.root
    )
    images = source.relative(home / "images")
    takes: dict[tuple[str, str, str], list[tuple[int, int]]] = defaultdict(list)
    for row, picture in enumerate(pictures):
        if not (parts := _PICTURE.fullmatch(picture)):
            raise ValueError(f"'{picture}' is not the name of a Human3.6M frame")
        takes[parts[1], parts[2], parts[3]].append((row, int(parts[4]) - 1))
    for (folder, subject, stem), entries in takes.items():
        if recording := Recording.from_stem(subject, stem):
            rows, frames_N = np.array(entries).T
            names = [pictures[row][pictures[row].rindex(folder) :] for row in rows]
            place = f"{images}/{subject}/{folder}"
            files = [f"{place}/{name}" for name in names]
            yield recording.of_pictures(source.root, files, frames_N, keypoints_NJ2[rows])
