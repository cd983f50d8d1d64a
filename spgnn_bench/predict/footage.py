"""The frames of a video, a folder of pictures or one picture, as often as they are needed."""

import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from spgnn_bench.data.clips import Image
from spgnn_bench.data.containers import is_cut_short
from spgnn_bench.data.media import Pictures, Video, describe_read_failure, open_video, read_picture
from spgnn_bench.data.readers.source import PICTURE_SUFFIXES
from spgnn_bench.errors import InputError
from spgnn_bench.paths import check_readable, is_directory, is_file, list_directory

DEFAULT_FPS, MAX_FPS = 25.0, 1000
# A stream that goes on within this many packets of a failure was damaged there, and did not end.
RETRIES = 100


def _in_counting_order(path: Path) -> list[str]:
    return [part.zfill(30) for part in re.split(r"(\d+)", path.name)]


def _mean_fps(times_ms: list[float], stated_fps: float) -> float:
    """Return the rate at which these frames last as long as they do, however unevenly timed."""
    stated_fps = stated_fps if 0 < stated_fps <= MAX_FPS else DEFAULT_FPS
    gaps = np.diff(np.sort(times_ms))
    if not len(gaps) or np.median(gaps) < 1000 / MAX_FPS:
        return stated_fps
    fps = float(1000 * len(times_ms) / (gaps.sum() + np.median(gaps)))
    # Times are often rounded to milliseconds.
    return stated_fps if abs(fps / stated_fps - 1) < 0.005 else fps


class Footage:
    def __init__(self, path: Path) -> None:
        self.path, self.fps = path, DEFAULT_FPS
        check_readable(path)
        self.is_picture = is_file(path) and path.suffix.lower() in PICTURE_SUFFIXES
        self.pictures = [path] if self.is_picture else []
        if not (is_file(path) or is_directory(path)):
            raise InputError(
                f"{path} does not exist. Give a video, a folder of frames or a picture."
            )
        if is_directory(path):
            found = (
                file for file in list_directory(path) if file.suffix.lower() in PICTURE_SUFFIXES
            )
            self.pictures = sorted(found, key=_in_counting_order)
            if not self.pictures:
                raise InputError(
                    f"{path} holds no pictures. Give a folder of frames, or one video."
                )
        self.expected_frames = self.stated_frames = len(self.pictures)
        """For a video: how many packets it holds, and how many frames its header claims."""
        self._stumbled = False
        if not self.pictures:
            with open_video(path) as capture:
                self.stated_frames = max(int(capture.stream.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
                fps, times_ms = capture.stream.get(cv2.CAP_PROP_FPS), capture.packet_times_ms()
            self.fps, self.expected_frames = _mean_fps(times_ms, fps), len(times_ms)
        if next(self.frames(), None) is None:
            raise InputError(f"{path} does not decode. Copy it again, or convert it to MP4.")

    def signature(self) -> str:
        """Digest the content, which is the same wherever it is moved."""
        files = dict(enumerate(map(str, self.pictures)))
        media = Pictures(Path(), "", files) if files else Video(Path(), str(self.path))
        return media.signature().hex()

    def damage(self, count: int) -> str | None:
        """Say what is wrong with a video that gave `count` frames.

        A header's count proves nothing: it is often a duration times a rate, or ignores a trim.
        """
        if not self.pictures and count != self.stated_frames and is_cut_short(self.path):
            claimed = count < self.stated_frames
            frames = f"of the {self.stated_frames:,} frames that it claims" if claimed else "frames"
            return f"{self.path} ends after {count:,} {frames}. It is truncated; copy it again."
        if self._stumbled:
            return f"{self.path} is damaged after {count:,} frames. Copy it again for the rest."
        return None

    def frames(self) -> Iterator[Image]:
        if not self.pictures:
            with open_video(self.path) as capture:
                while capture.stream.grab() and (frame := capture.picture()) is not None:
                    yield frame
                self._stumbled = any(capture.stream.grab() for _ in range(RETRIES))
        shape = None
        for file in self.pictures:
            if (image := read_picture(file)) is None:
                raise InputError(f"{file} {describe_read_failure(file)}. Replace or remove it.")
            if image.shape != (shape := shape or image.shape):
                raise InputError(
                    f"{file} differs in size from {self.pictures[0].name}, so these are not frames "
                    "of one video. Give the pictures one at a time."
                )
            yield image
