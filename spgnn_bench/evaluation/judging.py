"""From poses on the test split to the scores of a run's record. N = frames, J = joints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spgnn_bench.data.index import FrameIndex
from spgnn_bench.data.prepare import PreparedData
from spgnn_bench.evaluation.units import split_by_unit
from spgnn_bench.metrics import JointHits, Tally, jitter_px, mean_average_precision
from spgnn_bench.runtime.views import training_split
from spgnn_bench.skeleton import JOINTS, Floats, Ints, labelled, labelled_joints
from spgnn_bench.store.records import Scores

# Where a joint that was not given is taken to lie, for mAP.
NOWHERE_PX = -1e6


def judge_poses(
    data: PreparedData, pose_NJ3: Floats, more: Mapping[str, tuple[Tally, Ints]]
) -> dict[str, Any]:
    """Return fields of the record. Each of `more` comes with the clip of each of its frames."""
    index, train = data.index.of("test"), training_split(data.index, data.cache.config.train_on_val)
    hits = JointHits.judge(index.keypoints_NJ2, pose_NJ3)
    own = hits.tallies() | {
        "jitter_px": jitter_px(index.keypoints_NJ2, pose_NJ3, index.stretch_N),
        "mean_pose_accuracy": mean_pose_accuracy(train if len(train) else index, index),
    }
    # With a joint missing, there is no mean distance.
    tallies = {name: (x, index.clip_N) for name, x in own.items() if np.isfinite(x.top_N).all()}
    tallies |= more
    scores = {name: tally.value for name, (tally, _) in tallies.items()}
    placed_NJ3 = np.nan_to_num(pose_NJ3, nan=NOWHERE_PX)
    scores["map"] = mean_average_precision(index.keypoints_NJ2, placed_NJ3, index.mask_area_N)

    def by_name(name_of_clip: list[str]) -> Scores:
        names, number_C = np.unique(name_of_clip, return_inverse=True)
        number_N = number_C[index.clip_N]
        return {
            str(names[number]): hits.accuracy(among_NJ=(number_N == number)[:, None])
            for number in np.unique(number_N)
            if names[number]
        }

    actions, groups = [clip.action for clip in data.dataset.clips], data.dataset.action_groups
    return {
        "test": scores,
        "accuracy_by_action": by_name(actions),
        "accuracy_by_group": by_name([groups.get(action, "") for action in actions]),
        "accuracy_by_joint": {
            joint: hits.accuracy(among_NJ=np.array(JOINTS) == joint)
            for joint in labelled_joints(index.keypoints_NJ2)
        },
        "units": split_by_unit(data.dataset, index.clip_N, tallies),
    }


def kept_predictions(index: FrameIndex, **poses: Floats) -> dict[str, Any]:
    labels = {"keypoints": index.keypoints_NJ2, "mask_area": index.mask_area_N}
    return poses | labels | {"clip": index.clip_N, "frame": index.frame_N}


def mean_pose_accuracy(train: FrameIndex, test: FrameIndex) -> Tally:
    """Tally the A of guessing, in every view, each joint's mean place in the training views."""
    count_J1 = labelled(train.keypoints_NJ2).sum(axis=0).clip(1)[:, None]
    mean_J2 = np.nansum(train.to_view(train.keypoints_NJ2), axis=0, dtype=np.float64) / count_J1
    guess_NJ2 = test.to_frame(mean_J2[None].astype(np.float32))
    guess_NJ3 = np.pad(guess_NJ2, [(0, 0), (0, 0), (0, 1)])
    return JointHits.judge(test.keypoints_NJ2, guess_NJ3).tallies()["accuracy"]
