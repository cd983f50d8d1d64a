"""Writing files safely: whole or not at all, and with text that a spreadsheet leaves as text."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL_PREFIX = ".partial-"
IN_USE_TIMEOUT_S, RETRY_INTERVAL_S = 2.0, 0.05
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def retry_while_in_use(
    operation: Callable[[], object], timeout_s: float = IN_USE_TIMEOUT_S
) -> None:
    """Windows refuses to rename or delete a file while a reader or a virus scanner has it open."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            operation()
            return
        except PermissionError:
            if time.monotonic() >= deadline_s:
                raise
            time.sleep(RETRY_INTERVAL_S)


@contextmanager
def replacing(path: Path, timeout_s: float = IN_USE_TIMEOUT_S) -> Iterator[Path]:
    """Yield an empty file that becomes `path` if the block ends well.

    A reader, even after a crash, sees the old file or the whole new one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is kept, since a video writer chooses its container by it.
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}{path.suffix}")
    partial.touch(exist_ok=False)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        retry_while_in_use(lambda: partial.replace(path), timeout_s)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, timeout_s: float = IN_USE_TIMEOUT_S) -> None:
    with replacing(path, timeout_s) as partial:
        partial.write_bytes(content)


def name_for(identity: Any) -> str:
    """Return a file name that stands for a JSON value."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def digest_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def guard_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip("'").startswith(_FORMULA_STARTS) else text


def unguard_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and guard_cell(text) != text else text
