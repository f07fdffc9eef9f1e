"""`thetahat fit`, for one data set."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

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
from thetahat.inference.intervals import intervals
from thetahat.inference.targets import parameters
from thetahat.spec.errors import DataError, ModelError, NoMLEError, listing, unknown
from thetahat.tables.files import cells
from thetahat.tables.table import as_table
from thetahat.views.checked import check_or_reason
from thetahat.views.grid import Grid
from thetahat.views.numbers import number
from thetahat.views.quantiles import Quantile, quantile_grid, quantiles
from thetahat.views.summary import check_summary, stored, summary, verdict

# Their main parameter is an end of the support, which is no place for a formula or a truncation.
_EDGED = ("Uniform", "Triangular", "Pareto")


def fit_request(request: Request) -> tuple[Fitted, list[Entry]]:
    """The fit, and the ranking that chose its family if none was named."""
    options, y, data = request.options, request.y, request.data
    if request.family is not None:
        model, start = request.model(request.family), dict(options.start) or None
        return fitted_of(
            fitting.fit(
                model,
                y,
                data,
                weights=options.weights,
                start=start,
                fixed=request.fixed or None,
                reml=options.reml,
                nodes=None if options.group else options.nodes,
            )
        ), []
    families: Sequence[Specification] = comparison.suitable(
        y, as_table(data), options.weights, False if options.continuous else None
    )
    if families[0].traits.discrete:
        note("The values are whole numbers, so they are taken for counts. If they are measurements, give --continuous.")
    if request.is_shaped:
        families = [request.model(family) for family in families if family.name not in _EDGED]
    ranking = comparison.rank(y, families, data, options.weights, None, 0, checked=False)
    if ranking[0].fitted is None:
        raise NoMLEError(f"No family has one. {ranking[0].label}: {ranking[0].message}")
    return ranking[0].fitted, ranking


def run_fit(request: Request) -> None:
    options = request.options
    fitted, ranking = fit_request(request)
    at = _place(request, fitted)
    found, asked = quantiles(fitted, options.quantile, at, options.level), answers(fitted, options, at)
    checked = check_or_reason(fitted) if ranking or options.report else None
    tables = {}
    if found:
        where = [f"At {listing(f'{name} = {value}' for name, value in options.at)}:"] if options.at else []
        tables["Quantiles"] = quantile_grid(found, options.level, where)
    tables |= {each.title: each.grid(options.level, titled=False) for each in asked}
    if ranking:
        tables["Families tried"] = _ranking_grid(ranking)
    if options.save:
        Fit(fitted).save(options.save)
        note(f"Wrote {options.save}.")
    if options.out:
        write_table(options.out, _ranking_records(ranking) or _estimate_records(fitted, found, options))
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
    if options.quantile and (absent := [name for name in used if name not in row]):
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
    if edged := [entry.label for entry in ranking if entry.ends]:
        below.append(
            f"For {listing(edged)}, AICc has {comparison.END_CHARGE} more for each fitted end that rests on a row."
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


def _estimate_records(fitted: Fitted, found: Sequence[Quantile], options: Namespace) -> list[dict[str, Any]]:
    lower, upper, methods = intervals(fitted, parameters(fitted.objective), options.level)
    numbers = (each.tolist() for each in (fitted.values, fitted.errors, lower, upper))
    rows = [*zip(fitted.names, *numbers, methods), *((f"quantile {each.q:g}", *each[1:]) for each in found)]
    return [dict(zip(("name", *Quantile._fields[1:]), row)) for row in rows]


def _document(
    fitted: Fitted,
    found: Sequence[Quantile],
    ranking: Sequence[Entry],
    checked: Checked | str | None,
    options: Namespace,
) -> dict[str, Any]:
    ends = {
        record["name"]: {field: record[field] for field in ("lower", "upper", "method")}
        for record in _estimate_records(fitted, [], options)
    }
    document = stored(fitted) | {"level": options.level, "intervals": ends}
    if found:
        document["quantiles"] = [each._asdict() for each in found]
    if ranking:
        document["ranking"] = _ranking_records(ranking)
    if isinstance(checked, Checked):
        document["check"] = {
            "verdict": as_flags(verdict(checked)),
            "pvalue": checked.pvalue,
            "pvalues": checked.pvalues,
        }
    return document
