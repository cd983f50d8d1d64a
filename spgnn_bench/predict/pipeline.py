"""Streaming frames through trained networks, a few windows at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np

from spgnn_bench.analysis.quantities import significant
from spgnn_bench.data.clips import Image
from spgnn_bench.data.drawing import draw_caption, draw_skeleton
from spgnn_bench.energy.meter import Meter
from spgnn_bench.errors import InputError
from spgnn_bench.metrics import DETECTION_CONFIDENCE
from spgnn_bench.observer import Observer
from spgnn_bench.predict.background import Background
from spgnn_bench.predict.boxes import read_boxes
from spgnn_bench.predict.finder import Finder
from spgnn_bench.predict.footage import Footage
from spgnn_bench.predict.outputs import People, claiming, film, pose_table
from spgnn_bench.predict.trained import GateState, Trained, View
from spgnn_bench.runtime.device import open_meter, using
from spgnn_bench.store.records import Window

# A chunk of frames is held in memory. It is a whole number of windows, of about this length;
# and a window that would span more than the most is taken over closer frames than in training.
CHUNK_FRAMES, MAX_CHUNK_FRAMES = 16, 80

Views = dict[str, View]
# A gate's state, by the person and the place in the next chunk at which its stretch would go on.
Gates = dict[tuple[str, int], GateState]


def predict_poses(
    source: Path, models: Sequence[Trained], boxes: Path | None, save: Path, observer: Observer
) -> list[Path]:
    footage, given = Footage(source), read_boxes(boxes) if boxes else None
    names = [re.sub(r"[^\w%+-]", "_", model.name) for model in models]
    endings = [f"{'+'.join(names)}.{'png' if footage.is_picture else 'mp4'}"]
    endings += [f"{name}.csv" for name in names]

    count = seen = 0
    with using(models[0].device, models[0].settings), ExitStack() as files:
        try:
            drawn, *tables = files.enter_context(
                claiming(save, footage, endings, boxes, observer.say)
            )
            write_poses = [files.enter_context(pose_table(path)) for path in tables]
            write_frame = files.enter_context(film(drawn, footage.fps))
        except OSError as error:
            raise InputError(f"Cannot write in {save}: {error.strerror}. Change --save.") from error
        views_of = _view_source(footage, given, models[-1], observer)
        advance = files.enter_context(observer.task("Predicting", footage.expected_frames or None))
        so_far = files.enter_context((meter := open_meter(models[0].device)).window())
        gates: list[Gates] = [{} for _ in models]
        span = max(model.settings.data.clip_frames * _interval(model) for model in models)
        frames = footage.frames()
        while chunk := list(islice(frames, span * max(CHUNK_FRAMES // span, 1))):
            views = [views_of(count + place, frame) for place, frame in enumerate(chunk)]
            found = [_people(*own, chunk, views) for own in zip(models, gates, strict=True)]
            for frame, *people in zip(chunk, *found, strict=True):
                for write, own in zip(write_poses, people, strict=True):
                    write(count, own)
                write_frame(_side_by_side(frame, models, people))
                count, seen = count + 1, seen + bool(people[0])
            advance(len(chunk))
        cost = _cost(so_far(), meter, models, count)

    observer.say(f"A person was seen in {seen:,} of {count:,} frames.")
    if not seen and not given:
        observer.say("Someone who never moves counts as background. Give their box with --boxes.")
    if damage := footage.damage(count):
        observer.say(damage)
    if given and max(given) >= count:
        observer.say(f"{boxes} goes on to frame {max(given):,}, past the end. Frames count from 0.")
    observer.say(cost)
    return [drawn, *tables]


def _cost(window: Window, meter: Meter, models: Sequence[Trained], frames: int) -> str:
    crops = ", ".join(f"{model.name} {model.crops / frames:.2f}" for model in models)
    text = f"{significant(frames / window.seconds)} frames a second, with decoding and drawing. "
    text += f"Crops a frame: {crops}."
    reading = window.readings[meter.source]
    if not meter.main_sensor:
        return text
    if not reading.joules or reading.sharing == "shared":
        return f"{text} Energy is not measured: {reading.reason or reading.spoiled}."
    return f"{text} The {meter.source.upper()} used {significant(reading.joules)} J."


def _view_source(
    footage: Footage, given: dict[int, Views] | None, model: Trained, observer: Observer
) -> Callable[[int, Image], Views]:
    if given is not None:
        return lambda number, _: given.get(number, {})
    with observer.task("Learning the background", None):
        finder = Finder(model, Background(footage.frames()))
    if not finder.background.fixed:
        observer.say(
            "There is no fixed background to compare with, so the network searches by itself, "
            "which is less sure. --boxes gives better results."
        )
    return lambda _, frame: {"": view} if (view := finder.find(frame)) else {}


def _interval(model: Trained) -> int:
    most = MAX_CHUNK_FRAMES // model.settings.data.clip_frames
    return min(model.run.data.frame_interval, most)


def _people(
    model: Trained, gates: Gates, chunk: Sequence[Image], views: Sequence[Views]
) -> list[People]:
    """Trained on every n-th frame, a network gets n interleaved stretches, to cover them all."""
    interval = _interval(model)
    stretches: dict[tuple[str, int], list[int]] = defaultdict(list)
    start_of: dict[tuple[str, int], int] = {}
    for place, people in enumerate(views):
        for person in people:
            start = start_of[person, place] = start_of.get((person, place - interval), place)
            stretches[person, start].append(place)
    found: list[People] = [{} for _ in chunk]
    states = [gates.get(key, {}) for key in stretches]
    gates.clear()
    for ((person, _), places), state in zip(stretches.items(), states, strict=True):
        gates[person, places[-1] + interval - len(chunk)] = state
    if stretches:
        keys = [[(person, place) for place in places] for (person, _), places in stretches.items()]
        shots = [[(chunk[n], views[n][who]) for who, n in own] for own in keys]
        poses = iter(model.poses(shots, states))
        for person, place in (key for own in keys for key in own):
            found[place][person] = next(poses)
    return found


def _side_by_side(frame: Image, models: Sequence[Trained], people: Sequence[People]) -> Image:
    panels = []
    for model, own in zip(models, people, strict=True):
        panels.append(frame.copy())
        for pose_J3 in own.values():
            detected_J1 = pose_J3[:, 2:] >= DETECTION_CONFIDENCE
            draw_skeleton(panels[-1], np.where(detected_J1, pose_J3[:, :2], np.float32("nan")))
        if len(models) > 1:
            draw_caption(panels[-1], model.name)
    return np.hstack(panels)
