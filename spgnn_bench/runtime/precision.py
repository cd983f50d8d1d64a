"""True 32-bit arithmetic, whichever reduced precision the calling program has enabled."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def force_true_fp32(device: torch.device) -> Iterator[None]:
    """Keep fp32 operators on `device` from using TF32 or bf16, then restore torch's settings.

    `fp32_precision` is a tree: torch, a backend, an operator. Reading a node returns what it
    inherits, so writing that value back would pin it. Each node is therefore read while its
    ancestors are "none". cuDNN's initial value cannot be written at all, so a convolution's node
    is only touched if it overrides its backend.
    """
    with ExitStack() as restore:

        def set_precision(backend: str, operator: str, precision: str) -> None:
            previous = _get_precision(backend, operator)
            restore.callback(_set_precision, backend, operator, previous)
            _set_precision(backend, operator, precision)

        # The callbacks run in reverse, so the root is restored last.
        set_precision("generic", "all", "none")
        for backend in ("cuda", "mkldnn"):
            set_precision(backend, "all", "none")
            set_precision(backend, "matmul", "ieee")
        # The compiler reads the older switch for products, which raises if the two disagree.
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        # torch.export, which int8 needs on a CPU, likewise reads cuDNN's older switch.
        backend = "cuda" if device.type == "cuda" else "mkldnn"
        _set_precision(backend, "all", "ieee")
        for operator in ("conv", "rnn"):
            if _get_precision(backend, operator) != "ieee":
                set_precision(backend, operator, "ieee")
        yield


def _get_precision(backend: str, operator: str) -> str:
    return torch._C._get_fp32_precision_getter(backend, operator)


def _set_precision(backend: str, operator: str, precision: str) -> None:
    torch._C._set_fp32_precision_setter(backend, operator, precision)
