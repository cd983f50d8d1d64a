"""Figures of a network at work, drawn from its settings and its one stored batch."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from spgnn_bench.analysis.results import Results
from spgnn_bench.metrics import DETECTION_CONFIDENCE
from spgnn_bench.report.figures.canvas import Colours, Drawing, name_of, new_figure, trained
from spgnn_bench.skeleton import BONES, INDEX, JOINTS, side_colour, with_neck

Sample = tuple[str, dict[str, NDArray[Any]]]
SKELETON_FRAMES = 6
RASTER_CLIPS = 4
# More would not fit on a page.
RASTER_ROWS, SKELETON_ROWS = 5, 9


def _first(samples: list[Sample], most: int) -> tuple[list[Sample], str]:
    """Return those that are drawn, and what the caption says of the rest."""
    return samples[:most], f" (the first {most} of {len(samples)} rows)" * (len(samples) > most)


def _samples(results: Results) -> list[Sample]:
    return [(name_of(x), results.folder.tensors(x.runs[0].id, "sample")) for x in trained(results)]


def gridding(results: Results, _: Colours) -> Drawing:
    modules = {tuple(run.settings["model"]["module_dilations"]) for run in results.runs} - {()}
    if len(modules) < 2:
        return None
    figure, reach = new_figure(2.2 * len(modules), 2.6), max(map(sum, modules))
    for axes, dilations in zip(figure.subplots(1, len(modules)), sorted(modules), strict=True):
        uses = np.ones(1)
        for dilation in dilations:
            uses = np.convolve(uses, np.arange(2 * dilation + 1) % dilation == 0)
        uses = np.pad(uses, reach - sum(dilations))
        shown = np.ma.masked_equal(np.outer(uses, uses), 0)
        axes.pcolormesh(
            shown, cmap="Blues", vmin=-shown.max() / 3, edgecolors="0.85", linewidth=0.4
        )
        title = f"{'-'.join(map(str, dilations))}: sees {shown.count()} cells"
        axes.set(title=title, aspect="equal")
        axes.set_axis_off()
    return figure, "The cells that one output of the module sees; darker ones are used more often"


def spike_rasters(results: Results, _: Colours) -> Drawing:
    samples, rest = _first([x for x in _samples(results) if "spikes.1" in x[1]], RASTER_ROWS)
    if not samples:
        return None
    joint = results.data.joints[len(results.data.joints) // 2]
    figure = new_figure(max(2.3 * len(samples), 4), 3.4)
    grid = figure.subplots(
        2, len(samples), sharex=True, sharey="row", squeeze=False, height_ratios=(2, 1)
    )
    for (label, sample), (raster, line) in zip(samples, grid.T, strict=True):
        spikes, thresholds = (
            np.concatenate(sample[f"{name}.1"][:, :RASTER_CLIPS, INDEX[joint]].swapaxes(0, 1))
            for name in ("spikes", "thresholds")
        )
        raster.scatter(*np.nonzero(spikes), marker="s", s=5, color="0.15", linewidths=0)
        raster.set_title(fill(label, 22))
        for steps in np.arange(len(spikes)).reshape(-1, len(sample["spikes.1"])):
            traces = [np.column_stack([steps, trace]) for trace in thresholds[steps].T]
            line.add_collection(LineCollection(traces, colors="C0", alpha=0.15, linewidths=0.7))
            line.plot(steps, thresholds[steps].mean(axis=1, dtype=float), color="C3")
            raster.axvline(steps[0] - 0.5, color="0.8", linewidth=0.6)
        line.set_xlabel("Time step")
    grid[0, 0].set_ylabel("Neuron")
    grid[1, 0].set_ylabel("Threshold")
    return figure, (
        f"Spikes and thresholds (mean in red) of {joint} in the second graph layer, "
        f"clip by clip{rest}"
    )


def skeletons(results: Results, _: Colours) -> Drawing:
    if not (samples := _samples(results)):
        return None
    crops = samples[0][1]["crops"]
    samples = [(name, s) for name, s in samples if np.array_equal(s["crops"], crops)]
    samples, rest = _first(samples, SKELETON_ROWS)
    clips = np.unique(np.linspace(0, len(crops) - 1, SKELETON_FRAMES).round().astype(int))
    labels = with_neck(samples[0][1]["keypoints"][clips, -1])
    known = np.isin(JOINTS, results.data.joints) | ~np.isnan(labels[..., 0]).all(axis=0)
    poses = [("labels", labels)]
    for name, sample in samples:
        pose = sample["pose"][clips, -1]
        shown = (pose[..., 2] >= DETECTION_CONFIDENCE) & known
        poses.append((name, np.where(shown[..., None], pose[..., :2], np.nan)))
    # One picture and one set of lines: an Axes for each tile would take most of a report's time.
    figure = new_figure(1.05 * len(clips) + 0.3, 1.05 * len(poses) + 0.2)
    axes = figure.subplots()
    sheet = np.tile(np.hstack(list(crops[clips, -1])), (len(poses), 1, 1))
    axes.imshow(sheet, extent=(0, len(clips), len(poses), 0))
    corners = np.stack(np.meshgrid(range(len(clips)), range(len(poses))), axis=-1)
    places = (np.array([pose for _, pose in poses]).clip(-1, 1) + 1) / 2 + corners[:, :, None]
    joints = places.reshape(-1, len(JOINTS), 2)
    colours = np.array([side_colour(joint) for joint in range(len(JOINTS))]) / 255
    bones = list(joints[:, BONES].reshape(-1, 2, 2))
    bone_colours = np.tile(colours[[end for _, end in BONES]], (len(joints), 1))
    axes.add_collection(LineCollection(bones, colors=bone_colours, linewidths=1.1), autolim=False)
    x, y = joints.reshape(-1, 2).T
    axes.scatter(x, y, s=2, c=np.tile(colours, (len(joints), 1)), zorder=3)
    axes.vlines(range(len(clips)), 0, len(poses), "white")
    axes.hlines(range(len(poses)), 0, len(clips), "white")
    axes.set_yticks(
        np.arange(len(poses)) + 0.5, [fill(name, 16) for name, _ in poses], rotation=90, va="center"
    )
    axes.tick_params(length=0, labelsize=7)
    axes.set(xticks=[], xlim=(0, len(clips)), ylim=(len(poses), 0), frame_on=False)
    return figure, (
        f"Detected joints on the same test frames, first seed{rest}; left is blue, right orange"
    )
