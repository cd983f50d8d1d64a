"""Refusals that rest on a heuristic, and the user's right to overrule them."""

from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from spgnn_bench.config import DataConfig
from spgnn_bench.data.clips import Dataset
from spgnn_bench.errors import InputError, unknown

Check = Literal["twins", "skeleton", "normalised", "outside", "overlap"]


def overruled_checks(config: DataConfig) -> set[str]:
    names = {name.strip().casefold() for name in config.overrule.split(",")} - {""}
    for name in sorted(names - set(get_args(Check))):
        raise unknown("check", name, get_args(Check))
    return names


class Doubt(NamedTuple):
    check: Check
    finding: str
    remedy: str

    def refusal(self) -> str:
        return (
            f"{self.finding}. {self.remedy}. If the data is right as it is, overrule this with "
            f"--set overrule={self.check} (for `data check`: --overrule {self.check})."
        )

    def note(self, config: DataConfig) -> str:
        """Refuse the data, unless the check is overruled: then return what the table must say."""
        if self.check not in overruled_checks(config):
            raise InputError(self.refusal())
        return f"The check '{self.check}' was overruled. {self.finding}."

    def settle(self, dataset: Dataset, config: DataConfig) -> Dataset:
        """Refuse the data, or return it with the overruling on record."""
        overruled = sorted({*dataset.overruled, self.check})
        return replace(dataset, notes=[*dataset.notes, self.note(config)], overruled=overruled)
