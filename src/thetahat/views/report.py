"""The report: a verdict, estimates, plots, checks and code, on one page with no script."""

from __future__ import annotations

import io
import re
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from thetahat.estimation.fitted import Fitted
from thetahat.inference.checking import Checked
from thetahat.inference.comparison import Entry
from thetahat.spec.errors import ThetahatError, listing
from thetahat.views.checked import check_or_reason
from thetahat.views.glossary import explained
from thetahat.views.grid import Grid
from thetahat.views.page import Page
from thetahat.views.plots.choice import suitable
from thetahat.views.plots.kinds import draw, reading
from thetahat.views.plots.style import SIZE, text_as_text
from thetahat.views.recipe import recipe
from thetahat.views.summary import check_summary, summary
from thetahat.views.verdict import verdict_on

_MOST_PLOTS = 8


def report(
    fitted: Fitted,
    level: float = 0.95,
    *,
    checked: Checked | str | None = None,
    tables: Mapping[str, Grid] | None = None,
    ranking: Sequence[Entry] = (),
    command: str | None = None,
    reword: Callable[[str], str] = str,
) -> Page:
    """`tables` are more sections, by title. `ranking` is what chose the family, if none was named.

    `command` is the one that made the fit, if one did, and `reword` puts advice in that command's terms.
    """
    checked = check_or_reason(fitted) if checked is None else checked
    estimates, tables = summary(fitted, level), tables or {}
    families = listing(binding.family.name for binding in fitted.bindings)
    responses = listing(binding.response.name for binding in fitted.bindings)
    title = f"{families} fit to {responses}" if fitted.bindings else f"Maximum likelihood fit of {fitted.model}"
    sections = {
        "Estimates": _table(estimates),
        **{name: _table(grid) for name, grid in tables.items()},
        "Plots": _plots(fitted),
        "Checks": _paragraphs([checked]) if isinstance(checked, str) else _table(check_summary(checked)),
    }
    lines, doubtful = verdict_on(fitted, checked, level, estimates, tables.get("Quantiles"), ranking)
    opening = f'<section class="verdict{" doubt" * doubtful}">{_paragraphs(lines)}</section>'
    sections["What the terms mean"] = _glossary(" ".join(sections.values()))
    code = command or recipe(fitted)
    body = reword(opening + _headed(sections)) + _headed({"To repeat this fit": code and f"<pre>{escape(code)}</pre>"})
    return Page.of(title, f"<main>\n<h1>{escape(title)}</h1>\n{body}</main>")


def _headed(sections: Mapping[str, str]) -> str:
    return "".join(f"<h2>{escape(name)}</h2>\n{content}\n" for name, content in sections.items() if content)


def _glossary(markup: str) -> str:
    terms = explained(re.sub(r'"data:[^"]*"', "", markup))  # the pictures' bytes spell no words
    return f"<dl>{''.join(f'<dt>{term}</dt><dd>{meaning}</dd>' for term, meaning in terms.items())}</dl>"


def _paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _table(grid: Grid) -> str:
    return f'{_paragraphs(grid.above)}{Grid(grid.cells).to_html()}<div class="quiet">{_paragraphs(grid.below)}</div>'


def _plots(fitted: Fitted) -> str:
    figures = []
    for kind, names, by in suitable(fitted)[:_MOST_PLOTS]:
        figure, image = Figure(SIZE), io.BytesIO()
        ax = figure.add_subplot()
        try:
            with np.errstate(all="ignore"):
                draw(fitted, kind, names, ax, by=by)
        except ThetahatError as error:
            figures.append(f'<p class="quiet">No {escape(kind)} plot: {escape(str(error))}</p>')
            continue
        with text_as_text():
            TightLayoutEngine(pad=0.5).execute(figure)  # once; as the figure's engine it would draw all twice
            figure.savefig(image, format="svg", metadata={"Date": None})
        source = f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"
        legend = ", ".join(ax.get_legend_handles_labels()[1])
        described = f"{ax.get_title('left')}: {ax.get_ylabel()} against {ax.get_xlabel()}. {legend}"
        caption = f"<figcaption>{reading(fitted, kind)}</figcaption>"
        figures.append(f'<figure><img src="{source}" alt="{escape(described)}">{caption}</figure>')
    return f'<div class="panels">{"".join(figures)}</div>' if figures else ""
