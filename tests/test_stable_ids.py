"""Ids must not change between releases: a changed id trains its stage again, which can take days.

The expected ids were computed by release 0.2.0.
"""

import numpy as np
import pytest

from spgnn_bench import api
from spgnn_bench.files import name_for
from spgnn_bench.planning.plan import make_plan

JOINT_POSITIONS = {
    "nose": (80, 20), "right_shoulder": (68, 35), "left_shoulder": (92, 35),
    "right_elbow": (62, 51), "left_elbow": (98, 51), "right_wrist": (60, 66),
    "left_wrist": (100, 66), "right_hip": (73, 65), "left_hip": (87, 65),
    "right_knee": (72, 88), "left_knee": (88, 88), "right_ankle": (71, 110),
    "left_ankle": (89, 110),
}  # fmt: skip
# It does not declare `reads`, so its id covers every setting.
PLUGIN_SOURCE = """from torch import nn
class Head(nn.Linear):
    def __init__(self, settings):
        super().__init__(settings.model.width + 3, 3)
"""


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """Write files whose bytes depend on no library. Planning decodes no video."""
    root = tmp_path_factory.mktemp("ids") / "data"
    header = ",".join(["frame", *(f"{name}_{axis}" for name in JOINT_POSITIONS for axis in "xy")])
    for clip_index, split in enumerate(["train", "train", "val", "test"]):
        (root / split).mkdir(parents=True, exist_ok=True)
        (root / split / f"clip{clip_index}.mp4").write_bytes(bytes([clip_index + 1]) * 100)
        positions = np.array([*JOINT_POSITIONS.values()]).ravel() + clip_index
        lines = [",".join(map(str, [frame, *(positions + frame)])) for frame in range(10)]
        (root / split / f"clip{clip_index}.csv").write_bytes("\n".join([header, *lines]).encode())
    return root


def compute_ids(studies, dataset_directory, profile):
    """Return a digest of the stage and run ids, one of the experiment ids, and the cache's name."""
    options = api.RunOptions(data=dataset_directory, profile=profile, seeds=2)
    plan = make_plan(studies, options, "cuda", "bf16")
    return [
        name_for(sorted(spec.id for spec in plan.job.stages)),
        name_for([experiment.id for experiment in plan.experiments]),
        next(iter(plan.data.values())).cache.folder.name,
    ]


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("quick", ["43302d0df1f99d57", "62feba9637084c12", "321e59d2cf0d5c0e"]),
        ("paper", ["1ec1ae164a609a65", "f6d74e0c9e6653ac", "e14f7b0acb631645"]),
    ],
)
def test_ids_of_built_in_studies_equal_release_0_2_0(dataset_directory, profile, expected):
    assert compute_ids(api.studies("all"), dataset_directory, profile) == expected


def test_ids_of_a_plugin_equal_release_0_2_0(dataset_directory, tmp_path):
    (tmp_path / "pinned_head.py").write_bytes(PLUGIN_SOURCE.encode())
    (tmp_path / "pinned.toml").write_text('base = "tdc"\nhead = "pinned_head:Head"\n')
    studies = api.ablation([str(tmp_path / "pinned.toml")])
    assert compute_ids(studies, dataset_directory, "quick") == [
        "a9e041a4dae584c5",
        "5df4a9df5a3cb3ca",
        "321e59d2cf0d5c0e",
    ]
