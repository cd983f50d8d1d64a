"""Ultralytics YOLO-pose: a YAML file, pictures, and a text file of labels for each.

The YAML's `download` entry is never acted on.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spgnn_bench.data.clips import SPLITS, Damage, Dataset, Split
from spgnn_bench.data.media import describe_read_failure, picture_size
from spgnn_bench.data.readers.joint_names import COCO_NAMES, to_skeleton
from spgnn_bench.data.readers.source import (
    JOINT_MAP,
    PICTURE_SUFFIXES,
    YAML_SUFFIXES,
    Source,
    as_tag,
    read_text,
    reading,
)
from spgnn_bench.data.readers.split_names import split_named
from spgnn_bench.errors import InputError
from spgnn_bench.paths import is_directory, is_file, is_present, list_directory, walk_files
from spgnn_bench.skeleton import labelled

_COCO_FLIP = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
# A joint may lie somewhat off its picture, but not this many times its size.
MAX_NORMALISED = 3
Joints = list[int | None]


def read(source: Source) -> Dataset | None:
    one_label_file = source.files[0] if source.single_file and source.with_suffix(".txt") else None
    candidates = source.with_suffix(*YAML_SUFFIXES)
    if one_label_file:
        directories = one_label_file.parents[:3]
        near = (file for directory in directories for file in list_directory(directory, "*.y*ml"))
        candidates = [file for file in near if file.suffix in YAML_SUFFIXES]
    files = [file for file in candidates if "kpt_shape" in read_text(file)]
    if not files:
        return None
    if len(files) > 1 and not one_label_file:
        raise InputError(
            f"{source.root} holds both {files[0].name} and {files[1].name}. Name one of them."
        )
    import yaml  # Only this layout needs it.

    file, dataset = files[0], Dataset(source.name, "YOLO-pose", [])
    with reading(file, "a YOLO-pose description"):
        config = yaml.safe_load(read_text(file))
        count, values = map(int, config["kpt_shape"])
        classes = _classes(source, file, config, count, dataset)
        for split in SPLITS:
            for entry in (entry for key, entry in config.items() if split_named(str(key)) == split):
                for picture in _pictures(source, file, config, entry or []):
                    if one_label_file in (None, _label_file(picture)):
                        _add_people(source, dataset, picture, split, classes, (count, values))
    return dataset


def read_undescribed(source: Source, rival: Dataset | None) -> Dataset | None:
    """Read labels of 17 joints whose YAML is kept elsewhere, unless a rival covers as much."""
    files = [f for f in source.with_suffix(".txt") if "labels" in f.parts and f not in source.used]
    if not files or (rival and rival.format != "COCO keypoints"):
        return None
    files = [file for file in files if is_file(file) and file.stat().st_size]
    if not files or (rival and len({clip.media.name for clip in rival.clips}) >= len(files)):
        return None
    numbers = len(read_text(files[0]).strip().partition("\n")[0].split())
    if (shape := {5 + 17 * 2: (17, 2), 5 + 17 * 3: (17, 3)}.get(numbers)) is None:
        return None
    source.used.clear()
    dataset = Dataset(source.name, "YOLO-pose", [])
    classes = _classes(source, files[0].parent, {}, shape[0], dataset)
    for picture in _pictures_in(source.root):
        if (file := _label_file(picture)) != picture.with_suffix(".txt"):
            split = next(
                filter(None, map(split_named, source.relative(file).split("/")[:-1])), None
            )
            _add_people(source, dataset, picture, split, classes, shape)
    return dataset


def _classes(
    source: Source, file: Path, config: dict[str, Any], count: int, dataset: Dataset
) -> dict[int, Joints]:
    """Return our index for each joint of each class that is a person."""
    listed = config.get("names") or ["person"]
    titles = dict(enumerate(listed)) if isinstance(listed, list) else listed
    people = [n for n, title in titles.items() if str(title).casefold() in ("person", "human")]
    if others := [str(title) for n, title in titles.items() if people and n not in people]:
        dataset.notes.append(f"Left out the classes {', '.join(others)}.")
    given = config.get("kpt_names") or {}
    classes = {}
    for number in people or titles:
        names = given if isinstance(given, list) else given.get(number) or given.get(titles[number])
        names = names or source.numbered_joints(count)
        if not names and count == 17 and config.get("flip_idx", _COCO_FLIP) == _COCO_FLIP:
            names, dataset.order_assumed = COCO_NAMES, True
            dataset.note_once(
                "The 17 joints have no names, and are assumed to be in COCO's order. "
                "See `spgnn-bench data preview`."
            )
        if not names or len(names) != count:
            raise InputError(
                f"{file} does not name its {count} joints, and they are not COCO's. Add kpt_names "
                f'to it, or a {JOINT_MAP} with lines like 0 = "nose".'
            )
        classes[int(number)] = source.match_joints(file, [*map(str, names)], dataset.ignored_joints)
    return classes


def _pictures_in(folder: Path) -> list[Path]:
    return sorted(path for path in walk_files(folder) if path.suffix.lower() in PICTURE_SUFFIXES)


def _find(entry: str, *homes: Path) -> Path | None:
    """Find a path that may start with folders that are not here.

    It was often written on another machine. Roboflow starts it with ../ and CVAT with data/.
    """
    parts = entry.replace("\\", "/").rstrip("/").split("/")
    # Without its `val`, a missing val/images would be found in some other folder of pictures.
    most = next((place for place, part in enumerate(parts) if split_named(part)), len(parts) - 1)
    tails = ["/".join(parts[cut:]) for cut in range(most + 1)]
    places = (Path(os.path.normpath(home / tail)) for tail in tails for home in homes)
    return next(filter(is_present, places), None)


def _pictures(
    source: Source, file: Path, config: dict[str, Any], entries: str | list[str]
) -> Iterator[Path]:
    homes = (file.parent / str(config.get("path") or ""), file.parent)
    for entry in [entries] if isinstance(entries, str) else entries:
        if (place := _find(entry, *homes)) is None:
            raise InputError(f"{file}: the entry '{entry}' does not exist. Correct or empty it.")
        if is_directory(place):
            yield from _pictures_in(place)
            continue
        source.used.add(place)
        for line in filter(None, map(str.strip, read_text(place).splitlines())):
            yield _find(line, place.parent, *homes) or place.parent / line


def _label_file(picture: Path) -> Path:
    folders = list(picture.parent.parts)
    if "images" in folders:
        folders[len(folders) - 1 - folders[::-1].index("images")] = "labels"
    return Path(*folders, f"{picture.stem}.txt")


def _add_people(
    source: Source,
    dataset: Dataset,
    picture: Path,
    split: Split | None,
    classes: dict[int, Joints],
    shape: tuple[int, int],
) -> None:
    file, name = _label_file(picture), source.relative(picture)
    source.used.add(file)
    has_label_file = is_file(file)
    if not (has_label_file or is_present(picture)):
        dataset.unreadable.append(Damage(name, "is missing"))
    lines = read_text(file).splitlines() if has_label_file else []
    size, stop = picture_size(picture) if any(lines) else None, 5 + shape[0] * shape[1]
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            values = np.array(line.split(), float)
            # One more whole number is the id of the person's track.
            tracked = len(values) == stop + 1 and values[-1] % 1 == 0
            points_KV = values[5 : stop if tracked else None].reshape(shape)
        except ValueError:
            raise InputError(
                f"{file}, line {number}: expected a class, a box and {shape[0]} joints of "
                f"{shape[1]} numbers each. Correct the line, or kpt_shape."
            ) from None
        if values[0] not in classes:
            continue
        if size is None:
            dataset.unreadable.append(Damage(name, describe_read_failure(picture)))
            continue
        # Ultralytics moves a joint that it is unsure of to (0, 0), and keeps its confidence.
        x_K, y_K = points_KV[:, :2].T
        absent_K = points_KV[:, 2] <= 0 if shape[1] == 3 else (x_K < 0) | (y_K < 0)
        if (placeholder_K := (x_K == y_K) & (x_K <= 0) & (x_K % 1 == 0) & ~absent_K).any():
            dataset.note_once("Joints at exactly (0, 0) or (-1, -1) are taken as unlabelled.")
        points_K2 = np.where((absent_K | placeholder_K)[:, None], np.nan, points_KV[:, :2])
        if (np.abs(points_K2) > MAX_NORMALISED).any():
            raise InputError(
                f"{file}, line {number}: the joints look like pixels. Divide them by the "
                "picture's width and height."
            )
        keypoints_1J2 = to_skeleton((points_K2 * size)[None], classes[int(values[0])])
        if labelled(keypoints_1J2).any():
            clip = source.still(name, name, keypoints_1J2, split, str(number), size)
            clip.track = as_tag(values[-1]) if tracked else ""
            dataset.clips.append(clip)
