"""Labels that are none, in any format: placeholders, and the same person found twice.

N = rows, J = joints.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from spgnn_bench.data.clips import Clip, Dataset
from spgnn_bench.skeleton import Bools, Floats, labelled, tight_boxes

# Tools write (0, 0), (-1, -1) or (9999, 9999) for a missing joint. No real one is there this often.
MIN_PLACEHOLDERS = 3
_NINES = (9999, 99999, 999999)
# One export may round what another does not.
SAME_LABEL_PX = 0.6


def blank_placeholders(keypoints_NJ2: Floats, dataset: Dataset, first_pixel: int = 0) -> Floats:
    """Unlabel the placeholders of one file, and count its pixels from 0."""
    x_NJ = keypoints_NJ2[..., 0]
    rows, joints = np.nonzero(x_NJ == keypoints_NJ2[..., 1])
    values = x_NJ[rows, joints]
    odd = ((values <= 0) & (values % 1 == 0)) | np.isin(values, _NINES)
    for value in np.unique(values[odd]).tolist():
        row_P, joint_P = rows[values == value], joints[values == value]
        keypoints_NJ2[row_P, joint_P] = np.nan
        if len(row_P) < MIN_PLACEHOLDERS:
            # A rare one is real if the rest of the body is near, or is too little to tell by.
            centre_P2, size_P2 = tight_boxes(keypoints_NJ2[row_P])
            far_P = (abs(centre_P2 - value) - size_P2 / 2).max(axis=1) > size_P2.max(axis=1) / 5
            real_P = ~far_P | (labelled(keypoints_NJ2[row_P]).sum(axis=1) < 4)
            keypoints_NJ2[row_P[real_P], joint_P[real_P]] = value
            if real_P.all():
                continue
        dataset.note_once(
            f"Joints at exactly ({value + 0:g}, {value + 0:g}) are taken as unlabelled."
        )
    return keypoints_NJ2 - np.float32(first_pixel) if first_pixel else keypoints_NJ2


def drop_repeats(dataset: Dataset) -> None:
    """Count a person once, if several files or lines give the same joints in the same frame."""
    counts = Counter((clip.media.name, clip.name) for clip in dataset.clips)
    places = {key: number for number, (key, count) in enumerate(counts.items()) if count > 1}
    clips = [clip for clip in dataset.clips if (clip.media.name, clip.name) in places]
    if not clips:
        return
    lengths = [len(clip.frames_N) for clip in clips]
    clip_N = np.arange(len(clips)).repeat(lengths)
    place_N = np.array([places[clip.media.name, clip.name] for clip in clips])[clip_N]
    split_N = np.array([clip.split or "" for clip in clips])[clip_N]
    frame_N = np.concatenate([clip.frames_N for clip in clips])
    keypoints_NJ2 = np.concatenate([clip.keypoints_NJ2 for clip in clips])
    # Of two copies, the one with a split is kept, and then the one with more joints.
    worth_N = 100 * (split_N != "") + labelled(keypoints_NJ2).sum(axis=1)

    order = np.lexsort((tight_boxes(keypoints_NJ2)[0].sum(axis=1), frame_N, place_N))
    repeat_N = np.zeros(len(order), bool)
    # Copies lie side by side in this order, and a merged file may make them three or four.
    for step in (1, 2, 3):
        one, other = np.sort([order[:-step], order[step:]], axis=0)
        near = (place_N[one] == place_N[other]) & (frame_N[one] == frame_N[other])
        # In two different splits they are a leak, which must not be tidied away.
        near &= (split_N[one] == split_N[other]) | (split_N[one] == "") | (split_N[other] == "")
        one, other = one[near], other[near]
        offset_PJ2 = abs(keypoints_NJ2[one] - keypoints_NJ2[other])
        same = ~(offset_PJ2 > SAME_LABEL_PX).any(axis=(1, 2)) & (labelled(offset_PJ2).sum(1) > 1)
        repeat_N[np.where(worth_N[other] > worth_N[one], one, other)[same]] = True
    if repeat_N.any():
        starts = np.cumsum([0, *lengths])
        rest = {
            id(clips[n]): _rows(clips[n], ~repeat_N[starts[n] : starts[n + 1]])
            for n in np.unique(clip_N[repeat_N])
        }
        kept = (rest.get(id(clip), clip) for clip in dataset.clips)
        dataset.clips = [clip for clip in kept if len(clip.frames_N)]
        dataset.notes.append(f"Counted once: {repeat_N.sum():,} labels that were found twice.")


def _rows(clip: Clip, keep_N: Bools) -> Clip:
    area_N = None if clip.mask_area_N is None else clip.mask_area_N[keep_N]
    frames_N, keypoints_NJ2 = clip.frames_N[keep_N], clip.keypoints_NJ2[keep_N]
    return replace(clip, frames_N=frames_N, keypoints_NJ2=keypoints_NJ2, mask_area_N=area_N)
