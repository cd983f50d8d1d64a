"""Naming what a folder holds, when no reader can use it."""

import re
from pathlib import Path

from spgnn_bench.data.clips import some_of
from spgnn_bench.data.media import VIDEO_SUFFIXES
from spgnn_bench.data.readers.human36m_mmpose import array_names
from spgnn_bench.data.readers.source import Source
from spgnn_bench.data.readers.video_csv import LABEL_SUFFIXES
from spgnn_bench.paths import is_file

_CONVERT = "Write the joints out as COCO keypoints, or as a CSV beside each video"
_LABEL = "Label the joints, in CVAT for instance, and export them as COCO Keypoints"
_EVENTS = (
    "holds event-camera recordings ({}), and we train on frames. Render the events as videos, "
    "and put a CSV of the joints beside each"
)
_HEAD_BYTES, _FILES_TRIED = 2**16, 200
# What a file's name and its first and last bytes must match, and what it then is. The first
# that fits any file is the answer.
_KINDS = (
    (r"h36m_\w+\.pkl", b"",
     "holds H36M-Toolbox's pickles ({}), which we never load, since a pickle can run code. "
     "Give the toolbox's extracted/ folder instead, which has the videos and their labels"),
    (r".*\.(aedat\d?|evt\d?|es|bag)", b"", _EVENTS),
    (r".*\.(raw|dat)", rb"\A% ", _EVENTS),
    (r".*\.(h5|hdf5|npy|npz)", rb"events?\b|\bDVS", _EVENTS),
    (r".*\.(zip|tgz|tar|gz|bz2|xz|7z|rar)", b"",
     "holds archives that are not unpacked ({}). Unpack them into one folder"),
    (r".*\.cdf", b"",
     "has CDF files ({}), but no D2_Positions. Unpack the Poses_D2_Positions archives"),
    (r".*\.xml", rb"<skeleton|<points",
     "holds CVAT's own XML ({}). Export the task as COCO Keypoints"),
    (r"collecteddata.*\.(csv|h5)|.*\.slp", b"",
     f"holds a DeepLabCut or SLEAP project ({{}}). {_CONVERT}"),
    (r"mpii_human_pose.*\.mat", b"",
     "holds MPII's MATLAB file ({}). Use the JSON files that HRNet and mmpose make of it"),
    (r".*\.(pkl|pickle|pk|p|pt|pth|joblib)", b"",
     f"holds pickles ({{}}), which we never load, since a pickle can run code. {_CONVERT}"),
    (r".*\.npy", rb"'descr': '\|O'",
     f"holds pickled arrays ({{}}), which we never load, since a pickle can run code. {_CONVERT}"),
    (r".*\.json", rb'"pose_keypoints(_2d)?"',
     f"holds OpenPose's output ({{}}), which names no pictures. {_CONVERT}"),
    (r".*\.json", rb'(?s)\A\W*\[.*"keypoints"',
     f"holds a list of results ({{}}), which names no pictures. {_CONVERT}"),
    (r".*\.json", rb'(?s)\A(?!.*"(key)?points?(labels)?").*"bbox"',
     f"holds COCO boxes without joints ({{}}). {_LABEL}"),
    (r".*\.xml", rb"<bndbox>|<box ", f"holds boxes without joints ({{}}). {_LABEL}"),
    (r".*\.txt", rb"\A\W*\d+( +[\d.e-]+){4} *(\r?\n|\Z)",
     f"holds YOLO boxes without joints ({{}}). {_LABEL}"),
    (r".*\.txt", rb"\A\W*\d+( +[\d.e-]+){8}",
     "holds YOLO labels ({}), but no YAML with kpt_shape. If they are poses, add one with "
     "train, val, kpt_shape and kpt_names. Outlines are no joints"),
)  # fmt: skip


def why_not(source: Source) -> str:
    def names(*suffixes: str) -> str:
        return some_of([source.relative(file) for file in source.with_suffix(*suffixes)], 3)

    for file in source.with_suffix(".npz"):
        if array_names(file) & {"positions_2d", "positions_3d"}:
            return (
                f"{file.name} is VideoPose3D's, which holds poses but no images to train on. "
                "Use Human3.6M's videos, or a copy with frames"
            )
        if {"imgname", "part"} <= array_names(file):
            return (
                f"{file.name} is mmpose's npz of another data set than Human3.6M, whose order of "
                f"joints we do not know. {_CONVERT}"
            )
    for name, content, kind in _KINDS:
        files = [file for file in source.files if re.fullmatch(name, file.name.lower())]
        if any(re.search(content, _ends(file)) for file in files[:_FILES_TRIED]):
            return "it " + kind.format(some_of([*map(source.relative, files)], 3))
    if videos := names(*VIDEO_SUFFIXES):
        return f"it has video ({videos}) with no labels. Put a CSV of the same name beside each"
    if tables := names(*LABEL_SUFFIXES):
        return (
            f"it has CSV files ({tables}) but no videos. Put a video of the same name beside each"
        )
    if not source.files:
        return f"it has no label files. {_LABEL}; or give the folder that holds the labels too"
    return (
        f"its layout ({some_of([*map(source.relative, source.files)], 3)}) is not one that we "
        "know. We read videos with CSV labels, Human3.6M, COCO keypoints, YOLO-pose, MPII, JHMDB "
        "and Penn Action: see docs/data.md"
    )


def _ends(file: Path) -> bytes:
    """A COCO file lists its pictures first, and its boxes at the far end."""
    if not is_file(file):
        return b""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
        stream.seek(max(file.stat().st_size - _HEAD_BYTES, len(head)))
        return head + stream.read(_HEAD_BYTES)
