"""Human3.6M as it is downloaded: `S1/Videos/*.mp4`, with 2D poses in CDF files."""

from pathlib import Path

import numpy as np

from spgnn_bench.data.clips import Damage, Dataset, some_of
from spgnn_bench.data.media import Video
from spgnn_bench.data.readers.human36m_facts import JOINTS_32, Recording, assemble
from spgnn_bench.data.readers.joint_names import to_skeleton
from spgnn_bench.data.readers.source import Source, reading
from spgnn_bench.skeleton import Floats

# Each label folder's name, and how many levels it lies below the subject's.
_LABEL_FOLDERS = {"D2_Positions": 2, "Poses_D2_Positions": 1}
# This video is corrupt in the official archive. Some copies have a repaired one.
_CORRUPT = "S11/Directions.54138969"


def read(source: Source) -> Dataset | None:
    files = [file for file in source.with_suffix(".cdf") if file.parent.name in _LABEL_FOLDERS]
    if not files:
        return None
    clips, notes, seen = [], [], set()
    for file in files:
        subject = file.parents[_LABEL_FOLDERS[file.parent.name]]
        recording = Recording.from_stem(subject.name.upper(), file.stem)
        if recording is None or recording.name in seen:
            continue
        seen.add(recording.name)
        video = Video(source.root, source.relative(subject / "Videos" / f"{file.stem}.mp4"))
        if recording.name == _CORRUPT and isinstance(next(video.read([0])), Damage):
            notes.append(f"Left out {_CORRUPT}, whose video is corrupt as published.")
            continue
        keypoints_NJ2 = _read_poses(file)
        # Most videos outlast their labels, which belong to the first frames.
        frames_N = np.arange(len(keypoints_NJ2))
        clips.append((recording, recording.clip(video, frames_N, keypoints_NJ2)))
    dataset = assemble(source.name, "as downloaded", clips)
    dataset.notes += notes
    unlabelled = [
        recording.name
        for file in source.with_suffix(".mp4")
        if (recording := Recording.from_stem(file.parent.parent.name.upper(), file.stem))
        and recording.name not in seen
    ]
    if unlabelled:
        dataset.notes.append(f"Left out, having no D2_Positions file: {some_of(unlabelled)}.")
    return dataset


def _read_poses(file: Path) -> Floats:
    import cdflib  # Slow to import, and only this layout needs it.

    with reading(file, "Human3.6M's 2D positions"):
        # Given text instead of a Path, cdflib would fetch a name that looks like an address.
        poses_1N = np.asarray(cdflib.CDF(file).varget("Pose"))
        return to_skeleton(poses_1N.reshape(-1, poses_1N.shape[-1] // 2, 2), JOINTS_32)
