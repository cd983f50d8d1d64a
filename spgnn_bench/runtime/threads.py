"""Using a second core without changing a digit.

torch's own threads split each sum by their number, and spin while they wait, which starves any
other process on those cores. So a small network computes each operation on one thread, and whole
operations are handed to Python threads, which sleep.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from spgnn_bench.runtime.predictor import Predictor


def on_one_thread(device: torch.device) -> bool:
    return device.type == "cpu" and torch.get_num_threads() == 1


def inference_threads(predictor: Predictor, device: torch.device) -> int:
    """A trunk of the user's own may keep state within a call, so it takes one at a time."""
    return 2 if on_one_thread(device) and not predictor.foreign_trunk else 0


def in_order[Input, Output](
    work: Callable[[Input], Output],
    inputs: Iterable[Input],
    threads: int,
    start_thread: Callable[[], object] | None = None,
) -> Iterator[Output]:
    """Yield `work` of each input, with so many threads working ahead; with none, in line."""
    if not threads:
        yield from map(work, inputs)
        return
    with ThreadPoolExecutor(threads, initializer=start_thread or settle_thread) as pool:
        pending: deque[Future[Output]] = deque()
        for given in inputs:
            pending.append(pool.submit(work, given))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def settle_thread() -> None:
    """A new thread takes on torch's thread count only when it is first asked for it."""
    torch.get_num_threads()
