"""Path queries that distinguish a missing path from an unreadable one.

`Path.is_file`, `is_dir`, `exists` and `glob` report both as missing. These functions raise
`UnreadablePathError` for the second.
"""

import errno
import fnmatch
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spgnn_bench.errors import UnreadablePathError

# Windows reports a name with reserved characters as EINVAL.
_MISSING_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL)
# Directories that a file system or a desktop creates, and that are often private.
SYSTEM_PREFIXES = (".", "~$", "__MACOSX", "lost+found")


@contextmanager
def _ignore_missing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _MISSING_ERRNOS:
            raise UnreadablePathError(path, error) from error
    except ValueError:
        # A name that contains a NUL byte cannot exist.
        return


def _get_mode(path: Path) -> int:
    """Return `st_mode`, or 0 if `path` is missing."""
    with _ignore_missing(path):
        return os.stat(path).st_mode
    return 0


def is_present(path: Path) -> bool:
    return bool(_get_mode(path))


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_get_mode(path))


def is_directory(path: Path) -> bool:
    return stat.S_ISDIR(_get_mode(path))


def check_readable(path: Path) -> None:
    """Raise if `path` may be a file but cannot be opened. A missing path passes."""
    if is_file(path):
        with _ignore_missing(path):
            path.open("rb").close()


def describe_access_failure(path: Path) -> str | None:
    """Return why `path` cannot be opened as a file, as a predicate. None if it can."""
    try:
        check_readable(path)
    except UnreadablePathError as error:
        return f"cannot be read ({error.cause})"
    return None if is_file(path) else "is missing"


def list_directory(directory: Path, pattern: str = "[!.]*") -> list[Path]:
    """Return the sorted entries whose names match `pattern`; none if `directory` is missing."""
    with _ignore_missing(directory):
        names = fnmatch.filter(os.listdir(directory), pattern)
        return sorted(directory / name for name in names)
    return []


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield every file under `directory` whose name does not start with a dot."""

    def raise_unless_system(error: OSError) -> None:
        path = Path(error.filename)
        if not path.name.startswith(SYSTEM_PREFIXES):
            raise UnreadablePathError(path, error) from error

    for parent, _, names in directory.walk(on_error=raise_unless_system):
        yield from (parent / name for name in names if not name.startswith("."))


def get_free_disk_bytes(path: Path) -> int:
    """Return the free space of the file system that holds `path`, or will once it is created."""
    existing_path = next(filter(is_present, (path, *path.parents)))
    return shutil.disk_usage(existing_path).free
