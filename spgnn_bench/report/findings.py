"""What a report opens with: its findings, in a few plain sentences."""

from collections.abc import Iterator, Sequence

from spgnn_bench.analysis.joules import has_mixed_throttling
from spgnn_bench.analysis.naming import is_reproduction
from spgnn_bench.analysis.quantities import HIGHER, fixed, significant
from spgnn_bench.analysis.results import Results
from spgnn_bench.analysis.statistics import estimate
from spgnn_bench.analysis.verdicts import Finding
from spgnn_bench.report import notes
from spgnn_bench.report.tables import cost_of, leader

MAX_QUOTED = 3
_DECIDED = {
    "supported": "Supported",
    "contradicted": "Contradicted",
    "negligible": "Too small a difference to matter",
}
_COSTS = {
    "energy_j": "Measured energy for 1,000 frames runs from {} J ({}) to {} J ({}).",
    "frames_per_s": "No joules were measured. Speed runs from {} ({}) to {} ({}) frames a second.",
    None: "No joules were measured. Estimated from operation counts, 1,000 frames take from "
    "{} J ({}) to {} J ({}).",
}


def _ranked(results: Results, name: str) -> list[tuple[float, str]]:
    found = ((estimate(results.repeats(row, name)), row.row.label) for row in results.rows)
    return sorted((value.mean, label) for value, label in found if value)


def _accuracy(results: Results) -> Iterator[str]:
    if not (ranked := _ranked(results, "accuracy")):
        return
    (low, worst), (high, best), where = ranked[0], ranked[-1], f"On {notes.data_name(results)},"
    if len(ranked) == 1:
        yield f"{where} {best} has an accuracy (A) of {high:.3f}."
        return
    if fixed(low) == fixed(high):
        yield f"{where} every row has an accuracy (A) of {high:.3f}."
        return
    yield f"{where} accuracy (A) runs from {low:.3f} ({worst}) to {high:.3f} ({best})."
    if not any(results.has_learned(row) for row in results.rows if row.runs):
        yield "No row clearly beats always guessing the mean pose."
    elif results.seeds == 1:
        yield "One seed cannot tell a difference from luck."
    elif leader([results.repeats(row, "accuracy") for row in results.rows], HIGHER) is None:
        yield "No row clearly leads all the others."
    else:
        yield f"The lead of {best} over every other row is significant."


def _cost(results: Results) -> Iterator[str]:
    if has_mixed_throttling(row.energy for row in results.rows):
        yield "The measured costs do not compare, since only some rows were throttled."
        return
    name = cost_of(results)
    if len(ranked := _ranked(results, name or "estimated_energy_j")) > 1:
        (low, first), (high, last) = ranked[0], ranked[-1]
        if significant(low) != significant(high):
            yield _COSTS[name].format(significant(low), first, significant(high), last)


def _verdicts(findings: Sequence[Finding]) -> Iterator[str]:
    for verdict, words in _DECIDED.items():
        if claims := [f"“{each.claim.claim}”" for each in findings if each.verdict == verdict]:
            more = f"; and {len(claims) - MAX_QUOTED} more" * (len(claims) > MAX_QUOTED)
            yield f"{words}: {'; '.join(claims[:MAX_QUOTED])}{more}."
    verdicts = [each.verdict for each in findings if each.runs]
    if set(verdicts) - {"not tested"}:
        unsettled, untested = verdicts.count("inconclusive"), verdicts.count("not tested")
        rest = {"inconclusive": unsettled, "not tested": untested}
        counts = "".join(f"; {count} {word}" for word, count in rest.items() if count)
        yield f"Claims decided: {len(verdicts) - unsettled - untested} of {len(verdicts)}{counts}."


def sentences(main: Results, findings: Sequence[Finding]) -> list[str]:
    standing = (
        "This is a reproduction: the paper profile on Human3.6M."
        if is_reproduction(main.experiment)
        else "This is not a reproduction: that takes the paper's setup on all of Human3.6M."
    )
    paragraphs = ([*_accuracy(main), *_cost(main)], [*_verdicts(findings), standing])
    return [" ".join(paragraph) for paragraph in paragraphs if paragraph]
