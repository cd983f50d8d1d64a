"""Run `-m MODULE` or a script on the simulated GPU, as `python` would on a real one."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

from tests.scripted_gpu import scripted_gpu


def main():
    with pytest.MonkeyPatch.context() as monkeypatch, scripted_gpu(monkeypatch):
        # The compiler cannot generate kernels for the simulated GPU.
        monkeypatch.setattr(torch, "compile", lambda function, **_: function)
        if sys.argv[1] == "-m":
            del sys.argv[:2]
            runpy.run_module(sys.argv[0], run_name="__main__")
        else:
            del sys.argv[0]
            sys.path.insert(0, str(Path(sys.argv[0]).parent))
            runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
