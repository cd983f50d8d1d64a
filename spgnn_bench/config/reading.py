"""Which settings a part of the network reads: found by watching it, or declared and enforced."""

from collections.abc import Collection
from typing import Any

from spgnn_bench.config.settings import Section, Settings


class _Watched:
    def __init__(self, section: Section, read: dict[str, Any]) -> None:
        self._values, self._read = section.model_dump(), read

    def __getattr__(self, key: str) -> Any:
        self._read[key] = self._values[key]
        return self._values[key]


def watching(settings: Settings) -> tuple[Settings, dict[str, Any]]:
    """Return a stand-in for the settings, and a dict that gains each one that is read from it.

    So a built-in part must read all that it needs while it is being built.
    """
    read: dict[str, Any] = {}
    sections: dict[str, Any] = {name: _Watched(section, read) for name, section in settings}
    return Settings.model_construct(**sections), read


def only(keys: Collection[str], settings: Settings) -> Settings:
    """Return settings on which any other key raises AttributeError."""
    copy = settings.model_copy(deep=True)
    for _, section in copy:
        for key in vars(section).keys() - set(keys):
            object.__delattr__(section, key)
    return copy
