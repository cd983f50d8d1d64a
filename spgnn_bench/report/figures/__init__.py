"""A report's figures: drawn, and put in their chapters."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib

from spgnn_bench.analysis.results import Results, gather
from spgnn_bench.errors import InputError
from spgnn_bench.files import name_for
from spgnn_bench.observer import Observer
from spgnn_bench.report.document import Chapter, Claims, Picture
from spgnn_bench.report.figures import charts, insides
from spgnn_bench.report.figures.canvas import Colours, Drawing, colours_of
from spgnn_bench.report.figures.claims import forest, pages
from spgnn_bench.report.figures.saving import mark_of, render_picture, save_pictures, saved_picture
from spgnn_bench.report.formats import printable
from spgnn_bench.report.notes import data_name
from spgnn_bench.store.folder import ResultsFolder

# A dollar sign in a user's name is not mathematics. Publishers refuse Type 3 fonts.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False, "pdf.fonttype": 42, "font.size": 9,
    "axes.spines.top": False, "axes.spines.right": False,
}  # fmt: skip
_FIGURES: dict[str, Callable[[Results, Colours], Drawing]] = {
    "sweep": charts.sweep,
    "energy": charts.accuracy_and_cost,
    "curves": charts.learning_curves,
    "gridding": insides.gridding,
    "spikes": insides.spike_rasters,
    "skeletons": insides.skeletons,
}


def _drawn(
    name: str,
    title: str,
    make: Callable[[], Drawing],
    inputs: object,
    folder: ResultsFolder,
    observer: Observer,
) -> Iterator[Picture]:
    """`inputs` stands for all that `make` reads, by which a saved figure is known to be current."""
    mark = mark_of([name, title, inputs])
    if saved := saved_picture(folder, name, mark):
        yield saved
        return
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        try:
            drawing = make()
        except InputError as error:
            observer.say(f"Left out the figure {name}: {error}")
            return
        if not drawing:
            return
        figure, caption = drawing
        figure.suptitle(printable(title), fontsize=9)
        picture = render_picture(figure, name, f"{caption}.", mark)
    yield picture


def pictures_of(
    results: Results,
    colours: Colours,
    folder: ResultsFolder,
    observer: Observer,
    kinds: Sequence[str] = (*_FIGURES,),
) -> Iterator[Picture]:
    experiment, measurement = results.experiment, results.measurement
    study = "".join(c if c.isascii() and c.isalnum() else "-" for c in experiment.study)
    # A record is never changed, though one that was removed may be made again.
    records = [(x.id, str(x.created)) for x in (experiment, *results.runs, measurement) if x]
    inputs = [records, [colours[row.row.label] for row in results.rows]]
    for kind in kinds:
        name = f"{study}-{experiment.id[:8]}-{kind}"
        make = partial(_FIGURES[kind], results, colours)
        yield from _drawn(name, data_name(results), make, inputs, folder, observer)


def _pictures_of_claims(
    claims: Claims, folder: ResultsFolder, observer: Observer
) -> Iterator[Picture]:
    for number, page in enumerate(pages(claims), start=1):
        name = f"{name_for(claims.title)[:8]}-claims" + f"-{number}" * (number > 1)
        yield from _drawn(name, claims.title, partial(forest, page), repr(page), folder, observer)


def draw_one(kind: str, results: Results, observer: Observer) -> None:
    shown = [x for x in gather(results.folder, results.folder.experiments()) if x.runs]
    if pictures := list(pictures_of(results, colours_of(shown), results.folder, observer, [kind])):
        save_pictures(pictures, results.folder, observer)


def illustrate(
    findings: Sequence[Chapter],
    details: Sequence[Chapter],
    shown: Sequence[Results],
    folder: ResultsFolder,
    observer: Observer,
) -> None:
    """`details` has a chapter for each of the experiments `shown`, or none at all."""
    pictures, colours = [], colours_of(shown)
    for chapter in findings:
        for claims in [block for block in chapter.blocks if isinstance(block, Claims)]:
            own = list(_pictures_of_claims(claims, folder, observer))
            place = chapter.blocks.index(claims)
            chapter.blocks[place:place] = own
            pictures += own
    with observer.task("Drawing figures", len(shown)) as advance:
        for place, results in enumerate(shown):
            own = list(pictures_of(results, colours, folder, observer))
            for chapter in details[place : place + 1]:
                chapter.blocks += own
            pictures += own
            advance(1)
    save_pictures(pictures, folder, observer)
