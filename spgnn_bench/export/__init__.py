"""A trained network as a file for other tools: ONNX, or NIR for neuromorphic chips."""

from collections.abc import Callable
from pathlib import Path

import torch

from spgnn_bench.errors import InputError, unknown
from spgnn_bench.export.nir_graph import as_nir
from spgnn_bench.export.onnx_model import as_onnx
from spgnn_bench.files import write_atomically
from spgnn_bench.packages import require_packages
from spgnn_bench.paths import is_file, is_present
from spgnn_bench.runtime.choosing import choose_weights, describe
from spgnn_bench.store.folder import ResultsFolder

_FORMATS = {"onnx": (as_onnx, "onnxscript"), "nir": (as_nir, "nir")}


def export_weights(
    folder: ResultsFolder,
    name: str,
    format: str,
    save: Path,
    plugins: Path | None,
    say: Callable[[str], None],
) -> None:
    if format not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    convert, package = _FORMATS[format]
    require_packages(f"--format {format}", package)
    name, weights, plugins = choose_weights(folder, name, plugins)
    # Each file holds its run's id, by which we know what we may replace.
    if is_present(save) and not (is_file(save) and _mark(weights.id).encode() in save.read_bytes()):
        raise InputError(
            f"{save} exists, and is no export of this run. Remove it, or change --save."
        )
    say(f"{name}: {describe(weights)}")
    network = weights.load("fp32", torch.device("cpu"), plugins).network
    content = convert(network, weights.settings, _mark(weights.id), say)
    try:
        write_atomically(save, content)
    except OSError as error:
        raise InputError(f"Cannot write {save}: {error.strerror}. Change --save.") from error


def _mark(run_id: str) -> str:
    return f"Exported by spgnn-bench from run {run_id}."
