"""The decode-once cache: uint8 crops in shards that are planned first and renamed when whole.

A crop's slot is its place in the shards laid end to end. N = frames.
"""

import hashlib
import json
import mmap
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from spgnn_bench.config import DataConfig
from spgnn_bench.cores import allowed_cores
from spgnn_bench.data.clips import Image
from spgnn_bench.data.likeness import patch_of
from spgnn_bench.data.media import sample_file
from spgnn_bench.errors import BenchError
from spgnn_bench.files import retry_while_in_use, write_atomically
from spgnn_bench.paths import check_readable, is_file, list_directory
from spgnn_bench.skeleton import Ints

SHARD_BYTES = 256 * 2**20
MAX_DECODERS = 16
ABOUT_FILE = "spgnn-bench-cache.json"
_SPOT_CHECKS = 16
# Windows and macOS lack it.
CAN_ADVISE = hasattr(os, "posix_fadvise")
# Linux truncates one WILLNEED request to the disk's read-ahead size, which is 128 KiB by default.
PREFETCH_BYTES = 120 * 2**10


def decoders() -> int:
    return min(allowed_cores(), MAX_DECODERS)


class Loss(NamedTuple):
    """The slots from `start` up to `stop` hold no crop."""

    file: str
    cause: str
    start: int
    stop: int
    source: str = ""
    """The video or set of pictures that is spoiled whole, if one is."""
    doubted: bool = False
    """The crops are there after all, and only a heuristic speaks against them."""


LOSSES = TypeAdapter(list[Loss])


