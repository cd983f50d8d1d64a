"""Classifying the errors of a device, and the advice for each."""

from contextlib import suppress

import torch

from spgnn_bench.config import Settings

# torch raises `OutOfMemoryError` only from its own allocator. The driver, cuBLAS, cuDNN and the
# CPU allocator raise a `RuntimeError` with one of these, in any case.
_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "allocate memory",
    "not enough memory",
    "_alloc_failed",
    "_allocation_failed",
    "unable to find an engine",
    "unable to find a valid cudnn algorithm",
)
_INDEX_LIMIT_MESSAGES = ("32bitindexmath", "32-bit index", "int_max")
# A training step's memory, for each unit of `Settings.step_activations` in 16 bits, and besides.
BYTES_PER_ACTIVATION, BASE_BYTES = 4.3, 1.3e9
# The CUDA 12.6 build of torch has kernels for these compute capabilities, and runs on old drivers.
CUDA_12_CAPABILITIES = ((5, 0), (9, 0))
CUDA_13_DRIVER = 580


def _has_message(error: Exception, messages: tuple[str, ...]) -> bool:
    text = str(error).lower()
    return isinstance(error, RuntimeError) and any(message in text for message in messages)


def is_out_of_memory(error: Exception) -> bool:
    is_allocator_error = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_allocator_error or _has_message(error, _OUT_OF_MEMORY_MESSAGES)


def is_batch_too_large(error: Exception) -> bool:
    return is_out_of_memory(error) or _has_message(error, _INDEX_LIMIT_MESSAGES)


def is_gpu_failure(error: Exception) -> bool:
    return isinstance(error, torch.AcceleratorError) or _has_message(error, ("cuda error",))


def get_free_gpu_bytes(device: torch.device) -> int:
    """Return the driver's free memory, plus what torch has cached and does not use."""
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


def estimate_training_bytes(settings: Settings) -> float:
    """Estimate the GPU memory that training a built-in trunk needs."""
    width_factor = 2 if settings.runtime.dtype == "fp32" else 1
    return BASE_BYTES + width_factor * BYTES_PER_ACTIVATION * settings.step_activations


def _describe_gpu_memory(device: torch.device, settings: Settings, training: bool) -> list[str]:
    sentences = []
    needed_bytes = estimate_training_bytes(settings)
    available_bytes = 0
    # This query needs a context, which a full GPU has no memory for.
    with suppress(RuntimeError):
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        available_bytes = free_bytes + torch.cuda.memory_reserved(device)
        sentences.append(
            f"{available_bytes / 1e9:.1f} of its {total_bytes / 1e9:.1f} GB are available"
        )
    if training and needed_bytes > available_bytes:
        sentences.insert(0, f"Training needs an estimated {needed_bytes / 1e9:.1f} GB")
    return sentences


def describe_out_of_memory(
    error: Exception, device: torch.device, settings: Settings, training: bool
) -> str:
    """Return the cause and the next steps, cheapest first, without a final full stop."""
    is_host_error = isinstance(error, MemoryError) or _has_message(error, ("defaultcpuallocator",))
    if device.type == "cpu" or is_host_error:
        sentences = ["the host ran out of memory"]
    else:
        sentences = [
            f"{device} ran out of memory",
            *_describe_gpu_memory(device, settings, training),
        ]
    sentences.append("Close other programs that use it, then repeat the command")
    if training:
        sentences.append(
            f"Failing that, lower --set batch_clips from {settings.training.batch_clips}: that "
            "trains every stage again, and the result no longer counts as a reproduction"
        )
    else:
        sentences.append("For `measure`, a smaller --batch also helps")
    return ". ".join(sentences)


def advise_on_cuda_build(capability: tuple[int, int] | None, is_driver_usable: bool) -> str:
    """Return what to install for a GPU that this torch cannot use. `capability` may be unknown."""
    oldest, newest = CUDA_12_CAPABILITIES
    if not torch.version.cuda:
        return "Install a CUDA build of torch from pytorch.org. PyPI's for Windows has none."
    if capability and capability < oldest:
        return "No current build of torch supports this GPU."
    if is_driver_usable and capability and capability > newest:
        return "Install a newer build of torch from pytorch.org."
    older_build = "torch's build for CUDA 12.6 from pytorch.org"
    if is_driver_usable or (capability and capability < (7, 5)):
        return f"Install {older_build}, which serves GPUs before Turing."
    update_driver = f"Update the NVIDIA driver to {CUDA_13_DRIVER} or newer"
    if capability and capability > newest:
        return f"{update_driver}. No build of torch for an older driver supports this GPU."
    return f"{update_driver}, or for a GPU before Blackwell, install {older_build}."
