"""What `data check` and `data cache` print."""

from pathlib import Path

import numpy as np

from spgnn_bench.config import resolve
from spgnn_bench.data.cache import CropCache, list_caches
from spgnn_bench.data.check import Inspection
from spgnn_bench.data.clips import SPLITS
from spgnn_bench.observer import format_size
from spgnn_bench.paths import get_free_disk_bytes
from spgnn_bench.report.document import Cell, Chapter, Table
from spgnn_bench.skeleton import JOINTS, labelled


def check_chapter(inspection: Inspection, profile: str, cache_dir: Path) -> Chapter:
    dataset, index, config = inspection.dataset, inspection.index, resolve(profile).data
    used_C = np.bincount(index.clip_N, minlength=len(dataset.clips))
    joints_J, rows = np.zeros(len(JOINTS), bool), []
    for split in (*SPLITS, None):
        if numbers := [n for n, clip in enumerate(dataset.clips) if clip.split == split]:
            clips = [dataset.clips[number] for number in numbers]
            labelled_NJ = np.concatenate([labelled(clip.keypoints_NJ2) for clip in clips])
            joints_J |= labelled_NJ.any(axis=0)
            counts = (len(clips), labelled_NJ.any(axis=1).sum(), used_C[numbers].sum())
            subjects = len({clip.subject for clip in clips} - {""}) or "–"
            rows.append(
                [Cell(split or "none"), *(Cell(f"{n:,}") for n in counts), Cell(str(subjects))]
            )

    needed = CropCache(cache_dir, len(index), config).size_bytes
    free = get_free_disk_bytes(cache_dir)
    notes = [
        f"Joints matched: {', '.join(np.array(JOINTS)[joints_J])}.",
        f"Joints ignored: {', '.join(sorted(dataset.ignored_joints)) or 'none'}.",
        *dataset.notes,
        *inspection.remarks,
        f"The cache takes {format_size(needed)} in {cache_dir}, where {format_size(free)} are free"
        + (": too little. Choose another folder with --cache-dir." if needed > free else "."),
    ]
    headers = ["Split", "Clips", "Labelled frames", f"Used by {profile}", "Subjects"]
    table = Table(f"{dataset.name}: {dataset.format}", headers, rows, notes)
    faults = [f"Fault: {fault}" for fault in inspection.faults]
    return Chapter("Check", [table], advice=faults or ["No faults found."])


def cache_chapter(cache_dir: Path) -> Chapter:
    caches = list(list_caches(cache_dir))
    rows = [
        [Cell(name), Cell(folder.name), Cell(format_size(size))] for folder, name, size in caches
    ]
    total = f"{format_size(sum(size for *_, size in caches))} in all. --clear deletes them."
    table = Table(f"Crop caches in {cache_dir}", ["Data", "Cache", "Size"], rows, [total])
    return Chapter("Cache", [table])
