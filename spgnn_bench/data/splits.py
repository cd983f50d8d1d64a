"""Training, validation and test splits that share no subject, no video and no copy of a picture."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from spgnn_bench.config import DATA_SEED, DataConfig
from spgnn_bench.data.clips import SPLITS, Clip, Dataset, Split, original_of, some_of
from spgnn_bench.data.doubts import Doubt
from spgnn_bench.errors import InputError
from spgnn_bench.skeleton import Ints

HELD_OUT_SHARE = 0.15
Signatures = Mapping[str, bytes]
SPLIT_IT = "Add more, or sort the data into train, val and test yourself"


def subject_of(clip: Clip) -> str:
    """Zoë is one person, whether typed as zoë or with the accent apart."""
    name = clip.subject
    return name and " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def media_signatures(dataset: Dataset) -> dict[str, bytes]:
    sources = {clip.media.name: clip.media for clip in dataset.clips}
    return {name: media.signature() for name, media in sources.items()}


def find_leaks(clips: list[Clip], signatures: Signatures) -> list[str]:
    """Describe each subject, and each video or picture, that stands in two splits."""
    places: dict[str | bytes, dict[str, Clip]] = defaultdict(dict)
    for clip in clips:
        # Large collections hold the odd picture twice, under two names. Those are twins.
        source = signatures[clip.media.name]
        for key in (
            subject_of(clip),
            source and source + clip.media.name.encode(errors="replace") * clip.is_still,
        ):
            if key and clip.split:
                places[key].setdefault(clip.split, clip)
    return [
        f"subject '{next(iter(found.values())).subject}' is in {' and '.join(found)}"
        if isinstance(key, str)
        else " is the same as ".join(f"{c.media.name} ({split})" for split, c in found.items())
        for key, found in places.items()
        if len(found) > 1
    ]


def complete_splits(
    dataset: Dataset, signatures: Signatures, config: DataConfig | None = None
) -> Dataset:
    """Return the data with all three splits, taking any that it lacks from its training set."""
    given = {clip.split for clip in dataset.clips}
    if None in given and len(given) > 1:
        # Beside a training split, a stray clip could be anything, even a copy of a test video.
        strays = some_of(sorted({clip.name for clip in dataset.clips if clip.split is None}))
        if "train" in given:
            note, clips = "Left out", [clip for clip in dataset.clips if clip.split]
        else:
            note = "Taken as training data"
            clips = [replace(clip, split=clip.split or "train") for clip in dataset.clips]
        notes = [*dataset.notes, f"{note}, having no split: {strays}."]
        return complete_splits(replace(dataset, clips=clips, notes=notes), signatures, config)
    if given == set(SPLITS):
        return dataset
    missing = [split for split in SPLITS[:0:-1] if len(given) == 1 or split not in given]
    pool = [n for n, clip in enumerate(dataset.clips) if len(given) == 1 or clip.split == "train"]
    groups = tied_groups(dataset, pool, signatures)
    unit = "subject" if any(dataset.clips[n].subject for n in pool) else "whole video or picture"
    if len(groups) <= len(missing):
        finding = too_little(dataset, unit, missing, len(groups))
        if "twins" in dataset.overruled or not any(
            c.is_still for c in dataset.as_stills or dataset.clips
        ):
            raise InputError(f"{finding}. {SPLIT_IT}.")
        apart = replace(dataset, clips=dataset.as_stills or dataset.clips, overruled=["twins"])
        # If the pictures are too few even one by one, this says so, and offers no overruling.
        apart = replace(
            complete_splits(apart, media_signatures(apart)), overruled=dataset.overruled
        )
        doubt = Doubt("twins", f"{finding}, since frames and copies stay together", SPLIT_IT)
        return doubt.settle(apart, config or DataConfig())
    count = max(1, round(HELD_OUT_SHARE * len(groups)))
    order = [split for split in missing for _ in range(count)]
    notes = [*dataset.notes, f"The {' and '.join(missing)} data was set aside by {unit}."]
    dataset = replace(dataset, notes=notes, made_splits=tuple(missing))
    return _placed(dataset, groups, dict(zip(_shuffled(groups), order, strict=False)))


def too_little(dataset: Dataset, unit: str, missing: Iterable[Split], groups: int) -> str:
    splits = ["train", *missing]
    return (
        f"{dataset.name} has too little data to split by {unit}: it takes {len(splits)} "
        f"to fill {', '.join(splits)}, and there {'is' if groups == 1 else 'are'} {groups}"
    )


def dealt_clips(dataset: Dataset) -> list[int]:
    """Number the clips whose split is our choice."""
    ours = ("train", *dataset.made_splits) if dataset.made_splits else ()
    return [number for number, clip in enumerate(dataset.clips) if clip.split in ours]


def deal_by_size(dataset: Dataset, groups: list[list[int]], frames_C: Ints) -> Dataset | None:
    """Make our splits again, from groups that may be of very different sizes, if they suffice."""
    sizes = {n: size for n in _shuffled(groups) if (size := int(frames_C[groups[n]].sum()))}
    if len(sizes) <= len(dataset.made_splits):
        return None
    aim, chosen = HELD_OUT_SHARE * sum(sizes.values()), {}
    del sizes[max(sizes, key=sizes.__getitem__)]
    for later, split in list(enumerate(dataset.made_splits[::-1]))[::-1]:
        taken: list[int] = []
        total = 0
        for number, size in sizes.items():
            if total < aim and total + size < 2 * aim and len(sizes) - len(taken) > later:
                taken.append(number)
                total += size
        for number in taken or [min(sizes, key=sizes.__getitem__)]:
            chosen[number] = split
            del sizes[number]
    return _placed(dataset, groups, chosen)


def _shuffled(groups: list[list[int]]) -> list[int]:
    return np.random.default_rng(DATA_SEED).permutation(len(groups)).tolist()


def _placed(dataset: Dataset, groups: list[list[int]], held_out: Mapping[int, Split]) -> Dataset:
    clips = list(dataset.clips)
    for number, group in enumerate(groups):
        for member in group:
            clips[member] = replace(clips[member], split=held_out.get(number, "train"))
    return replace(dataset, clips=clips)


def tied_groups(
    dataset: Dataset, pool: list[int], signatures: Signatures, ties: Iterable[list[int]] = ()
) -> list[list[int]]:
    """Gather these clips where they are tied, at any remove, by their facts or by `ties`."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and seldom needed.

    tied: DisjointSet[int] = DisjointSet(pool)
    first: dict[Hashable, int] = {}
    for number in pool:
        for key in _facts(dataset.clips[number], signatures, "twins" not in dataset.overruled):
            if first.setdefault(key, number) != number:
                tied.merge(first[key], number)
    for one, other in ties:
        tied.merge(one, other)
    groups = defaultdict(list)
    for number in pool:
        groups[tied[number]].append(number)
    return list(groups.values())


def _facts(clip: Clip, signatures: Signatures, guessing: bool) -> Iterator[Hashable]:
    yield signatures[clip.media.name] or clip.media.name
    if clip.subject:
        yield "subject", subject_of(clip)
    if clip.origin:
        yield "origin", clip.origin
    if guessing and clip.is_still:
        yield original_of(clip.media.name)
        if clip.track:
            yield "track", clip.media.name.rpartition("/")[0], clip.track
