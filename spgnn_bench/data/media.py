"""Frames from video files and from pictures on disk."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from spgnn_bench.paths import describe_access_failure

# FFmpeg reads this once, when it starts. Its own complaints would bury our message.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

import cv2
import numpy as np
import PIL.Image

from spgnn_bench.data.clips import Damage, Image
from spgnn_bench.data.containers import UPRIGHT, Turn, display_turn
from spgnn_bench.errors import InputError

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
# Our own limit is lower, and has its own message.
warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)

VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".avi", ".mkv", ".webm", ".ogv", ".flv", ".mpg",
    ".mpeg", ".vob", ".wmv", ".asf", ".ts", ".mts", ".m2ts", ".m2t", ".mxf", ".dv", ".y4m",
}  # fmt: skip
MAX_FRAME_PIXELS = 80_000_000
_SAMPLE_BYTES = 4096
_SIZE_SLACK_PX = 2
_EXIF_ORIENTATION = 0x112


def sample_file(path: Path, places: int, head: bool = False) -> bytes:
    """Return a file's size and a block from each of `places` places; nothing if unreadable.

    `head` adds the first block, in which a picture or a video says which way is up.
    """
    try:
        # Opening anything but a plain file, such as a pipe, could wait for ever.
        if not path.is_file():
            return b""
        with path.open("rb", buffering=0) as file:
            blocks = [file.read(_SAMPLE_BYTES * head), b"%d:" % (size := file.seek(0, os.SEEK_END))]
            for place in range(places):
                file.seek(max(size - _SAMPLE_BYTES, 0) * (2 * place + 1) // (2 * places))
                blocks.append(file.read(_SAMPLE_BYTES))
    except (OSError, ValueError):
        return b""
    return b"".join(blocks) if size else b""


def check_frame_size(path: Path, width: float, height: float) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise InputError(
            f"{path} is {width:,.0f} x {height:,.0f} pixels, and a frame may have at most "
            f"{MAX_FRAME_PIXELS // 10**6} million. Scale it down, and its labels with it."
        )


class Capture:
    """An open video, whose frames come out as a player shows them."""

    def __init__(self, stream: cv2.VideoCapture, turn: Turn | None) -> None:
        self.stream = stream
        a, b, c, d = self.turn = turn or UPRIGHT
        # OpenCV knows only rotations, and takes a mirror for one.
        self.mirrored = a * d < b * c
        stream.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0 if self.mirrored else 1)

    def picture(self) -> Image | None:
        """Return the frame that the stream last grabbed."""
        whole, image = self.stream.retrieve()
        if whole and self.mirrored:
            a, b, c, d = self.turn
            image = image if a else image.swapaxes(0, 1)
            image = image[:: -1 if (d or b) < 0 else 1, :: -1 if (a or c) < 0 else 1]
        return np.ascontiguousarray(image, np.uint8) if whole else None

    def packet_times_ms(self) -> list[float]:
        """Run through the stream without decoding it. No video has more frames than packets."""
        self.stream.set(cv2.CAP_PROP_FORMAT, -1)
        return [self.stream.get(cv2.CAP_PROP_POS_MSEC) for _ in iter(self.stream.grab, False)]


@contextmanager
def open_video(path: Path, threads: int = 1) -> Iterator[Capture]:
    stream = cv2.VideoCapture()
    try:
        # Whatever its name, FFmpeg would follow a playlist to other files and to addresses.
        with path.open("rb") as file:
            playlist = (
                file.read(64).lstrip().startswith((b"#EXTM3U", b"ffconcat", b"<?xml", b"<MPD"))
            )
        if not playlist:
            stream.open(str(path.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
        size = (stream.get(side) for side in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
        check_frame_size(path, *(max(side, 0) for side in size))
        yield Capture(stream, display_turn(path))
    finally:
        stream.release()


@dataclass(frozen=True, slots=True)
class Video:
    root: Path
    name: str

    def signature(self) -> bytes:
        if not (sample := sample_file(path := self.root / self.name, places=8)):
            return b""
        # A corrected rotation flag is a few bytes, which leave the size as it was.
        if (turn := display_turn(path)) != UPRIGHT:
            sample += ascii(turn).encode() if turn else sample_file(path, places=0, head=True)
        return hashlib.sha256(sample).digest()

    def _absence(self) -> Damage | None:
        cause = describe_access_failure(self.root / self.name)
        return Damage(self.name, cause, spoils_all=True) if cause else None

    def read(self, frames: Sequence[int], threads: int = 1) -> Iterator[Image | Damage]:
        if absence := self._absence():
            yield absence
            return
        decoded = 0
        with open_video(self.root / self.name, threads) as capture:
            for frame in frames:
                # Seeking can land on the wrong frame, so every frame on the way is decoded.
                while decoded <= frame and capture.stream.grab():
                    decoded += 1
                if decoded <= frame or (image := capture.picture()) is None:
                    # Frames may have gone missing anywhere, and shifted the later labels.
                    yield Damage(self.name, _shortfall(decoded, frames[-1]), spoils_all=True)
                    return
                yield image

    def falls_short_of(self, frame: int) -> Damage | None:
        """Tell, without decoding anything, if the video cannot reach this frame."""
        if absence := self._absence():
            return absence
        with open_video(self.root / self.name) as capture:
            count = len(capture.packet_times_ms())
        return Damage(self.name, _shortfall(count, frame), True) if count <= frame else None


def _shortfall(decoded: int, last_label: int) -> str:
    if not decoded:
        return "does not decode"
    return f"has more labels than frames (frames 0 to {decoded - 1}, labels to {last_label})"


def picture_size(path: Path) -> tuple[int, int] | None:
    """Return a picture's width and height, upright, from its header. None if it has none."""
    try:
        if not path.is_file():
            return None
        with PIL.Image.open(path, formats=("JPEG", "PNG", "BMP", "WEBP", "TIFF")) as picture:
            width, height = picture.size
            check_frame_size(path, width, height)
            # Only a header that is already read: asking a PNG for more would decode it.
            exif = picture.getexif() if "exif" in picture.info else {}
            sideways = exif.get(_EXIF_ORIENTATION, 1) in (5, 6, 7, 8)
    except PIL.Image.DecompressionBombError:
        limit = f"{MAX_FRAME_PIXELS // 10**6} million pixels"
        raise InputError(f"{path} is far over the limit of {limit}. Scale it down.") from None
    except (OSError, ValueError, SyntaxError):
        return None
    return (height, width) if sideways else (width, height)


