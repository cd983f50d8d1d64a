"""Studies, as their TOML files declare them: built in, or the user's own."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from spgnn_bench.claim import Claim
from spgnn_bench.config.grids import Grid, grid_rows, ratio_rows, written
from spgnn_bench.config.settings import TIMM, Section
from spgnn_bench.config.variants import (
    CHANGED,
    Variant,
    built_in,
    changed,
    load_variant,
    read_definition,
    under_its_own_name,
)
from spgnn_bench.errors import InputError, unknown


@dataclass(frozen=True)
class Study:
    name: str
    call: list[str]
    """The words that run it on the command line."""
    title: str
    rows: list[Variant]
    metrics: list[str]
    epochs: list[int]
    claims: list[Claim]
    notes: list[str]
    grid: list[str] = field(default_factory=list)
    """The settings that it sweeps."""
    picture: str | None = None
    """The figure that is drawn as soon as it has run."""

    def __post_init__(self) -> None:
        labels = [row.label for row in self.rows]
        if not labels:
            raise InputError(f"The study '{self.name}' has no rows. Name at least one variant.")
        for label in {label for label in labels if labels.count(label) > 1}:
            raise InputError(f"Two rows are called '{label}'. Drop or rename one of them.")

    @property
    def downloads(self) -> bool:
        return any(str(row.settings.get("trunk")).startswith(TIMM) for row in self.rows)

    def with_rows(self, rows: list[Variant], call: list[str]) -> "Study":
        """Return the study on other rows, with the claims that those can still test."""
        # A row of the user's own may bear one of our names, and is not what the claim is about.
        ours = {row.label: row.settings for row in self.rows}
        labels = {row.label for row in rows if row.settings == ours.get(row.label)}
        claims = [claim for claim in self.claims if claim.labels <= labels]
        return replace(self, call=call, rows=rows, claims=claims)


class _StudyFile(Section):
    title: str
    variants: list[str] = []
    ratios: str | None = None
    rows: list[dict[str, Any]] = []
    metrics: list[str] = []
    epochs: list[Annotated[int, Field(ge=1, le=70)]] = []
    claims: list[Claim] = []
    notes: list[str] = []
    grid: dict[str, list[Any]] = {}
    picture: Literal["sweep", "energy", "curves"] | None = None


def ratio_study(ratios: str, variant: str) -> Study:
    """Return the sweep over these ratios. To be the best, a ratio must beat every one of them."""
    study = load_study("ratio-sweep").with_rows(ratio_rows(ratios), ["ratio-sweep", ratios])
    claims = []
    for claim in study.claims:
        best = claim.comparisons[0][0]
        pairs = [(best, row.label) for row in study.rows if row.label != best]
        claims.append(claim.model_copy(update={"comparisons": pairs}))
    if variant == "full":
        return replace(study, claims=claims)
    # The paper names no network for its sweep, so its claims hold for any of its own.
    return replace(
        study,
        call=[*study.call, "--variant", Path(variant).name],
        title=f"{study.title} in {load_variant(variant).label}",
        rows=ratio_rows(ratios, variant),
        claims=claims if variant in built_in("variants") else [],
        grid=["dilated_layers"],
    )


def sweep_study(grid: Grid, variant: str) -> Study:
    start = load_variant(variant)
    rows = grid_rows([start], grid)
    words = (
        f"{key}={','.join(dict.fromkeys(written(row.columns[key]) for row in rows))}"
        for key in grid
    )
    call = ["sweep", *words, "--variant", Path(variant).name]
    title = f"{start.label} by {' and '.join(grid)}"
    return Study("sweep", call, title, rows, [], [], [], [], [*grid], "sweep")


def load_study(name: str) -> Study:
    """Load a built-in study by its name, or a TOML file by its path."""
    stem, keys, folder = read_definition("studies", "study", name, Path())
    try:
        file = _StudyFile.model_validate({"title": stem} | keys)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise InputError(f"{name}: {where}: {fault['msg']}. See docs/studies.md.") from error
    rows = [load_variant(variant, folder or Path()) for variant in file.variants]
    rows += ratio_rows(file.ratios) if file.ratios else []
    for row_keys in file.rows:
        start = load_variant(str(row_keys.pop("variant", "full")), folder or Path())
        row = changed(replace(start, folder=start.folder or folder), row_keys, name)
        differs = row.settings != start.settings
        rows.append(under_its_own_name(replace(row, name=row.label)) if differs else row)
    if file.grid:
        starts = rows or [load_variant("full")]
        rows = grid_rows([replace(row, folder=row.folder or folder) for row in starts], file.grid)
    # The file's claims call a row by the name that the file gave it.
    labels = [row.label for row in rows]
    renamed = {label.removesuffix(CHANGED): label for label in labels} | {x: x for x in labels}
    claims = [claim.renaming(renamed) for claim in file.claims]
    notes = file.notes
    if file.epochs or any(claim.epochs for claim in file.claims):
        # Trained in stages, a row is a whole network at no epoch of its trunk's.
        rows = [replace(row, settings=row.settings | {"end_to_end": True}) for row in rows]
        notes = [*notes, "To compare epochs, each row is trained end to end, not in stages."]
    for label in {label for claim in claims for label in claim.labels} - set(labels):
        raise InputError(
            f"{name}: a claim names a row that is not there. {unknown('row', label, labels)}"
        )
    picture = file.picture or ("sweep" if file.grid else None)
    call = ["study", Path(name).name]
    if folder and stem.replace("_", "-").lower() in (*built_in("studies"), "sweep", "evaluation"):
        stem += "-own"
    return Study(
        stem,
        call,
        file.title,
        rows,
        file.metrics,
        file.epochs,
        claims,
        notes,
        [*file.grid],
        picture,
    )
