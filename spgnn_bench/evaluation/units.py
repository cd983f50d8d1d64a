"""The units of a test split: the pieces over which a score varies independently. C = clips."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

import numpy as np

from spgnn_bench.data.clips import Clip, Dataset
from spgnn_bench.data.splits import subject_of
from spgnn_bench.metrics import Tally
from spgnn_bench.skeleton import Ints
from spgnn_bench.store.records import Units

MIN_UNITS = 10
# More are pooled, which keeps a record small and costs an interval nothing.
MAX_UNITS = 100


def _recording(clip: Clip, dataset: Dataset) -> str:
    """On Human3.6M the four cameras of a take are one recording, and its name ends in theirs."""
    return clip.name.rpartition(".")[0] if dataset.human36m else clip.origin or clip.media.name


def split_by_unit(
    dataset: Dataset, test_clip_N: Ints, tallies: Mapping[str, tuple[Tally, Ints]]
) -> Units | None:
    """Each tally comes with the clip of each of its frames."""
    clips = {number: dataset.clips[number] for number in np.unique(test_clip_N).tolist()}
    named = all(clip.subject for clip in clips.values())
    kind: Literal["person", "recording"] = "person"
    keys = {number: ("", subject_of(clip)) for number, clip in clips.items()}
    if not named or len(set(keys.values())) < MIN_UNITS:
        kind = "recording"
        spelled = {subject_of(clip): clip.subject for clip in clips.values()}
        keys = {
            number: (spelled[subject_of(clip)] * named, _recording(clip, dataset))
            for number, clip in clips.items()
        }
    if len(distinct := sorted(set(keys.values()))) < MIN_UNITS:
        return None
    # A pool never mixes people, so that each person's own score can still be told.
    seen: Counter[str] = Counter()
    pools, most = {}, MAX_UNITS // len({person for person, _ in distinct})
    for person, name in distinct:
        pools[person, name] = person, seen[person] % most
        seen[person] += 1
    units = sorted(set(pools.values()))
    unit_C = np.zeros(len(dataset.clips), int)
    unit_C[list(keys)] = [units.index(pools[key]) for key in keys.values()]
    tops, bottoms = (
        {
            name: np.bincount(unit_C[clip_N], tally[side], len(units)).tolist()
            for name, (tally, clip_N) in tallies.items()
        }
        for side in (0, 1)
    )
    return Units(kind=kind, people=[person for person, _ in units], tops=tops, bottoms=bottoms)
