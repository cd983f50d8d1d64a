"""Variants, as their TOML files declare them: built in, or the user's own."""

import tomllib
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

from spgnn_bench.config.profiles import resolve
from spgnn_bench.config.settings import MANNEQUIN, SECTION_OF
from spgnn_bench.errors import InputError, unknown

CHANGED = " (changed)"
# Of the data's and the runtime's settings, these leave the test frames as they are.
_A_ROWS_OWN = ("crop_px", "stored_px", "clip_frames", "dtype")


@dataclass(frozen=True)
class Variant:
    """One row of a table: a network, and the way that it is trained."""

    name: str
    label: str
    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None
    """Where its own classes are looked for."""
    columns: dict[str, str | int | float] = field(default_factory=dict)


def built_in(kind: str) -> list[str]:
    """Return the names of the built-in `variants` or `studies`."""
    files = (resources.files("spgnn_bench") / kind).iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}. Correct it.") from error


def read_definition(
    kind: str, noun: str, name: str, base: Path
) -> tuple[str, dict[str, Any], Path | None]:
    if name.lower().endswith(".toml"):
        path = base / Path(name).expanduser()
        return path.stem, read_toml(path), path.parent.resolve()
    if name not in built_in(kind):
        raise unknown(noun, name, built_in(kind))
    file = resources.files("spgnn_bench") / kind / f"{name}.toml"
    return name, tomllib.loads(file.read_text(encoding="utf-8")), None


def load_variant(name: str, base: Path = Path()) -> Variant:
    """Load a built-in variant by its name, or a TOML file by its path from `base`."""
    stem, keys, folder = read_definition("variants", "variant", name, base)
    start = Variant(stem, stem)
    if folder:
        if (parent := keys.pop("base", None)) not in built_in("variants"):
            choices = ", ".join(built_in("variants"))
            raise InputError(f'{name} must start from a variant, as in base = "full" ({choices}).')
        start = replace(start, settings=load_variant(parent).settings, folder=folder)
    variant = changed(start, keys, name)
    return under_its_own_name(variant) if folder else variant


def under_its_own_name(row: Variant) -> Variant:
    """A network that is not one of ours must not go by our name for it, in a table or a CSV."""

    def own(name: str) -> str:
        borrowed = name in built_in("variants") and row.settings != load_variant(name).settings
        return name + CHANGED if borrowed else name

    return replace(row, name=own(row.name), label=own(row.label))


def changed(start: Variant, keys: dict[str, Any], source: str) -> Variant:
    label, description = keys.pop("label", start.label), keys.pop("description", "")
    for key in keys:
        if SECTION_OF.get(key) in ("data", "runtime") and key not in _A_ROWS_OWN:
            raise InputError(
                f"{source}: all rows of a table must share '{key}'. Give it with --set instead."
            )
    try:
        resolve("quick", start.settings, keys)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    settings = start.settings | keys
    if start.folder and keys.get("pretrain", "") not in ("", MANNEQUIN):
        settings["pretrain"] = str(start.folder / Path(keys["pretrain"]).expanduser())
    return replace(start, label=str(label), description=str(description), settings=settings)
