"""A grid of text with lines above and below, as plain text, HTML or LaTeX. Whatever is in it stays text."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from typing import Any

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}"}
_LATEX |= {">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"} | {
    sign: "\\" + sign for sign in "&%$#_{}"
}


def _printable(text: str) -> str:
    """Control characters in a column name would break the layout or drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


class Grid(str):
    """It is its own plain text, and shows as a table in a notebook. The first column is labels."""

    above: Sequence[str]
    cells: Sequence[Sequence[str]]
    below: Sequence[str]

    def __new__(cls, cells: Sequence[Sequence[str]], above: Sequence[str] = (), below: Sequence[str] = ()) -> Grid:
        cells = [[_printable(cell) for cell in line] for line in cells]
        above, below = ([_printable(line) for line in lines] for lines in (above, below))
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = [
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in cells
        ]
        made = super().__new__(cls, "\n\n".join("\n".join(part) for part in (above, lines, below) if part))
        made.above, made.cells, made.below = above, cells, below
        return made

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.cells, self.above, self.below

    def __repr__(self) -> str:
        return str.__str__(self)

    def to_html(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            # Each cell names its column, for a narrow page on which the row is stacked.
            rest = "".join(
                f'<{tag} style="text-align:right" data-column="{html.escape(column)}">{html.escape(cell)}</{tag}>'
                for column, cell in zip(self.cells[0][1:], cells[1:])
            )
            return f'<tr><th style="text-align:left">{html.escape(cells[0])}</th>{rest}</tr>'

        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""

        body = "".join(line(cells, "td") for cells in self.cells[1:])
        table = f"<table><thead>{line(self.cells[0], 'th')}</thead><tbody>{body}</tbody></table>" if self.cells else ""
        # The class names keep a notebook from reading a pair of dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{paragraph(self.above)}{table}{paragraph(self.below)}</div>'

    _repr_html_ = to_html

    def to_latex(self) -> str:
        lines = [
            " & ".join("".join(_LATEX.get(sign, sign) for sign in cell) for cell in cells) + r" \\"
            for cells in self.cells
        ]
        opening = rf"\begin{{tabular}}{{l{'r' * (len(self.cells[0]) - 1)}}}"
        return "\n".join([opening, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}"])
