"""What a video's container states and OpenCV does not pass on: a mirror, and the file's length."""

import os
import struct
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

Turn = tuple[int, int, int, int]
"""The signs a, b, c, d of a display matrix, by which a player shows (x, y) at (ax+cy, bx+dy)."""
UPRIGHT: Turn = (1, 0, 0, 1)

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_MAX_BOXES = 100_000
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_ASF_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le


def _is_mp4(head: bytes) -> bool:
    return head[4:8] in _FIRST_BOXES


def _boxes(file: BinaryIO, start: int, stop: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the kind of each MP4 box in a range, and where its content starts and stops."""
    for _ in range(_MAX_BOXES):
        file.seek(min(start, stop))
        if start + 8 > stop or not (head := file.read(16))[4:8].isalnum():
            return
        size = int.from_bytes(head[:4])
        skip, size = (16, int.from_bytes(head[8:])) if size == 1 else (8, size or stop - start)
        yield head[4:8], start + skip, start + size
        start += max(size, skip)


def _inside(file: BinaryIO, start: int, stop: int, *path: bytes) -> Iterator[tuple[int, int]]:
    for kind, first, last in _boxes(file, start, stop):
        if kind == path[0]:
            span = first, min(last, stop)
            yield from _inside(file, *span, *path[1:]) if path[1:] else [span]


def display_turn(path: Path) -> Turn | None:
    """Return how an MP4 or MOV file asks to be shown; None for any other container."""
    with path.open("rb") as file:
        if not _is_mp4(file.read(8)):
            return None
        for start, _ in _inside(file, 0, file.seek(0, os.SEEK_END), b"moov", b"trak", b"tkhd"):
            file.seek(start)
            # Version 1 of a track's header has three longer fields before the matrix.
            tail = (header := file.read(96))[52 if header[:1] == b"\1" else 40 :][:44]
            # A sound track has no width.
            if len(tail) == 44 and any(tail[36:40]):
                a, b, _, c, d = (round(x / 2**16) for x in struct.unpack_from(">5i", tail))
                return a, b, c, d
    return UPRIGHT


def is_cut_short(path: Path) -> bool:
    """Tell whether the file has fewer bytes than its container states."""
    with path.open("rb") as file:
        head, size = file.read(2**16), file.seek(0, os.SEEK_END)
        if _is_mp4(head):
            return any(stop > size for _, _, stop in _boxes(file, 0, size))
        # An AVI of over a gigabyte is several RIFF chunks.
        start = file.seek(0)
        while (chunk := file.read(8)).startswith(b"RIFF"):
            start = file.seek(start + 8 + int.from_bytes(chunk[4:], "little"))
    if head.startswith(_MATROSKA) and (length := head.partition(_SEGMENT)[2][:8]):
        # The leading zeros count the number's bytes. All ones mean a stream of unknown length.
        width = 9 - length[0].bit_length()
        unknown = 2 ** (7 * width) - 1
        return size < int.from_bytes(length[:width]) & unknown != unknown
    if head.startswith(b"FLV") and len(stated := head.partition(b"filesize\0")[2][:8]) == 8:
        return size < struct.unpack(">d", stated)[0]
    return size < (start or int.from_bytes(head.partition(_ASF_PROPERTIES)[2][24:32], "little"))
