"""What every reader yields: labelled clips, each tied to the pictures that it describes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from spgnn_bench.skeleton import Floats, Ints

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
Image = NDArray[np.uint8]


class Damage(NamedTuple):
    """Stands in for a frame that could not be decoded."""

    file: str
    cause: str
    spoils_all: bool = False
    """Whether the other frames of the same source can no longer be trusted either."""


class Media(Protocol):
    """A source of numbered frames: a video, a set of pictures, or a rendered scene."""

    @property
    def name(self) -> str:
        """Unique within a data set, and the same wherever that is moved."""

    def signature(self) -> bytes:
        """Digest the content, cheaply. Empty if there is nothing to read."""

    def read(self, frames: Sequence[int], threads: int = 1) -> Iterator[Image | Damage]:
        """Yield the given frames, which must ascend, as BGR images.

        Sources decode fastest side by side, on a thread each. `threads` is for when they are few.
        """


@dataclass(slots=True)
class Clip:
    """One person, followed through one source. A still is a clip of one frame."""

    name: str
    media: Media
    frames_N: Ints
    """Ascending frame numbers, from 0. They may have gaps."""
    keypoints_NJ2: Floats
    """Pixels of the original frame; NaN where a joint is unlabelled."""
    split: Split | None = None
    person: str = ""
    subject: str = ""
    action: str = ""
    mask_area_N: Floats | None = None
    """The area of the person's segmentation mask; NaN where there is none."""
    origin: str = ""
    """What it was cut from. A split that we make keeps the clips of one origin together."""
    track: str = ""
    """The id by which a still's person is followed through other stills."""
    is_still: bool = False
    """It was read as a picture by itself, which may yet prove to be a frame of a video."""


@dataclass
class Dataset:
    name: str
    format: str
    clips: list[Clip]
    notes: list[str] = field(default_factory=list)
    """What was left out or assumed. It is printed under every table."""
    unreadable: list[Damage] = field(default_factory=list)
    """One for each person whose labels could not be placed, for want of the picture's size."""
    ignored_joints: set[str] = field(default_factory=set)
    action_groups: Mapping[str, str] = field(default_factory=dict)
    frame_interval: int | None = None
    """Use every n-th frame, from frame 0. By default the labels' own spacing is used."""
    stills: bool = False
    """The frames were not picked at even times, so none continues another."""
    human36m: bool = False
    whole_human36m: bool = False
    synthetic: bool = False
    order_assumed: bool = False
    """Nothing in the data says which joint is which."""
    made_splits: tuple[Split, ...] = ()
    """Those that we took from the training data, since the user gave none."""
    overruled: list[str] = field(default_factory=list)
    as_stills: list[Clip] | None = None
    """The pictures as they were read, if some have since been taken for frames of videos."""
    test_only: bool = False
    """It is only to be scored, and has no other split."""
    coco_pictures: dict[str, list[str]] = field(default_factory=dict)
    """For COCO labels, the pictures of each image id. The files of two splits may share ids."""
    coco_joints: list[int | None] = field(default_factory=list)
    """Our number for each of their joints."""

    @property
    def splits(self) -> tuple[Split, ...]:
        return ("test",) if self.test_only else SPLITS

    def by_source(self) -> dict[str, list[Clip]]:
        sources: dict[str, list[Clip]] = {}
        for clip in self.clips:
            sources.setdefault(clip.media.name, []).append(clip)
        return sources

    def note_once(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def original_of(picture: str) -> str:
    """Return `a.jpg` for `a_jpg.rf.0f3c.jpg`, Roboflow's name for each augmented copy of it."""
    if ".rf." not in picture:
        return picture
    return re.sub(r"(?:_(jpe?g|png|bmp|webp))?\.rf\.\w+\.\w+$", r".\1", picture, flags=re.I)


def some_of(names: Sequence[str], most: int = 5) -> str:
    """List names for a message, without letting a long list swamp it."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
