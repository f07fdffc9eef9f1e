"""The methods of a `Fit` that draw it. Matplotlib and Plotly load only when one is called."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from thetahat.api.deferred import build, kinds, report
from thetahat.estimation.fitted import Fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from thetahat.views.page import Page


class Presenting:
    _fitted: Fitted

    def plot(
        self,
        kind: str | None = None,
        *names: str,
        by: Any = None,
        at: Any = None,
        steps: int | None = None,
        ax: Axes | None = None,
    ) -> Any:
        """Draws one kind of plot and returns its axes, or with no kind and no `ax`, a figure of those that suit best.

        The kinds are "fit", "effect", "survival", "series", "groups", "components", "qq", "probability", "return",
        "residuals", "profile" and "surface". "effect" and "residuals" take a column's name, "profile" a parameter's and
        "surface" two. `by` is a column that splits "effect" or "survival". `at` holds the other columns of "effect";
        for "series", it and `steps` are as in `forecast`.
        """
        return kinds.plot(self._fitted, kind, names, ax, by=by, at=at, steps=steps)

    def report(self, path: str | os.PathLike[str] | None = None) -> Page:
        """One offline page: the verdict, estimates, plots, checks and the code. It is saved if `path` is given."""
        return _saved(report.report(self._fitted), path)

    def explore(self, *names: str, path: str | os.PathLike[str] | None = None) -> Page:
        """One offline page with a slider for each of one or two parameters. It is saved if `path` is given."""
        return _saved(build.explorer(self._fitted, names), path)


def _saved(page: Page, path: str | os.PathLike[str] | None) -> Page:
    if path is not None:
        page.save(path)
    return page
