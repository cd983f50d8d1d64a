"""Heatmap cross-entropy, L1 on coordinates, and the confidence loss.

B = clips, T = frames, J = joints, P = heatmap cells, W = cells along one side.
"""

import math

import torch
from torch import Tensor, nn

from spgnn_bench.config import Recipe
from spgnn_bench.model.network import Output
from spgnn_bench.model.trunks.trunk import CELL_PX, cell_centres, heatmaps_from_axes
from spgnn_bench.training.batches import Batch

# A head's x and y are scaled down and its confidence is not. At full weight the confidence would
# take up the head's layers, and a spiking head would need twice the steps to start moving joints.
HEAD_CONFIDENCE_WEIGHT = 0.2
# Under plain L1 the many joints that the trunk has placed well pull as hard as the few that it has
# lost, and drown them. In view coordinates, where a hit is within 0.16.
HEAD_SMOOTH_WITHIN = 0.1


def trunk_loss(output: Output, batch: Batch, recipe: Recipe) -> Tensor:
    """Take heatmaps, shaped BTJP, or a distribution along each axis, shaped BTJ2W."""
    log_maps = output.log_maps_BTJP
    by_axis = log_maps.ndim == batch.joints_BTJ2.ndim + 1
    cells = log_maps.shape[-1] if by_axis else math.isqrt(log_maps.shape[-1])
    centres_W = cell_centres(cells, log_maps.device)
    sigma = recipe.heatmap_sigma * 2 * CELL_PX / batch.inputs_BT.shape[2]
    sigmas_BTJ2W = (centres_W - batch.joints_BTJ2[..., None]) / sigma
    # The target is a Gaussian. Its far tail is floored, because a CPU is many times slower on
    # numbers too small for their format.
    target_BTJ2W = (-sigmas_BTJ2W.square().clamp(max=50) / 2).softmax(dim=-1)
    target = target_BTJ2W if by_axis else heatmaps_from_axes(target_BTJ2W)
    entropy_BTJ = -(target * log_maps).flatten(3).sum(dim=-1)
    # The maps' own means, and not the sharpened ones, so that a stray peak is always felt.
    cells_P2 = torch.stack([centres_W.repeat(cells), centres_W.repeat_interleave(cells)], dim=-1)
    mean_BTJ2 = log_maps.exp() @ (centres_W if by_axis else cells_P2)
    return _mean(
        entropy_BTJ + _distance(mean_BTJ2, batch, recipe), batch.present_BTJ
    ) + _confidence_loss(output.trunk_pose_BTJ3, batch)


def head_loss(pose_BTJ3: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    distance_BTJ = _distance(pose_BTJ3[..., :2], batch, recipe, HEAD_SMOOTH_WITHIN)
    confidence = HEAD_CONFIDENCE_WEIGHT * _confidence_loss(pose_BTJ3, batch)
    return _mean(distance_BTJ, batch.present_BTJ) + confidence


def imitation_loss(log_maps_BTJP: Tensor, taught_BTJP: Tensor, batch: Batch) -> Tensor:
    """Return the Kullback-Leibler divergence from another trunk's heatmaps."""
    divergence_BTJP = taught_BTJP.clamp(min=-20).exp() * (taught_BTJP - log_maps_BTJP)
    return _mean(divergence_BTJP.sum(dim=-1), batch.labelled_BTJ)


def _distance(position_BTJ2: Tensor, batch: Batch, recipe: Recipe, smooth: float = 0) -> Tensor:
    distance_BTJ2 = nn.functional.smooth_l1_loss(
        position_BTJ2, batch.joints_BTJ2, reduction="none", beta=smooth
    )
    return recipe.coordinate_weight * distance_BTJ2.sum(dim=-1)


def _confidence_loss(pose_BTJ3: Tensor, batch: Batch) -> Tensor:
    error_BTJ = (pose_BTJ3[..., :2].detach() - batch.joints_BTJ2).norm(dim=-1)
    hit_BTJ = batch.present_BTJ & (error_BTJ <= batch.tolerance_B11)
    loss_BTJ = nn.functional.binary_cross_entropy_with_logits(
        pose_BTJ3[..., 2], hit_BTJ.float(), reduction="none"
    )
    return _mean(loss_BTJ, batch.labelled_BTJ)


def _mean(loss_BTJ: Tensor, counted_BTJ: Tensor) -> Tensor:
    return (loss_BTJ * counted_BTJ).sum() / counted_BTJ.sum().clamp(min=1)
