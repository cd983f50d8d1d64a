"""The verdict on each claim, by the rule that docs/statistics.md states."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from statistics import fmean
from typing import Literal

from spgnn_bench.analysis.caveats import bar_to_a_verdict, caveats
from spgnn_bench.analysis.quantities import EXACT, HIGHER, QUANTITIES, SHARES_OF_HITS
from spgnn_bench.analysis.results import Results
from spgnn_bench.analysis.statistics import ALPHA, Estimate, Repeats, clear, paired
from spgnn_bench.claim import Claim, split_operand
from spgnn_bench.config.studies import load_study
from spgnn_bench.config.variants import built_in

Verdict = Literal["supported", "contradicted", "negligible", "inconclusive", "not tested"]
# A card's readings drift by about this much, which no number of rounds averages away.
MIN_ENERGY_GAP = 0.02
# A claim on one of these is about the share that is saved.
MEASURED_COSTS = ("energy_j", "net_energy_j", "train_energy_j", "time_s")
REPEATS_TRIED = (3, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class Finding:
    claim: Claim
    study: str
    verdict: Verdict
    remarks: tuple[str, ...] = ()
    differences: list[Estimate] = field(default_factory=list)
    """For each comparison, the first row less the second; for energy, the share saved."""
    p_values: list[float] = field(default_factory=list)
    """After Holm's correction."""
    margins: list[float] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    """What turns each difference into a gain: a share of the second row's misses, or its value."""
    runs: tuple[str, ...] = ()
    """The first run of each row that it compares. More seeds of the same rows share these."""
    advice: str = ""

    @property
    def remark(self) -> str:
        return ". ".join(filter(None, ("; ".join(self.remarks), self.advice)))

    def remarking(self, *remarks: str) -> "Finding":
        return replace(self, remarks=(*self.remarks, *remarks))


def paper_gain(claim: Claim) -> float | None:
    """Return the share of the misses that the paper removes, or of the energy that it saves."""
    if not claim.paper_scores:
        return claim.saving or None
    before, after = claim.paper_scores
    return (after - before) / (1 - before)


def margin_of(claim: Claim, second: float) -> float:
    """Return the largest difference that does not matter, given the second row's value."""
    if claim.margin:
        return claim.margin
    if claim.metric in MEASURED_COSTS:
        return min(claim.margin_share, claim.saving / 2 or 1)
    if claim.metric not in SHARES_OF_HITS:
        return claim.margin_share * abs(second)
    margin = claim.margin_share * (1 - second)
    if claim.paper_scores and (removed := paper_gain(claim)):
        # Never over half of the paper's effect, whether that is read as points or as misses.
        points = claim.paper_scores[1] - claim.paper_scores[0]
        return min(margin, points / 2, removed * (1 - second) / 2)
    return margin


def decide(
    claim: Claim, study: str, pairs: Sequence[tuple[Repeats, Repeats]], has_margin: bool = True
) -> Finding:
    """Judge a claim from the repeats of each of its comparisons."""
    energy, exact = claim.metric in MEASURED_COSTS, claim.metric in EXACT
    differences = [found for pair in pairs if (found := paired(*pair, as_saving=energy))]
    if len(differences) < len(pairs):
        cost = "time" if claim.metric == "time_s" else "joules"
        lacking = f"needs measured {cost}" if energy else "a row has no value for it"
        return Finding(claim, study, "not tested", (lacking,))
    seconds = [fmean(second.values()) for _, second in pairs]
    margins = [margin_of(claim, second) for second in seconds if has_margin]
    direction, least = (HIGHER, MIN_ENERGY_GAP) if energy else (QUANTITIES[claim.metric].better, 0)
    wholes = (1 if energy else 1 - x if claim.metric in SHARES_OF_HITS else abs(x) for x in seconds)
    scales = [direction / (whole or 1) for whole in wholes]
    unit = "seeds" if QUANTITIES[claim.metric].of_run else "rounds"
    finding = Finding(claim, study, "not tested", (), differences, [], margins, scales)
    if min(difference.count for difference in differences) < 2:
        return finding.remarking(f"needs two {unit} or more")

    significant, p_values = clear(differences, least, exact)
    finding, verdicts = replace(finding, p_values=p_values), []
    limits = margins or [0.0] * len(pairs)
    for found, is_clear, margin in zip(differences, significant, limits, strict=True):
        lead, known = direction * found.mean, exact or not found.constant
        shortfall = claim.saving - lead
        if known and claim.saving and shortfall >= least and shortfall > found.half_width(ALPHA):
            verdicts.append("contradicted")
        elif known and found.within(margin) and abs(lead) + least < margin:
            verdicts.append("negligible")
        elif claim.saving and lead > 0 and not _reaches(found, claim.saving):
            verdicts.append("open")
        else:
            verdicts.append(("supported" if lead > 0 else "contradicted") if is_clear else "open")
    if "contradicted" in verdicts:
        return replace(finding, verdict="contradicted")
    if set(verdicts) == {"supported"}:
        return replace(finding, verdict="supported")
    if set(verdicts) == {"negligible"}:
        named = zip(claim.comparisons, differences, strict=True)
        signs = (
            f"{first} is {'better' if direction * found.mean > 0 else 'worse'} than {second}, "
            "but by less than the margin"
            for (first, second), found in compress(named, significant)
        )
        return replace(finding, verdict="negligible").remarking(*signs)
    open_ones = [place for place, verdict in enumerate(verdicts) if verdict == "open"]
    return replace(finding, verdict="inconclusive").remarking(_why_open(finding, open_ones, unit))