def describe_read_failure(path: Path) -> str:
    """Return why `picture_size` or `read_picture` returned None for `path`."""
    return describe_access_failure(path) or "does not decode"


def read_picture(path: Path) -> Image | None:
    if picture_size(path) is None:
        return None
    # Read by Python, since imread fails on accents in a Windows path.
    image = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_COLOR)
    return None if image is None else np.asarray(image, np.uint8)


@dataclass(slots=True)
class Pictures:
    """A file for each frame."""

    root: Path
    name: str
    files: Mapping[int, str]
    size: tuple[int, int] | None = None
    """The width and height that the labels were made for, if they say."""
    spot_checked: bool = False
    """Digest every file's size, but the bytes of only a few: there may be millions."""

    def signature(self) -> bytes:
        names = list(self.files.values())
        digest, found = hashlib.sha256(), False
        for name in (names[0], names[len(names) // 2], names[-1]) if self.spot_checked else names:
            digest.update(sample := sample_file(self.root / name, places=2, head=True))
            found |= bool(sample)
        for name in names if self.spot_checked else ():
            with suppress(OSError, ValueError):
                digest.update(b"%d," % os.stat(os.path.join(self.root, name)).st_size)
                found = True
        return digest.digest() if found else b""

    def read(self, frames: Sequence[int], threads: int = 1) -> Iterator[Image | Damage]:
        for frame in frames:
            name = self.files[frame]
            if (image := read_picture(self.root / name)) is None:
                yield Damage(name, describe_read_failure(self.root / name))
            elif (
                self.size
                and max(map(abs, np.subtract(image.shape[1::-1], self.size))) > _SIZE_SLACK_PX
            ):
                found, stated = (
                    "{} x {}".format(*size) for size in (image.shape[1::-1], self.size)
                )
                yield Damage(name, f"is {found} pixels, but its labels are for {stated}")
            else:
                yield image
