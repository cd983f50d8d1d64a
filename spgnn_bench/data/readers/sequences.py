"""Finding the videos among pictures that were exported one by one, and making clips of them.

Numbers alone prove nothing, since photographs are numbered too. A series is a video if its name
says so, if a track runs through it, or if each picture's pose goes on from the last one's.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spgnn_bench.data.clips import Clip, Dataset, Split, original_of
from spgnn_bench.data.media import Pictures

# Distances between poses are in sizes of the person. From one frame to the next, a pose moves
# under MAX_STEP, and under STEP_SHARE of the way to an unrelated pose in the same data.
MAX_STEP, STEP_SHARE = 0.3, 0.4
# Fewer pictures cannot show how far apart unrelated poses are.
MIN_PICTURES = 13
STEPS_TRIED = 40
# A step of this size, and this many times those before and after it, is a cut to another video.
MIN_CUT, CUT_STEPS = 0.1, 5
# Larger numbers are times, and count no frames.
MAX_FRAME = 10**7

_VIDEO_WORD = re.compile(
    r"(?<![a-z])(?:frame|frm|video|vid|clip|seq|sequence|mp4|mov|avi|mkv|webm)(?![a-z])", re.I
)
_NUMBERS = [
    re.compile(rf"(.*{before})(\d{{{digits},}})([^/]*)", re.I)
    for before, digits in ((r"frame[\W_]*", 1), (r"(?<!\d)", 3), (r"(?<!\d)", 1))
]
People = list[Clip]


class Series(NamedTuple):
    """Pictures of one split and size, whose names differ only in a number."""

    before: str
    after: str
    split: Split | None
    size: tuple[int, int] | None


def join_frames(dataset: Dataset) -> Dataset:
    """Return the data with each video's frames as clips, or at least tied by their origin."""
    series: dict[Series, dict[int, People]] = defaultdict(lambda: defaultdict(list))
    stills = [clip for clip in dataset.clips if clip.is_still]
    for clip in stills:
        # Only the file's own name is searched, and not its suffix, which may be jp2.
        folder, slash, name = original_of(clip.media.name).rpartition("/")
        stem = name.rpartition(".")[0] or name
        parts = next(filter(None, (pattern.fullmatch(stem) for pattern in _NUMBERS)), None)
        if parts and isinstance(clip.media, Pictures):
            key = Series(folder + slash + parts[1], parts[3], clip.split, clip.media.size)
            series[key][int(parts[2])].append(clip)
    limit = _step_limit(stills)
    videos = {
        key: (dict(sorted(shots.items())), told)
        for key, shots in series.items()
        if len(shots) > 1 and ((told := _told(key, shots)) or _flows(shots, limit))
    }
    per_split = Counter(key.split for key in videos)
    made: dict[int, list[Clip]] = {}
    for key, (shots, told) in videos.items():
        # Where all pictures are numbered straight through, several videos lie end to end.
        for part in [shots] if told or per_split[key.split] > 2 else _cut(shots):
            members = [clip for people in part.values() for clip in people]
            made |= {id(clip): [] for clip in members}
            made[id(members[0])] = list(_clips(key, part))
    if not made:
        return dataset
    clips = [one for clip in dataset.clips for one in made.get(id(clip), [clip])]
    count = sum(map(bool, made.values()))
    pictures = len({clip.media.name for clip in stills if id(clip) in made})
    note = (
        f"Took {pictures:,} numbered pictures as the frames of {count:,} video{'s' * (count > 1)}."
    )
    return replace(dataset, clips=clips, notes=[*dataset.notes, note], as_stills=dataset.clips)


def _distance(one: Clip, other: Clip) -> float:
    first_J2, second_J2 = one.keypoints_NJ2[0], other.keypoints_NJ2[0]
    offset_J = np.hypot(*(first_J2 - second_J2).T)
    size = (np.fmax.reduce(first_J2) - np.fmin.reduce(first_J2)).max()
    shared = offset_J[~np.isnan(offset_J)]
    return float(shared.mean() / size) if len(shared) and size else np.inf


