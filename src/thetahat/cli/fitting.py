"""`thetahat fit`, for one data set."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.api import fitting
from thetahat.api.fit import Fit, fitted_of
from thetahat.cli.answers import answers
from thetahat.cli.output import as_flags, note, print_json, write_table
from thetahat.cli.request import Request
from thetahat.estimation.fitted import Fitted
from thetahat.families.specification import Specification
from thetahat.inference import comparison
from thetahat.inference.checking import Checked
from thetahat.inference.comparison import Entry
from thetahat.inference.intervals import tabulate
from thetahat.inference.prediction import quantile_targets
from thetahat.inference.targets import Targets, parameters
from thetahat.spec.errors import DataError, ModelError, NoMLEError, listing, unknown
from thetahat.tables.files import cells
from thetahat.tables.files.writing import Records
from thetahat.tables.table import as_table
from thetahat.views.checked import check_or_reason
from thetahat.views.grid import Grid
from thetahat.views.numbers import number
from thetahat.views.summary import cells_of, check_summary, stored, summary, verdict

# An end of the support is no place for a formula or a truncation.
_MAIN_IS_AN_END = ("Uniform", "Triangular", "Pareto")
_FIELDS = ("estimate", "se", "lower", "upper", "method")


def fit_request(request: Request) -> tuple[Fitted, list[Entry]]:
    """The fit, and the ranking that chose its family if none was named."""
    options, y, data = request.options, request.y, request.data
    if request.family is not None:
        fit = fitting.fit(
            request.model(request.family),
            y,
            data,
            weights=options.weights,
            start=dict(options.start) or None,
            fixed=request.fixed or None,
            reml=options.reml,
            nodes=None if options.group else options.nodes,
        )
        return fitted_of(fit), []
    families: Sequence[Specification] = comparison.suitable(
        y, as_table(data), options.weights, False if options.continuous else None
    )
    if families[0].traits.discrete:
        note("The values are whole numbers, so they are taken for counts. If they are measurements, give --continuous.")
    if request.is_shaped:
        families = [request.model(family) for family in families if family.name not in _MAIN_IS_AN_END]
    ranking = comparison.rank(y, families, data, options.weights, None, 0, checked=False)
    if ranking[0].fitted is None:
        raise NoMLEError(f"No family has one. {ranking[0].label}: {ranking[0].message}")
    return ranking[0].fitted, ranking


def run_fit(request: Request) -> None:
    options = request.options
    fitted, ranking = fit_request(request)
    at = _place(request, fitted)
    found = [{"q": q} | _records(fitted, quantile_targets(fitted, q, at), options.level)[0] for q in options.quantile]
    labels, asked = [f"quantile {q:g}" for q in options.quantile], answers(fitted, options, at)
    checked = check_or_reason(fitted) if ranking or options.report else None
    tables = {}
    if found:
        where = [f"At {listing(f'{name} = {value}' for name, value in options.at)}:"] if options.at else []
        tables["Quantiles"] = Grid(
            cells_of({"": labels} | {key: [own[key] for own in found] for key in _FIELDS}, options.level), where
        )
    tables |= {each.title: each.grid(options.level, titled=False) for each in asked}
    if ranking:
        tables["Families tried"] = _ranking_grid(ranking)
    if options.save:
        Fit(fitted).save(options.save)
        note(f"Wrote {options.save}.")
    if options.out:
        rows = zip([*fitted.names, *labels], _records(fitted, parameters(fitted.objective), options.level) + found)
        estimates = [{"name": name} | {key: own[key] for key in _FIELDS} for name, own in rows]
        write_table(options.out, _ranking_records(ranking) or estimates)
    if options.report:
        from thetahat.views.report import report

        command = shlex.join(["thetahat", *options.typed])
        page = report(
            fitted, options.level, checked=checked, tables=tables, ranking=ranking, command=command, reword=as_flags
        )
        note(f"Wrote {page.save(options.report)}.")
    if options.json:
        print_json(_document(fitted, found, ranking, checked, options) | {each.key: each.records() for each in asked})
        return
    parts: list[str | None] = [tables.get("Families tried"), summary(fitted, options.level), tables.get("Quantiles")]
    parts += [each.grid(options.level, titled=True) for each in asked]
    parts.append(check_summary(checked) if isinstance(checked, Checked) else checked)
    print(as_flags("\n\n".join(filter(None, parts))))


def _place(request: Request, fitted: Fitted) -> dict[str, list[Any]] | None:
    """The row that --at describes, with each value read as its column was."""
    options, used = request.options, {column.name: column for column in fitted.bindings[0].columns.values()}
    if not (options.quantile or options.means):
        return None
    names, row = {cells.key(name): name for name in used}, dict[str, list[Any]]()
    for typed, text in options.at:
        if (name := names.get(cells.key(typed))) is None:
            raise ModelError("--at: " + unknown("column of the model named", typed, used))
        column = used[name]
        value: Any = cells.TRUTH.get(text.casefold(), cells.exact(text, options.decimal or "."))
        if column.levels is None and (value is None or value != value):
            raise DataError(f"--at {name} must be a number, not {text!r}.")
        label = {str(level): level for level in column.levels or ()}.get(cells.clean(text), cells.clean(text))
        label = cells.moment(name, text) if column.dates else label
        row[name] = [label if column.levels else bool(value) if column.boolean else value]
    if options.quantile and (absent := [name for name in used if name not in (*row, *fitted.bindings[0].model.tying)]):
        raise ModelError(f"The quantiles depend on {listing(absent)}. Say where, with --at {absent[0]}=VALUE.")
    return row or None


def _ranking_grid(ranking: Sequence[Entry]) -> Grid:
    fits = [(entry, entry.fitted) for entry in ranking if entry.fitted]
    lines = [["family", "parameters", "log-likelihood", "AICc", "behind", "Anderson-Darling", "status"]]
    for entry, fitted in fits:
        scores = (
            number(value, 4) if abs(value) == float("inf") else f"{value:.2f}" for value in (fitted.loglik, entry.aicc)
        )
        behind = entry.aicc - ranking[0].aicc
        figures = [*scores, f"{behind:.2f}" if behind == behind else "-", number(entry.anderson_darling, 3)]
        lines.append([entry.label, str(fitted.objective.space.size), *figures, entry.status])
    failed = [f"{entry.label} ({entry.status})" for entry in ranking if not entry.fitted]
    below = [f"No estimate: {listing(failed, 30)}."] if failed else []
    if charged := [entry.label for entry in ranking if entry.ends]:
        below.append(
            f"For {listing(charged)}, AICc has {comparison.END_CHARGE} more for each fitted end that rests on a row."
        )
    below.append(
        "Behind is AICc less the lowest, and under 2 is close to a tie. The intervals take the first as given."
    )
    return Grid(lines, below=below)


def _ranking_records(ranking: Sequence[Entry]) -> list[dict[str, Any]]:
    if not ranking:
        return []
    from thetahat.api.tables import comparison_table

    table: Any = comparison_table(ranking)
    return list(table.to_dict("records"))


def _records(fitted: Fitted, targets: Targets, level: float) -> Records:
    table = tabulate(fitted, targets, level)
    return [dict(zip(_FIELDS, row)) for row in zip(*(np.asarray(table[key]).tolist() for key in _FIELDS))]


def _document(
    fitted: Fitted, found: Records, ranking: Sequence[Entry], checked: Checked | str | None, options: Namespace
) -> dict[str, Any]:
    records = _records(fitted, parameters(fitted.objective), options.level)
    ends = {name: {key: own[key] for key in ("lower", "upper", "method")} for name, own in zip(fitted.names, records)}
    document = stored(fitted) | {"level": options.level, "intervals": ends}
    if found:
        document["quantiles"] = found
    if ranking:
        document["ranking"] = _ranking_records(ranking)
    if isinstance(checked, Checked):
        document["check"] = {
            "verdict": as_flags(verdict(checked)),
            "pvalue": checked.pvalue,
            "pvalues": checked.pvalues,
        }
    return document
