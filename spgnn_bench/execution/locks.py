"""File locks on stages and on cards. The system frees them when their holder dies."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from spgnn_bench.observer import Observer
from spgnn_bench.store.folder import ResultsFolder

CARD_LOCKS = "spgnn-bench-cards"


@contextmanager
def holding(folder: ResultsFolder, place: Path) -> Iterator[bool]:
    """Hold the folder of a stage or a run, if no other process does. Yield whether it is ours."""
    lock = FileLock(place / ".lock")
    try:
        with folder.writing():
            held = _try(lock)
        yield held
    finally:
        lock.release()


def is_held(folder: ResultsFolder, place: Path) -> bool | None:
    """Return None if the lock is another user's, since testing it takes write access."""
    if not os.access(place / ".lock", os.W_OK):
        return None if os.path.exists(place / ".lock") else False
    with holding(folder, place) as ours:
        return not ours


@contextmanager
def holding_card(uuid: str | None, observer: Observer, wait: bool = True) -> Iterator[bool]:
    """Hold a card, since two commands on one would spoil each other's joules.

    Yield whether it is ours, which with `wait` it always is.
    """
    if uuid is None:
        yield True
        return
    lock = FileLock(Path(tempfile.gettempdir(), CARD_LOCKS, f"{uuid}.lock"), mode=0o666)
    try:
        yield _take_card(lock, uuid, observer, wait)
    finally:
        lock.release()


def _take_card(lock: FileLock, uuid: str, observer: Observer, wait: bool) -> bool:
    # Not the temporary folder itself: it is sticky, and there one user cannot open another's lock.
    place = Path(lock.lock_file).parent
    try:
        with suppress(FileExistsError):
            place.mkdir()
            place.chmod(0o777)
        if not _try(lock):
            observer.say(f"Another spgnn-bench command is using {uuid}.{' Waiting.' * wait}")
            if wait:
                lock.acquire()
    except OSError as error:
        observer.say(
            f"Cannot lock {uuid} in {place} ({error.strerror}), so other commands may share it. "
            "Joules are left out wherever they are seen to."
        )
        return True
    return lock.is_locked


def _try(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
