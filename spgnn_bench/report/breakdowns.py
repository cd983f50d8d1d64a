"""Tables that take a result apart: by action, by joint, and by layer."""

from collections.abc import Callable, Iterator, Sequence

from spgnn_bench.analysis.quantities import firing_rate, fixed, part, significant
from spgnn_bench.analysis.results import Results
from spgnn_bench.energy.estimate import estimate_j
from spgnn_bench.report.document import Cell, Table
from spgnn_bench.report.notes import data_name
from spgnn_bench.report.tables import NO_VALUE, cells, label
from spgnn_bench.store.records import LayerOperations, Run

BREAKDOWNS = {
    "Group": "accuracy_by_group",
    "Action": "accuracy_by_action",
    "Joint": "accuracy_by_joint",
}
_COUNTS = {
    "MACs": "dense_macs",
    "Effective MACs": "effective_macs",
    "Accumulates": "dense_accumulates",
    "Neuron updates": "neuron_updates",
}


def accuracy_tables(results: Results) -> Iterator[Table]:
    first = results.runs[0]
    for kind, field in BREAKDOWNS.items():
        names = getattr(first, field)
        if not names or (kind == "Group" and names == first.accuracy_by_action):
            continue
        rows = [
            [Cell(name), *cells([row.breakdown(field, name) for row in results.rows])]
            for name in names
        ]
        headers = [kind, *(str(label(row)) for row in results.rows)]
        under = ["These intervals cover seeds only."] * (results.seeds > 1)
        yield Table(f"A by {kind.lower()}: {data_name(results)}", headers, rows, under)


def _count_cells(layers: Sequence[LayerOperations]) -> list[Cell]:
    totals = (sum(getattr(layer, field) for layer in layers) for field in _COUNTS.values())
    rate = firing_rate(layers)
    return [
        *(Cell(f"{total:,.0f}") for total in totals),
        Cell(NO_VALUE if rate is None else fixed(rate)),
    ]


def _head_share(measure: Callable[[list[LayerOperations]], float], run: Run) -> float:
    return 100 * measure(part(run, "head")) / measure(run.operations)


def _operations(layers: list[LayerOperations]) -> float:
    return sum(
        x.dense_macs + x.dense_accumulates + x.neuron_updates + x.threshold_updates for x in layers
    )


def shares_table(results: Results) -> Table:
    rows = []
    for row in results.rows:
        if row.runs and row.runs[0].operations:
            run = row.runs[0]
            in_head = _head_share(_operations, run)
            values = (
                _operations(run.operations) / 1e6,
                100 - in_head,
                in_head,
                _head_share(estimate_j, run),
            )
            rows.append([label(row), *(Cell(significant(value)) for value in values)])
    return Table(
        f"Where the operations are: {data_name(results)}",
        ["Variant", "Millions a frame", "Trunk, %", "Head, %", "Head's share of E estimate, %"],
        rows,
        ["Dense counts on the test split, first seed. No head can save more than its share."],
    )


def layer_tables(results: Results) -> Iterator[Table]:
    for row in results.rows:
        if row.runs and row.runs[0].operations:
            layers = row.runs[0].operations
            rows = [[Cell(layer.name), *_count_cells([layer])] for layer in layers]
            rows.append([Cell("all"), *_count_cells(layers)])
            title = f"Operations a frame in {row.row.label}: {data_name(results)}"
            yield Table(title, ["Layer", *_COUNTS, "Firing rate"], rows)
