"""Where a run computes, and in which number format."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import cv2
import numpy
import torch

from spgnn_bench import __version__
from spgnn_bench.config import NumberFormat, Settings
from spgnn_bench.cores import allowed_cores
from spgnn_bench.energy.meter import Meter
from spgnn_bench.errors import BenchError, InputError
from spgnn_bench.runtime.device_errors import (
    advise_on_cuda_build,
    describe_out_of_memory,
    is_gpu_failure,
    is_out_of_memory,
)
from spgnn_bench.runtime.precision import force_true_fp32

SMALL_STEP_ACTIVATIONS = 2e7
_TORCH_THREADS = torch.get_num_threads()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (card := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"There is no device '{name}'. Use auto, cpu, cuda, cuda:N or all.")
    if not torch.cuda.is_available():
        cause = (
            "torch finds no NVIDIA GPU or no driver for it"
            if torch.version.cuda
            else f"this torch ({torch.__version__}) was built without CUDA"
        )
        raise InputError(
            f"Cannot use --device {name}: {cause}. "
            "Use --device cpu, or run `spgnn-bench doctor` for the remedy."
        )
    index, count = int(card[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"There is no {name}. Choose from cuda:0 to cuda:{count - 1}.")
    if fault := unsupported(device := torch.device("cuda", index)):
        advice = advise_on_cuda_build(torch.cuda.get_device_capability(device), True)
        raise InputError(f"Cannot use {device}: {fault}. {advice} Or use --device cpu.")
    return device


def unsupported(card: torch.device) -> str | None:
    """Say why this torch cannot run on a card that it sees. Its first kernel would raise."""
    major, minor = torch.cuda.get_device_capability(card)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # A binary serves the later cards of its generation, and `compute` any later card.
    if not built or any(
        (int(x), int(y)) <= (major, minor) and (kind == "compute" or int(x) == major)
        for kind, x, y in built
    ):
        return None
    name = torch.cuda.get_device_name(card)
    return f"torch {torch.__version__} has no kernels for the {name} (sm_{major}{minor})"


def choose_devices(names: str) -> list[torch.device]:
    """Read one device, a list like `cuda:0,1,2`, or `all`."""
    if names == "all":
        names = ",".join(map(str, range(torch.cuda.device_count()))) or "cpu"
    parts = (part.strip() for part in names.split(","))
    devices = [choose_device(f"cuda:{part}" if part.isdecimal() else part) for part in parts]
    if len({device.type for device in devices}) > 1:
        raise InputError(f"--device {names} mixes the CPU and GPUs in one table. Choose one kind.")
    return list(dict.fromkeys(devices))


def usable_cores() -> int:
    """Count the physical cores that this process may use, within OMP_NUM_THREADS if it is set."""
    return min(allowed_cores(), _TORCH_THREADS)


def threads_for(settings: Settings, training: bool) -> int:
    """Choose torch's threads. In training, spare cores take other stages instead."""
    if settings.step_activations >= SMALL_STEP_ACTIVATIONS:
        return settings.runtime.threads or min(usable_cores(), 64)
    return settings.runtime.threads or min(usable_cores(), 1 if training else 2)


@contextmanager
def using(device: torch.device, settings: Settings, training: bool = False) -> Iterator[None]:
    """Set torch up for some work, and leave it as it was: the caller may be someone's notebook."""
    cudnn = torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.benchmark
    torch.set_num_threads(threads_for(settings, training))
    cudnn.benchmark = True
    cards = [device] if device.type == "cuda" else []
    try:
        with (
            torch.cuda.device(device if cards else -1),
            torch.random.fork_rng(cards),
            force_true_fp32(device),
        ):
            yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise BenchError(
                f"{describe_out_of_memory(error, device, settings, training)}."
            ) from error
        if is_gpu_failure(error):
            cause = str(error).partition("\n")[0]
            raise BenchError(
                f"{device} failed ({cause}). Checkpoints and finished runs are kept: repeat the "
                "command to resume."
            ) from error
        raise
    finally:
        torch.set_num_threads(before[0])
        cudnn.benchmark = before[1]


def choose_number_format(
    wanted: NumberFormat | Literal["auto"], device: torch.device
) -> NumberFormat:
    """Turn `auto` into the fastest format that the device has hardware for."""
    major = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else None
    if wanted == "bf16" and major and major < 8:
        raise InputError(
            f"The {device_name(device)} lacks bf16. Use fp16: --set dtype=fp16 for training, "
            "--dtype fp16 for measuring."
        )
    if wanted != "auto":
        return wanted
    if major:
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "fp32"


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    threads = torch.get_num_threads()
    return f"{name}, {threads} thread{'s' * (threads > 1)}"


def card_uuid(device: torch.device) -> str | None:
    """Return NVML's name for a GPU. Its index will not do: NVML numbers cards its own way."""
    if device.type != "cuda":
        return None
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}"


def open_meter(device: torch.device) -> Meter:
    if device.type == "cuda":
        return Meter(card_uuid(device), lambda: torch.cuda.synchronize(device))
    return Meter(None)


def versions() -> dict[str, str]:
    return {
        "spgnn-bench": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": numpy.__version__,
        "opencv": cv2.__version__,
        "system": f"{platform.system()} {platform.machine()}",
    }
