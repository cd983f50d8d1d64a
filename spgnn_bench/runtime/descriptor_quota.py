"""The bound on stored descriptors: least recently used files go first, and those in use stay."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

DESCRIPTOR_SUFFIX, _READER_SUFFIX = ".sightings", ".reader"
_ID_PATTERN = "[0-9a-f]" * 16


@contextmanager
def protect_descriptors(directory: Path, trunk_id: str) -> Iterator[None]:
    """Keep every process from evicting the descriptors of `trunk_id` while the block runs."""
    path = directory / f"{trunk_id}-{uuid.uuid4().hex}{_READER_SUFFIX}"
    try:
        with FileLock(path):
            yield
    finally:
        with suppress(OSError):
            path.unlink()


def _is_in_use(descriptor_file: Path) -> bool:
    trunk_id = descriptor_file.name.partition("-")[0]
    for reader_file in descriptor_file.parent.glob(f"{trunk_id}-*{_READER_SUFFIX}"):
        try:
            FileLock(reader_file).acquire(blocking=False).lock.release()
        except Timeout:
            return True
        # Its process was killed.
        reader_file.unlink(missing_ok=True)
    return False


class DescriptorQuota:
    """Evicts descriptor files in the subdirectories of `root`, as one new file is written."""

    def __init__(self, root: Path, limit_bytes: float) -> None:
        statuses: dict[Path, os.stat_result] = {}
        for path in root.glob(f"{_ID_PATTERN}/{_ID_PATTERN}-{_ID_PATTERN}{DESCRIPTOR_SUFFIX}"):
            with suppress(OSError):
                statuses[path] = path.stat()
        newest_first = sorted(statuses, key=lambda path: statuses[path].st_mtime_ns, reverse=True)
        self._candidates = [(path, statuses[path].st_size) for path in newest_first]
        self._available_bytes = limit_bytes - sum(size for _, size in self._candidates)

    def reserve_bytes(self, byte_count: int) -> None:
        self._available_bytes -= byte_count
        while self._available_bytes < 0 and self._candidates:
            path, size = self._candidates.pop()
            # The file may be another user's, or still mapped on Windows.
            with suppress(OSError):
                if not _is_in_use(path):
                    path.unlink()
                    self._available_bytes += size
                    path.with_suffix(".json").unlink()
