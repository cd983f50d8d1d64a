"""Pictures of every claim's differences, each with its interval and its margin."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from textwrap import fill

from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from spgnn_bench.report.document import Claims, Judged
from spgnn_bench.report.figures.canvas import Drawing, new_figure
from spgnn_bench.report.formats import printable
from spgnn_bench.report.formats.forest import LINEAR_GAIN

TICKS = (-1, -0.4, -0.15, -0.05, 0, 0.05, 0.15, 0.4, 1)
LINE_INCHES, PAGE_LINES = 0.17, 54


def _title(claim: Judged) -> str:
    return fill(printable(claim.claim), 48)


def _lines(claim: Judged) -> float:
    return max(len(claim.comparisons), _title(claim).count("\n") + 1) + 0.7


def pages(claims: Claims) -> list[list[Judged]]:
    """Deal the tested claims into figures of about equal height, each of which fits a page."""
    tested = claims.tested
    ends = list(accumulate(map(_lines, tested)))
    dealt = defaultdict(list)
    for each, end in zip(tested, ends, strict=True):
        dealt[math.ceil(end / ends[-1] * math.ceil(ends[-1] / PAGE_LINES))].append(each)
    return list(dealt.values())


def forest(shown: Sequence[Judged]) -> Drawing:
    titles, heights = [*map(_title, shown)], [*map(_lines, shown)]
    figure = new_figure(8, LINE_INCHES * sum(heights) + 1.1)
    axes, top, middles = figure.subplots(), 0.0, []
    for each, height in zip(shown, heights, strict=True):
        middles.append(top + height / 2)
        for place, found in enumerate(each.comparisons):
            y = middles[-1] + place - (len(each.comparisons) - 1) / 2
            if margin := found.gain_margin:
                axes.barh(y, 2 * margin, 0.9, -margin, color="0.85")
            axes.errorbar(found.gain, y, None, found.gain_ci95, "o", color="0.1", markersize=3.5)
            if found.paper_gain:
                axes.plot(found.paper_gain, y, "D", color="0.1", mfc="white", markersize=4)
            if len(each.comparisons) > 1:
                where = axes.get_yaxis_transform()
                axes.text(0.005, y, printable(found.rows), size=6, va="center", transform=where)
        top += height
        axes.axhline(top, color="0.92", linewidth=0.6)
    axes.axvline(0, color="0.4", linewidth=0.8)
    axes.set_xscale("asinh", linear_width=LINEAR_GAIN)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(TICKS, [f"{tick:+.0%}" if tick else "0" for tick in TICKS], size=7)
    axes.set(xlim=(-1.2, 1.2), ylim=(top, 0), xlabel="Gain (small values are drawn larger)")
    axes.set_yticks(middles, titles, size=8)
    verdicts = axes.secondary_yaxis("right")
    verdicts.set_yticks(middles, [each.verdict for each in shown], size=8)
    for side in (axes, verdicts):
        side.tick_params(axis="y", length=0)
    keys = {
        "here, with its 95% interval": Line2D([], [], color="0.1", marker="o", markersize=3.5),
        "too small to matter": Patch(color="0.85"),
        "claimed": Line2D([], [], color="0.1", marker="D", mfc="white", markersize=4, ls=""),
    }
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=3, frameon=False)
    return figure, (
        "Each tested claim's gain: the share of the second row's misses, or else of its value, "
        "that the first row removes"
    )
