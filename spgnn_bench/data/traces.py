"""Short digests of the data that weights have learned from, by which it is known again.

They outlast a renamed file, and a re-encoded or resized one with the same labels. N = frames.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from spgnn_bench.data.clips import Clip, Split
from spgnn_bench.data.index import FrameIndex
from spgnn_bench.data.prepare import PreparedData
from spgnn_bench.data.splits import subject_of
from spgnn_bench.skeleton import labelled

Digests = NDArray[np.int64]
# Poses are compared to within this share of the view. Those of few joints could agree by chance.
POSE_STEPS, MIN_JOINTS = 200, 6
# Of more poses, those with the lowest digests are kept.
MAX_POSES = 20_000


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=7).digest())


def _of_clip(data: PreparedData, clip: Clip) -> list[int]:
    """Two data sets may each have a subject 1, so a subject goes with its data's name."""
    signature, subject = data.signatures[clip.media.name], subject_of(clip)
    name = "Human3.6M" if data.dataset.human36m else data.dataset.name
    return [_digest(x) for x in (signature, subject and ascii((name, subject)).encode()) if x]


def _of_poses(index: FrameIndex) -> Digests:
    """A pose of too few joints gets -1."""
    steps_NJ2 = np.nan_to_num(index.to_view(index.keypoints_NJ2) * POSE_STEPS / 2, nan=999).round()
    digests_N = np.array([_digest(pose.tobytes()) for pose in steps_NJ2.astype("<i2")], np.int64)
    return np.where(labelled(index.keypoints_NJ2).sum(axis=1) >= MIN_JOINTS, digests_N, -1)


def traces_of(learned: Iterable[PreparedData]) -> Digests:
    """Validation chose the weights, and so counts as learned."""
    parts, splits = [], tuple[Split, ...](("train", "val"))
    for data in learned:
        clips = (clip for clip in data.dataset.clips if clip.split in splits)
        poses = np.unique(_of_poses(data.index.of(*splits)))
        parts += [np.array([x for clip in clips for x in _of_clip(data, clip)], np.int64)]
        parts += [poses[poses >= 0][:MAX_POSES]]
    return np.unique(np.concatenate(parts))


def known_test_clips(data: PreparedData, traces: Digests) -> list[str]:
    """Name the test clips whose file, subject or labels left one of these traces."""
    test, known = data.index.of("test"), set(traces.tolist())
    by_pose = set(test.clip_N[np.isin(_of_poses(test), traces)].tolist())
    clips = ((number, data.dataset.clips[number]) for number in np.unique(test.clip_N).tolist())
    found = (clip for n, clip in clips if n in by_pose or known.intersection(_of_clip(data, clip)))
    return list(dict.fromkeys(clip.name for clip in found))
