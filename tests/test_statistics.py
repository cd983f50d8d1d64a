import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from spgnn_bench.analysis.statistics import Estimate, Pooled, estimate, holm, paired
from spgnn_bench.analysis.verdicts import decide, margin_of
from spgnn_bench.claim import Claim
from spgnn_bench.report.tables import leader

ONE, OTHER = [0.61, 0.64, 0.59, 0.66, 0.63], [0.58, 0.63, 0.55, 0.61, 0.62]


def judge(*pairs, metric="accuracy", saving=0):
    claim = Claim(claim="", metric=metric, comparisons=[("a", "b")] * len(pairs), saving=saving)
    return decide(claim, "", [tuple(dict(enumerate(side)) for side in pair) for pair in pairs])


def test_intervals_and_p_values_equal_scipys():
    found = Estimate.of(ONE)
    assert (found.mean - found.ci95, found.mean + found.ci95) == pytest.approx(
        stats.ttest_1samp(ONE, 0).confidence_interval()
    )
    difference = paired(dict(enumerate(ONE)), dict(reversed([*enumerate(OTHER)])))
    expected = stats.ttest_rel(ONE, OTHER)
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert difference.mean + difference.ci95 == pytest.approx(expected.confidence_interval().high)


def test_holm_worked_by_hand():
    # In order: 4 x 0.005, 3 x 0.01, 2 x 0.03, and 1 x 0.04 raised to the 0.06 before it.
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_one_seed_gets_no_interval_and_no_verdict():
    assert Estimate.of([0.5]).ci95 is None
    assert judge(([0.9], [0.1])).verdict == "not tested"


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("comparisons", [1, 3])
def test_verdicts_on_simulated_runs(seeds, comparisons):
    rng = np.random.default_rng(0)

    def verdicts(lead):
        draws = rng.normal(0, 0.01, (600, comparisons, 2, seeds)) + np.array([[lead], [0]])
        return Counter(judge(*draw).verdict for draw in draws)

    none = verdicts(0)
    assert none["supported"] <= 0.05 * 600
    assert none["contradicted"] <= 0.05 * 600
    assert verdicts(0.15)["supported"] >= 0.97 * 600
    assert verdicts(-0.15)["contradicted"] >= 0.97 * 600


def test_seeds_that_happen_to_tie_prove_nothing_unless_the_quantity_is_exact():
    tie = ([101 / 240, 151 / 240], [100 / 240, 150 / 240])
    assert (judge(tie).verdict, judge(tie).p_values) == ("inconclusive", [1])
    assert judge(([0.2, 0.2], [0.1, 0.1]), metric="estimated_energy_j").verdict == "contradicted"
    assert leader([dict(enumerate(side)) for side in tie], 1) is None


def test_lower_is_better_for_some_metrics():
    assert judge((OTHER, ONE), metric="dropped").verdict == "supported"


def test_an_inconclusive_result_says_what_would_settle_it():
    # Differences of -0.01, 0.01 and 0.03: mean 0.01, deviation 0.02, and a margin of 0.025. From a
    # t table, 0.01 + 2.132 x 0.02 / sqrt(5) = 0.029, and 0.01 + 1.833 x 0.02 / sqrt(10) = 0.022.
    finding = judge(([0.49, 0.51, 0.53], [0.5] * 3))
    assert (finding.verdict, finding.remark) == (
        "inconclusive",
        "about 10 seeds would settle a difference of this size",
    )


def test_a_difference_within_the_margin_is_negligible_even_if_it_is_significant():
    tiny, none = ([0.504, 0.505, 0.506], [0.5] * 3), ([0.499, 0.5, 0.502], [0.5] * 3)
    large = ([0.6, 0.61, 0.62], [0.5] * 3)
    assert (judge(none).verdict, judge(none).remark) == ("negligible", "")
    assert (judge(tiny).verdict, judge(tiny).remark[:11]) == ("negligible", "a is better")
    assert judge(tiny[::-1]).remark.startswith("a is worse")
    assert judge(tiny, none).verdict == "negligible"
    assert judge(large, none).verdict == "inconclusive"
    assert judge(large[::-1], none).verdict == "contradicted"
    assert judge(([0.5, 0.6], [0.5, 0.6])).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("keys", "second", "margin"),
    [
        ({"metric": "accuracy"}, 0.6, 0.02),
        ({"metric": "error_px"}, 12, 0.6),
        ({"metric": "accuracy", "margin": 0.1}, 0.6, 0.1),
        # The paper removes a fifth of its misses, by 4 points: half is 10% of ours, or 2 points.
        ({"metric": "accuracy", "paper_scores": (0.8, 0.84)}, 0.4, 0.02),
        ({"metric": "accuracy", "paper_scores": (0.5, 0.52)}, 0.9, 0.002),
        ({"metric": "energy_j", "saving": 0.06}, 100, 0.03),
    ],
)
def test_margins(keys, second, margin):
    claim = Claim(claim="", comparisons=[("a", "b")], **keys)
    assert margin_of(claim, second) == pytest.approx(margin)


