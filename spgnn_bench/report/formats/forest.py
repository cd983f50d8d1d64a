"""Claims in a terminal, with each difference drawn against its margin."""

import math
from collections import Counter
from collections.abc import Iterator
from textwrap import wrap

from spgnn_bench.report.document import Claims, Comparison
from spgnn_bench.report.formats import printable

# Small gains are drawn larger: the scale is linear up to the first, and ends at the second.
LINEAR_GAIN, MAX_GAIN = 0.03, 0.6
HALF_WIDTH = 10
NAME_WIDTH = 22


def _place(gain: float) -> int:
    share = math.asinh(gain / LINEAR_GAIN) / math.asinh(MAX_GAIN / LINEAR_GAIN)
    return HALF_WIDTH + round(HALF_WIDTH * max(min(share, 1), -1))


def _drawn(found: Comparison) -> str:
    cells = [" "] * (2 * HALF_WIDTH + 1)
    for place in range(
        _place(found.gain - found.gain_ci95), _place(found.gain + found.gain_ci95) + 1
    ):
        cells[place] = "─"
    cells[HALF_WIDTH] = "┼" if cells[HALF_WIDTH] == "─" else "│"
    if found.gain_margin:
        reach = max(_place(found.gain_margin) - HALF_WIDTH, 1)
        cells[HALF_WIDTH - reach], cells[HALF_WIDTH + reach] = "()"
    cells[_place(found.gain)] = "●"
    return "".join(cells)


def _wrapped(text: str, width: int) -> list[str]:
    return wrap(printable(text), width, subsequent_indent="    ", break_on_hyphens=False)


def claim_lines(claims: Claims, width: int) -> Iterator[str]:
    """Claims that were not tested are only counted, by their reason."""
    tested = claims.tested
    numbers = sorted({number for each in tested for number in each.remarks})
    for each in tested:
        marks = "".join(f"[{numbers.index(number) + 1}]" for number in each.remarks)
        yield from _wrapped(f"{each.claim}: {each.verdict} {marks}", width)
        for found in each.comparisons:
            if len(name := printable(found.rows)) > NAME_WIDTH:
                yield from _wrapped(f"  {name}", width)
                name = ""
            paper = f", claimed {found.paper_gain:+.0%}" if found.paper_gain else ""
            yield (
                f"  {name:{NAME_WIDTH}} {found.difference!s:>14} {_drawn(found)} "
                f"{found.gain:+z.0%}{paper}"
            )
    notes = ["Drawn as gains: ● the mean, ─ its interval, │ zero, ( ) the margin."] * bool(tested)
    notes += (f"[{n}] {claims.remarks[number - 1]}." for n, number in enumerate(numbers, start=1))
    reasons = Counter(
        claims.remarks[each.remarks[0] - 1] for each in claims.judged if each not in tested
    )
    notes += (f"{count} not tested: {reason}." for reason, count in reasons.items())
    yield from wrap(printable(" ".join(notes)), width, break_on_hyphens=False)
