import sys

import pytest

from spgnn_bench import packages
from tests.conftest import cli


@pytest.mark.parametrize(
    ("version", "package", "expected"),
    [
        ((3, 14, 1), "h5py", "X needs h5py. Run: pip install h5py"),
        (
            (3, 15, 0),
            "h5py",
            "does not install on Python 3.15 for lack of a build. Use Python 3.14",
        ),
        ((3, 15, 0), "submitit", "X needs submitit. Run: pip install submitit"),
    ],
)
def test_describe_missing_packages_names_next_step(monkeypatch, version, package, expected):
    monkeypatch.setitem(sys.modules, package, None)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", version)
        message = packages.describe_missing_packages("X", "json", package)
    assert expected in message


def test_h36m_fetch_layout_is_refused_without_h5py(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "annot.h5").touch()
    cli("data", "check", tmp_path).refused("annot.h5 needs h5py")
