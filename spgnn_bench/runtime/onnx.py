"""A module as an ONNX model, and the int8 trunk on the runtime that executes it in integers."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spgnn_bench.packages import describe_missing_packages
from spgnn_bench.runtime.predictor import Predictor


def to_onnx(
    module: nn.Module, example: Tensor, name: str, outputs: Sequence[str], about: str = ""
) -> bytes:
    """Its first dimension may have any size."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        program = torch.onnx.export(
            module.eval(), (example,), input_names=[name], output_names=outputs, verbose=False,
            dynamic_shapes=({0: torch.export.Dim("clips")},), dynamo=True,
        )  # fmt: skip
    assert program
    model = program.model_proto
    model.doc_string = about
    # These would hold the paths of this machine's source files.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    return bytes(model.SerializeToString())


class _ChannelsLast(nn.Module):
    """Both torch and the runtime keep the channels last, so neither need reorder them."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x_NHWC: Tensor) -> Tensor:
        return self.body(x_NHWC.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _Session(nn.Module):
    memory = False

    def __init__(self, model: bytes) -> None:
        import onnxruntime

        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        # Its threads would otherwise spin between calls, on the cores that torch then needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session: Any = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def forward(self, x_NCHW: Tensor) -> Tensor:
        (y_NHWC,) = self.session.run(None, {"x": x_NCHW.permute(0, 2, 3, 1).numpy()})
        return torch.from_numpy(y_NHWC).permute(0, 3, 1, 2)


def why_no_int8(device_type: str) -> str | None:
    if device_type != "cpu":
        return "no runtime here executes int8 on a GPU"
    return describe_missing_packages("int8", "onnxruntime", "onnxscript")


def execute_in_integers(predictor: Predictor) -> None:
    network = predictor.network
    example = torch.zeros(2, *network.clip_shape[2:])
    network.trunk.body = _Session(to_onnx(_ChannelsLast(network.trunk.body), example, "x", ["y"]))
