"""A whole network in ONNX. B = clips, T = frames, J = joints, H and W = a crop's size."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from spgnn_bench.config import Settings
from spgnn_bench.errors import InputError
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.runtime.onnx import to_onnx

OUTPUTS = ("pose_BTJ3", "trunk_pose_BTJ3")


class _Poses(nn.Module):
    def __init__(self, network: PoseNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, crops_BTHW3: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(crops_BTHW3)[:2]


def as_onnx(
    network: PoseNetwork, settings: Settings, mark: str, say: Callable[[str], None]
) -> bytes:
    if settings.running.skips:
        say(
            "The file holds the network without its gate, and runs on every frame that it is given."
        )
    # An example of one clip would fix that number.
    example = torch.zeros(3, *network.clip_shape[1:])
    try:
        return to_onnx(_Poses(network), example, "crops_BTHW3", OUTPUTS, mark)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"torch cannot write {' with '.join(settings.plugins) or 'this network'} as ONNX: "
            f"{cause.rstrip('.')}. Its `forward` must not branch on its input's values."
        ) from error
