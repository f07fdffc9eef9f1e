"""The report: a verdict, estimates, plots, checks and code, on one page with no script."""

from __future__ import annotations

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure

from thetahat.estimation.fitted import Fitted
from thetahat.inference.checking import LEVEL, Checked
from thetahat.spec.errors import ThetahatError, listing
from thetahat.views.checked import check_or_reason
from thetahat.views.grid import Grid
from thetahat.views.numbers import percent
from thetahat.views.page import Page
from thetahat.views.plots.kinds import KINDS, draw, suitable
from thetahat.views.plots.style import SIZE, text_as_text
from thetahat.views.recipe import recipe
from thetahat.views.summary import check_summary, status_line, summary, verdict

_MOST_PLOTS = 8
_MOST_IN_WORDS = 3


def report(
    fitted: Fitted,
    level: float = 0.95,
    *,
    checked: Checked | str | None = None,
    tables: Mapping[str, Grid] | None = None,
    command: str | None = None,
) -> Page:
    """`tables` are more sections, by title. `command` is the one that made the fit, if one did."""
    checked = check_or_reason(fitted) if checked is None else checked
    estimates = summary(fitted, level)
    families = listing(binding.family.name for binding in fitted.bindings)
    responses = listing(binding.response.name for binding in fitted.bindings)
    title = f"{families} fit to {responses}" if fitted.bindings else f"Maximum likelihood fit of {fitted.model}"
    code = command or recipe(fitted)
    sections = {
        "Estimates": _table(estimates),
        **{name: _table(grid) for name, grid in (tables or {}).items()},
        "Plots": _plots(fitted),
        "Checks": _paragraphs([checked]) if isinstance(checked, str) else _table(check_summary(checked)),
        "To repeat this fit": code and f"<pre tabindex=0>{escape(code)}</pre>",
    }
    body = "".join(f"<h2>{escape(name)}</h2>\n{content}\n" for name, content in sections.items() if content)
    opening = _verdict(fitted, checked, estimates, level)
    return Page.of(title, f"<main>\n<h1>{escape(title)}</h1>\n{opening}\n{body}</main>")


def _verdict(fitted: Fitted, checked: Checked | str, estimates: Grid, level: float) -> str:
    sound = False
    if isinstance(checked, str):
        lines = ["The estimates are the best for this model, but the model is unchecked.", checked]
    elif checked.pvalue <= LEVEL:
        lines = ["The model does not describe these data well, so take its estimates with care.", verdict(checked)]
        if fitted.nobs > 10_000:
            lines.append("With this many rows a check finds even slight flaws. The plots show whether they matter.")
    elif checked.autocorrelation is not None:
        lines = ["The shape fits, but the rows may not be independent, so the intervals may mislead.", verdict(checked)]
    else:
        sound, lines = True, ["The model agrees with these data.", verdict(checked)]
        if fitted.nobs < 30:
            lines.append(f"With only {fitted.nobs} rows, a check would miss many wrong models.")
    if fitted.status != "converged":
        lines.append(status_line(fitted))
    if 0 < len(fitted.names) <= _MOST_IN_WORDS:
        said = (f"{name} is {value} ({lower} to {upper})" for name, value, _, lower, upper, *_ in estimates.cells[1:])
        lines.append(f"With {percent(level)} intervals, {listing(said)}.")
    return f'<section class="verdict{"" if sound else " doubt"}">{_paragraphs(lines)}</section>'


def _paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _table(grid: Grid) -> str:
    table = f'<div class="scrolls" tabindex="0">{Grid(grid.cells).to_html()}</div>'
    return f'{_paragraphs(grid.above)}{table}<div class="quiet">{_paragraphs(grid.below)}</div>'


def _plots(fitted: Fitted) -> str:
    figures = []
    for kind, *names in suitable(fitted)[:_MOST_PLOTS]:
        figure, image = Figure(SIZE, layout="constrained"), io.BytesIO()
        ax = figure.add_subplot()
        try:
            with np.errstate(all="ignore"):
                draw(fitted, kind, names, ax)
        except ThetahatError as error:
            figures.append(f'<p class="quiet">No {escape(kind)} plot: {escape(str(error))}</p>')
            continue
        with text_as_text():
            figure.savefig(image, format="svg", metadata={"Date": None})
        source, reading = f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}", KINDS[kind].reading
        described = escape(f"{ax.get_title('left')}: {ax.get_ylabel()} against {ax.get_xlabel()}")
        figures.append(f'<figure><img src="{source}" alt="{described}"><figcaption>{reading}</figcaption></figure>')
    return f'<div class="panels">{"".join(figures)}</div>' if figures else ""
