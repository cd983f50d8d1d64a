import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("ending", "error"), [("time.sleep(60)", "stopped after"), ("1 / 0", "exit status 1")]
)
def test_a_check_that_hangs_or_fails_keeps_what_it_had_found(monkeypatch, tmp_path, ending, error):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from gpu_check import run_apart

    found, script = {}, f"""import time; print('{{"first": 1}}', flush=True); {ending}"""
    run_apart([sys.executable, "-c", script], str(tmp_path), 1.5, found.update)
    assert (found["first"], found["passed"], error in found["error"]) == (1, False, True)
