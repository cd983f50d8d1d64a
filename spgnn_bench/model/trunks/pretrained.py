"""A backbone from timm, with a small decoder back to a cell for every four pixels.

N = frames, C = channels, H and W = a map's size.
"""

import hashlib
from functools import cache
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from spgnn_bench.config import TIMM
from spgnn_bench.errors import InputError
from spgnn_bench.model.trunks.conv import ConvLayer
from spgnn_bench.model.trunks.trunk import CELL_PX, MIDDLE, SPREAD
from spgnn_bench.packages import require_packages

# A coarser stage has most of a backbone's weights, and too few cells in a crop to place a joint.
MAX_STRIDE = 16


def _backbone(trunk: str, crop_px: int, pretrained: bool) -> Any:
    require_packages(trunk, "timm")
    try:
        import timm
    except (ImportError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"{trunk} needs timm, which does not import here ({error}). Install the torchvision "
            f"that was built for torch {torch.__version__}: see pytorch.org."
        ) from error
    name = trunk.removeprefix(TIMM)
    try:
        about = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
        # This kind of extractor drops the layers past the last stage that is used.
        options: dict[str, Any] = {"features_only": True, "feature_cls": "getter"} | (
            {"img_size": crop_px} if about.fixed_input_size else {}
        )
        with torch.device("meta"):
            stages = timm.create_model(name, **options).feature_info
        strides = zip(stages.out_indices, stages.reduction(), strict=True)
        options["out_indices"] = [n for n, stride in strides if CELL_PX <= stride <= MAX_STRIDE]
        if not (about.has_weights and options["out_indices"]):
            raise RuntimeError("it has no weights, or no stage with a stride from 4 to 16")
    except (RuntimeError, TypeError, AttributeError, AssertionError) as error:
        raise InputError(
            f"timm cannot make a trunk of '{name}': {error}. Choose from "
            "timm.list_models(pretrained=True), such as resnet18.a1_in1k."
        ) from error
    # With the file in the cache, no request is made, and a new upload cannot change a stage id.
    if pretrained and (weights_file := find_downloaded_weights(trunk)):
        options["pretrained_cfg_overlay"] = {
            "state_dict": safetensors.torch.load_file(weights_file)
        }
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # The hub's client raises its own errors, and its HTTP library's.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot fetch the weights of {trunk} ({type(error).__name__}: {cause}). "
            "Repeat the command on a machine that reaches huggingface.co, and copy "
            "~/.cache/huggingface from there."
        ) from error


@cache
def published_weights(trunk: str, crop_px: int) -> dict[str, Tensor]:
    with torch.random.fork_rng([]):
        return dict(_backbone(trunk, crop_px, pretrained=True).state_dict())


def find_downloaded_weights(trunk: str) -> str | None:
    """Return the path of the weights of `trunk` in the Hugging Face cache, or None."""
    import huggingface_hub
    import timm

    config = timm.models.get_pretrained_cfg(trunk.removeprefix(TIMM))
    if not config.hf_hub_id:
        return None
    path = huggingface_hub.try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return path if isinstance(path, str) else None


def digest_published(trunk: str, crop_px: int, can_download: bool) -> str | None:
    """Return the digest of the published weights; None if that needs a forbidden download."""
    if not (can_download or find_downloaded_weights(trunk)):
        return None
    digest = hashlib.sha256()
    for tensor in published_weights(trunk, crop_px).values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


class PretrainedBody(nn.Module):
    """Building it downloads nothing. Only a first stage is given the published weights."""

    memory = False
    gain_311: Tensor
    offset_311: Tensor

    def __init__(self, trunk: str, width: int, crop_px: int) -> None:
        super().__init__()
        self.backbone = _backbone(trunk, crop_px, pretrained=False)
        about = self.backbone.pretrained_cfg
        mean_311, std_311 = (255 * torch.tensor(about[x]).view(3, 1, 1) for x in ("mean", "std"))
        self.register_buffer("gain_311", SPREAD / std_311)
        self.register_buffer("offset_311", (MIDDLE - mean_311) / std_311)
        self.narrowing = nn.ModuleList(
            ConvLayer(nn.Conv2d(channels, width, 1, bias=False))
            for channels in self.backbone.feature_info.channels()
        )
        self.finish = ConvLayer(nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.ReLU(True))

    def forward(self, crops_N3HW: Tensor) -> Tensor:
        side = crops_N3HW.shape[-1] // CELL_PX
        maps = self.backbone((crops_N3HW * self.gain_311 + self.offset_311).to(crops_N3HW.dtype))
        enlarged = (
            nn.functional.interpolate(layer(x), side, mode="bilinear")
            for layer, x in zip(self.narrowing, maps, strict=True)
        )
        return self.finish(sum(enlarged, start=next(enlarged)).relu())
