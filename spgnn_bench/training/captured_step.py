"""A whole training step as one CUDA graph: forward, backward and the optimiser.

A replay costs the host one launch, and capturing needs no compiler, so it also works on Windows.
"""

from collections.abc import Callable

import torch

from spgnn_bench.training.batches import Batch

# Libraries allocate their workspaces, and cuDNN tunes itself, in the first steps on a stream.
EAGER_STEPS = 3

type Step = Callable[[Batch, float], None]


class CapturedStep:
    """Runs a step eagerly for `EAGER_STEPS` calls, and as a graph from then on.

    The step must update tensors in place and must not synchronise. Python values are frozen by
    a capture, so each new learning rate is captured again.
    """

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._eager_step_count = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._static_batch: Batch | None = None
        self._learning_rate: float | None = None

    def run_step(self, step: Step, batch: Batch, learning_rate: float) -> None:
        """`step` must be the same function at every call."""
        if self._static_batch is None:
            self._static_batch = Batch(*map(torch.empty_like, batch))
        for static_tensor, tensor in zip(self._static_batch, batch, strict=True):
            static_tensor.copy_(tensor)
        if self._eager_step_count < EAGER_STEPS:
            self._run_eagerly(step, self._static_batch, learning_rate)
            return
        if self._graph is None or learning_rate != self._learning_rate:
            # Dropping the old graph first frees its memory pool.
            self._graph = None
            self._graph = self._capture_graph(step, self._static_batch, learning_rate)
            self._learning_rate = learning_rate
        self._graph.replay()

    def _run_eagerly(self, step: Step, batch: Batch, learning_rate: float) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            step(batch, learning_rate)
        torch.cuda.current_stream().wait_stream(self._stream)
        self._eager_step_count += 1

    def _capture_graph(
        self, step: Step, batch: Batch, learning_rate: float
    ) -> torch.cuda.CUDAGraph:
        """Record the step's kernels. Nothing is executed."""
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets the loader's threads pin memory during the capture.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            step(batch, learning_rate)
        return graph
