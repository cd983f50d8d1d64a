"""Another tool's joints, in our CSV form or as COCO results, matched to our test frames.

N = test frames, K = the poses found in one frame, J = joints. A pose is x, y and a confidence.
"""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from scipy.optimize import linear_sum_assignment

from spgnn_bench.data.clips import Clip, Dataset, some_of
from spgnn_bench.data.index import FrameIndex
from spgnn_bench.data.media import Pictures
from spgnn_bench.data.readers.csv_table import CsvTable
from spgnn_bench.data.readers.joint_names import COCO_NAMES, match_joint, to_skeleton
from spgnn_bench.data.readers.source import reading
from spgnn_bench.data.readers.video_csv import joint_columns
from spgnn_bench.errors import InputError
from spgnn_bench.paths import is_directory, is_file, list_directory
from spgnn_bench.skeleton import JOINTS, VIEW_SCALE, Floats

# A source's possible names, best first; a frame; and a pose.
Found = tuple[tuple[str, ...], int, Floats]
# Joints that lie, as a rule, further than this share of a person's size are not of that person.
MAX_MEDIAN_ERROR = 0.5


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).casefold()


def _from_csv(file: Path) -> Iterator[Found]:
    table = CsvTable.read(file)
    joints, coordinates, sureness, _ = joint_columns(table, None)
    values_NC = table.numbers([table.column("frame") or 0, *coordinates])
    poses_NJ3 = np.ones((len(table.rows), len(JOINTS), 3), np.float32)
    poses_NJ3[..., :2] = to_skeleton(
        values_NC[:, 1:].reshape(len(values_NC), len(joints), 2), joints
    )
    if sureness:
        poses_NJ3[:, [*sureness.values()], 2] = table.numbers([*sureness])
    # `predict` names its file after the video and then the row.
    own = (file.stem, file.stem.rpartition(".")[0])
    names = [(name,) if name else own for name in table.texts("clip")]
    return zip(names, table.frames(values_NC[:, 0]).tolist(), poses_NJ3, strict=True)


def _from_coco(file: Path, dataset: Dataset) -> Iterator[Found]:
    with reading(file, "COCO results"):
        results = json.loads(file.read_bytes())
        if not isinstance(results, list):
            raise ValueError("it is no list of people, each with an image_id and keypoints")
        for person in results:
            points_K3 = np.array(person["keypoints"], np.float32).reshape(-1, 3)
            orders = (dataset.coco_joints, [*map(match_joint, COCO_NAMES)])
            if not (order := next((x for x in orders if len(x) == len(points_K3)), None)):
                raise ValueError(
                    f"it has {len(points_K3)} joints, which are neither COCO's nor the data's"
                )
            points_K3[~points_K3.any(axis=1)] = np.nan
            position_J2, confidence_J2 = (
                to_skeleton(points_K3[None, :, x], order)[0] for x in ([0, 1], [2, 2])
            )
            image = str(person["image_id"]).removesuffix(".0")
            names = dataset.coco_pictures.get(image) or [image]
            yield tuple(names), 0, np.column_stack([position_J2, confidence_J2[:, 0]])


def _keys(clip: Clip, frame: int) -> Iterator[tuple[str, int]]:
    """Yield what another tool may call a frame: by its video, or by its own picture."""
    named = [(clip.name, frame), (clip.media.name, frame)]
    if isinstance(clip.media, Pictures):
        named.append((clip.media.files[frame], 0))
    for name, number in named:
        path = PurePosixPath(_plain(name))
        yield from ((form, number) for form in (str(path), path.name, path.stem))


def read_outside(path: Path, dataset: Dataset, test: FrameIndex) -> Floats:
    """Return a pose for each test frame. A joint that was not given is NaN, with no confidence."""
    files = list_directory(path, "[!.]*.[cC][sS][vV]") if is_directory(path) else [path]
    if not (files and is_file(files[0])):
        raise InputError(f"{path} is no file, or folder of CSV files. Check --predictions.")
    # For each name and frame: the test rows that it may mean, by their source.
    meanings: dict[tuple[str, int], dict[str, list[int]]] = defaultdict(dict)
    for row, (number, frame) in enumerate(zip(test.clip_N, test.frame_N.tolist(), strict=True)):
        clip = dataset.clips[number]
        for key in set(_keys(clip, frame)):
            meanings[key].setdefault(clip.media.name, []).append(row)
    poses: dict[tuple[int, ...], list[Floats]] = defaultdict(list)
    givers: dict[tuple[int, ...], Path] = {}
    names: dict[str, None] = {}
    for file in files:
        is_coco = file.suffix.lower() == ".json"
        for own, frame, pose_J3 in _from_coco(file, dataset) if is_coco else _from_csv(file):
            names[own[-1] or own[0]] = None
            sources = next(filter(None, (meanings.get((_plain(x), frame)) for x in own)), {})
            if len(sources) > 1:
                raise InputError(
                    f"{file} may be of {' or '.join(sources)}. Name it in a clip column."
                )
            for rows in map(tuple, sources.values()):
                if givers.setdefault(rows, file) != file:
                    raise InputError(f"{givers[rows]} and {file} are of the same frames. Keep one.")
                poses[rows].append(pose_J3)
    if not poses:
        ours = sorted({dataset.clips[number].name for number in np.unique(test.clip_N)})
        raise InputError(
            f"{path} holds no test frame of {dataset.name}. It is of "
            f"{some_of([*names], 3) or 'nothing'}, and the test split has {some_of(ours, 3)}. "
            "Check --data."
        )
    return _matched(path, poses, test)


def _matched(path: Path, poses: dict[tuple[int, ...], list[Floats]], test: FrameIndex) -> Floats:
    """Where a frame has several people or poses, pair them so that they lie nearest."""
    pose_NJ3 = np.full((len(test), len(JOINTS), 3), np.nan, np.float32)
    errors = []
    for rows, found in poses.items():
        rows_P, found_KJ3 = np.array(rows), np.array(found)
        apart_PKJ = np.linalg.norm(test.keypoints_NJ2[rows_P, None] - found_KJ3[..., :2], axis=-1)
        # In sizes of the person. A joint that is not given is as far off as any.
        error_PKJ = np.fmin(apart_PKJ * VIEW_SCALE / test.side_N[rows_P, None, None], 1)
        people, chosen = linear_sum_assignment(error_PKJ.sum(axis=-1))
        pose_NJ3[rows_P[people]] = found_KJ3[chosen]
        errors += error_PKJ[people, chosen][~np.isnan(apart_PKJ[people, chosen])].tolist()
    if not errors or np.median(errors) > MAX_MEDIAN_ERROR:
        raise InputError(
            f"Most joints of {path} lie far from the labelled people. It seems to be for other "
            "data, or not in the pixels of the whole frame. Correct it, or --data."
        )
    given_NJ = np.isfinite(pose_NJ3[..., :2]).all(axis=-1)
    pose_NJ3[~given_NJ] = np.nan
    pose_NJ3[..., 2] = np.nan_to_num(pose_NJ3[..., 2]).clip(0, 1)
    return pose_NJ3
