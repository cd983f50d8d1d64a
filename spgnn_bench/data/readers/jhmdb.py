"""JHMDB as downloaded: `joint_positions/<action>/<clip>/joint_positions.mat`, with its folds."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spgnn_bench.data.clips import Clip, Damage, Dataset, Media, Split
from spgnn_bench.data.media import Pictures, Video
from spgnn_bench.data.readers.joint_names import plain, to_skeleton
from spgnn_bench.data.readers.source import Source, read_text
from spgnn_bench.errors import InputError
from spgnn_bench.paths import is_directory, is_file

_NAMES = ["neck", "belly", "face"] + [
    f"{side}_{part}"
    for part in ("shoulder", "hip", "elbow", "knee", "wrist", "ankle")
    for side in ("right", "left")
]
_SPLIT_FILE = re.compile(r"(.+)_test_split_?(\d)\.txt")
_SIDES: dict[str, Split] = {"1": "train", "2": "test"}


def is_jhmdb(names: Sequence[str]) -> bool:
    """Recognise its joints in a converted copy, which may call the face the head."""
    return [plain(name).replace("head", "face") for name in names] == [*map(plain, _NAMES)]


def source_video(clip: str, action: str) -> str:
    """Clips that were cut from one film share the part of their name before the action."""
    return clip.rpartition(f"_{action}_")[0] or f"{action}/{clip}"


def read(source: Source) -> Dataset | None:
    if not (files := [file for file in source.files if file.name == "joint_positions.mat"]):
        return None
    from scipy.io import loadmat  # Slow to import, and few layouts need it.

    dataset, listed = Dataset(source.name, "JHMDB", []), _official_split(source)
    joints = source.match_joints(files[0], _NAMES, dataset.ignored_joints)
    source.used.update(files)
    for file in files:
        action, name = file.parent.parent.name, file.parent.name
        if listed and (action, name) not in listed:
            continue
        with source.reading(file, "JHMDB's joint positions"):
            points_2KN = np.atleast_3d(loadmat(file, variable_names=["pos_img"])["pos_img"])
            # MATLAB counts pixels from 1.
            keypoints_NJ2 = to_skeleton(points_2KN.T.astype(float) - 1, joints)
        media = _media(source, file, count := len(keypoints_NJ2))
        if not count:
            continue
        if isinstance(frame := next(media.read([0])), Damage):
            dataset.unreadable += [frame] * count
            continue
        # The puppet has all its joints, even where the frame shows only a head and shoulders.
        off_NJ = ((keypoints_NJ2 < -0.5) | (keypoints_NJ2 > frame.shape[1::-1])).any(axis=-1)
        keypoints_NJ2[off_NJ] = np.nan
        clip = Clip(f"{action}/{name}", media, np.arange(count), keypoints_NJ2)
        clip.split, clip.action = listed.get((action, name)), action
        clip.origin = source_video(name, action)
        dataset.clips.append(clip)
    if listed and (unlisted := sum((f.parts[-3], f.parts[-2]) not in listed for f in files)):
        dataset.notes.append(f"Left out {unlisted:,} clips that this fold does not list.")
    train, test = ({c.origin for c in dataset.clips if c.split == s} for s in _SIDES.values())
    if shared := len(train & test):
        dataset.notes.append(f"{shared} films have clips on both sides of the official split.")
    return dataset


def _media(source: Source, file: Path, labels: int) -> Media:
    """Return a clip's frames, or else its video."""
    home, place = file.parents[3], Path(*file.parts[-3:-1])
    folder = home / "Rename_Images" / place
    video = home / "ReCompress_Videos" / f"{place}.avi"
    if is_file(video) and not is_directory(folder):
        return Video(source.root, source.relative(video))
    name = source.relative(folder)
    return Pictures(source.root, name, {n: f"{name}/{n + 1:05d}.png" for n in range(labels)})


def _official_split(source: Source) -> dict[tuple[str, str], Split]:
    """Return the split of each action's clips in the chosen fold. `sub1` is whole bodies only."""
    folds: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in source.files:
        if parts := _SPLIT_FILE.fullmatch(file.name):
            folds["sub" * (file.parent.name == "sub_splits") + parts[2]][parts[1]] = file
            source.used.add(file)
    listed = {}
    for action, file in folds[source.choose_fold(sorted(folds))].items() if folds else ():
        for number, line in enumerate(read_text(file).splitlines(), start=1):
            if parts := re.fullmatch(r"\s*(.+?)(?:\.avi)?\s+([012])\s*", line):
                if parts[2] in _SIDES:
                    listed[action, parts[1]] = _SIDES[parts[2]]
            elif line.strip():
                raise InputError(
                    f"{file}, line {number}: expected a clip's name, and 1 for training or 2 for "
                    "test. Unpack the file again."
                )
    return listed
