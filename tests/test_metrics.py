import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from spgnn_bench.metrics import JointHits, jitter_px, mean_average_precision
from spgnn_bench.skeleton import INDEX, JOINTS

COCO_ORDER = ["nose"] + [
    f"{side}_{part}"
    for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
]


def one_frame():
    """Five joints whose box is 100 px high, so that the tolerance is 10 px."""
    labels = np.full((1, 18, 2), np.nan, np.float32)
    labels[0, :5] = [(0, 0), (50, 100), (10, 10), (20, 20), (30, 30)]
    predictions = np.full((1, 18, 3), 0.9, np.float32)
    predictions[0, :5, :2] = labels[0, :5] + [(3, 0), (6, 8), (0, 11), (0, 0), (0, 26)]
    predictions[0, :5, 2] = [0.9, 0.5, 0.9, 0.49, 0.1]
    return labels, predictions


def test_scores_of_a_frame_worked_by_hand():
    # Joints 0, 1 and 3 are close enough; 0, 1 and 2 are detected; so 0 and 1 are hits.
    assert JointHits.judge(*one_frame()).summary() == pytest.approx({
        "accuracy": 3 / 5, "precision": 2 / 3, "recall": 2 / 5, "dropped": 2 / 5,
        "pck05": 2 / 5, "error_px": (3 + 10 + 11 + 0 + 26) / 5,
    })  # fmt: skip


def test_a_joint_out_of_view_is_a_phantom_if_detected():
    in_view = np.ones((1, 18), bool)
    in_view[0, [1, 4]] = False
    outcomes = JointHits.judge(*one_frame(), in_view)
    assert outcomes.phantoms().value == 1 / 2
    assert outcomes.summary()["precision"] == 1 / 3


def test_precision_without_detections_is_missing_and_not_zero():
    labels, predictions = one_frame()
    predictions[..., 2] = 0
    assert JointHits.judge(labels, predictions).summary()["precision"] is None


def test_jitter_is_counted_within_stretches():
    labels = np.zeros((3, 1, 2), np.float32)
    predictions = np.array([[[1, 1, 1]], [[4, 5, 1]], [[90, 90, 1]]], np.float32)
    assert jitter_px(labels, predictions, np.array([0, 0, 1])).value == 5


@pytest.mark.parametrize("noise_px", [2, 6, 12])
def test_map_equals_pycocotools_with_its_own_sigmas_and_order(noise_px):
    rng = np.random.default_rng(noise_px)
    labels = rng.uniform(0, 200, (60, 18, 2)).astype(np.float32)
    noise = rng.normal(size=labels.shape) * noise_px * rng.uniform(0.2, 2, (60, 1, 1))
    predictions = np.dstack([labels + noise, rng.random((60, 18))]).astype(np.float32)
    labels[rng.random((60, 18)) < 0.2] = np.nan
    labels[:, INDEX["neck"]] = np.nan
    masks = np.where(np.arange(60) % 3, np.nan, 9000).astype(np.float32)

    order = [JOINTS.index(name) for name in COCO_ORDER]
    truth, people, found = COCO(), [], []
    for i, (label, prediction) in enumerate(
        zip(labels[:, order], predictions[:, order], strict=True)
    ):
        known = ~np.isnan(label[:, 0])
        size = np.ptp(label[known], axis=0)
        ids = {"image_id": i + 1, "category_id": 1}
        people.append(ids | {
            "id": i + 1, "iscrowd": 0, "num_keypoints": int(known.sum()), "bbox": [0, 0, *size],
            "area": 0.53 * size.prod() if i % 3 else 9000,
            "keypoints": np.column_stack([np.nan_to_num(label), 2 * known]).ravel().tolist(),
        })  # fmt: skip
        score = float(prediction[:, 2].mean())
        found.append(ids | {"keypoints": prediction.ravel().tolist(), "score": score})
    images = [{"id": i + 1} for i in range(60)]
    truth.dataset = {"info": {}, "images": images, "annotations": people, "categories": [{"id": 1}]}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(found), "keypoints")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()

    assert 0.1 < evaluation.stats[0] < 1
    assert mean_average_precision(labels, predictions, masks) == pytest.approx(evaluation.stats[0])


def test_the_neck_is_scored_like_a_shoulder():
    labels = np.full((1, 18, 2), np.nan, np.float32)
    labels[0, :2] = [(0, 0), (100, 100)]
    predictions = np.dstack([np.nan_to_num(labels), np.ones((1, 18))]).astype(np.float32)
    predictions[0, INDEX["neck"], 0] += 20
    # OKS = (1 + exp(-400 / (8 x 10,000 x 0.079^2))) / 2 = 0.724, which passes 0.50 to 0.70.
    assert mean_average_precision(labels, predictions, np.array([1e4])) == pytest.approx(0.5)
