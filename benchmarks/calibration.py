"""How often a row differs significantly from itself, when its seeds are dealt into two rows.

Give it the results folder of one row with 20 seeds, such as `ablate --variants tdc --seeds 20`.
"""

import sys
from pathlib import Path

import numpy as np
from harness import print_json

from spgnn_bench.analysis.results import load_results
from spgnn_bench.analysis.statistics import Pooled, paired
from spgnn_bench.observer import Observer
from spgnn_bench.store.folder import ResultsFolder

DEALS = 2000


def main() -> None:
    (results,) = load_results(ResultsFolder(Path(sys.argv[1])), Observer())
    tallies = results.rows[0].pooled("accuracy").tallies
    rng = np.random.default_rng(0)
    for seeds in (2, 3, 5, 10):
        hands = (rng.permutation(len(tallies))[: 2 * seeds].reshape(2, -1) for _ in range(DEALS))
        found = [
            paired(*(Pooled(dict(enumerate(map(tallies.get, own)))) for own in hand))
            for hand in hands
        ]
        print_json({
            "data": results.data.name, "seeds_a_row": seeds,
            "share_significant": float(np.mean([abs(x.mean) > x.ci95 for x in found])),
            "median_ci95": float(np.median([x.ci95 for x in found])),
        })  # fmt: skip


if __name__ == "__main__":
    main()
