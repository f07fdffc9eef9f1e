"""The tables of --ratios, --means and --anova."""

from __future__ import annotations

from argparse import Namespace
from typing import Any, NamedTuple

from thetahat.api.fit import Fit
from thetahat.estimation.fitted import Fitted
from thetahat.tables.files import cells
from thetahat.views.grid import Grid
from thetahat.views.summary import cells_of


class Answer(NamedTuple):
    key: str  # in the JSON
    title: str
    table: Any

    @property
    def _labels(self) -> list[str]:
        return [", ".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in self.table.index]

    def grid(self, level: float, titled: bool) -> Grid:
        return Grid(cells_of({"": self._labels} | self.table.to_dict("list"), level), [f"{self.title}:"] * titled)

    def records(self) -> list[dict[str, Any]]:
        return [{"name": name} | row for name, row in zip(self._labels, self.table.to_dict("records"))]


def answers(fitted: Fitted, options: Namespace, at: dict[str, list[Any]] | None) -> list[Answer]:
    fit, level, found = Fit(fitted), options.level, []
    if options.ratios:
        found.append(Answer("ratios", "Ratios", fit.ratios(level)))
    if options.means:
        used = {cells.key(column.name): column.name for column in fitted.bindings[0].columns.values()}
        names = [used.get(cells.key(name), name) for name in options.means]
        where = "".join(f", at {name} = {value}" for name, value in options.at)
        found.append(Answer("means", f"Means by {' and '.join(names)}{where}", fit.means(names, at, level=level)))
        found.append(
            Answer("contrasts", "Differences, with simultaneous intervals", fit.contrasts(names, at, level=level))
        )
    if options.anova:
        found.append(Answer("anova", "Tests of terms", fit.anova()))
    return found
