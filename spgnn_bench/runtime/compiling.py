"""Compiling, where the work is long enough to repay it."""

import importlib.util
from collections.abc import Callable, Sequence

import torch

from spgnn_bench.config import Settings

# Compiling takes about a minute. A GPU saves launch time on each step, whatever its size;
# a CPU saves passes over the activations. The choice never rests on a timing, so that one
# command on one machine always computes the same way.
MIN_GPU_STEPS = 5_000
MIN_CPU_ACTIVATIONS = 6e10
# CUDA graphs are recorded on the second call and replayed from the third.
WARM_UP_CALLS = 3
# A stage captures its step once for each of three learning rates, which takes about a second.
MIN_CAPTURED_STEPS = 100
NO_TRITON = "Triton is not installed, so nothing is compiled for the GPU"


def has_triton() -> bool:
    """The compiler needs it for a GPU. torch comes without it on Windows."""
    return importlib.util.find_spec("triton") is not None


def should_capture_steps(settings: Settings, steps: int, device: torch.device) -> bool:
    """A plug-in may synchronise or keep Python state, so only `cuda_graph = "on"` captures it."""
    if device.type != "cuda":
        return False
    if settings.runtime.cuda_graph != "auto":
        return settings.runtime.cuda_graph == "on"
    return steps >= MIN_CAPTURED_STEPS and not settings.plugins


def worth_compiling(
    settings: Settings, steps: int, device: torch.device, trunk: bool = True
) -> bool:
    if settings.runtime.compile != "auto":
        return settings.runtime.compile == "on"
    if device.type == "cuda":
        return steps >= MIN_GPU_STEPS and has_triton()
    return trunk and steps * settings.step_activations >= MIN_CPU_ACTIVATIONS


def compile_for[Result](
    device: torch.device, function: Callable[..., Result], use_graphs: bool = True
) -> Callable[..., Result]:
    # Every variant is a recompilation of the same code, and torch allows only eight by default.
    torch._dynamo.config.recompile_limit = 256
    mode = "reduce-overhead" if device.type == "cuda" and use_graphs else "default"
    return torch.compile(function, mode=mode, dynamic=False)


def compile_all_or_none[Result](
    device: torch.device,
    functions: Sequence[Callable[..., Result]],
    rehearse: Callable[[Sequence[Callable[..., Result]]], None],
    say: Callable[[str], None],
    use_graphs: bool = True,
) -> Sequence[Callable[..., Result]] | None:
    """Return the functions compiled, if `rehearse` gets through them. Otherwise say why not."""
    try:
        # This frees earlier CUDA graphs, and the memory that they hold.
        torch.compiler.reset()
        compiled = [compile_for(device, function, use_graphs) for function in functions]
        rehearse(compiled)
    except Exception as error:  # Compilers fail in many ways, and none need stop the work.
        cause = str(error).partition("\n")[0]
        say(f"Compiling failed ({type(error).__name__}: {cause}), so the work goes on eagerly.")
        return None
    return compiled
