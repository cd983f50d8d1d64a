"""Getting cached crops onto the training device without making it wait."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spgnn_bench.data.cache import CropCache
from spgnn_bench.runtime.device_errors import get_free_gpu_bytes
from spgnn_bench.runtime.threads import in_order
from spgnn_bench.skeleton import Ints

# On the CPU a cache up to this size is read in line, since it will lie in the page cache.
SMALL_CACHE_BYTES = 1_500_000_000
# A cache is kept on a GPU if it takes under this share of the free memory, or leaves this much.
RESIDENT_SHARE, RESERVED_GPU_BYTES = 0.3, 10**10
READERS = 4
_UPLOAD_CROPS = 1024


def should_keep_on_gpu(cache_bytes: int, free_bytes: int) -> bool:
    return cache_bytes < max(RESIDENT_SHARE * free_bytes, free_bytes - RESERVED_GPU_BYTES)


class CropFeed:
    def __init__(
        self, cache: CropCache, device: torch.device, can_keep_on_gpu: bool = True
    ) -> None:
        self.cache, self.device = cache, device
        self.small = cache.size_bytes <= SMALL_CACHE_BYTES
        self._resident: Tensor | None = None
        can_keep_on_gpu &= device.type == "cuda"
        if can_keep_on_gpu and should_keep_on_gpu(cache.size_bytes, get_free_gpu_bytes(device)):
            resident = torch.empty(cache.crops, *cache.crop_shape, dtype=torch.uint8, device=device)
            for slots in batched(range(cache.crops), _UPLOAD_CROPS):
                crops = torch.from_numpy(cache.take(np.array(slots)))
                resident[slots[0] : slots[-1] + 1].copy_(crops)
            self._resident = resident

    def stage(self, array: NDArray[Any]) -> Tensor:
        """Return a host tensor that `send` can copy without stopping the GPU."""
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        return tensor.pin_memory() if self.device.type == "cuda" else tensor

    def send(self, staged: Tensor) -> Tensor:
        return staged.to(self.device, non_blocking=True)

    def fetch(self, slots_BT: Ints, margin_px: int = 0) -> Callable[[], Tensor]:
        """Do the host's share of loading crops, in any thread. Call the result for the rest."""
        size = self.cache.config.stored_px - 2 * margin_px
        if (resident := self._resident) is not None:
            slots, inner = self.stage(slots_BT), slice(margin_px, margin_px + size)
            return lambda: resident[:, inner, inner][self.send(slots)]
        pinned = self.device.type == "cuda"
        crops = torch.empty(slots_BT.size, size, size, 3, dtype=torch.uint8, pin_memory=pinned)
        self.cache.take(slots_BT.ravel(), margin_px, out=crops.numpy())
        return lambda: self.send(crops).unflatten(0, slots_BT.shape)

    def ahead[Key, Loaded](
        self, load: Callable[[Key], Loaded], keys: Iterable[Key]
    ) -> Iterator[Loaded]:
        """Yield `load(key)` for each key in order, working ahead where that pays."""
        in_line = self.small and self.device.type == "cpu"
        card = self.device.index if self.device.type == "cuda" else -1
        # Pinning memory from a new thread would otherwise open a context on the first card.
        return in_order(load, keys, 0 if in_line else READERS, partial(torch.cuda.set_device, card))
