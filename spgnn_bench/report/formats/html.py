"""One self-contained page."""

from base64 import b64encode
from collections.abc import Sequence

import jinja2

from spgnn_bench.report.document import Chapter


def render(chapters: Sequence[Chapter]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spgnn_bench.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("report.html").render(chapters=chapters)
