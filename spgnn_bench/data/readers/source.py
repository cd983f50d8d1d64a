"""The folder or label file that the user named, listed once for all readers."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from spgnn_bench.data.clips import Clip, Split, some_of
from spgnn_bench.data.media import Pictures
from spgnn_bench.data.readers.joint_names import match_joint, read_joint_map
from spgnn_bench.data.readers.split_names import fold_among, split_among, split_named
from spgnn_bench.errors import InputError, unknown
from spgnn_bench.paths import SYSTEM_PREFIXES, check_readable, is_file, is_present, list_directory
from spgnn_bench.skeleton import JOINTS, Floats

MAX_LABEL_BYTES = 2 * 10**9
MAX_DEPTH = 6
JOINT_MAP = "joints.toml"
PICTURE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
YAML_SUFFIXES = (".yaml", ".yml")
_LABEL_LIKE = (
    ".json", ".jsonl", ".csv", ".tsv", ".txt", ".xml", ".mat", ".npz", ".npy", ".h5", ".hdf5",
    ".pkl", ".pickle", ".cdf", ".xlsx", ".xls", ".ods", ".slp", ".parquet",
)  # fmt: skip
_PAPERWORK = ("readme", "license", "licence", "copying", "citation", "notes", "classes")
_FIRST_FRAME = np.zeros(1, np.int64)


@dataclass
class Source:
    root: Path
    files: list[Path]
    """Every file under the folder but the pictures, in order; or the file that was named."""
    single_file: bool
    fold: str = ""
    """The fold that the user asked for."""
    folds: Sequence[str] = ()
    """Those that the data was found to have."""
    used: set[Path] = field(default_factory=set)
    """The files that have been read, or that a note already names."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def at(cls, path: Path, fold: str = "", alone: bool = False) -> Self:
        # Not resolved: a link's own name may be what tells the subject or the split.
        full = Path(os.path.abspath(path.expanduser()))
        if is_file(full):
            source = cls(full.parent, [full], True, fold)
            if others := [] if alone else _other_splits(full):
                source.files += others
                names = " and ".join(file.name for file in others)
                source.notes.append(f"Also read {names}, for the other splits.")
            return source
        if not is_present(full):
            raise InputError(f"{path} does not exist. Give a data folder or a label file.")
        if not os.listdir(full):
            raise InputError(f"{path} is empty. Put videos and their labels in it.")
        files, folders = _list(full, MAX_DEPTH, (os.path.realpath(full),))
        source = cls(full, sorted(files), False, fold)
        source.folders = sorted(folders)
        source._keep_one_fold()
        return source

    @cached_property
    def folders(self) -> list[Path]:
        """The folders of the data. For one label file: those around the folder that it is in."""
        found = []
        for pattern in ("*/", "*/*/", "../*/", "../*/*/"):
            with suppress(OSError):
                found += sorted(map(os.path.normpath, self.root.glob(pattern)))
        return [*map(Path, found)]

    def _keep_one_fold(self) -> None:
        """Where several folds each have their own splits, forget the files of all but one."""
        start = len(str(self.root))
        folds = [fold_among(str(file)[start:]) for file in self.files]
        splits: dict[str, set[Split | None]] = defaultdict(set)
        for file, fold in zip(self.files, folds, strict=True):
            if fold and file.suffix in YAML_SUFFIXES:
                splits[fold] |= {"train", "val"}
            elif fold:
                splits[fold].update(map(split_among, file.parts[len(self.root.parts) :]))
        if len(splits) > 1 and all(len(own - {None}) > 1 for own in splits.values()):
            kept = (None, self.choose_fold(sorted(splits, key=int)))
            self.files = [f for f, fold in zip(self.files, folds, strict=True) if fold in kept]

    def choose_fold(self, folds: Sequence[str]) -> str:
        """Return the fold that was asked for, as `2` or as `Sub2`, or else the first."""
        self.folds, wanted = folds, self.fold.strip().casefold() or folds[0]
        if (chosen := wanted if wanted in folds else re.sub(r"^\D+", "", wanted)) not in folds:
            raise unknown("fold", self.fold, folds)
        if len(folds) > 1:
            self.notes.append(
                f"Uses fold {chosen} of {', '.join(folds)}. Choose with --set fold=NAME."
            )
        return chosen

    @property
    def name(self) -> str:
        return self.files[0].stem if self.single_file else self.root.name

    @cached_property
    def own_names(self) -> dict[str, int | None]:
        """The user's names for our joints, from a `joints.toml` beside the data."""
        folders = (self.root, self.root.parent) if self.single_file else (self.root,)
        candidates = [folder / JOINT_MAP for folder in folders]
        candidates += [file for file in self.files if file.name == JOINT_MAP]
        found = next(filter(is_file, candidates), None)
        return read_joint_map(found) if found else {}

    def match_joints(self, file: Path, names: Sequence[str], ignored: set[str]) -> list[int | None]:
        """Return our index for each of a file's joints, and add the others to `ignored`."""
        joints = [match_joint(name, self.own_names) for name in names]
        ignored.update(name for name, joint in zip(names, joints, strict=True) if joint is None)
        remedy = f"Say which is which in a {JOINT_MAP} beside the data: see docs/data.md."
        if all(joint is None for joint in joints):
            raise InputError(f"{file} names no joint that we know: {some_of(names)}. {remedy}")
        for joint in {joint for joint in joints if joint is not None and joints.count(joint) > 1}:
            rivals = " and ".join(n for n, j in zip(names, joints, strict=True) if j == joint)
            raise InputError(f"{file}: {rivals} both mean {JOINTS[joint]}. {remedy}")
        return joints

    def numbered_joints(self, count: int) -> list[str] | None:
        """Return names for joints that have none, if a `joints.toml` numbers them."""
        numbered = any(key.isdecimal() for key in self.own_names)
        return [*map(str, range(count))] if numbered else None

    def split_of(self, file: Path) -> Split | None:
        """Take a label file's split from a word of its name, or else of a folder's."""
        folders = file.parts[len(self.root.parts) : -1][::-1]
        # PoseTrack has train/000342_mpii_test.json, so a folder inside the data comes first.
        plainly = map(split_named, folders)
        loosely = map(split_among, (file.stem, *folders))
        return next(filter(None, (*plainly, *loosely)), split_named(self.root.name))

    def still(
        self,
        name: str,
        path: str,
        keypoints_1J2: Floats,
        split: Split | None,
        person: str,
        size: tuple[int, int] | None = None,
    ) -> Clip:
        media = Pictures(self.root, path, {0: path}, size)
        return Clip(name, media, _FIRST_FRAME, keypoints_1J2, split, person, is_still=True)

    def reading(self, file: Path, expected: str) -> AbstractContextManager[None]:
        self.used.add(file)
        return reading(file, expected)

    def passed_over(self) -> list[str]:
        """Name the files that could hold labels, and that nothing has read."""
        return [
            self.relative(file)
            for file in self.with_suffix(*_LABEL_LIKE)
            if file not in self.used and not is_paperwork(file)
        ]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def relative(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()


def is_paperwork(file: Path) -> bool:
    return file.name.lower().startswith(_PAPERWORK)


def _list(folder: Path, depth: int, ancestors: tuple[str, ...]) -> tuple[list[Path], list[Path]]:
    """Return the files but the pictures, and the folders."""
    files, folders = [], [folder]
    with os.scandir(folder) as entries:
        for entry in entries:
            # Hidden files, and the shadows that macOS and Office leave beside real ones.
            if entry.name.startswith(SYSTEM_PREFIXES):
                continue
            if entry.is_dir():
                if depth and (real := os.path.realpath(entry)) not in ancestors:
                    inner_files, inner_folders = _list(Path(entry), depth - 1, (*ancestors, real))
                    files += inner_files
                    folders += inner_folders
            elif entry.name[entry.name.rfind(".") :].lower() not in PICTURE_SUFFIXES:
                files.append(Path(entry))
    return files, folders


def _other_splits(file: Path) -> list[Path]:
    """Return the files whose names differ from a training split's JSON only in the split."""

    def rest(path: Path) -> list[str]:
        return [word for word in re.findall(r"[A-Za-z]+|\d+", path.stem) if not split_named(word)]

    if file.suffix != ".json" or split_among(file.stem) != "train":
        return []
    return [
        other
        for other in list_directory(file.parent, "[!.]*.json")
        if split_among(other.stem) in ("val", "test") and rest(other) == rest(file)
    ]


def as_tag(value: object) -> str:
    """Write an id as text. A spreadsheet or pandas may have turned person 1 into 1.0."""
    text = str(value)
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text) if "." in text or "," in text else text


def check_size(file: Path) -> None:
    if (size := file.stat().st_size) > MAX_LABEL_BYTES:
        raise InputError(
            f"{file} is {size / 1e9:.1f} GB, and a label file may be at most "
            f"{MAX_LABEL_BYTES / 1e9:.0f} GB. Divide it into several files."
        )


@contextmanager
def reading(file: Path, expected: str) -> Iterator[None]:
    """Explain whatever goes wrong while a file is taken apart as `expected`."""
    check_readable(file)
    check_size(file)
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # A parser raises whatever a damaged file happens to provoke.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(
            f"Cannot read {file} as {expected}: {cause or type(error).__name__}. "
            "Export or unpack it again; docs/data.md gives the layout."
        ) from error


def read_json(file: Path) -> Any:
    with reading(file, "JSON"):
        return json.loads(file.read_bytes())


def read_text(file: Path) -> str:
    check_size(file)
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{file}, line {line}: this is not UTF-8 text. Save the file as UTF-8 "
            "(in Excel: CSV UTF-8)."
        ) from error
