"""Human3.6M as h36m-fetch leaves it: `S1/Directions-1/annot.h5` beside `imageSequence/`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spgnn_bench.data.clips import Dataset
from spgnn_bench.data.readers.human36m_facts import JOINTS_32, Recording, assemble
from spgnn_bench.data.readers.joint_names import to_skeleton
from spgnn_bench.data.readers.source import MAX_LABEL_BYTES, Source, reading
from spgnn_bench.packages import require_packages


def read(source: Source) -> Dataset | None:
    if not (files := [file for file in source.files if file.name == "annot.h5"]):
        return None
    require_packages(f"Reading {files[0]}", "h5py")
    import h5py  # Slow to import, and only this layout needs it.

    clips = []
    for file in files:
        # Without locking, which would write in a folder that may be read-only.
        with reading(file, "h36m-fetch's labels"), h5py.File(file, "r", locking=False) as labels:
            keypoints_NJ2 = to_skeleton(_array(labels, "pose/2d"), JOINTS_32)
            camera_N, frames_N = _array(labels, "camera"), _array(labels, "frame")
            action, _, take = file.parent.name.partition("-")
            for camera in np.unique(camera_N):
                rows = np.flatnonzero(camera_N == camera)
                subject = file.parent.parent.name
                if recording := Recording.from_take(subject, action, int(take), str(camera)):
                    folder = source.relative(file.parent / "imageSequence" / str(camera))
                    names = [f"{folder}/img_{number:06d}.jpg" for number in frames_N[rows]]
                    clips.append(
                        recording.of_pictures(
                            source.root, names, frames_N[rows] - 1, keypoints_NJ2[rows]
                        )
                    )
    return assemble(source.name, "h36m-fetch", clips)


def _array(labels: Any, key: str) -> NDArray[Any]:
    if labels[key].nbytes > MAX_LABEL_BYTES:
        raise ValueError(f"{key} unpacks to over {MAX_LABEL_BYTES / 1e9:.0f} GB")
    return np.asarray(labels[key])