def pooled(hits_SU, joints_U):
    return Pooled({seed: (hits_U, joints_U) for seed, hits_U in enumerate(hits_SU)})


def test_the_crossed_variance_equals_statsmodels_analysis_of_variance():
    rng = np.random.default_rng(1)
    hits = 50 + rng.normal(0, 2, (4, 1)) + rng.normal(0, 6, 12) + rng.normal(0, 3, (4, 12))
    seed, person = np.indices(hits.shape).reshape(2, -1)
    table = pandas.DataFrame({"score": hits.ravel() / 100, "seed": seed, "person": person})
    seeds, people, both = anova_lm(ols("score ~ C(seed) + C(person)", table).fit())["mean_sq"] / 48

    found = estimate(pooled(hits, [100] * 12))

    assert found.variance + found.unit_variance == pytest.approx(seeds + people - both)
    widest = np.hypot(
        stats.t.isf(0.025, 3) * seeds**0.5, stats.t.isf(0.025, 11) * (people - both) ** 0.5
    )
    assert found.ci95 == pytest.approx(widest)
    assert replace(found, mean=widest).p_value == pytest.approx(0.05, rel=1e-4)


# Frames of each of 42 test people, as unequal as in a split of JHMDB.
FRAMES = np.array([15, 22] + [30] * 6 + [40] * 18 + [70] * 6 + [80] * 4 + [115] * 4 + [160, 200])


def simulated_rows(rng, seeds, difference, person_spread, seed_spread):
    """Return two rows on new people and seeds. The second's true pooled A is 0.5."""
    joints = 13 * FRAMES
    shared = rng.normal(0, 0.1, len(FRAMES))

    def row(level):
        own = rng.normal(0, person_spread, len(FRAMES)) + rng.normal(0, seed_spread, (seeds, 1))
        luck = rng.normal(0, 0.03, (seeds, len(FRAMES)))
        return pooled(rng.binomial(joints, (level + shared + own + luck).clip(0, 1)), joints)

    return row(0.5 + difference), row(0.5)


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("person_spread", [0, 0.025])
@pytest.mark.parametrize("seed_spread", [0, 0.005, 0.02])
def test_intervals_are_calibrated_and_a_margin_is_seldom_called_negligible(
    seeds, person_spread, seed_spread
):
    rng, trials = np.random.default_rng(0), int(os.environ.get("TRIALS", 400))
    claim = Claim(claim="", metric="accuracy", comparisons=[("a", "b")])
    covered = negligible = 0
    for _ in range(trials):
        finding = decide(claim, "", [simulated_rows(rng, seeds, 0.025, person_spread, seed_spread)])
        (found,) = finding.differences
        covered += abs(found.mean - 0.025) <= found.ci95
        negligible += finding.verdict == "negligible"
    print(f"covered {covered / trials:.3f}, negligible {negligible / trials:.3f}")
    # The aims are 94% and 6%. So few trials may miss them by two standard errors.
    allowed = 0.06 + 2 * (0.06 * 0.94 / trials) ** 0.5
    assert (1 - covered / trials <= allowed, negligible / trials <= allowed) == (True, True)


@pytest.mark.parametrize(
    ("joules", "claimed", "verdict"),
    [
        ([43, 43.5, 42.5], 0.56, "supported"),
        ([45, 45.1, 44.9], 0.56, "inconclusive"),
        ([40, 45, 35], 0.56, "inconclusive"),
        ([60, 70, 50], 0.56, "inconclusive"),
        ([30, 31, 29], 0.56, "supported"),
        ([80, 81, 79], 0.56, "contradicted"),
        ([100, 100.1, 99.9], 0.56, "contradicted"),
        ([120, 121, 119], 0.011, "contradicted"),
        ([99, 99.01, 98.99], 0.011, "inconclusive"),
        ([20, 50, 110], 0.56, "inconclusive"),
        ([], 0.56, "not tested"),
    ],
)
def test_energy_claims(joules, claimed, verdict):
    assert judge((joules, [100] * 3), metric="energy_j", saving=claimed).verdict == verdict


def test_only_a_significant_lead_over_every_row_is_bold():
    one, other, near = (dict(enumerate(x)) for x in (ONE, OTHER, [0.62, 0.62, 0.6, 0.64, 0.63]))
    assert (leader([other, one], 1), leader([other, one], -1)) == (1, 0)
    assert leader([other, one, near], 1) is None
    assert leader([{0: 0.9}, {0: 0.1}], 1) is None
