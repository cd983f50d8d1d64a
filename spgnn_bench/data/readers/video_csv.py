"""Our own form: `[train|val|test/]NAME.mp4` beside `NAME.csv`. N = rows, J = joints."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from spgnn_bench.data.clips import Clip, Dataset, Split, some_of
from spgnn_bench.data.labels import PREDICTION_COLUMNS
from spgnn_bench.data.media import VIDEO_SUFFIXES, Video
from spgnn_bench.data.readers.csv_table import CsvTable
from spgnn_bench.data.readers.joint_names import match_joint, plain, to_skeleton
from spgnn_bench.data.readers.source import Source
from spgnn_bench.data.readers.split_names import split_named
from spgnn_bench.data.readers.tidying import blank_placeholders
from spgnn_bench.errors import InputError
from spgnn_bench.paths import is_present
from spgnn_bench.skeleton import JOINTS, Floats, Ints, labelled

FORMAT = "videos with CSV labels"
LABEL_SUFFIXES = (".csv", ".tsv")
_AXIS = re.compile(r"(.+?)[\W_]*([xy])(?:[\W_]+px)?\W*", re.I)
_SURENESS = re.compile(
    r"(.+?)(?:visibility|visible|vis|v|confidence|conf|c|score|likelihood|probability|prob|p|presence)"
)


def read(source: Source) -> Dataset | None:
    if not (tables := source.with_suffix(*LABEL_SUFFIXES)):
        return None
    dataset = Dataset(source.name, FORMAT, [])
    videos: dict[str, list[Path]] = defaultdict(list)
    for file in sorted(source.root.iterdir()) if source.single_file else source.files:
        if file.suffix.lower() in VIDEO_SUFFIXES:
            videos[_pairing_key(file)].append(file)
    if not source.single_file:
        _note_unlabelled(source, dataset, tables, videos)
        if not (tables := [file for file in tables if _pairing_key(file) in videos]):
            return None
    paired: dict[str, Path] = {}
    for file in tables:
        found = videos.get(_pairing_key(file), [file.with_suffix(".mp4")])
        rivals = found if len(found) > 1 else {paired.setdefault(_pairing_key(file), file), file}
        if len(rivals) > 1:
            names = " and ".join(sorted(rival.name for rival in rivals))
            raise InputError(f"{file.parent} holds both {names}. Keep one of them.")
        source.used.add(file)
        dataset.clips += _read_clips(source, dataset, file, found[0])
    return dataset


def _pairing_key(file: Path) -> str:
    # macOS and Linux store accents differently, and Windows does not mind case.
    return unicodedata.normalize("NFC", str(file.with_suffix(""))).casefold()


def _note_unlabelled(
    source: Source, dataset: Dataset, tables: list[Path], videos: dict[str, list[Path]]
) -> None:
    keys = {_pairing_key(file) for file in tables}
    if names := [source.relative(found[0]) for key, found in videos.items() if key not in keys]:
        dataset.notes.append(f"Left out, having no CSV of the same name: {some_of(names)}.")


def _read_clips(source: Source, dataset: Dataset, file: Path, video: Path) -> Iterator[Clip]:
    table = CsvTable.read(file)
    if table.header == PREDICTION_COLUMNS and "." in file.stem and not source.single_file:
        dataset.notes.append(f"Left out {source.relative(file)}, which `predict` wrote.")
        return
    frames_N, keypoints_NJ2 = _read_points(table, source, dataset)
    folder_split, file_clip = _place(source, file)
    people: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    keys = zip(table.tags("split"), table.texts("clip"), table.tags("person"), strict=True)
    for row, (split, clip, person) in enumerate(keys):
        people[split, clip or file_clip, person].append(row)
    if not people:
        dataset.notes.append(f"Left out {source.relative(file)}, which has no rows.")
    if is_present(video) and len({clip for _, clip, _ in people}) > 1:
        raise InputError(f"{file} names several clips for one video. Give each video its own CSV.")
    subjects, actions = table.tags("subject"), table.tags("action")
    media = Video(source.root, source.relative(video))
    for (split, name, person), all_rows in sorted(people.items()):
        if split and not split_named(split):
            raise table.error(
                table.lines[all_rows[0]], f"split is '{split}'. Use train, val or test"
            )
        rows = _in_frame_order(table, np.array(all_rows), frames_N, keypoints_NJ2)
        # A folder is how users sort their data, so it outranks a column copied along with a file.
        # The name of the whole data folder, such as "training", may mean nothing of the kind.
        named = map(split_named, (split, source.root.name))
        placed = folder_split or next(filter(None, named), None)
        parts = defaultdict(list)
        tags = zip(_spread(subjects, all_rows, rows), _spread(actions, all_rows, rows), strict=True)
        for row, tag in zip(rows, tags, strict=True):
            parts[tag].append(row)
        for (subject, action), part in parts.items():
            frames, points = frames_N[part], keypoints_NJ2[part]
            yield Clip(name, media, frames, points, placed, person, subject, action)


def _place(source: Source, file: Path) -> tuple[Split | None, str]:
    """Return the split that a file's folder names, and the clip's name without that folder."""
    *folders, stem = PurePosixPath(source.relative(file)).with_suffix("").parts
    split = None
    for folder in folders:
        if split := split_named(folder):
            # test1/a.mp4 and test2/a.mp4 are two clips.
            folders = [one for one in folders if one != folder or re.search(r"\d", one)]
            break
    return split, unicodedata.normalize("NFC", "/".join([*folders, stem]))


class JointColumns(NamedTuple):
    joints: list[int]
    coordinates: list[int]
    """The columns of x and y, joint by joint."""
    sureness: dict[int, int]
    """The joint of each column that holds a confidence or a visibility."""
    ignored: list[str]


def joint_columns(table: CsvTable, own_names: Mapping[str, int | None] | None) -> JointColumns:
    columns: dict[tuple[int, str], int] = {}
    unknown: dict[str, set[str]] = defaultdict(set)
    sureness: dict[int, int] = {}
    for column, title in enumerate(table.header):
        sure = _SURENESS.fullmatch(plain(title))
        if sure and (joint := match_joint(sure[1], own_names)) is not None:
            sureness[column] = joint
        elif not (axis := _AXIS.fullmatch(title.strip())):
            continue
        elif (joint := match_joint(axis[1], own_names)) is None:
            unknown[axis[1]].add(axis[2].lower())
        elif columns.setdefault((joint, axis[2].lower()), column) != column:
            cause = f"two columns give {JOINTS[joint]}_{axis[2].lower()}. Remove one"
            raise table.error(table.header_line, cause)
    # A word that merely ends in x or y, like `index`, is no joint.
    ignored = [name for name, axes in unknown.items() if len(axes) == 2]
    joints = sorted({joint for joint, _ in columns})
    if not joints:
        cause = (
            "no column names a joint that we know. Use names like left_wrist_x, or a joints.toml"
        )
        raise table.error(table.header_line, cause)
    wanted = [(joint, axis) for joint in joints for axis in "xy"]
    for joint, missing in set(wanted) - set(columns):
        raise table.error(table.header_line, f"there is no {JOINTS[joint]}_{missing}. Add it")
    return JointColumns(joints, [columns[key] for key in wanted], sureness, ignored)


def _read_points(table: CsvTable, source: Source, dataset: Dataset) -> tuple[Ints, Floats]:
    joints, coordinates, sureness, ignored = joint_columns(table, source.own_names)
    dataset.ignored_joints.update(ignored)
    values_NC = table.numbers([table.column("frame") or 0, *coordinates])
    points_NK2 = values_NC[:, 1:].reshape(len(values_NC), len(joints), 2)
    for joint, off_N in zip(sureness.values(), table.switched_off([*sureness]).T, strict=True):
        if joint in joints and not np.isnan(points_NK2[off_N, joints.index(joint)]).all():
            points_NK2[off_N, joints.index(joint)] = np.nan
            dataset.note_once(
                "Joints with a confidence or visibility of 0 are taken as unlabelled."
            )
    for row, place in np.argwhere(np.isnan(points_NK2).sum(axis=-1) == 1)[:1]:
        cause = f"{JOINTS[joints[place]]} has only one of x and y. Give both or neither"
        raise table.error(table.lines[row], cause)
    keypoints_NJ2 = blank_placeholders(to_skeleton(points_NK2, joints), dataset)
    return table.frames(values_NC[:, 0]), keypoints_NJ2


def _in_frame_order(
    table: CsvTable, rows: Ints, frames_N: Ints, keypoints_NJ2: Floats
) -> list[int]:
    """Sort one person's labelled rows. A row that merely repeats another is dropped."""
    rows = rows[labelled(keypoints_NJ2[rows]).any(axis=1)]
    rows = rows[np.argsort(frames_N[rows], kind="stable")]
    repeats = np.flatnonzero(np.diff(frames_N[rows]) == 0)
    for first, second in zip(rows[repeats], rows[repeats + 1], strict=True):
        if not np.array_equal(keypoints_NJ2[first], keypoints_NJ2[second], equal_nan=True):
            raise table.error(
                table.lines[second],
                f"frame {frames_N[second]} has other joints on line {table.lines[first]}. "
                "Remove one row, or tell people apart in a 'person' column",
            )
    return [int(row) for row in np.delete(rows, repeats + 1)]


def _spread(column: list[str], all_rows: list[int], rows: list[int]) -> list[str]:
    """Return the column at `rows`. A person's only value, even if given once, holds for all."""
    given = {column[row] for row in all_rows} - {""}
    return [*given] * len(rows) if len(given) == 1 else [column[row] for row in rows]
