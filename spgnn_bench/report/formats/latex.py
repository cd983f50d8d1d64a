"""A LaTeX document for pdflatex, with booktabs tables that can be lifted into a paper."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from spgnn_bench.report.document import Cell, Chapter, Picture, Table
from spgnn_bench.report.formats import printable

_PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[T1]{fontenc}
\usepackage[a4paper,margin=2cm]{geometry}
\usepackage{array,booktabs,float,graphicx,longtable}
\setlength{\parindent}{0pt}
\setlength{\parskip}{4pt}
\sloppy
\begin{document}"""
_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_FIT_PAGE = r"\resizebox{!}{\ifdim\height>0.9\textheight0.9\textheight\else\height\fi}"
_SPECIAL = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "*": "{*}", "`": r"\textasciigrave{}", '"': r"\textquotedbl{}", "±": r"$\pm$", "−": "$-$",
    "–": r"\textendash{}", "“": "``", "”": "''", "≥": r"$\geq$", "†": r"\dag{}",
}  # fmt: skip
# The accented letters that T1 has no glyph for.
_NOT_IN_T1 = "ĦħĸĿŀŉŦŧſ"
_PROSE_COLUMNS = (0.26, 0.13, 0.37, 0.14)
# A longer table is allowed to run over the page.
MAX_UNBROKEN_ROWS = 30


def _character(character: str) -> str:
    if character in _SPECIAL:
        return _SPECIAL[character]
    if character.isascii() or ("À" <= character <= "ž" and character not in _NOT_IN_T1):
        return character
    # pdflatex stops at a character that it has no font for.
    return f"(U+{ord(character):04X})"


def escape(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    return escaped.replace("--", "-{}-")


def _cell(cell: Cell) -> str:
    # Before a number, a hyphen stands for a minus sign.
    text = escape(re.sub(r"(?<!\S)-(?=\d)", "−", cell.text))
    text = rf"\textbf{{{text}}}" if cell.bold else text
    return rf"{text}\,{{\scriptsize$\pm${cell.interval}}}" if cell.interval else text


def _table(table: Table, in_document: bool) -> Iterator[str]:
    head = [r"\toprule", " & ".join(map(escape, table.headers)) + r" \\", r"\midrule"]
    end = r" \\" + r" \addlinespace" * table.prose
    body = [*(" & ".join(map(_cell, row)) + end for row in table.rows), r"\bottomrule"]
    columns = "l" + "r" * (len(table.headers) - 1)
    if table.prose:
        columns = "".join(
            rf">{{\raggedright\arraybackslash}}p{{{w}\linewidth}}" for w in _PROSE_COLUMNS
        )
    caption = rf"\caption{{{escape(table.title)}}}"
    if table.name:
        caption += rf"\label{{tab:{re.sub('[^A-Za-z0-9]', '-', table.name)}}}"
    notes = [rf"{{\footnotesize\raggedright {escape(note)}\par}}" for note in table.notes]
    if in_document and (table.prose or len(table.rows) > MAX_UNBROKEN_ROWS):
        yield from (rf"{{\small\begin{{longtable}}{{{columns}}}", caption + r"\\", *head)
        yield from (r"\endfirsthead", *head, r"\endhead", *body, r"\end{longtable}}", *notes)
    else:
        yield from (rf"\begin{{table}}[{'H' if in_document else 'tb'}]", r"\centering", caption)
        yield from (r"\smallskip", rf"{_FIT}{{\begin{{tabular}}{{{columns}}}", *head, *body)
        yield from (r"\end{tabular}}\par\smallskip", *notes, r"\end{table}")


def _picture(picture: Picture) -> str:
    file = f"figures/{picture.name}.pdf"
    return (
        rf"\IfFileExists{{{file}}}{{\begin{{figure}}[H]\centering"
        rf"{_FIT_PAGE}{{{_FIT}{{\includegraphics{{{file}}}}}}}"
        rf"\caption{{{escape(picture.caption)}}}\end{{figure}}}}{{}}"
    )


def fragment(tables: Sequence[Table]) -> str:
    """Return tables to be pasted into a paper."""
    lines = (line for table in tables for line in _table(table, in_document=False))
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx} and T1 fonts.", *lines, ""])


def render(chapters: Sequence[Chapter]) -> str:
    lines = [_PREAMBLE]
    for chapter in chapters:
        lines.append(f"\n\\section*{{{escape(chapter.title)}}}")
        lines += (f"\n{escape(paragraph)}\n" for paragraph in chapter.lead)
        for block in chapter.tables_and_pictures:
            lines += [_picture(block)] if isinstance(block, Picture) else _table(block, True)
        lines += (f"\n{{\\raggedright\\ttfamily {escape(line)}\\par}}" for line in chapter.commands)
    return "\n".join([*lines, r"\end{document}", ""])
