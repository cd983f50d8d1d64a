"""COCO keypoints JSON, with PoseTrack's video fields and CVAT's export.

N = people, K = a category's joints, J = ours.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from spgnn_bench.data.clips import Clip, Dataset
from spgnn_bench.data.media import Pictures
from spgnn_bench.data.readers import human36m_mmpose, jhmdb
from spgnn_bench.data.readers.human36m_facts import JOINTS_17, Recording, assemble
from spgnn_bench.data.readers.joint_names import match_joint, to_skeleton
from spgnn_bench.data.readers.picture_folders import locate_pictures
from spgnn_bench.data.readers.source import JOINT_MAP, Source, as_tag, reading
from spgnn_bench.data.readers.split_names import split_named
from spgnn_bench.data.readers.tidying import blank_placeholders
from spgnn_bench.errors import InputError
from spgnn_bench.skeleton import Floats, labelled

Json = dict[str, Any]


def read(source: Source) -> Dataset | None:
    dataset = Dataset(source.name, "COCO keypoints", [])
    human36m: list[tuple[Recording, Clip]] = []
    skipped: Counter[str] = Counter()
    found = False
    for file in source.with_suffix(".json"):
        with reading(file, "COCO keypoints"):
            content = file.read_bytes()
            # COCO's own folder holds captions and instances too, which need not be parsed.
            likely = b'"keypoints"' in content or "keypoints" in file.name
            labels = json.loads(content) if likely else None
            if not (isinstance(labels, dict) and "annotations" in labels):
                continue
            if not any(person.get("keypoints") for person in labels["annotations"]):
                continue
            found = True
            source.used.add(file)
            images = {image["id"]: image for image in labels["images"]}
            if len(images) < len(labels["images"]):
                raise ValueError("two of its images have the same id")
            for people, keypoints_NJ2, mmpose in _people(source, file, labels, dataset, skipped):
                if mmpose:
                    names = [images[person["image_id"]]["file_name"] for person in people]
                    human36m += human36m_mmpose.clips_of(source, file, names, keypoints_NJ2)
                else:
                    dataset.clips += _clips(source, file, dataset, images, people, keypoints_NJ2)
    if human36m:
        return assemble(source.name, "mmpose JSON", human36m)
    dataset.notes += [f"Left out {count:,} {kind}." for kind, count in skipped.items() if count]
    return dataset if found else None


def _people(
    source: Source, file: Path, labels: Json, dataset: Dataset, skipped: Counter[str]
) -> Iterator[tuple[list[Json], Floats, bool]]:
    """Yield each category's usable people, their joints, and whether it is mmpose's Human3.6M."""
    categories = [category for category in labels["categories"] if category.get("keypoints")]
    categories = categories or _numbered_categories(source, file, labels)
    known = [
        c
        for c in categories
        if any(match_joint(str(n), source.own_names) is not None for n in c["keypoints"])
    ]
    skipped["annotations of other categories"] += len(labels["annotations"])
    for category in known or categories:
        names = [str(name) for name in category["keypoints"]]
        mmpose = human36m_mmpose.is_mmpose_json(names)
        joints = JOINTS_17 if mmpose else source.match_joints(file, names, dataset.ignored_joints)
        dataset.coco_joints = dataset.coco_joints or [*joints]
        own_id = category["id"]
        everyone = [person for person in labels["annotations"] if person["category_id"] == own_id]
        skipped["annotations of other categories"] -= len(everyone)
        people = [
            person for person in everyone if person.get("keypoints") and not person.get("iscrowd")
        ]
        values = [person["keypoints"] for person in people]
        if set(map(len, values)) - {3 * len(names)}:
            odd = next(person for person in people if len(person["keypoints"]) != 3 * len(names))
            raise ValueError(
                f"annotation {odd.get('id')} does not have {len(names)} joints of 3 values"
            )
        flat = np.fromiter(chain.from_iterable(values), np.float32, 3 * len(names) * len(values))
        points_NK3 = flat.reshape(-1, len(names), 3)
        # CVAT keeps the coordinates of a joint that is switched off, so only v tells.
        points_NK3[~(points_NK3[..., 2] > 0)] = np.nan
        # mmpose's copy of JHMDB keeps MATLAB's pixels, which count from 1.
        first_pixel = int(jhmdb.is_jhmdb(names))
        if first_pixel:
            dataset.note_once("These are JHMDB's joints, whose pixels are taken to count from 1.")
        keypoints_NJ2 = to_skeleton(points_NK3[..., :2], joints)
        keypoints_NJ2 = blank_placeholders(keypoints_NJ2, dataset, first_pixel)
        usable = np.flatnonzero(labelled(keypoints_NJ2).any(axis=1))
        skipped["crowds and people without joints"] += len(everyone) - len(usable)
        yield [people[row] for row in usable.tolist()], keypoints_NJ2[usable], mmpose


def _numbered_categories(source: Source, file: Path, labels: Json) -> list[Json]:
    """Name the joints by their places, as a `joints.toml` does. Their count tells no order."""
    counts = {
        p["category_id"]: len(p["keypoints"]) // 3
        for p in labels["annotations"]
        if p.get("keypoints")
    }
    if not source.numbered_joints(1):
        raise InputError(
            f"{file} does not name its {max(counts.values())} joints. Number them in a "
            f'{JOINT_MAP} beside the data, with lines like 0 = "nose".'
        )
    return [{"id": key, "keypoints": source.numbered_joints(n)} for key, n in counts.items()]


def _mask_area(person: Json) -> float:
    """Trust `area` only beside a real mask. Without one, tools write the box's area."""
    mask = person.get("segmentation")
    real = mask and (isinstance(mask, dict) or len(mask) > 1 or np.size(mask[0]) > 8)
    return person.get("area") or np.nan if real else np.nan


