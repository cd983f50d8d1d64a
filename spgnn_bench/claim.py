"""A claim, as a study's file states it and an experiment's record keeps it."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Claim(BaseModel):
    """A statement that some rows beat others. It is fixed before any of them is trained."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    claim: str
    paper: str = ""
    """What the paper reports. Empty for a claim of our own."""
    metric: str
    comparisons: list[tuple[str, str]] = Field(min_length=1)
    """The label of the row that is said to be better, and of the row that it is said to beat."""
    saving: float = Field(0, ge=0, lt=1)
    """The share of the energy that is said to be saved."""
    at_equal: str | None = None
    """A metric in which each pair of rows must agree, for the comparison to be fair."""
    paper_scores: tuple[float, float] | None = None
    """The paper's score for the second row, and then for the first, if it gives both."""
    margin: float | None = Field(None, gt=0)
    """The largest difference that does not matter, in the metric's own unit."""
    margin_share: float = Field(0.05, gt=0, lt=1)
    """Without a `margin`: that share of the second row's misses, or else of its value."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        validated = self.metric in ("val_accuracy", "val_trunk_accuracy")
        if not self.epochs <= {*(range(1, 71) if validated else ())}:
            raise ValueError("row@epoch takes an epoch from 1 to 70, and a validation metric")
        if self.paper_scores and not 0 <= self.paper_scores[0] < self.paper_scores[1] <= 1:
            raise ValueError("paper_scores must be two shares, the lower first")
        return self

    def renaming(self, labels: Mapping[str, str]) -> Self:
        def renamed(operand: str) -> str:
            label = split_operand(operand)[0]
            return labels.get(label, label) + operand[len(label) :]

        pairs = [(renamed(first), renamed(second)) for first, second in self.comparisons]
        return self.model_copy(update={"comparisons": pairs})

    @property
    def epochs(self) -> set[int]:
        named = (split_operand(operand)[1] for pair in self.comparisons for operand in pair)
        return {epoch for epoch in named if epoch is not None}

    @property
    def labels(self) -> set[str]:
        return {split_operand(operand)[0] for pair in self.comparisons for operand in pair}


def split_operand(operand: str) -> tuple[str, int | None]:
    """Split `full@60`, which means the row `full` at epoch 60 of 70."""
    label, at, epoch = operand.rpartition("@")
    return (label, int(epoch)) if at and epoch.isdecimal() else (operand, None)
