"""A results folder: where each record lies, and how it is read and written."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
from numpy.typing import NDArray
from pydantic import ValidationError

from spgnn_bench.errors import BenchError, InputError
from spgnn_bench.files import PARTIAL_PREFIX, retry_while_in_use, write_atomically
from spgnn_bench.paths import check_readable, describe_access_failure, list_directory
from spgnn_bench.store.records import (
    FORMAT_VERSION,
    Experiment,
    Measurement,
    Progress,
    Record,
    Run,
    Stage,
)

CHECKPOINT, FAILURE, SLURM_JOB = "checkpoint.safetensors", "failure.txt", "slurm-job.txt"
RECORD, STANDING = "record.json", "standing.txt"
REPAIR = "Copy the folder again, or repeat the command: it makes only what is lacking."
_TENSORS: dict[type[Stage], tuple[str, ...]] = {
    Stage: ("weights",),
    Run: ("weights", "predictions", "sample"),
}
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError)


def require_known_format(path: Path, version: object) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} is in format {version}, and this spgnn-bench reads up to {FORMAT_VERSION}. "
            "Upgrade spgnn-bench to open it."
        )


def read_progress(checkpoint: Path) -> Progress | None:
    """Return a checkpoint's header, or None if there is no whole checkpoint."""
    # safetensors reports every failure to open a file as FileNotFoundError.
    check_readable(checkpoint)
    try:
        with safetensors.safe_open(checkpoint, "numpy") as file:
            header = json.loads(file.metadata()["progress"])
        require_known_format(checkpoint, header["format_version"])
        return Progress.model_validate(header)
    except _UNREADABLE:
        return None


def read_tensors(path: Path) -> dict[str, NDArray[Any]]:
    check_readable(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            require_known_format(path, int(file.metadata()["format_version"]))
            return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is missing or damaged. Copy it again, or repeat the command that made it."
        ) from error


