"""Human3.6M as Moon's 3DMPPE leaves it: 3D joints and cameras, from which we project.

N = frames, K = the 17 joints.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spgnn_bench.data.clips import Clip, Dataset
from spgnn_bench.data.readers.human36m_facts import ACTIONS, CAMERAS, JOINTS_17, Recording, assemble
from spgnn_bench.data.readers.joint_names import to_skeleton
from spgnn_bench.data.readers.source import Source, read_json, reading

Array = NDArray[np.float64]
_LABEL_FILE = re.compile(r"Human36M_subject(\d+)_(data|camera|joint_3d)\.json")
# The box is allowed this share of its size on each side, and this share of joints must be in it.
BOX_MARGIN, MIN_INSIDE = 0.15, 0.8


def read(source: Source) -> Dataset | None:
    subjects = {
        (file.parent, parts[1])
        for file in source.files
        if (parts := _LABEL_FILE.fullmatch(file.name))
    }
    if not subjects:
        return None
    clips: list[tuple[Recording, Clip]] = []
    for folder, subject in sorted(subjects):
        data, cameras, joints = (
            folder / f"Human36M_subject{subject}_{kind}.json"
            for kind in ("data", "camera", "joint_3d")
        )
        with reading(data, "Moon's Human3.6M labels"):
            clips += _clips(source, folder, *map(read_json, (data, cameras, joints)))
    dataset = assemble(source.name, "Moon", clips)
    dataset.notes.append("Joints are projected without lens distortion, which moves them a few px.")
    return dataset


def _clips(
    source: Source, folder: Path, data: Any, cameras: Any, joints: Any
) -> Iterator[tuple[Recording, Clip]]:
    boxes = {person["image_id"]: person["bbox"] for person in data["annotations"]}
    takes = defaultdict(list)
    for image in data["images"]:
        if image["id"] in boxes:
            keys = ("subject", "action_idx", "subaction_idx", "cam_idx")
            takes[tuple(int(image[key]) for key in keys)].append(image)
    pictures = source.relative(folder.parent / "images")
    for (subject, action, take, camera), images in takes.items():
        recording = Recording.from_take(
            f"S{subject}", ACTIONS[action - 2], take, CAMERAS[camera - 1]
        )
        if recording:
            frames_N = np.array([image["frame_idx"] for image in images])
            world_NK3 = np.array([joints[str(action)][str(take)][str(n)] for n in frames_N], float)
            boxes_N4 = np.array([boxes[image["id"]] for image in images], float)
            points_NK2 = _project(world_NK3, cameras[str(camera)], boxes_N4)
            files = [f"{pictures}/{image['file_name']}" for image in images]
            yield recording.of_pictures(
                source.root, files, frames_N, to_skeleton(points_NK2, JOINTS_17)
            )


def _project(world_NK3: Array, camera: dict[str, Any], boxes_N4: Array) -> Array:
    """Copies differ in what `t` means. Use the meaning under which joints fit their boxes."""
    rotation, t = np.array(camera["R"], float), np.ravel(camera["t"])
    focal, centre = np.ravel(camera["f"]), np.ravel(camera["c"])
    size_N12 = boxes_N4[:, None, 2:].clip(1)
    middle_N12 = boxes_N4[:, None, :2] + size_N12 / 2
    fits = []
    for seen_NK3 in (world_NK3 @ rotation.T + t, (world_NK3 - t) @ rotation.T):
        points_NK2 = focal * seen_NK3[..., :2] / seen_NK3[..., 2:].clip(1e-6) + centre
        offset_NK2 = (points_NK2 - middle_N12) / size_N12
        if (np.abs(offset_NK2) <= 0.5 + BOX_MARGIN).all(axis=-1).mean() >= MIN_INSIDE:
            misfit = np.abs(offset_NK2.min(axis=1) + 0.5) + np.abs(offset_NK2.max(axis=1) - 0.5)
            fits.append((misfit.mean(), points_NK2))
    if not fits:
        raise ValueError("its joints land outside their boxes under both camera conventions")
    return np.asarray(min(fits, key=lambda fit: fit[0])[1])
