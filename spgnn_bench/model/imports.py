"""The files of the user's own that a piece of their code depends on."""

import ast
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from spgnn_bench.files import digest_files

_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "spgnn_bench"}
_listeners: list[set[Path]] = []


def is_own(file: Path) -> bool:
    standard_library = Path(ast.__file__).parent
    return not (_LIBRARY_FOLDERS & set(file.parts) or file.is_relative_to(standard_library))


def digest_modules(files: Mapping[str, Path]) -> str:
    return digest_files(files[name] for name in sorted(files))


def loaded_modules(names: Iterable[str]) -> dict[str, Path]:
    """Return the file of each of these modules that is loaded and is the user's own."""
    files = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names}
    paths = {name: Path(file) for name, file in files.items() if isinstance(file, str)}
    return {name: path for name, path in paths.items() if is_own(path) and path.is_file()}


def imported_by(module: str, search: Sequence[str]) -> dict[str, Path]:
    """Follow import statements from a module, also those inside functions. Nothing is run."""
    found: dict[str, Path] = {}
    todo, tried = [module], set()
    while todo:
        if not (name := todo.pop()) or name in tried:
            continue
        tried.add(name)
        todo.append(name.rpartition(".")[0])
        if (file := _find(name, search)) and is_own(file):
            found[name] = file
            # A file that does not parse will say so itself, if it is ever imported.
            with suppress(SyntaxError, ValueError, ImportError):
                todo += _names_in(file, name if file.stem == "__init__" else todo[-1])
    return found


def _find(name: str, search: Sequence[str]) -> Path | None:
    spec = None
    for part in name.split("."):
        if not (spec := PathFinder.find_spec(part, search)):
            return None
        search = list(spec.submodule_search_locations or ())
    return Path(spec.origin) if spec and spec.origin else None


def _names_in(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


@cache
def _listen() -> None:
    """Add the hook only once, and only when it is needed: Python cannot remove one."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if _listeners and event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                _listeners[-1].add(Path(os.fsdecode(path)).absolute())

    sys.addaudithook(hear)


@contextmanager
def files_read() -> Iterator[set[Path]]:
    """Yield a set that gains each file that Python opens for reading."""
    _listen()
    _listeners.append(set())
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()
