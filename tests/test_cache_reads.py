import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from spgnn_bench.config import resolve
from spgnn_bench.data.cache import CropCache


def get_disk_read_bytes():
    return int(re.search(r"^read_bytes: (\d+)", Path("/proc/self/io").read_text(), re.M)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_take_reads_little_more_than_its_crops_from_a_cold_cache(tmp_path):
    cache, rng = CropCache(tmp_path, 600, resolve("paper").data), np.random.default_rng(0)
    expected = rng.integers(0, 256, (cache.crops, *cache.crop_shape), np.uint8)
    with cache.shard_path(0).open("wb") as file:
        file.write(expected.data)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    cache.open()
    slots = rng.choice(cache.crops, 32, replace=False)

    bytes_before = get_disk_read_bytes()
    actual = cache.take(slots)
    read_bytes = get_disk_read_bytes() - bytes_before

    np.testing.assert_array_equal(actual, expected[slots])
    if not read_bytes:
        pytest.skip("this file system does not count its reads")
    assert read_bytes <= 1.2 * actual.nbytes
