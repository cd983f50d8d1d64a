"""A, P, R and mAP, as docs/metrics.md defines them. Distances are in the frame's own pixels.

N = frames, J = joints. A prediction is x, y and a confidence from 0 to 1.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spgnn_bench.skeleton import OKS_SIGMAS, TOLERANCE, Bools, Floats, Ints, labelled, tight_boxes

DETECTION_CONFIDENCE = 0.5
# COCO scales its distances by a mask's area, which is about this share of the box's.
MASK_SHARE_OF_BOX = 0.53


class Tally(NamedTuple):
    """A metric that is one sum over another, frame by frame. So it can be split by person."""

    top_N: NDArray[Any]
    bottom_N: NDArray[Any]

    @classmethod
    def of(cls, top_NJ: NDArray[Any], among_NJ: Bools) -> Self:
        return cls(top_NJ.sum(axis=1, dtype=np.float64, where=among_NJ), among_NJ.sum(axis=1))

    @property
    def value(self) -> float | None:
        return float(self.top_N.sum() / total) if (total := self.bottom_N.sum()) else None


@dataclass(frozen=True)
class JointHits:
    """How each joint of each frame came out. An unlabelled joint is false in every mask."""

    labelled_NJ: Bools
    present_NJ: Bools
    detected_NJ: Bools
    error_px_NJ: Floats
    box_px_N1: Floats

    @classmethod
    def judge(
        cls, keypoints_NJ2: Floats, predictions_NJ3: Floats, in_view_NJ: Bools | None = None
    ) -> Self:
        """Compare with the labels. The usual view holds every labelled joint."""
        labelled_NJ = labelled(keypoints_NJ2)
        offset_NJ2 = predictions_NJ3[..., :2] - keypoints_NJ2
        return cls(
            labelled_NJ=labelled_NJ,
            present_NJ=labelled_NJ if in_view_NJ is None else labelled_NJ & in_view_NJ,
            detected_NJ=labelled_NJ & (predictions_NJ3[..., 2] >= DETECTION_CONFIDENCE),
            error_px_NJ=np.hypot(offset_NJ2[..., 0], offset_NJ2[..., 1]),
            box_px_N1=tight_boxes(keypoints_NJ2)[1].max(axis=1, keepdims=True),
        )

    def within(self, tolerance: float = TOLERANCE) -> Bools:
        return self.present_NJ & (self.error_px_NJ <= tolerance * self.box_px_N1)

    def accuracy(self, tolerance: float = TOLERANCE, among_NJ: Bools | bool = True) -> float | None:
        return Tally.of(self.within(tolerance), self.present_NJ & among_NJ).value

    def phantoms(self) -> Tally:
        return Tally.of(self.detected_NJ, self.labelled_NJ & ~self.present_NJ)

    def tallies(self) -> dict[str, Tally]:
        within_NJ, present_NJ = self.within(), self.present_NJ
        return {
            "accuracy": Tally.of(within_NJ, present_NJ),
            "precision": Tally.of(within_NJ, self.detected_NJ),
            "recall": Tally.of(within_NJ & self.detected_NJ, present_NJ),
            "dropped": Tally.of(~self.detected_NJ, present_NJ),
            "pck05": Tally.of(self.within(0.05), present_NJ),
            "error_px": Tally.of(self.error_px_NJ, present_NJ),
        }

    def summary(self) -> dict[str, float | None]:
        return {name: tally.value for name, tally in self.tallies().items()}


def jitter_px(keypoints_NJ2: Floats, predictions_NJ3: Floats, stretch_N: Ints) -> Tally:
    """Tally how far a joint's move from the frame before is from its label's move."""
    error_NJ2 = predictions_NJ3[..., :2] - keypoints_NJ2
    change_NJ2 = np.diff(error_NJ2, axis=0, prepend=error_NJ2[:1])
    continues_N1 = np.diff(stretch_N, prepend=-1)[:, None] == 0
    return Tally.of(np.linalg.norm(change_NJ2, axis=-1), labelled(change_NJ2) & continues_N1)


def mean_average_precision(
    keypoints_NJ2: Floats, predictions_NJ3: Floats, mask_area_N: Floats
) -> float:
    """Return COCO's keypoint AP over OKS 0.50:0.95, with each frame as one image."""
    from faster_coco_eval import COCO, COCOeval_faster  # Slow to import.

    labelled_NJ = labelled(keypoints_NJ2)
    centre_N2, size_N2 = tight_boxes(keypoints_NJ2)
    area_N = np.where(np.isnan(mask_area_N), MASK_SHARE_OF_BOX * size_N2.prod(axis=1), mask_area_N)
    boxes = np.hstack([centre_N2 - size_N2 / 2, size_N2]).tolist()
    # Joints that the data never labels are left out, which changes no OKS.
    known_J = labelled_NJ.any(axis=0)
    truth_NJ3 = np.dstack([np.nan_to_num(keypoints_NJ2), 2 * labelled_NJ])[:, known_J]
    score_N = predictions_NJ3[:, known_J, 2].mean(axis=1, dtype=np.float64)

    def as_coco(points_NJ3: Floats, **columns: list[Any]) -> COCO:
        # Ids start at 1: COCO takes a match with id 0 for a miss.
        ids = range(1, len(points_NJ3) + 1)
        columns |= {"keypoints": points_NJ3.reshape(len(ids), -1).tolist(), "bbox": boxes}
        annotations = [
            dict(zip(columns, values, strict=True), id=i, image_id=i, category_id=1, iscrowd=0)
            for i, *values in zip(ids, *columns.values(), strict=True)
        ]
        images = [{"id": i} for i in ids]
        return COCO({"images": images, "annotations": annotations, "categories": [{"id": 1}]})

    areas = area_N.tolist()
    evaluation = COCOeval_faster(
        as_coco(truth_NJ3, area=areas, num_keypoints=labelled_NJ.sum(axis=1).tolist()),
        as_coco(predictions_NJ3[:, known_J], area=areas, score=score_N.tolist()),
        "keypoints",
        kpt_oks_sigmas=OKS_SIGMAS[known_J].tolist(),
        print_function=lambda *_: None,
    )
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    return float(evaluation.eval["precision"].mean())