def _clips(
    source: Source,
    file: Path,
    dataset: Dataset,
    images: dict[Any, Json],
    people: list[Json],
    keypoints_NJ2: Floats,
) -> Iterator[Clip]:
    split = source.split_of(file)
    path_of = locate_pictures(source, file, [image["file_name"] for image in images.values()])
    # An image without people counts too: another tool may have found some there.
    for image_id, listed in images.items():
        path = path_of(listed["file_name"].replace("\\", "/"))
        dataset.coco_pictures.setdefault(str(image_id), []).append(path)
    area_N = np.array([_mask_area(person) for person in people], np.float32)
    tracks: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, person in enumerate(people):
        if (image := images.get(person["image_id"])) is None:
            raise ValueError(f"annotation {person.get('id')} is of an image that is not listed")
        if "vid_id" in image:
            tracks[as_tag(image["vid_id"]), as_tag(person.get("track_id", f"row {row}"))].append(
                row
            )
            continue
        name, rows = image["file_name"].replace("\\", "/"), slice(row, row + 1)
        own_split = split_named(str(image["split"])) or split if "split" in image else split
        tag = as_tag(person.get("id", row))
        clip = source.still(name, path_of(name), keypoints_NJ2[rows], own_split, tag, _size(image))
        clip.mask_area_N, clip.track = area_N[rows], _track(person)
        if "video_id" in image:
            clip.origin = f"video {image['video_id']}"
        yield clip

    videos, frame_of = _videos(source.root, path_of, images) if tracks else ({}, {})
    for (video, track), members in tracks.items():
        frames_N, first = np.unique(
            [frame_of[people[row]["image_id"]] for row in members], return_index=True
        )
        if len(frames_N) < len(members):
            raise ValueError(f"track {track} of video {video} has two poses in one frame")
        order = np.array(members)[first]
        yield Clip(
            video,
            videos[video],
            frames_N,
            keypoints_NJ2[order],
            split,
            track,
            "",
            "",
            area_N[order],
        )


def _track(person: Json) -> str:
    """CVAT keeps the id among a person's attributes. Some tools write -1 for none."""
    attributes = person.get("attributes")
    track = attributes.get("track_id") if isinstance(attributes, dict) else None
    track = person.get("track_id", track)
    return "" if track in (None, -1) else as_tag(track)


def _size(image: Json) -> tuple[int, int] | None:
    return (
        (int(image["width"]), int(image["height"]))
        if image.get("width") and image.get("height")
        else None
    )


def _videos(
    root: Path, path_of: Callable[[str], str], images: dict[Any, Json]
) -> tuple[dict[str, Pictures], dict[Any, int]]:
    """Return each video's pictures, and the frame number of each image's id."""
    members = defaultdict(list)
    for image in images.values():
        if "vid_id" in image:
            members[as_tag(image["vid_id"])].append(image)
    videos = {}
    frame_of: dict[Any, int] = {}
    for video, shots in members.items():
        files = [path_of(shot["file_name"]) for shot in shots]
        stems = [PurePosixPath(name).stem for name in files]
        if all(stem.isdecimal() for stem in stems):
            frames = [int(stem) for stem in stems]
        else:
            # frame_id is a sort key like 10128340000: only its differences count frames.
            first = min(shot["frame_id"] for shot in shots)
            frames = [shot["frame_id"] - first for shot in shots]
        frame_of |= {shot["id"]: frame for shot, frame in zip(shots, frames, strict=True)}
        by_frame = dict(sorted(zip(frames, files, strict=True)))
        videos[video] = Pictures(
            root, f"{PurePosixPath(files[0]).parent}/{video}", by_frame, _size(shots[0])
        )
    return videos, frame_of
