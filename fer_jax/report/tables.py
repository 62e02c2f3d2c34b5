"""Tables as text, Markdown, CSV or LaTeX. In each, a name that a user chose stays plain text."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Sequence

from fer_jax.errors import InputError
from fer_jax.runtime.spreadsheets import spreadsheet_text

Table = Sequence[Sequence[str]]  # the first row is the header

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def width(text: str) -> int:
    """In a terminal's columns, of which a Chinese character takes two, and an accent none."""
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def named_columns(names: Sequence[str] | str, known: Sequence[str]) -> list[str]:
    """The `known` columns that a user has named, in a list or with commas."""
    spelt = {name.casefold(): name for name in known}
    wanted = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    if unknown := [name for name in wanted if name.casefold() not in spelt]:
        raise InputError(f"columns: this table has no {unknown[0]!r}, only {', '.join(known)}")
    return [spelt[name.casefold()] for name in wanted]


def as_text(table: Table) -> str:
    widths = [max(map(width, column)) for column in zip(*table, strict=True)]

    def padded(cell: str, place: int) -> str:
        space = " " * (widths[place] - width(cell))
        return space + cell if place else cell + space

    return "\n".join("  ".join(padded(cell, place) for place, cell in enumerate(row)).rstrip() for row in table)


def as_markdown(table: Table) -> str:
    header, *rows = (
        [re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell).replace("\n", " ") for cell in row] for row in table
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def as_csv(table: Table) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(spreadsheet_text, row) for row in table)
    return text.getvalue().removesuffix("\n")


def as_latex(table: Table) -> str:
    def escaped(cell: str) -> str:
        return f"${cell}$" if re.fullmatch(r"[+-]\d+\.\d+", cell) else cell.translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in table)
    columns = "l" + "r" * (len(table[0]) - 1)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    )


FORMATS: dict[str, Callable[[Table], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "csv": as_csv,
    "latex": as_latex,
}
