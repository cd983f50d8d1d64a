"""The files that `predict` writes. Each appears under its name only once it is whole."""

import csv
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from filelock import FileLock, Timeout

from spgnn_bench.data.clips import Image
from spgnn_bench.data.labels import PREDICTION_COLUMNS, number_cells
from spgnn_bench.errors import BenchError, InputError
from spgnn_bench.files import guard_cell, name_for, replacing, write_atomically
from spgnn_bench.paths import is_directory, is_file, is_present
from spgnn_bench.predict.footage import Footage
from spgnn_bench.skeleton import JOINTS, Floats

People = dict[str, Floats]
# Holds a receipt for each file that we wrote: which input it is of, and a digest of its bytes.
RECEIPTS = ".spgnn-bench-receipts"


@contextmanager
def claiming(
    save: Path,
    footage: Footage,
    endings: Sequence[str],
    boxes: Path | None,
    say: Callable[[str], None],
) -> Iterator[list[Path]]:
    """Yield a path for each ending, which is free or holds what we wrote for this same input."""
    source, signature = footage.path.resolve(), footage.signature()
    stem = source.name if is_directory(source) else footage.path.stem
    for path in (save / f"{stem}.{ending}" for ending in endings):
        if is_present(path) and any(path.samefile(own) for own in (source, boxes) if own):
            raise InputError(f"{path} is one of the inputs. Choose another folder with --save.")
    (save / RECEIPTS).mkdir(parents=True, exist_ok=True)
    for name in itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2))):
        paths = [save / f"{name}.{ending}" for ending in endings]
        try:
            # Two cameras' walk.mp4 may well be predicted at the same time.
            lock = FileLock(save / RECEIPTS / f"{name_for(name.casefold())}.lock").acquire(0)
        except Timeout:
            continue
        with lock:
            if all(_may_replace(path, signature) for path in paths):
                if name != stem:
                    say(f"{save / stem}.* was not written for this input, so {name}.* is used.")
                yield paths
                for path in paths:
                    write_atomically(_receipt_file(path), _receipt(path, signature))
                return


def _receipt_file(path: Path) -> Path:
    return path.parent / RECEIPTS / name_for(path.name)


def _receipt(path: Path, signature: str) -> bytes:
    with path.open("rb") as file:
        return f"{signature} {hashlib.file_digest(file, 'sha256').hexdigest()}".encode()


def _may_replace(path: Path, signature: str) -> bool:
    """A prediction that someone has since corrected is theirs, and no longer ours."""
    kept = _receipt_file(path)
    if not (is_file(path) and is_file(kept)):
        return not os.path.lexists(path)
    return kept.read_bytes() == _receipt(path, signature)


@contextmanager
def pose_table(path: Path) -> Iterator[Callable[[int, People], None]]:
    """Yield a function that writes one frame's people, in our own label form."""
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(PREDICTION_COLUMNS)

        def write(frame: int, people: People) -> None:
            nobody = {"": np.full((len(JOINTS), 3), np.nan, np.float32)}
            for person, pose_J3 in (people or nobody).items():
                values = np.concatenate([pose_J3[:, :2].round(2).ravel(), pose_J3[:, 2].round(4)])
                writer.writerow([frame, guard_cell(person), *number_cells(values)])

        yield write


@contextmanager
def film(path: Path, fps: float) -> Iterator[Callable[[Image], None]]:
    """Yield a function that adds a frame to an MP4, or writes the one frame of a PNG."""
    with replacing(path) as partial:
        if path.suffix == ".png":
            yield lambda image: cv2.imencode(".png", image)[1].tofile(partial)
            return
        # H.264 in 4:2:0, with its index in front, is what every browser plays.
        with av.open(partial, "w", options={"movflags": "faststart"}) as container:
            rate = Fraction(fps).limit_denominator(1001)
            stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "24"})
            assert isinstance(stream, av.VideoStream)

            def write(image: Image) -> None:
                height, width = image.shape[:2]
                even = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
                if not (codec := stream.codec_context).is_open:
                    codec.height, codec.width = even.shape[:2]
                planes = np.asarray(cv2.cvtColor(even, cv2.COLOR_BGR2YUV_I420), np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))

            try:
                yield write
                container.mux(stream.encode())
            except av.FFmpegError as error:
                raise BenchError(
                    f"Cannot write {path}: {error.strerror}. Make room, or scale the input down."
                ) from error
