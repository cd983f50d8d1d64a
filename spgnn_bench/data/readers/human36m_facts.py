"""What every layout of Human3.6M shares: subjects, actions, joints and known faults."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from spgnn_bench.data.clips import Clip, Dataset, Media, Split
from spgnn_bench.data.media import Pictures
from spgnn_bench.data.readers.tidying import blank_placeholders
from spgnn_bench.skeleton import INDEX, Floats, Ints

SPLIT_OF: dict[str, Split] = {
    "S1": "train", "S5": "train", "S6": "train", "S7": "train",
    "S8": "val", "S9": "test", "S11": "test",
}  # fmt: skip
CAMERAS = ("54138969", "55011271", "58860488", "60457274")
# In the order of the official ids, which start at 2.
ACTIONS = (
    "Directions", "Discussion", "Eating", "Greeting", "Phoning", "Posing", "Purchases", "Sitting",
    "SittingDown", "Smoking", "Photo", "Waiting", "Walking", "WalkDog", "WalkTogether",
)  # fmt: skip
_SPELLINGS = {name: name for name in ACTIONS} | {
    "TakingPhoto": "Photo", "WalkingDog": "WalkDog", "WalkingTogether": "WalkTogether",
}  # fmt: skip
_GROUPS = {
    "upright": ("Directions", "Discussion", "Greeting", "Posing", "Purchases", "Photo", "Waiting"),
    "seated": ("Eating", "Phoning", "Sitting", "SittingDown", "Smoking"),
    "walking": ("Walking", "WalkDog", "WalkTogether"),
}
FRAME_INTERVAL = 5
_UNEVEN_SHARE = 0.1
# 840, less the 12 shifted clips and the corrupt one.
_WHOLE_CLIPS = 827

_RAW_JOINTS = {
    1: "right_hip", 2: "right_knee", 3: "right_ankle",
    6: "left_hip", 7: "left_knee", 8: "left_ankle", 14: "nose",
    17: "left_shoulder", 18: "left_elbow", 19: "left_wrist",
    25: "right_shoulder", 26: "right_elbow", 27: "right_wrist",
}  # fmt: skip
JOINTS_32 = [INDEX.get(_RAW_JOINTS.get(raw, "")) for raw in range(32)]
JOINTS_17 = [
    JOINTS_32[raw] for raw in (0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27)
]

# S9's labels sit about 200 mm off the person in three recordings. The number in a file's name
# is not the take's official id, so each has two names.
_SHIFTED_STEMS = {("Greeting", ""), ("SittingDown", "1"), ("Waiting", "1")}
_SHIFTED_TAKES = {("Greeting", 2), ("SittingDown", 2), ("Waiting", 1)}


class Recording(NamedTuple):
    """One camera's view of one take."""

    subject: str
    action: str
    name: str
    shifted: bool

    @classmethod
    def from_stem(cls, subject: str, stem: str) -> Self | None:
        """Parse a name as downloaded, like `Directions 1.54138969`."""
        parts = re.fullmatch(r"([A-Za-z]+)(?:[ _]([123]))?\.(\d{8})", stem)
        if not parts or parts[1] not in _SPELLINGS or subject not in SPLIT_OF:
            return None
        shifted = subject == "S9" and (parts[1], parts[2] or "") in _SHIFTED_STEMS
        return cls(subject, _SPELLINGS[parts[1]], f"{subject}/{stem.replace('_', ' ')}", shifted)

    @classmethod
    def from_take(cls, subject: str, action: str, take: int, camera: str) -> Self | None:
        """Name a recording by its official take."""
        if action not in _SPELLINGS or subject not in SPLIT_OF:
            return None
        action = _SPELLINGS[action]
        shifted = subject == "S9" and (action, take) in _SHIFTED_TAKES
        return cls(subject, action, f"{subject}/{action}-{take}.{camera}", shifted)

    def clip(self, media: Media, frames_N: Ints, keypoints_NJ2: Floats) -> Clip:
        split = SPLIT_OF[self.subject]
        return Clip(self.name, media, frames_N, keypoints_NJ2, split, "", self.subject, self.action)

    def of_pictures(
        self, root: Path, files: Sequence[str], frames_N: Ints, keypoints_NJ2: Floats
    ) -> tuple[Self, Clip]:
        """Make the clip of a preprocessed copy, whose rows may come in any order."""
        frames_N, rows = np.unique(frames_N, return_index=True)
        by_frame = {
            frame: files[row] for frame, row in zip(frames_N.tolist(), rows.tolist(), strict=True)
        }
        media = Pictures(root, posixpath.dirname(files[0]), by_frame, spot_checked=True)
        return self, self.clip(media, frames_N.astype(np.int64), keypoints_NJ2[rows])


def assemble(name: str, layout: str, clips: list[tuple[Recording, Clip]]) -> Dataset:
    """Gather the clips into a data set, without those whose labels are known to be wrong."""
    kept = sorted((clip for taken, clip in clips if not taken.shifted), key=lambda clip: clip.name)
    groups = {action: group for group, actions in _GROUPS.items() for action in actions}
    dataset = Dataset(name, f"Human3.6M, {layout}", kept, action_groups=groups, human36m=True)
    for clip in kept:
        blank_placeholders(clip.keypoints_NJ2, dataset)
    gaps = np.concatenate([[], *(np.diff(clip.frames_N) for clip in kept)])
    usual = np.median(gaps) if len(gaps) else 1
    if np.count_nonzero(gaps != usual) > _UNEVEN_SHARE * len(gaps):
        dataset.stills = True
        dataset.notes.append("The frames are unevenly spaced, so they are used as stills.")
    elif usual == 1:
        dataset.frame_interval = FRAME_INTERVAL
    if missing := [subject for subject in SPLIT_OF if all(c.subject != subject for c in kept)]:
        dataset.notes.append(f"Subjects not found, or not unpacked: {', '.join(missing)}.")
    dataset.whole_human36m = len(kept) >= _WHOLE_CLIPS and not dataset.stills
    if shifted := len(clips) - len(kept):
        dataset.notes.append(
            f"Left out {shifted} S9 clips of Greeting, SittingDown and Waiting, "
            "whose labels are known to sit off the person."
        )
    return dataset
