"""A trunk, head or neuron of the user's own, named as `module:Class`."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path

from torch import nn

from spgnn_bench.config import SECTION_OF, Settings
from spgnn_bench.config.reading import only
from spgnn_bench.errors import InputError, unknown
from spgnn_bench.model.imports import (
    digest_modules,
    files_read,
    imported_by,
    is_own,
    loaded_modules,
)

_imported: set[str] = set()


@dataclass(frozen=True)
class Plugin:
    part: type[nn.Module]
    digest: str
    """Covers its module, and every module of the user's own that this imports."""
    home_digest: str
    """Covers only those that were loaded from its own folder. Format 1 recorded this one."""
    reads: tuple[str, ...] | None
    """The settings that it declares it reads, if it does."""
    folders: tuple[Path, ...]
    """Where the user's code lies."""
    files: frozenset[Path]
    """What it read while it was imported."""

    def build(self, settings: Settings) -> nn.Module:
        return self.part(settings if self.reads is None else only(self.reads, settings))


Builders = Mapping[str, Callable[[], nn.Module]]
# One class may be the neuron of both trunk and head, each with its own constants.
TRUNK_NEURON = "trunk neuron"


def builders(plugins: Mapping[str, Plugin], settings: Settings) -> Builders:
    own = {reference: partial(plugin.build, settings) for reference, plugin in plugins.items()}
    if neuron := plugins.get(settings.model.trunk_neuron):
        own[TRUNK_NEURON] = partial(neuron.build, settings.for_trunk_neurons)
    return own


@contextmanager
def explaining(reference: str, doing: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a message that says where it happened."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if Path(f.filename).is_file() and is_own(Path(f.filename))]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        undeclared = isinstance(error, AttributeError) and "Config' object has no" in str(error)
        raise InputError(
            f"{reference} failed while {doing}: {type(error).__name__}: {error}{where}. "
            f"{'A class that has `reads` is given only those settings. ' * undeclared}"
            "See docs/extending.md for the interface."
        ) from error


def load_plugins(settings: Settings, folder: Path | None = None) -> dict[str, Plugin]:
    """Import the classes that the settings name: from `folder`, the current one, or a package."""
    folders = [str(place.resolve()) for place in (folder, Path.cwd()) if place]
    return {reference: _load(reference, folders) for reference in settings.plugins}


def _load(reference: str, folders: Sequence[str]) -> Plugin:
    module_name, _, class_name = reference.partition(":")
    importlib.invalidate_caches()
    search, top = [*folders, *sys.path], module_name.partition(".")[0]
    homes = [Path(place).resolve() for place in search if PathFinder.find_spec(top, [place])][:1]

    # Imported afresh, so that the digest is of the code that runs: a notebook may hold an older
    # edit, and another variant's folder may have had a module of the same name.
    for name in _imported | imported_by(module_name, search).keys():
        sys.modules.pop(name, None)
    before, known = (sys.path, sys.dont_write_bytecode), set(sys.modules)
    sys.path, sys.dont_write_bytecode = search, True
    try:
        doing = f"being imported from {' or '.join(folders)}"
        with explaining(reference, doing), files_read() as files:
            module = importlib.import_module(module_name)
            part = getattr(module, class_name)
    finally:
        # The module may have added folders of its own to the path.
        search, (sys.path, sys.dont_write_bytecode) = sys.path, before
        loaded = loaded_modules(sys.modules.keys() - known)
        _imported.update(loaded)
    if not (isinstance(part, type) and issubclass(part, nn.Module) and hasattr(module, "__file__")):
        raise InputError(f"{reference} must be a subclass of torch.nn.Module, in a file.")
    itself = {module_name: Path(str(module.__file__))}
    modules = imported_by(module_name, search) | loaded | itself
    at_home = {
        name: file
        for name, file in loaded.items()
        for home in homes
        if home.joinpath(*name.split(".")) in (file.with_suffix(""), file.parent)
    }
    return Plugin(
        part,
        digest_modules(modules),
        digest_modules(at_home | itself),
        _declared(reference, part),
        (*map(Path, folders), *(file.parent for file in modules.values())),
        frozenset(files),
    )


def _declared(reference: str, part: type[nn.Module]) -> tuple[str, ...] | None:
    reads = getattr(part, "reads", None)
    if not isinstance(reads, list | tuple | set | frozenset):
        return None
    for key in set(reads) - SECTION_OF.keys():
        error = unknown("setting", str(key), sorted(SECTION_OF))
        raise InputError(f"In the `reads` of {reference}: {error}")
    return tuple(sorted(reads))
