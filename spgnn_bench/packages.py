"""Packages that may be absent: the extras, and those with no build for the running Python."""

import importlib.util
import sys

from spgnn_bench.errors import InputError

# pyproject.toml leaves these out after LAST_PYTHON_WITH_BUILDS. nir depends on h5py.
PACKAGES_WITHOUT_BUILDS = {"h5py", "nir", "onnxruntime"}
LAST_PYTHON_WITH_BUILDS = (3, 14)


def describe_missing_packages(feature: str, *packages: str) -> str | None:
    """Return which of `packages` `feature` lacks and how to install them; None if it has all."""
    missing = [package for package in packages if importlib.util.find_spec(package) is None]
    if not missing:
        return None
    message = f"{feature} needs {' and '.join(missing)}"
    command = f"pip install {' '.join(missing)}"
    if sys.version_info[:2] > LAST_PYTHON_WITH_BUILDS and PACKAGES_WITHOUT_BUILDS & set(missing):
        running = "{}.{}".format(*sys.version_info[:2])
        supported = "{}.{}".format(*LAST_PYTHON_WITH_BUILDS)
        return (
            f"{message}, which spgnn-bench does not install on Python {running} for lack of a "
            f"build. Use Python {supported}, or once there is a build, run: {command}"
        )
    return f"{message}. Run: {command}"


def require_packages(feature: str, *packages: str) -> None:
    if message := describe_missing_packages(feature, *packages):
        raise InputError(message)