def _reaches(found: Estimate, saving: float) -> bool:
    """The mean must reach a claimed saving, and the interval fall short by no more than drift."""
    return found.mean >= saving and found.mean - found.half_width(ALPHA) > saving - MIN_ENERGY_GAP


def _why_open(finding: Finding, places: Sequence[int], unit: str) -> str:
    differences = [finding.differences[place] for place in places]
    if not places:
        return "it holds in some comparisons, and the others are negligible"
    if all(found.constant and not found.mean for found in differences):
        return "the rows give exactly the same results"
    if any(found.constant for found in differences):
        return f"these {unit} give the very same difference, so its spread is unknown; add {unit}"
    energy = finding.claim.metric in MEASURED_COSTS
    if energy and any(abs(found.mean) < MIN_ENERGY_GAP for found in differences):
        return f"a gap under {MIN_ENERGY_GAP:.0%} is within a sensor's drift"
    if saving := finding.claim.saving:
        return f"whether the saving reaches {saving:.0%} is within the noise; add {unit}"

    def settled(place: int, count: int) -> bool:
        found = finding.differences[place].with_repeats(count)
        is_clear = found.half_width(ALPHA / len(finding.differences)) < abs(found.mean)
        return is_clear or (bool(finding.margins) and found.within(finding.margins[place]))

    for count in (count for count in REPEATS_TRIED if count > differences[0].count):
        if all(settled(place, count) for place in places):
            return f"about {count} {unit} would settle a difference of this size"
    more = ", but a larger test split might" * any(found.unit_freedom for found in differences)
    return f"even {REPEATS_TRIED[-1]} {unit} would not settle a difference of this size{more}"


def findings_of(results: Results) -> list[Finding]:
    def repeats(operand: str, metric: str) -> Repeats:
        label, epoch = split_operand(operand)
        return results.repeats(results.row(label), metric, epoch)

    findings, experiment = [], results.experiment
    for claim in experiment.claims:
        pairs = [(repeats(a, claim.metric), repeats(b, claim.metric)) for a, b in claim.comparisons]
        # Format 1 fixed no margins before training, and it is too late now.
        finding = decide(claim, experiment.study, pairs, has_margin=experiment.format_version > 1)
        if finding.verdict != "not tested":
            if bar := bar_to_a_verdict(results, claim):
                finding = replace(finding, verdict="not tested", remarks=bar[:1], advice=bar[1])
            else:
                finding = finding.remarking(*caveats(results, claim, finding.verdict))
        runs = tuple(results.row(label).row.runs[0] for label in sorted(claim.labels))
        findings.append(replace(finding, runs=runs))
    return findings


def by_setting(all_results: Sequence[Results]) -> list[list[Results]]:
    """Group the experiments that share their data, profile and settings."""
    groups: dict[str, list[Results]] = {}
    for results in all_results:
        experiment = results.experiment
        key = repr((experiment.data.fingerprint, experiment.profile, experiment.overrides))
        groups.setdefault(key, []).append(results)
    return list(groups.values())


def all_findings(group: Sequence[Results]) -> list[Finding]:
    """Judge every built-in claim, and the user's own, on one group of experiments.

    A verdict belongs to the rows that gave it, so a claim is judged on the rows of the last command
    that tested it. Of the experiments on those rows, the one with the most repeats counts. The
    verdict plays no part in that choice.
    """
    findings = {
        (name, False, claim.claim): Finding(claim, name, "not tested", (f"needs the study {name}",))
        for name in built_in("studies")
        for claim in load_study(name).claims
    }
    tests = defaultdict(list)
    for results in sorted(group, key=lambda results: results.asked_for, reverse=True):
        for finding in findings_of(results):
            tests[finding.study, results.experiment.own, finding.claim.claim].append(finding)

    def evidence(finding: Finding) -> int:
        return min((difference.count for difference in finding.differences), default=0)

    for key, (last, *earlier) in tests.items():
        same = [each for each in earlier if (each.runs, each.claim) == (last.runs, last.claim)]
        found = max([last, *same], key=evidence)
        if len(same) < len(earlier):
            found = found.remarking("an earlier command tested this claim on other rows")
        findings[key] = found
    return list(findings.values())
