"""Splits that the user made, where no reader looks: in lists, in looser names, in fold folders."""

import json
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from spgnn_bench.data.clips import Clip, Dataset, Split, some_of
from spgnn_bench.data.readers.source import Source, is_paperwork, read_text
from spgnn_bench.data.readers.split_names import fold_among, split_among, split_named
from spgnn_bench.errors import InputError
from spgnn_bench.paths import is_file

Found = Sequence[Split | None]
MAX_LIST_BYTES = 20 * 10**6
_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", ".json")


def apply_given_splits(source: Source, dataset: Dataset) -> None:
    """Place the clips that a reader left without a split, or all in one."""
    _place(source, dataset)
    # Beside a validation split, one called `eval` is the test split.
    held_out = [clip for clip in dataset.clips if clip.split in ("val", "test")]
    last = [clip for clip in held_out if re.search(r"(?i)(?<![a-z])eval", clip.media.name)]
    if len(last) < len(held_out) and all(clip.split == "val" for clip in held_out):
        for clip in last:
            clip.split = "test"


def _place(source: Source, dataset: Dataset) -> None:
    known = {clip.split for clip in dataset.clips}
    clips = [clip for clip in dataset.clips if len(known) == 1 or clip.split is None]
    if not clips:
        return
    placed = known - {None} if len(known) > 1 else set()
    for how, find in (
        ("lists", _from_lists), ("folders' names", _from_folders), ("folds", _from_folds),
        ("files' names", _from_files),
    ):  # fmt: skip
        found = find(source, clips, placed)
        if any(found) and len({*found, *placed}) > 1:
            for clip, split in zip(clips, found, strict=True):
                clip.split = split
            dataset.notes.append(f"Splits are taken from the {how}.")
            return
    folders = {part for clip in clips for part in _folders(clip)} if known == {None} else ()
    if lone := sorted(name for name in folders if split_among(name) in ("val", "test")):
        dataset.notes.append(
            f"Not taken as a split, with no training folder beside it: {some_of(lone)}."
        )


def _folders(clip: Clip) -> list[str]:
    return [part for part in clip.media.name.split("/")[:-1] if part != ".."]


def _if_evident(found: Found, placed: set[Split | None]) -> Found:
    """One word proves little: `balance_test` and `strength_training` may be what was filmed."""
    named = {*found, *placed} - {None}
    return found if "train" in named and len(named) > 1 else []


def _from_folders(_: Source, clips: list[Clip], placed: set[Split | None]) -> Found:
    homes = [clip.media.name.rpartition("/")[0] for clip in clips]
    plain, loose = (
        {home: next(filter(None, map(read, home.split("/")[::-1])), None) for home in set(homes)}
        for read in (split_named, split_among)
    )
    both = [plain[home] or loose[home] for home in homes]
    return _if_evident(both, placed) or [plain[home] for home in homes]


def _from_files(_: Source, clips: list[Clip], placed: set[Split | None]) -> Found:
    def splits(some: list[Clip]) -> Found:
        return [split_among(posixpath.basename(clip.media.name)) for clip in some]

    # Among many photographs, one may show a train and another a test match.
    sample = splits(clips[:: len(clips) // 1000 + 1])
    return (
        [] if placed or 2 * sample.count(None) > len(sample) else _if_evident(splits(clips), placed)
    )


def _from_folds(source: Source, clips: list[Clip], placed: set[Split | None]) -> Found:
    """Folders fold1, fold2 and so on divide the data. The chosen one is tested on."""
    if placed or source.folds or not fold_among("/".join(_folders(clips[0]))):
        return []
    folds = [fold_among("/".join(_folders(clip))) for clip in clips]
    if None in folds or len(set(folds)) < 2:
        return []
    chosen = source.choose_fold(sorted(filter(None, set(folds)), key=int))
    return ["test" if fold == chosen else "train" for fold in folds]


def _from_lists(source: Source, clips: list[Clip], _: set[Split | None]) -> Found:
    listed: dict[str, dict[Split, Path]] = defaultdict(dict)
    for file in source.with_suffix(*_LIST_SUFFIXES):
        near = len(file.parts) <= len(source.root.parts) + 2 or "split" in file.parent.name.lower()
        unread = file not in source.used and not is_paperwork(file)
        if near and unread and is_file(file) and file.stat().st_size < MAX_LIST_BYTES:
            for name, split in _entries(file):
                for tail in _tails(name):
                    listed[tail][split] = file
    found: list[Split | None] = []
    for clip in clips if listed else ():
        keys = (*_tails(clip.media.name), *_tails(clip.name), clip.subject.casefold())
        places = next((listed[key] for key in keys if key in listed), {})
        if len(places) > 1:
            where = " and ".join(f"{split} ({source.relative(f)})" for split, f in places.items())
            raise InputError(f"{source.root}: {clip.name} is listed as {where}. List it once.")
        source.used.update(places.values())
        found.append(next(iter(places), None))
    return found


def _tails(path: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for a/b/c.mp4: a list may start from any folder."""
    path = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    parts = re.sub(r"\.[a-z]\w{1,3}$|\.3g.$", "", path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts)) if parts[-1]]


def _entries(file: Path) -> Iterator[tuple[str, Split]]:
    """Yield the names in `train.txt`, in rows like `walk.mp4,train`, or in {"train": [...]}."""
    own = split_among(file.stem)
    # Any other file may be notes in any encoding, and should not stop the run.
    meant = own or "split" in file.stem.lower()
    text = read_text(file) if meant else file.read_text("utf-8-sig", "replace")
    rows = []
    if file.suffix.lower() != ".json":
        rows = [re.split(r"[,;\t|]", line) for line in text.splitlines()]
    else:
        with suppress(ValueError, RecursionError):
            content = json.loads(text)
            for key, value in content.items() if isinstance(content, dict) else [("", content)]:
                values = value if isinstance(value, list) else [value]
                rows += [[key, str(one)] for one in values if isinstance(one, str | int)]
    for row in rows:
        cells = [cell for cell in (cell.strip(" \"'\xa0") for cell in row) if cell]
        # A name may hold a space, or be followed by one and a class or a split.
        cells += cells[0].rsplit(maxsplit=1) if len(cells) == 1 else []
        splits = (split_named(cell) for cell in cells[::-1] if not re.search(r"\d", cell))
        if split := own or next(filter(None, splits), None):
            names = [cell for cell in cells if not split_named(cell) or re.search(r"\d", cell)]
            for name in [name for name in names if not name.isdecimal()] or names:
                yield name, split
