"""Extra worker processes, for further cards or spare cores.

A helper reads a job on its first line of input and reports as lines of JSON. It is a plain
subprocess, since multiprocessing would run the user's own script again.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import torch

from spgnn_bench.errors import BenchError, StoppedError
from spgnn_bench.execution.locks import holding_card
from spgnn_bench.execution.runner import News
from spgnn_bench.execution.worker import open_job, work
from spgnn_bench.observer import Observer
from spgnn_bench.planning.plan import Job
from spgnn_bench.runtime.device import card_uuid, open_meter, threads_for, usable_cores
from spgnn_bench.store.folder import ResultsFolder


def worker_devices(devices: Sequence[torch.device], job: Job) -> list[torch.device]:
    """Return a device for each worker: one on each card, or one on each group of cores."""
    workers = list(devices)
    # Where the CPU's joules can be read, stages take turns, or each would be charged for all.
    if devices[0].type == "cpu" and not open_meter(devices[0]).main_sensor:
        threads = max(threads_for(spec.settings, training=True) for spec in job.stages)
        workers *= max(usable_cores() // threads, 1)
    return workers[: len(job.runs)]


@contextmanager
def helping(
    job: Job,
    devices: Sequence[torch.device],
    say: Callable[[str], None],
    tell: Callable[[News], None],
) -> Iterator[None]:
    """Keep a helper on each device while the block runs; then stop those that are left."""

    def relay(reports: IO[str]) -> None:
        for line in reports:
            news = json.loads(line)
            say(news) if isinstance(news, str) else tell(News(*news))

    helpers = []
    try:
        for device in devices:
            # In a session of its own, a helper hears of a Ctrl-C once: from us.
            helper = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(device)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                encoding="utf-8",
                start_new_session=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
            listener = threading.Thread(target=relay, args=(helper.stdout,))
            listener.start()
            helpers.append((helper, listener))
        for helper, _ in helpers:
            with suppress(BrokenPipeError):
                print(job.model_dump_json(), file=helper.stdin, flush=True)
        yield
    finally:
        for helper, _ in helpers:
            helper.terminate()
        for helper, listener in helpers:
            listener.join()
            with suppress(BrokenPipeError), helper:
                pass


def _serve(device: torch.device) -> None:
    # Whatever a user's class prints must not mix with the reports.
    reports = os.dup(1)
    os.dup2(2, 1)

    def report(news: object) -> None:
        with suppress(BrokenPipeError):
            os.write(reports, f"{json.dumps(news)}\n".encode())

    def stop_with_parent() -> None:
        os.read(parent, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    job = Job.model_validate_json(sys.stdin.buffer.readline())
    # On Windows, loading a library hangs while a thread waits on standard input (numpy #24290).
    parent = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        with suppress(StoppedError), holding_card(card_uuid(device), Observer()):
            data, folder = open_job(job, Observer()), ResultsFolder(job.out)
            work(job, data, folder, device, report, report)
    except BenchError as error:
        report(f"The worker on {device} stopped: {error}")


if __name__ == "__main__":
    _serve(torch.device(sys.argv[1]))
