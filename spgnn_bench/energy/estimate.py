"""From operation counts to an estimate of joules. It leaves out all memory traffic."""

from collections.abc import Iterable

from spgnn_bench.store.records import LayerOperations

# Horowitz (ISSCC 2014): 32-bit floats at 45 nm.
ACCUMULATE_J = 0.9e-12
MAC_J = 4.6e-12
# A membrane's update is a leak and a comparison; a threshold's is a decay and an addition.
UPDATE_J = MAC_J + ACCUMULATE_J
FRAMES = 1000


def estimate_j(layers: Iterable[LayerOperations], effective: bool = False) -> float:
    """Estimate the joules for 1,000 frames. The effective count skips every zero input."""
    return FRAMES * sum(
        MAC_J * (layer.effective_macs if effective else layer.dense_macs)
        + ACCUMULATE_J * (layer.effective_accumulates if effective else layer.dense_accumulates)
        + UPDATE_J * (layer.neuron_updates + layer.threshold_updates)
        for layer in layers
    )
