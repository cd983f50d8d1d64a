"""The lists of what is built in."""

from spgnn_bench.config import resolve
from spgnn_bench.config.grids import dilated_layers
from spgnn_bench.config.studies import load_study
from spgnn_bench.config.variants import built_in
from spgnn_bench.report.document import Cell, Chapter, Table


def variants_chapter() -> Chapter:
    rows = []
    for variant in load_study("ablation").rows:
        settings = resolve("quick", variant.settings)
        model = settings.model
        threshold = "fixed threshold" if settings.neuron.threshold == "fixed" else "Eq. 3 threshold"
        head = f"spiking graph, {threshold}" if model.head == "graph" else model.head
        module = "-".join(map(str, model.module_dilations)) or "none"
        texts = (
            variant.name,
            variant.description,
            dilated_layers(model.dilated_layers),
            module,
            head,
        )
        rows.append([Cell(text) for text in texts])
    headers = ["Variant", "What it is", "Dilated", "Module", "Head"]
    return Chapter("Variants", [Table("Variants", headers, rows, prose=True)])


def studies_chapter() -> Chapter:
    rows = [
        [Cell(study.name), Cell(study.title), Cell(", ".join(row.label for row in study.rows))]
        for study in map(load_study, built_in("studies"))
    ]
    note = "Run one with `spgnn-bench study NAME`, or all but baselines with `study all`."
    return Chapter("Studies", [Table("Studies", ["Name", "Question", "Rows"], rows, [note], True)])
