"""A frozen trunk's sightings, made once and mapped from disk by every head on that trunk.

They lie beside the crops that they were made from, and are made again if they are lost or evicted.
W = windows, T = frames in a window, J = joints, C = channels.
"""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from torch import Tensor

from spgnn_bench.errors import BenchError
from spgnn_bench.files import name_for, write_atomically
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.descriptor_quota import (
    DESCRIPTOR_SUFFIX,
    DescriptorQuota,
    protect_descriptors,
)
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.views import Alteration, SplitViews

# It fills the dict with whatever it learns on the way, such as the work that it took.
Maker = Callable[[dict[str, Any]], Iterable[Tensor]]


class Kept(NamedTuple):
    array_WTJC: NDArray[Any]
    facts: dict[str, Any]


class Sightings:
    def __init__(
        self,
        predictor: Predictor,
        feed: CropFeed,
        stage: Path | None,
        limit_bytes: float = math.inf,
    ) -> None:
        """Without the folder of a trunk's stage, as for a row trained end to end, none are kept."""
        self.predictor, self.feed, self.stage = predictor, feed, stage
        self.limit_bytes = limit_bytes
        # On a GPU, two results folders hold different weights under one id.
        digest = hashlib.sha256()
        for tensor in predictor.network.trunk.state_dict().values():
            digest.update(tensor.float().cpu().numpy().tobytes())
        self._weights = digest.hexdigest()

    def of(self, name: str, views: SplitViews, alter: Alteration | None = None) -> Iterator[Tensor]:
        """Yield the sightings of some views, batch by batch. `name` says which they are."""
        return self.stream([name, views.frames], lambda _: views.see(self.predictor, alter), {})

    def stream(self, what: Any, make: Maker, facts: dict[str, Any]) -> Iterator[Tensor]:
        if self.stage is None:
            yield from make(facts)
            return
        array_WTJC, known = self.keep(what, make)
        facts |= known
        clips = self.predictor.batch_frames // array_WTJC.shape[1]
        for start in range(0, len(array_WTJC), clips):
            yield self.feed.send(self.feed.stage(array_WTJC[start : start + clips].copy()))

    @cached_property
    def directory(self) -> Path:
        assert self.stage is not None
        # Someone else's cache may be read-only.
        is_writable = os.access(self.feed.cache.folder, os.W_OK)
        return self.feed.cache.folder if is_writable else self.stage

    def protect_files(self) -> AbstractContextManager[None]:
        return protect_descriptors(self.directory, self.stage.name) if self.stage else nullcontext()

    def keep(self, what: Any, make: Maker) -> Kept:
        assert self.stage is not None
        path = (
            self.directory
            / f"{self.stage.name}-{name_for([self._weights, what])}{DESCRIPTOR_SUFFIX}"
        )
        try:
            # A second process waits here, and then finds the work done.
            with FileLock(path.with_suffix(".lock")):
                if (kept := _read(path)) is None:
                    _write(path, make, self.limit_bytes)
                    kept = _read(path)
                # Eviction goes by the modification time.
                with suppress(PermissionError):
                    path.touch()
        except OSError as error:
            raise BenchError(
                f"Cannot store descriptors in {self.directory.parent}: {error.strerror}. "
                "Finished stages are kept. Free disk space, or change --cache-dir."
            ) from error
        assert kept is not None
        return kept


def stored_bytes(directory: Path, pattern: str) -> int:
    """Return the size of the descriptor files under `directory` whose stems match `pattern`."""
    byte_count = 0
    for path in directory.glob(f"{pattern}{DESCRIPTOR_SUFFIX}"):
        # Another process may evict it.
        with suppress(FileNotFoundError):
            byte_count += path.stat().st_size
    return byte_count


def _read(path: Path) -> Kept | None:
    try:
        about = json.loads(path.with_suffix(".json").read_bytes())
        array = np.memmap(path, about["dtype"], "r").view(np.ndarray).reshape(about["shape"])
        return Kept(array, dict(about["facts"]))
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def _write(path: Path, make: Maker, limit_bytes: float) -> None:
    """The note beside the array is written last, and is what marks it as whole."""
    facts: dict[str, Any] = {}
    windows, note = 0, path.with_suffix(".json")
    note.unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    quota = DescriptorQuota(path.parent.parent, limit_bytes)
    with path.open("wb") as file:
        for batch in make(facts):
            array = batch.contiguous().cpu().numpy()
            quota.reserve_bytes(array.nbytes)
            file.write(array.data)
            windows += len(array)
        file.flush()
        os.fsync(file.fileno())
    about = {"dtype": array.dtype.str, "shape": [windows, *array.shape[1:]], "facts": facts}
    write_atomically(note, json.dumps(about).encode())
