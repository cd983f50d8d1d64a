"""Finding and following one person, with no detector but the pose network itself."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from spgnn_bench.data.clips import Image
from spgnn_bench.predict.background import Background
from spgnn_bench.predict.trained import Trained, View
from spgnn_bench.skeleton import VIEW_SCALE, tight_boxes

MAX_BLOBS = 3
# A silhouette is larger than the box of its joints.
JOINTS_IN_SILHOUETTE = 0.8
# The mean confidence that a blob needs, that keeps a person followed, and that a search must
# reach. It tries hundreds of views, of which some look like a person by chance.
MIN_BLOB_CONFIDENCE, MIN_FOLLOW_CONFIDENCE, MIN_SEARCH_CONFIDENCE = 0.2, 0.5, 0.7
SEARCH_EVERY_FRAMES = 10
SEARCH_SIDES = (1.2, 0.9, 0.68, 0.5, 0.38)
# While a person is followed, the network looks at them this often, and at every blob this often.
GLANCE_EVERY_FRAMES, REVIEW_EVERY_FRAMES = 3, 15
# From one frame to the next, as a share of a blob's size.
MAX_CHANGE = 0.2


class _Choice(NamedTuple):
    tried: View
    view: View
    """Centred on the joints that were seen in it."""


class Finder:
    """Once it has the person, it asks the network only now and then, and follows them between."""

    def __init__(self, trained: Trained, background: Background) -> None:
        self.trained, self.background = trained, background
        self.last: View | None = None
        self.blob: View | None = None
        self.grey: Image | None = None
        self.frames = 0
        """For how many the person has been followed, or been lost."""

    def find(self, frame: Image) -> View | None:
        """Return the view of the person in the next frame, if there is one."""
        view = self._among_blobs(frame) if self.background.fixed else self._by_search(frame)
        self.frames = self.frames + 1 if bool(view) == bool(self.last) else 0
        self.last = view
        return view

    def _among_blobs(self, frame: Image) -> View | None:
        blobs = (View.around(*box) for box in self.background.blobs(frame, MAX_BLOBS))
        views = [view._replace(side=view.side * JOINTS_IN_SILHOUETTE) for view in blobs]
        before, last, due = self.blob, self.last, self.frames + 1
        if last and before and due % REVIEW_EVERY_FRAMES:
            for blob in (view for view in views if _continues(before, view)):
                self.blob = blob
                side = last.side * blob.side / before.side
                moved = View(last.x + blob.x - before.x, last.y + blob.y - before.y, side)
                if due % GLANCE_EVERY_FRAMES:
                    return moved
                if found := self._best(frame, [blob], MIN_BLOB_CONFIDENCE):
                    return found.view
                break
        found = self._best(frame, views, MIN_BLOB_CONFIDENCE)
        self.blob = found and found.tried
        return found and found.view

    def _by_search(self, frame: Image) -> View | None:
        before, self.grey = self.grey, np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), np.uint8)
        found = None
        if self.last and before is not None:
            view = _carried(self.last, before, self.grey)
            if (self.frames + 1) % GLANCE_EVERY_FRAMES:
                return view
            found = self._best(frame, [view], MIN_FOLLOW_CONFIDENCE)
            found = found or self._best(frame, list(_near(view)), MIN_FOLLOW_CONFIDENCE)
        if not found and (
            self.last or before is None or (self.frames + 1) % SEARCH_EVERY_FRAMES == 0
        ):
            found = self._best(frame, list(_everywhere(frame)), MIN_SEARCH_CONFIDENCE)
        return found and found.view

    def _best(self, frame: Image, views: Sequence[View], least: float) -> _Choice | None:
        """Take the view that the network is surest of, and centre it on the joints it sees."""
        if not views:
            return None
        pose_VJ3 = self.trained.glances([(frame, view) for view in views])
        confidence_V = np.nanmean(pose_VJ3[..., 2], axis=1)
        best = int(confidence_V.argmax())
        if not confidence_V[best] >= least:
            return None
        (centre_2,), (size_2,) = tight_boxes(pose_VJ3[best : best + 1, :, :2])
        x, y = centre_2.tolist()
        # Unsure joints crowd towards the middle, so their box gets only half a say in the size.
        side = (views[best].side + VIEW_SCALE * float(size_2.max())) / 2
        return _Choice(views[best], View(x, y, side))


def _continues(before: View, blob: View) -> bool:
    """Tell whether a blob is the last frame's, and has neither split nor merged with another."""
    moved = math.hypot(blob.x - before.x, blob.y - before.y) / before.side
    return moved < MAX_CHANGE and abs(blob.side / before.side - 1) < MAX_CHANGE


def _carried(view: View, before: Image, now: Image) -> View:
    """Move a view by the median optical flow of its middle, where the person is."""
    offsets = np.linspace(-1, 1, 5) * view.side
    grid = np.meshgrid(view.x + 0.08 * offsets, view.y + 0.25 * offsets)
    start_P2 = np.stack(grid, axis=-1).reshape(-1, 2).astype(np.float32)
    end_P2, followed_P1, _ = cv2.calcOpticalFlowPyrLK(before, now, start_P2, start_P2.copy())
    if not followed_P1.any():
        return view
    dx, dy = np.median((end_P2 - start_P2)[followed_P1[:, 0] > 0], axis=0).tolist()
    return View(view.x + dx, view.y + dy, view.side)


def _near(view: View) -> Iterator[View]:
    step = view.side / 10
    for dx, dy in ((step, 0), (-step, 0), (0, step), (0, -step)):
        yield View(view.x + dx, view.y + dy, view.side)
    yield from (view._replace(side=view.side * factor) for factor in (0.92, 1.08))


def _everywhere(frame: Image) -> Iterator[View]:
    height, width = frame.shape[:2]
    for side in (share * min(height, 2 * width) for share in SEARCH_SIDES):
        # A person is narrow, and may stand nearer to a side than to the top or the bottom.
        for y in _spaced(height, 0.35 * side, side / 5):
            yield from (View(x, y, side) for x in _spaced(width, 0.2 * side, side / 5))


def _spaced(length: int, margin: float, step: float) -> list[float]:
    count = min(max(round((length - 2 * margin) / step), 0) + 1, 40)
    return (length / 2 + step * (np.arange(count) - (count - 1) / 2)).tolist()
