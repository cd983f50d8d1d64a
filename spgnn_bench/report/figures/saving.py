"""Figures as files. Drawing is most of a report's time, so one that is still current is read back.

Both of a figure's files carry a mark: a digest of its inputs, and of the code that drew it.
"""

import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import PIL.Image
from matplotlib.figure import Figure

from spgnn_bench.files import digest_files, name_for, write_atomically
from spgnn_bench.observer import Observer
from spgnn_bench.report.document import Picture
from spgnn_bench.store.folder import ResultsFolder

_FOLDER = "figures"


@cache
def _code() -> str:
    return digest_files(sorted(Path(__file__).parents[2].rglob("*.py")))


def mark_of(inputs: object) -> str:
    """The user's own matplotlibrc shapes a figure too."""
    style = {key: repr(x) for key, x in dict.items(matplotlib.rcParams) if key != "backend"}
    return name_for([inputs, _code(), matplotlib.__version__, style])


def render_picture(figure: Figure, name: str, caption: str, mark: str) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    about = {"Description": caption, "Comment": mark}
    figure.savefig(png, format="png", dpi=170, metadata=about, pil_kwargs={"compress_level": 3})
    figure.set_layout_engine("none")
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Keywords": mark})
    return Picture(name, caption, png.getvalue(), pdf.getvalue())


def saved_picture(folder: ResultsFolder, name: str, mark: str) -> Picture | None:
    """Return the saved figure, if both its files are whole and have this mark."""
    try:
        png, pdf = ((folder.root / _FOLDER / f"{name}.{x}").read_bytes() for x in ("png", "pdf"))
        with PIL.Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            image.verify()
    except (OSError, SyntaxError):
        return None
    current = image.info.get("Comment") == mark and mark.encode() in pdf and b"%%EOF" in pdf[-9:]
    return Picture(name, image.info["Description"], png, pdf) if current else None


def save_pictures(pictures: Sequence[Picture], folder: ResultsFolder, observer: Observer) -> None:
    place = folder.root / _FOLDER
    try:
        for picture in pictures:
            for suffix, content in (("png", picture.png), ("pdf", picture.pdf)):
                path = place / f"{picture.name}.{suffix}"
                if not path.is_file() or path.read_bytes() != content:
                    write_atomically(path, content)
    except OSError as error:
        # Someone else's results may be read-only, and the tables are still worth having.
        observer.say(f"Cannot save the figures in {place}: {error.strerror}.")
    else:
        only = f"{pictures[0].name}.png" if len(pictures) == 1 else ""
        observer.say(f"Figures, as PNG and PDF: {place / only}")
