"""Intervals and tests over seeds and test units together, and Holm's correction.

Seeds and units are crossed random effects. The variance of a mean is the quasi-F one: the seeds'
mean square, plus the units' less their interaction's. Each of its two parts is then given its own
Student-t quantile, as Banerjee (1961) does, since with few seeds Satterthwaite's pooled degrees of
freedom run high just when the seeds happen to agree. S = seeds, U = units.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
Numbers = NDArray[np.float64]
# Values by seed, or for energy by round. Two rows are compared where their keys agree.
Repeats = Mapping[int, float]


class Pooled(dict[int, float]):
    """Repeats that are each one sum over another, taken over the same units."""

    def __init__(self, tallies: Mapping[int, tuple[Sequence[float], Sequence[float]]]) -> None:
        self.tallies = {seed: np.array(tally, float) for seed, tally in tallies.items()}
        super().__init__({s: float(x[0].sum() / x[1].sum()) for s, x in self.tallies.items()})

    def pulls(self, seeds: Sequence[int]) -> tuple[Numbers, Numbers]:
        """Return how far each unit pulls each seed's value, and the units' weights."""
        top_SU, bottom_SU = np.stack([self.tallies[seed] for seed in seeds], axis=1)
        total_S1 = bottom_SU.sum(axis=1, keepdims=True)
        weight_SU = bottom_SU / total_S1
        pull_SU = top_SU / total_S1 - weight_SU * [[self[seed]] for seed in seeds]
        # A heavy unit draws the pooled value towards itself, and so hides part of its own pull.
        return pull_SU / np.sqrt((1 - weight_SU).clip(1e-9)), weight_SU.mean(axis=0)


@dataclass(frozen=True)
class Estimate:
    """The mean of some repeats. One repeat has no spread, and so no interval and no test."""

    mean: float
    count: int
    variance: float = 0
    """What the repeats add to the variance of the mean."""
    unit_variance: float = 0
    """What the choice of test units adds."""
    unit_freedom: float = 0
    """0 if the estimate does not cover test units."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        count = len(values)
        mean = math.fsum(values) / count
        squares = math.fsum((value - mean) ** 2 for value in values)
        return cls(mean, count, squares / max(count - 1, 1) / count)

    def over_units(self, pull_SU: Numbers, weight_U: Numbers) -> Self:
        if self.count < 2:
            return self
        # A seed's luck on a unit is in the seeds' spread already, and must not count twice.
        luck = float(pull_SU.var(axis=0, ddof=1).sum()) / self.count
        variance = max(float(np.square(pull_SU.mean(axis=0)).sum()) - luck, 0)
        # Units of unequal size are worth fewer of equal size.
        freedom = max(float((weight_U**2).sum() ** 2 / (weight_U**4).sum()) - 1, 1)
        return replace(self, unit_variance=variance, unit_freedom=freedom)

    def with_repeats(self, count: int) -> Self:
        """Return what so many repeats would give, if their mean and spread were the same."""
        return replace(self, count=count, variance=self.variance * self.count / count)

    @property
    def constant(self) -> bool:
        """Whether several repeats, and all the units, agree to within rounding."""
        spread = math.sqrt(self.variance + self.unit_variance)
        return self.count > 1 and spread <= 1e-9 * abs(self.mean)

    def half_width(self, alpha: float) -> float:
        """Of the two-sided interval that misses the true mean with a chance of `alpha` at most."""
        parts = ((self.variance, self.count - 1), (self.unit_variance, self.unit_freedom))
        return math.sqrt(sum(v * stdtrit(freedom, alpha / 2) ** 2 for v, freedom in parts if v))

    @property
    def ci95(self) -> float | None:
        return self.half_width(ALPHA) if self.count > 1 else None

    @property
    def p_value(self) -> float:
        """Two-sided, against a true mean of zero.

        Repeats that happen to agree exactly say nothing of their spread, and so prove nothing.
        """
        if self.count < 2 or self.constant:
            return 1.0
        if not self.unit_variance:
            return float(2 * stdtr(self.count - 1, -abs(self.mean) / math.sqrt(self.variance)))
        low, high = -30.0, 0.0
        for _ in range(24):
            middle = (low + high) / 2
            reaches = self.half_width(math.exp(middle)) >= abs(self.mean)
            low, high = (middle, high) if reaches else (low, middle)
        return math.exp(high)

    def within(self, margin: float) -> bool:
        """Tell whether two one-sided tests, at 5% each, put the true mean inside the margin."""
        return self.count > 1 and abs(self.mean) + self.half_width(2 * ALPHA) < margin


def estimate(repeats: Repeats) -> Estimate | None:
    found = Estimate.of(list(repeats.values())) if repeats else None
    if found and isinstance(repeats, Pooled):
        return found.over_units(*repeats.pulls(list(repeats)))
    return found


def paired(first: Repeats, second: Repeats, as_saving: bool = False) -> Estimate | None:
    """Return the first less the second; or, `as_saving`, the share of the second that it saves."""
    if not (keys := sorted(first.keys() & second.keys())):
        return None
    found = Estimate.of(
        [1 - first[k] / second[k] if as_saving else first[k] - second[k] for k in keys]
    )
    if isinstance(first, Pooled) and isinstance(second, Pooled):
        (one_SU, weight_U), (other_SU, _) = first.pulls(keys), second.pulls(keys)
        return found.over_units(one_SU - other_SU, weight_U)
    return found


def clear(
    differences: Sequence[Estimate], least: float = 0, exact: bool = False
) -> tuple[list[bool], list[float]]:
    """Return which differences are significant and at least so large, and their Holm p-values.

    An `exact` quantity, such as a count of operations, may truly be the same for every seed.
    """
    p_values = holm([0.0 if exact and d.constant and d.mean else d.p_value for d in differences])
    pairs = zip(differences, p_values, strict=True)
    return [p < ALPHA and abs(found.mean) >= least for found, p in pairs], p_values


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false finding among them is bounded."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted
