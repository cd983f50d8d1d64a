"""How many CPU cores this process may use."""

import os


def allowed_cores() -> int:
    """Count logical cores. On a cluster, or under taskset, they are not all the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
