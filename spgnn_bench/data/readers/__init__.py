"""Recognising a data set from its path, and reading its labels."""

import gc
from pathlib import Path

from spgnn_bench.config import DataConfig
from spgnn_bench.data.clips import Dataset, some_of
from spgnn_bench.data.doubts import overruled_checks
from spgnn_bench.data.readers import (
    coco,
    human36m,
    human36m_fetch,
    human36m_mmpose,
    human36m_moon,
    jhmdb,
    mpii,
    penn_action,
    video_csv,
    yolo,
)
from spgnn_bench.data.readers.given_splits import apply_given_splits
from spgnn_bench.data.readers.refusals import why_not
from spgnn_bench.data.readers.sequences import join_frames
from spgnn_bench.data.readers.source import Source
from spgnn_bench.data.readers.tidying import drop_repeats
from spgnn_bench.errors import InputError, UnreadablePathError

# The most particular layouts come first. A reader returns None for a layout that is not its own.
READERS = (
    human36m, human36m_fetch, human36m_moon, human36m_mmpose, jhmdb, penn_action, video_csv, yolo,
    mpii, coco,
)  # fmt: skip


def read_dataset(path: Path, config: DataConfig | None = None, alone: bool = False) -> Dataset:
    """Read the labels under `path`, a data folder or one label file.

    A training split's JSON file brings those of the other splits with it, unless `alone`.
    """
    config = config or DataConfig()
    overruled_checks(config)
    # Labels are millions of small objects with no cycles, which the collector would walk in vain.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _read(path, Source.at(path, config.fold, alone))
    except OSError as error:
        raise UnreadablePathError(error.filename or path, error) from error
    finally:
        if collecting:
            gc.enable()


def _read(path: Path, source: Source) -> Dataset:
    dataset = next(filter(None, (reader.read(source) for reader in READERS)), None)
    if (dataset := yolo.read_undescribed(source, dataset) or dataset) is None:
        raise InputError(f"Cannot use {path}: {why_not(source)}.")
    if not dataset.human36m:
        drop_repeats(dataset)
        apply_given_splits(source, dataset)
        if unread := source.passed_over():
            cause = (
                "having no video of the same name"
                if dataset.format == video_csv.FORMAT
                else "holding nothing that fits this layout"
            )
            dataset.notes.append(f"Left out, {cause}: {some_of(unread)}.")
    if not dataset.clips:
        damage = [f"{one.file} {one.cause}." for one in dict.fromkeys(dataset.unreadable)][:3]
        causes = " ".join([*damage, *dataset.notes, "See docs/data.md for what is expected."])
        raise InputError(f"Found no labelled joints in {path}. {causes}")
    if source.fold and not source.folds:
        raise InputError(f"{path} has no folds to choose from. Leave the fold out.")
    dataset.notes += source.notes
    return join_frames(dataset)