class CropCache:
    def __init__(self, folder: Path, crops: int, config: DataConfig) -> None:
        self.folder, self.crops, self.config = folder, crops, config
        self.crop_shape = (config.stored_px, config.stored_px, 3)
        self.crop_bytes = 3 * config.stored_px**2
        self.shard_crops = max(SHARD_BYTES // self.crop_bytes, 1)
        self.shard_count = -(-crops // self.shard_crops)
        self._mapped: list[Image] = []

    @property
    def size_bytes(self) -> int:
        return self.crops * self.crop_bytes

    def shard_path(self, shard: int) -> Path:
        return self.folder / f"{shard:05d}.crops"

    def shard_bytes(self, shard: int) -> int:
        return min(self.shard_crops, self.crops - shard * self.shard_crops) * self.crop_bytes

    def missing_shards(self) -> set[int]:
        return {shard for shard in range(self.shard_count) if self._losses_in(shard) is None}

    def count_missing_bytes(self) -> int:
        return sum(map(self.shard_bytes, self.missing_shards()))

    def _losses_in(self, shard: int) -> list[Loss] | None:
        """Return what a shard lacks, or None if the shard or its note is absent or damaged.

        Every shard has a note, since without one its blank crops would pass as frames.
        """
        path = self.shard_path(shard)
        check_readable(path)
        if not is_file(path) or path.stat().st_size != self.shard_bytes(shard):
            return None
        return _recall(path.with_suffix(".lost"), LOSSES, sample_file(path, _SPOT_CHECKS))

    def seal(self, shard: int, written: Path, losses: list[Loss]) -> None:
        path = self.shard_path(shard)
        _keep(path.with_suffix(".lost"), losses, sample_file(written, _SPOT_CHECKS))
        retry_while_in_use(lambda: written.replace(path))

    @contextmanager
    def writing(self, data_name: str) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder.with_suffix(".lock")):
                about = {"data": data_name, "crops": self.crops, "px": self.config.stored_px}
                write_atomically(self.folder / ABOUT_FILE, json.dumps(about).encode())
                yield
        except OSError as error:
            raise BenchError(
                f"Cannot write the crop cache in {self.folder.parent}: {error.strerror}. "
                "Make room there, or choose another folder with --cache-dir."
            ) from error

    def remembered[Finding](
        self, name: str, form: TypeAdapter[Finding], find: Callable[[], Finding]
    ) -> Finding:
        """Return what was found out about these crops before, or find it out now."""
        if (finding := _recall(self.folder / name, form)) is None:
            finding = find()
            # Someone else's cache may be read-only.
            with suppress(OSError):
                _keep(self.folder / name, finding)
        return finding

    def open(self) -> None:
        self._mapped = []
        for shard in range(self.shard_count):
            with self.shard_path(shard).open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if CAN_ADVISE:
                # Read-ahead would fetch the neighbouring crops, which a random batch does not use.
                mapping.madvise(mmap.MADV_RANDOM)
            self._mapped.append(np.frombuffer(mapping, np.uint8).reshape(-1, *self.crop_shape))

    def losses(self) -> list[Loss]:
        found = (self._losses_in(shard) or () for shard in range(self.shard_count))
        return sorted({loss for some in found for loss in some}, key=lambda one: (one.start, one))

    def patches(self, slots_N: Ints) -> Image:
        """Return the views as the search for twins sees them."""
        margin = (self.config.stored_px - self.config.crop_px) // 2
        return np.array([patch_of(view) for view in self.take(slots_N, margin)])

    def take(self, slots_N: Ints, margin_px: int = 0, out: Image | None = None) -> Image:
        """Copy crops out of the cache, less `margin_px` on every side."""
        size = self.config.stored_px - 2 * margin_px
        crops = np.empty((len(slots_N), size, size, 3), np.uint8) if out is None else out
        inner = slice(margin_px, margin_px + size)
        locations = [divmod(slot, self.shard_crops) for slot in slots_N.tolist()]
        if CAN_ADVISE:
            self._prefetch_crops(locations)
        for row, (shard, crop_index) in enumerate(locations):
            crops[row] = self._mapped[shard][crop_index, inner, inner]
        return crops

    def _prefetch_crops(self, locations: list[tuple[int, int]]) -> None:
        """Start asynchronous reads, so that the disk works on a whole batch at once.

        Unlike `mmap.madvise`, `posix_fadvise` releases the GIL while the disk's queue is full.
        """
        for shard, group in groupby(sorted(locations), key=itemgetter(0)):
            # If the cache has been cleared, its mappings still work.
            with suppress(FileNotFoundError), self.shard_path(shard).open("rb", 0) as file:
                for _, crop_index in group:
                    end = (crop_index + 1) * self.crop_bytes
                    for offset in range(end - self.crop_bytes, end, PREFETCH_BYTES):
                        length = min(PREFETCH_BYTES, end - offset)
                        os.posix_fadvise(file.fileno(), offset, length, os.POSIX_FADV_WILLNEED)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _keep(path: Path, finding: object, about: bytes = b"") -> None:
    """Write a line of JSON, under a digest of it and of what it is about."""
    text = json.dumps(finding).encode()
    write_atomically(path, _digest(about + text) + b"\n" + text)


def _recall[Finding](path: Path, form: TypeAdapter[Finding], about: bytes = b"") -> Finding | None:
    try:
        digest, _, text = path.read_bytes().partition(b"\n")
    except OSError:
        # The caller computes the value again, whatever the cause.
        return None
    return form.validate_python(json.loads(text)) if digest == _digest(about + text) else None


def list_caches(root: Path) -> Iterator[tuple[Path, str, int]]:
    """Yield each cache's folder, its data's name and its bytes. Other folders are not ours."""
    for directory in list_directory(root):
        is_cache = os.path.isfile(directory / ABOUT_FILE)
        if re.fullmatch("[0-9a-f]{16}", directory.name):
            is_cache |= bool(list_directory(directory, f"{'[0-9]' * 5}.crops"))
        if not is_cache:
            continue
        name, size = "(damaged)", 0
        with suppress(OSError):
            size = sum(file.lstat().st_size for file in directory.iterdir())
        with suppress(OSError, ValueError, LookupError, TypeError):
            name = str(json.loads((directory / ABOUT_FILE).read_bytes())["data"])
        yield directory, name, size


def clear_cache(folder: Path) -> bool:
    """Delete a cache, unless it is being built. Return whether it is gone."""
    try:
        with FileLock(folder.with_suffix(".lock"), timeout=0):
            shutil.rmtree(folder)
    except Timeout:
        return False
    except OSError as error:
        raise BenchError(
            f"Cannot clear {folder}: {error.strerror or error}. Delete it by hand."
        ) from error
    return True
