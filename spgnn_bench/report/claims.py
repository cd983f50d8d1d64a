"""The claims of a report: each one's verdict, differences and remarks."""

import re
from collections.abc import Iterator, Sequence

from spgnn_bench.analysis.quantities import QUANTITIES
from spgnn_bench.analysis.results import Results
from spgnn_bench.analysis.verdicts import MEASURED_COSTS, Finding, paper_gain
from spgnn_bench.config.variants import built_in
from spgnn_bench.report import notes
from spgnn_bench.report.document import Cell, Claims, Comparison, Judged

_TERMS = [
    "Gain: a difference as a share of the second row's misses, or else of its value, and positive "
    "if it goes the claimed way.",
    "Margin: the largest difference that does not matter, fixed before training.",
    "A claim is supported or contradicted by paired tests at 5% (Holm-corrected within it), and "
    "negligible if its differences are shown to lie within the margin.",
]


def _comparisons(finding: Finding) -> Iterator[Comparison]:
    claim = finding.claim
    energy = claim.metric in MEASURED_COSTS
    for place, (found, scale) in enumerate(zip(finding.differences, finding.scales, strict=True)):
        first, second = claim.comparisons[place]
        margin = finding.margins[place] if finding.margins else None
        # An estimate's joules may be far smaller than a score.
        form = ".1%" if energy else ".4f" if margin and margin < 0.001 else ".3f"
        width = format(found.ci95, form) if found.ci95 is not None else ""
        yield Comparison(
            rows=f"{first} saves on {second}" if energy else f"{first} − {second}",
            difference=Cell(format(found.mean, f"+z{form}"), width),
            margin=format(margin, form) if margin else "",
            gain=found.mean * scale,
            gain_ci95=(found.ci95 or 0) * abs(scale),
            gain_margin=margin and margin * abs(scale),
            paper_gain=paper_gain(claim),
        )


def claims_block(group: Sequence[Results], findings: Sequence[Finding]) -> Claims:
    ours, tested = built_in("studies"), [finding for finding in findings if finding.runs]
    remarks = list(dict.fromkeys(remark for finding in tested for remark in finding.remarks))
    judged = []
    for finding in tested:
        claim, gain = finding.claim, paper_gain(finding.claim)
        # Most claims are about accuracy, and many others name their metric themselves.
        metric = QUANTITIES[claim.metric].header.removesuffix(", J").removesuffix(", s")
        named = re.search(rf"\b{re.escape(metric)}\b", claim.claim, re.IGNORECASE)
        about = [metric] * (claim.metric != "accuracy" and not named)
        about += [f"in {finding.study}"] * (finding.study not in ours)
        judged.append(
            Judged(
                claim=claim.claim + f" ({', '.join(about)})" * bool(about),
                paper=claim.paper + (f", gain {gain:+.0%}" if gain and claim.paper else ""),
                verdict=finding.verdict,
                remarks=sorted(remarks.index(remark) + 1 for remark in finding.remarks),
                comparisons=list(_comparisons(finding)),
            )
        )
    advice = list(dict.fromkeys(finding.advice for finding in tested if finding.advice))
    terms = _TERMS * any(each.verdict != "not tested" for each in judged)
    return Claims(f"Claims: {notes.setting_of(group[0])}", judged, remarks, terms, advice)
