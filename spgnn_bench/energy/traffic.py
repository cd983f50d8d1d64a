"""A second estimate, which charges memory traffic and neurons' state, and respects bit widths.

The accesses are those of Lemaire et al. (2022): every buffer is an SRAM of just its size, and
nothing is kept in registers.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from spgnn_bench.energy.estimate import ACCUMULATE_J, FRAMES, MAC_J
from spgnn_bench.store.records import LayerOperations

# Horowitz (ISSCC 2014), at 45 nm: a multiply-accumulate and an accumulate, by their bits.
ARITHMETIC_J = {32: (MAC_J, ACCUMULATE_J), 16: (1.5e-12, 0.4e-12), 8: (0.23e-12, 0.03e-12)}
# An SRAM's bytes, and the joules of reading or writing one of them.
_SRAM_BYTES, _BYTE_J = (0, 8 * 2**10, 32 * 2**10, 2**20), (0, 2.5e-12, 5e-12, 25e-12)
# A spike travels as a 32-bit address, through a queue of a thousand.
_SPIKE_BYTES, _QUEUE = 4, 1000


def _access_j(values: int, value_bytes: float) -> float:
    """Return the cost of one value in a buffer of so many. An unknown buffer is of 8 KB."""
    size_bytes = values * value_bytes or _SRAM_BYTES[1]
    return value_bytes * float(np.interp(size_bytes, _SRAM_BYTES, _BYTE_J))


def memory_j(layer: LayerOperations) -> float:
    """Return the joules of one frame's reads and writes."""
    sizes = (layer.input_size, layer.output_size, layer.weight_size)
    input_j, output_j, weight_j = (_access_j(size, layer.bits / 8) for size in sizes)
    spike_j = _access_j(_QUEUE, _SPIKE_BYTES)
    states_j = 2 * (layer.neuron_updates + layer.threshold_updates) * output_j
    if layer.dense_accumulates:
        # Each spike's weights are fetched, and each of its targets is read and written back.
        return layer.input_reads * spike_j + layer.dense_accumulates * (weight_j + 2 * output_j)
    reads_j = (layer.input_reads or layer.dense_macs) * input_j + layer.dense_macs * weight_j
    return reads_j + layer.output_writes * output_j + states_j + layer.spikes * spike_j


def memory_estimate_j(layers: Iterable[LayerOperations]) -> float:
    """Estimate the joules for 1,000 frames, of arithmetic and memory together."""
    total_j = 0.0
    for layer in layers:
        mac_j, accumulate_j = ARITHMETIC_J.get(layer.bits, ARITHMETIC_J[32])
        updates = layer.neuron_updates + layer.threshold_updates
        total_j += mac_j * (layer.dense_macs + updates) + memory_j(layer)
        total_j += accumulate_j * (layer.dense_accumulates + updates)
    return FRAMES * total_j


def break_even(trunk: Sequence[LayerOperations], budget_j: float) -> float:
    """Return the share of its spikes with which a trunk would cost so much. It may be negative."""
    silent = [x.model_copy(update={"spikes": 0}) for x in trunk if not x.dense_accumulates]
    floor_j = memory_estimate_j(silent)
    return (budget_j - floor_j) / (memory_estimate_j(trunk) - floor_j)
