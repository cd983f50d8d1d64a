"""OpenPose's 18-joint skeleton. Left and right are the person's own."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

JOINTS = (
    "nose", "neck",
    "right_shoulder", "right_elbow", "right_wrist",
    "left_shoulder", "left_elbow", "left_wrist",
    "right_hip", "right_knee", "right_ankle",
    "left_hip", "left_knee", "left_ankle",
    "right_eye", "left_eye", "right_ear", "left_ear",
)  # fmt: skip
INDEX = {name: index for index, name in enumerate(JOINTS)}
SIDES = ("right", "left")

_CHAINS = (
    ("neck", "{}_shoulder", "{}_elbow", "{}_wrist"),
    ("neck", "{}_hip", "{}_knee", "{}_ankle"),
    ("neck", "nose", "{}_eye", "{}_ear"),
)
BONES = sorted(
    {
        (INDEX[chain[link].format(side)], INDEX[chain[link + 1].format(side)])
        for chain in _CHAINS
        for link in range(len(chain) - 1)
        for side in SIDES
    }
)

# Each joint's partner in a mirror image.
MIRROR = [
    INDEX[name.replace("left", "right") if "left" in name else name.replace("right", "left")]
    for name in JOINTS
]

# COCO's keypoint spreads. COCO has no neck, which takes the shoulders' value.
_SIGMAS = {
    "nose": 0.026, "eye": 0.025, "ear": 0.035, "neck": 0.079, "shoulder": 0.079,
    "elbow": 0.072, "wrist": 0.062, "hip": 0.107, "knee": 0.087, "ankle": 0.089,
}  # fmt: skip
OKS_SIGMAS = np.array([_SIGMAS[name.rpartition("_")[2]] for name in JOINTS])

# The side of the square that the network sees, in longer sides of the person's tight box.
VIEW_SCALE = 1.25
# A joint is right within this share of that longer side.
TOLERANCE = 0.1


def labelled(keypoints_NJ2: Floats) -> Bools:
    """Tell which joints have a label. An unlabelled joint is NaN in both coordinates."""
    return ~np.isnan(keypoints_NJ2[..., 0])


def labelled_joints(keypoints_NJ2: Floats) -> list[str]:
    """Name the joints that have a label in any frame."""
    return [JOINTS[joint] for joint in np.flatnonzero(labelled(keypoints_NJ2).any(axis=0))]


def tight_boxes(keypoints_NJ2: Floats) -> tuple[Floats, Floats]:
    """Return the centre and the (width, height) of each frame's labelled joints; NaN if none."""
    # Joint by joint, which is several times faster than reducing a short middle axis.
    low_N2, high_N2 = keypoints_NJ2[:, 0].copy(), keypoints_NJ2[:, 0].copy()
    for joint in range(1, keypoints_NJ2.shape[1]):
        np.fmin(low_N2, keypoints_NJ2[:, joint], out=low_N2)
        np.fmax(high_N2, keypoints_NJ2[:, joint], out=high_N2)
    return (low_N2 + high_N2) * np.float32(0.5), high_N2 - low_N2


def with_neck(keypoints_NJ2: Floats) -> Floats:
    """Return a copy in which an unlabelled neck is the shoulders' midpoint."""
    filled_NJ2 = keypoints_NJ2.copy()
    neck_N2 = filled_NJ2[:, INDEX["neck"]]
    shoulders_N22 = filled_NJ2[:, [INDEX["left_shoulder"], INDEX["right_shoulder"]]]
    np.copyto(neck_N2, shoulders_N22.mean(axis=1), where=np.isnan(neck_N2))
    return filled_NJ2


def side_colour(joint: int) -> tuple[int, int, int]:
    """Return the RGB in which a joint is drawn. Colour-blind readers can tell these apart."""
    colours = {"left": (40, 170, 255), "right": (255, 140, 20)}
    return colours.get(JOINTS[joint].partition("_")[0], (240, 240, 240))