def _step(before: People, after: People) -> float:
    return min(_distance(one, other) for one in before[:3] for other in after)


def _spread(count: int) -> range:
    return range(0, count, count // STEPS_TRIED + 1)


def _step_limit(stills: Sequence[Clip]) -> float:
    if len(stills) < MIN_PICTURES:
        return 0
    half = len(stills) // 2
    apart = np.median([_distance(stills[n], stills[n + half]) for n in _spread(half)])
    return min(MAX_STEP, STEP_SHARE * float(apart))


def _told(key: Series, shots: dict[int, People]) -> bool:
    tracks = Counter(clip.track for people in shots.values() for clip in people if clip.track)
    name = "/".join(key.before.split("/")[-2:]) + " " + key.after
    return bool(_VIDEO_WORD.search(name)) or max(tracks.values(), default=0) > 1


def _flows(shots: dict[int, People], limit: float) -> bool:
    ordered = [shots[number] for number in sorted(shots)]
    steps = [_step(ordered[n], ordered[n + 1]) for n in _spread(len(ordered) - 1)]
    return len(steps) > 1 and 2 * sum(step < limit for step in steps) > len(steps)


def _cut(shots: dict[int, People]) -> list[dict[int, People]]:
    numbers = list(shots)
    steps = np.array([_step(one, other) for one, other in pairwise(shots.values())])
    # Across a gap in the numbers, the person has had time to get anywhere.
    gaps = np.diff(np.array(numbers, float))
    around = np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1]))
    cuts = (steps > np.maximum(MIN_CUT, CUT_STEPS * around)) & (gaps <= 2 * np.median(gaps))
    edges = [0, *np.flatnonzero(cuts) + 1, len(numbers)]
    return [{n: shots[n] for n in numbers[start:stop]} for start, stop in pairwise(edges)]


def _clips(key: Series, shots: dict[int, People]) -> Iterator[Clip]:
    first = shots[min(shots)][0]
    name = f"{key.before}{min(shots)}-{max(shots)}{key.after}"
    if any(clip.media.name != people[0].media.name for people in shots.values() for clip in people):
        # Augmented copies of the frames make no one film.
        yield from (replace(clip, origin=name) for people in shots.values() for clip in people)
        return
    if max(shots) > MAX_FRAME:
        shots = dict(enumerate(shots.values()))
    assert isinstance(first.media, Pictures)
    files = {number: people[0].media.name for number, people in shots.items()}
    # Another split may hold other frames from between the same two.
    media = Pictures(first.media.root, name + f" in {key.split}" * bool(key.split), files, key.size)
    for person, track in _follow(shots).items():
        stills = list(track.values())
        areas = [clip.mask_area_N for clip in stills if clip.mask_area_N is not None]
        yield replace(
            stills[0],
            name=name,
            media=media,
            person=person,
            is_still=False,
            frames_N=np.array(list(track), np.int64),
            keypoints_NJ2=np.concatenate([clip.keypoints_NJ2 for clip in stills]),
            mask_area_N=np.concatenate(areas) if len(areas) == len(stills) else None,
        )


def _follow(shots: dict[int, People]) -> dict[str, dict[int, Clip]]:
    """Return each person's frames: by their track, or else by the nearest pose a frame before."""
    tracks: dict[str, dict[int, Clip]] = defaultdict(dict)
    before: dict[str, Clip] = {}
    newcomers = (f"p{number}" for number in itertools.count())
    for number, people in shots.items():
        now = {clip.track: clip for clip in people if clip.track}
        free = [clip for clip in people if now.get(clip.track) is not clip]
        rivals = [
            (_distance(earlier, clip), person, place)
            for person, earlier in before.items()
            for place, clip in enumerate(free)
        ]
        taken = set()
        for distance, person, place in sorted(rivals):
            if distance < 2 * MAX_STEP and person not in now and place not in taken:
                now[person] = free[place]
                taken.add(place)
        for place in sorted(set(range(len(free))) - taken):
            now[next(newcomers)] = free[place]
        for person, clip in now.items():
            tracks[person][number] = clip
        before = now
    return tracks
