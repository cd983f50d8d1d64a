"""Errors whose message is meant for the user: it names the file, the cause and the next step."""

import difflib
import signal
from collections.abc import Iterable
from pathlib import Path


class BenchError(Exception):
    """The work could not be done, although the request was sound."""

    exit_status = 1


class InputError(BenchError):
    """A wrong call or bad input."""

    exit_status = 2


class UnreadablePathError(InputError):
    """A path that may exist, but that this process cannot inspect or open."""

    def __init__(self, path: Path | str, error: OSError) -> None:
        self.cause = error.strerror or str(error)
        super().__init__(f"Cannot read {path}: {self.cause}. Check the path and its permissions.")


class StoppedError(BenchError):
    """A signal ended training, after a checkpoint."""

    def __init__(self, signal_number: int) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(f"Stopped by {name}. Repeat the command to resume from the checkpoint.")
        self.signal_number = signal_number
        self.exit_status = 130 if signal_number == signal.SIGINT else 1


class RunFailedError(BenchError):
    """One training run failed. The others of its experiment can go on."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Build the error for a name that is not one of `known`."""
    choices = list(known)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return InputError(f"There is no {kind} '{name}'.{hint} Choose from: {', '.join(choices)}.")