def read_failure(place: Path) -> str | None:
    try:
        return (place / FAILURE).read_text("utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return None


class ResultsFolder:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root).expanduser()
        self.damaged: dict[Path, str] = {}
        """The files that were met and could not be read, with the cause."""

    def place(self, kind: type[Stage], record_id: str) -> Path:
        """Return the folder of a `Stage` or a `Run`."""
        return self.root / f"{kind.__name__.lower()}s" / record_id

    def get_record_path(self, kind: type[Record], record_id: str) -> Path:
        if issubclass(kind, Stage):
            return self.place(kind, record_id) / RECORD
        return self.root / f"{kind.__name__.lower()}s" / f"{record_id}.json"

    def run(self, run_id: str) -> Run | None:
        return self.load(Run, self.get_record_path(Run, run_id))

    def finished[AnyStage: Stage](self, kind: type[AnyStage], record_id: str) -> AnyStage | None:
        """Return a stage's or a run's record, if its tensors are whole too."""
        if not (record := self.load(kind, self.get_record_path(kind, record_id))):
            return None
        for name in (
            ("predictions",) if isinstance(record, Run) and record.outside else _TENSORS[kind]
        ):
            path = self.place(kind, record_id) / f"{name}.safetensors"
            try:
                with safetensors.safe_open(path, "numpy"):
                    self.damaged.pop(path, None)
            except _UNREADABLE:
                self.damaged[path] = f"it {describe_access_failure(path) or 'is damaged'}"
                return None
        return record

    def experiment(self, experiment_id: str) -> Experiment | None:
        return self.load(Experiment, self.get_record_path(Experiment, experiment_id))

    def experiments(self) -> list[Experiment]:
        return self._load_all(Experiment)

    def measurements(self) -> list[Measurement]:
        return self._load_all(Measurement)

    def tensors(self, run_id: str, name: str) -> dict[str, NDArray[Any]]:
        """Read a run's `weights`, `predictions` or `sample`."""
        return read_tensors(self.place(Run, run_id) / f"{name}.safetensors")

    def note_asked_for(self, experiment_id: str) -> None:
        now = datetime.now(UTC).isoformat()
        self.write(self.root / "last-run" / f"{experiment_id}.txt", now.encode())

    def forget(self, experiment_id: str) -> None:
        self.get_record_path(Experiment, experiment_id).unlink(missing_ok=True)
        (self.root / "last-run" / f"{experiment_id}.txt").unlink(missing_ok=True)

    def last_asked_for(self, experiment: Experiment) -> datetime:
        """Return when a command last stood for this experiment, even if it trained nothing."""
        with suppress(OSError, ValueError, TypeError):
            noted = (self.root / "last-run" / f"{experiment.id}.txt").read_text("ascii")
            return max(datetime.fromisoformat(noted), experiment.created)
        return experiment.created

    def nothing_found(self, complaint: str, remedy: str) -> InputError:
        """Build the error for a folder that gave nothing, and blame its damage if it has any."""
        if damage := [f"{path} ({cause})" for path, cause in self.damaged.items()]:
            remedy = f"Cannot read {', '.join(damage[:3])}. {REPAIR}"
        elif not self.experiments() and any(self.root.glob(f"runs/*/{RECORD}")):
            remedy = f"It has runs, but {self.root / 'experiments'} is missing or empty. {REPAIR}"
        return InputError(f"{complaint} in {self.root}. {remedy}")

    def discard_progress(self, place: Path) -> None:
        """Remove a stage's checkpoint, and whatever a kill left half-written."""
        with self.writing():
            for path in (place / CHECKPOINT, *place.glob(f"{PARTIAL_PREFIX}*")):
                retry_while_in_use(partial(path.unlink, missing_ok=True))
        with suppress(OSError):
            retry_while_in_use((place / STANDING).unlink)

    def write_status_text(self, stage_directory: Path, text: str) -> None:
        """Update the line that `status` shows. A failure must neither stop nor delay training."""
        with suppress(OSError):
            write_atomically(stage_directory / STANDING, text.encode(), timeout_s=0)

    def _load_all[AnyRecord: Record](self, kind: type[AnyRecord]) -> list[AnyRecord]:
        """Return every readable record of a kind, oldest first."""
        paths = list_directory(self.get_record_path(kind, "").parent, "[!.]*.json")
        # A file manager may have copied a record under a second name.
        records = {record.id: record for path in paths if (record := self.load(kind, path))}
        return sorted(records.values(), key=lambda record: (record.created, record.id))

    def load[AnyRecord: Record](self, kind: type[AnyRecord], path: Path) -> AnyRecord | None:
        try:
            content = path.read_bytes()
            try:
                record = kind.model_validate_json(content)
            except ValidationError:
                require_known_format(path, dict(json.loads(content)).get("format_version"))
                raise
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError, RecursionError) as error:
            self.damaged[path] = getattr(error, "strerror", None) or "it is damaged"
            return None
        require_known_format(path, record.format_version)
        self.damaged.pop(path, None)
        return record

    def save(self, record: Record) -> None:
        self.write(
            self.get_record_path(type(record), record.id), record.model_dump_json(indent=1).encode()
        )

    def write(self, path: Path, content: bytes) -> None:
        with self.writing():
            write_atomically(path, content)

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BenchError(
                f"Cannot write in {self.root}: {error.strerror}. What is there is intact. "
                "Make room or allow writing, then repeat the command."
            ) from error

    def require_writable(self, needed_bytes: int = 0) -> None:
        """Find out now, and not after training, whether results can be written."""
        # Only format 1 kept checkpoints here.
        for run_directory in list_directory(self.root / "runs"):
            checkpoint = run_directory / CHECKPOINT
            if read_progress(checkpoint) and not self.run(run_directory.name):
                raise InputError(
                    f"{checkpoint.parent} is an unfinished run of spgnn-bench 0.1.0, which could "
                    "not open this folder again if we wrote in it. Finish that run with 0.1.0, "
                    "delete its folder, or choose another results folder with --out."
                )
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.root):
                free = shutil.disk_usage(self.root).free
        except OSError as error:
            raise InputError(
                f"Cannot write results in {self.root}: {error.strerror}. "
                "Choose another folder with --out."
            ) from error
        if free < needed_bytes:
            raise InputError(
                f"The results need about {needed_bytes / 1e6:,.0f} MB in {self.root}, and "
                f"{free / 1e6:,.0f} MB are free. Make room, or choose another folder with --out."
            )
