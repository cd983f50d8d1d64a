"""Augmentation: drawn once for each clip, and applied to a whole batch on its device.

B = clips, T = frames, J = joints, H and W = a crop's size. Positions are view coordinates.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from spgnn_bench.config import DataConfig, Recipe
from spgnn_bench.model.trunks.trunk import cell_centres
from spgnn_bench.skeleton import MIRROR, Bools, Floats

_LUMA = np.array([0.299, 0.587, 0.114])


class Augmentation(NamedTuple):
    warp_B23: Floats
    """Takes a position in the augmented view to the same spot in the plain view."""
    colour_B34: Floats
    """An affine map of RGB."""
    cover_B4: Floats
    """The left, top, right and bottom of a patch that hides what is under it. May be empty."""
    cover_colour_B3: Floats


def draw_augmentation(clips: int, config: Recipe, rng: np.random.Generator) -> Augmentation:
    def spread(limit: float, *shape: int) -> Floats:
        return rng.uniform(-limit, limit, (clips, *shape)).astype(np.float32)

    angle_B, zoom_B = np.radians(spread(config.rotation_deg)), np.exp(spread(config.zoom))
    mirror_B = np.where(rng.random(clips) < config.flip, -1, 1)
    cos_B, sin_B = zoom_B * np.cos(angle_B), zoom_B * np.sin(angle_B)
    x_B, y_B = spread(2 * config.shift, 2).T
    warp_B23 = np.array([[mirror_B * cos_B, -sin_B, x_B], [mirror_B * sin_B, cos_B, y_B]])

    saturation_B11 = 1 + spread(2 * config.colour, 1, 1)
    gain_B31 = np.exp(spread(config.colour, 1, 1) + spread(config.colour / 2, 3, 1))
    mix_B33 = gain_B31 * (saturation_B11 * np.eye(3) + (1 - saturation_B11) * _LUMA)
    offset_B31 = 128 * (1 - gain_B31 + spread(config.colour, 1, 1))

    # Half the patches come in from an edge, as a frame's border does; the rest lie anywhere.
    middle_B2, half_B2 = spread(0.7, 2), rng.uniform(0.15, 0.45, (clips, 2))
    cover_B4 = np.hstack([middle_B2 - half_B2, middle_B2 + half_B2])
    edge_B, reach_B = rng.choice(4, clips, p=[0.15, 0.55, 0.15, 0.15]), rng.uniform(0, 0.6, clips)
    band_B4 = np.tile([-2.0, -2.0, 2.0, 2.0], (clips, 1))
    band_B4[np.arange(clips), edge_B] = np.where(edge_B < 2, reach_B, -reach_B)
    from_edge_B1 = rng.random((clips, 1)) < 0.5
    covered_B1 = rng.random((clips, 1)) < config.occlusion
    parts = (
        warp_B23.transpose(2, 0, 1),
        np.concatenate([mix_B33, offset_B31], axis=-1),
        np.where(from_edge_B1, band_B4, cover_B4) * covered_B1,
        # Beyond a frame's border a crop is black.
        rng.uniform(0, 255, (clips, 3)) * ~(from_edge_B1 & (rng.random((clips, 1)) < 0.5)),
    )
    return Augmentation(*(np.ascontiguousarray(part, np.float32) for part in parts))


def move_joints(joints_BTJ2: Floats, augmentation: Augmentation) -> tuple[Floats, Bools]:
    """Return the joints in the augmented view, and which of them can be seen in it."""
    linear_B22, shift_B2 = augmentation.warp_B23[..., :2], augmentation.warp_B23[..., 2]
    moved_BTJ2 = (joints_BTJ2 - shift_B2[:, None, None]) @ np.linalg.inv(linear_B22).mT[:, None]
    # In a mirror, the left wrist is a right wrist.
    mirrored_B = np.linalg.det(linear_B22) < 0
    moved_BTJ2[mirrored_B] = moved_BTJ2[mirrored_B][:, :, MIRROR]
    cover_B114 = augmentation.cover_B4[:, None, None]
    covered_BTJ = ((moved_BTJ2 > cover_B114[..., :2]) & (moved_BTJ2 < cover_B114[..., 2:])).all(-1)
    return moved_BTJ2, (np.abs(moved_BTJ2).max(axis=-1) <= 1) & ~covered_BTJ


def move_pixels(stored_BTHW3: Tensor, parts: list[Tensor], config: DataConfig) -> Tensor:
    """Return augmented crops. `parts` are an `Augmentation`'s, on the crops' device."""
    warp_B23, colour_B34, cover_B4, cover_colour_B3 = parts
    clips, frames = stored_BTHW3.shape[:2]
    size = config.crop_px
    along_W = cell_centres(size, stored_BTHW3.device)
    to_stored_B23 = warp_B23 * (size / config.stored_px)
    by_x_B1W2, by_y_BH12, shift_B112 = (
        to_stored_B23[:, None, None, :, 0] * along_W[:, None],
        to_stored_B23[:, None, None, :, 1] * along_W[:, None, None],
        to_stored_B23[:, None, None, :, 2],
    )
    # A clip's frames share one warp, so they are sampled together as channels of one picture.
    planes_BCHW = stored_BTHW3.permute(0, 1, 4, 2, 3).flatten(1, 2).float()
    warped_BCHW = nn.functional.grid_sample(
        planes_BCHW, by_x_B1W2 + (by_y_BH12 + shift_B112), align_corners=False
    )
    crops_BT3P = colour_B34[:, None, :, :3] @ warped_BCHW.view(clips, frames, 3, -1)
    crops_BT3P = crops_BT3P.add_(colour_B34[:, None, :, 3:]).clamp_(0, 255)

    inside_B2W = (along_W > cover_B4[:, :2, None]) & (along_W < cover_B4[:, 2:, None])
    covered_B11P = (inside_B2W[:, 1, :, None] & inside_B2W[:, 0, None, :]).view(clips, 1, 1, -1)
    crops_BT3P.lerp_(cover_colour_B3[:, None, :, None], covered_B11P.float())
    return crops_BT3P.view(clips, frames, 3, size, size).permute(0, 1, 3, 4, 2)
