"""Labels for unlabelled clips, from a teacher's consistent predictions. N = frames, J = joints."""

import numpy as np

from spgnn_bench.metrics import DETECTION_CONFIDENCE
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.views import SplitViews
from spgnn_bench.skeleton import MIRROR, TOLERANCE, VIEW_SCALE, Floats

# The network so far is the teacher, at these epochs of 70.
TEACHING_EPOCHS = (20, 35, 50)
# Half the scoring tolerance, in view coordinates.
MAX_DISAGREEMENT = TOLERANCE / VIEW_SCALE


def consistent_joints(teacher: Predictor, unlabelled: SplitViews) -> Floats:
    """Return, in view coordinates, the joints found alike in a clip and in its mirror image."""
    plain_NJ3 = unlabelled.predict(teacher).pose_NJ3
    mirror_NJ3 = unlabelled.predict(teacher, lambda crops, _: crops.flip(3)).pose_NJ3[:, MIRROR]
    plain_NJ2 = unlabelled.index.to_view(plain_NJ3[..., :2])
    mirror_NJ2 = unlabelled.index.to_view(mirror_NJ3[..., :2]) * np.array([-1, 1], np.float32)
    trusted_NJ = (
        (np.linalg.norm(plain_NJ2 - mirror_NJ2, axis=-1) <= MAX_DISAGREEMENT)
        & (np.minimum(plain_NJ3[..., 2], mirror_NJ3[..., 2]) >= DETECTION_CONFIDENCE)
        & teacher.network.trained_joints_J.cpu().numpy()
    )
    return np.where(trusted_NJ[..., None], (plain_NJ2 + mirror_NJ2) / 2, np.float32("nan"))
