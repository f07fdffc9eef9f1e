"""The log-likelihood of one row as a graph, with censoring and weights, and what can be read off its structure."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from thetahat.engine.derivative import slope
from thetahat.engine.elementary import log
from thetahat.engine.graph import ONE, ZERO, Expr, lift, substitute, symbol, where
from thetahat.families.description import Params, per_structure
from thetahat.families.family import Family
from thetahat.families.function import nonsmooth_points
from thetahat.families.mixture import Mixture
from thetahat.families.specification import Specification, ordering
from thetahat.families.vector import VectorFamily
from thetahat.families.whole_line import log_between, log_density_anywhere, log_tails_anywhere
from thetahat.model.arguments import is_estimated
from thetahat.model.response import EXACT, INTERVAL, LEFT, RIGHT
from thetahat.spec.inputs import CENSORING, COLUMN, ESTIMATED, PREDICTOR, SCALAR
from thetahat.spec.types import Value


class Limit(NamedTuple):
    """An end of a range that y must lie in. `side` is -1 for a lower end and 1 for an upper one."""

    side: int
    end: Expr
    closed: bool


class Graphs(NamedTuple):
    row: Expr  # weighted
    unweighted: Expr
    fixed_limits: tuple[Limit, ...]  # known before the fit, so the data are checked against them
    edges: tuple[tuple[str, Limit], ...]  # a scalar, and the limit that it is added to: the data bound that scalar
    constraints: tuple[Expr, ...]  # must not be negative, and a maximum may lie where one is zero
    moving_support: bool
    nonsmooth_at_data: tuple[tuple[str, str], ...]  # a scalar, and the column at whose values it is not smooth
    nonsmooth_elsewhere: bool  # whether there are non-smooth points of any other kind
    substitutions: tuple[tuple[str, Expr], ...]  # changes of coordinates that make a constraint a bound
    jumps: tuple[tuple[int, Expr], ...]  # as in `Boundaries`
    ends_on_rows: tuple[Expr, ...]  # the estimated ends, of the support or of a component, that may lie on a row
    exempt: Expr  # whether a row is possible wherever the support ends


def response_symbol(family: Family) -> Value:
    if isinstance(family, VectorFamily):
        return [symbol(f"y{index}") for index in range(len(family.labels))]
    return symbol("y")


@per_structure
def build_graphs(
    family: Specification,
    arguments: tuple[Expr, ...],
    unchecked: tuple[str, ...],
    kinds: tuple[int, ...],
    weighted: bool,
) -> Graphs:
    p, y = Params(zip((*family.domains, *family.required), arguments)), response_symbol(family.row_family)
    boundaries = family.boundaries(y, p)
    limits = [
        Limit(side, lift(end), closed)
        for low, high, closed in boundaries.ranges
        for side, end in ((-1, low), (1, high))
        if lift(end) is not lift(side * inf)
    ]
    moving = [limit for limit in limits if is_estimated(limit.end)]
    edges = [(name, limit._replace(end=rest)) for limit in moving for name, rest in _as_scalar_plus_rest(limit.end)]
    free_limits = [limit for limit in moving if not _as_scalar_plus_rest(limit.end)]
    # Where the rows depend on each other through a state, it is for their likelihood to say what each adds.
    of_row = family.row_family
    row = row_likelihood(of_row, p, kinds, guarded=bool(moving)) if family.innermost is of_row.innermost else 0
    if total := [p[name] for name in family.traits.yields]:
        row += log(sum(total)) - sum(total) / symbol("row count")  # its part of the Poisson term for the number of rows

    constraints = []
    for name in unchecked:
        domain = family.domains[name]
        constraints += [p[name] - domain.low] * (domain.low > -inf) + [domain.high - p[name]] * (domain.high < inf)
    allowed: Value = lift(ordering(family, p)[0])
    for margin in constraints:
        allowed &= margin >= 0
    row = where(allowed, row, -inf)
    if EXACT in kinds:
        applies = ~lift(boundaries.exempt) & (symbol(CENSORING) == EXACT if len(kinds) > 1 else True)
        constraints += [where(applies, limit.side * (limit.end - y), 1) for limit in free_limits if limit.closed]

    gaps = [*boundaries.nonsmooth, *(gap for name in unchecked for gap in nonsmooth_points(p[name]))]
    at_data, elsewhere = _sort_nonsmooth(map(lift, gaps))
    bounded = {name for name, _ in edges}
    if kinds == (EXACT,):
        at_data = {name: column for name, column in at_data.items() if name not in bounded or column != "y"}
    else:
        at_data |= dict.fromkeys(sorted(bounded) if any(limit.closed for _, limit in edges) else (), "y")
    jumps = tuple(boundaries.jumps)
    return Graphs(
        symbol("weight") * row if weighted else row,
        row,
        tuple(limit for limit in limits if not is_estimated(limit.end)),
        tuple(edges),
        tuple(margin for margin in constraints if is_estimated(margin)),
        bool(moving),
        tuple(at_data.items()),
        elsewhere,
        tuple(
            each
            for limit in free_limits
            if limit.closed
            for each in _substitutions(limit.end)
            if each[0] not in at_data
        ),
        jumps,
        (*(limit.end for limit in moving if limit.closed), *(end for _, end in jumps if is_estimated(end))),
        lift(boundaries.exempt),
    )


def row_likelihood(family: Family, p: Params, kinds: tuple[int, ...], guarded: bool) -> Value:
    """One row's log-likelihood, for each kind of censoring. Unless `guarded`, exact values are possible ones."""
    y = response_symbol(family)
    forms = {
        EXACT: lambda: log_density_anywhere(family, y, p) if guarded else family.log_density(y, p),
        RIGHT: lambda: log_tails_anywhere(family, y, p)[1],
        LEFT: lambda: log_tails_anywhere(family, y, p)[0],
        INTERVAL: lambda: _log_interval(family, p),
    }
    row = forms[kinds[0]]()
    for kind in kinds[1:]:
        row = where(symbol(CENSORING) == kind, forms[kind](), row)
    return lift(row)


def _log_interval(family: Family, p: Params) -> Value:
    if isinstance(family, Mixture) and family.traits.periodic:  # each component's circle begins at its own place
        return family.shares_given(p, [_log_interval(*part) for part in family.parts(p)])[0]
    return log_between(family, symbol("y"), symbol("upper"), p)


def _added_scalars(end: Expr) -> list[tuple[str, Expr]]:
    """Each scalar that the expression simply adds, with what it is added to."""
    added = [name for name in sorted(end.inputs) if name.startswith(SCALAR) and slope(end, name) is ONE]
    return [(name.removeprefix(SCALAR), substitute([end], {name: ZERO})[0]) for name in added]


def _as_scalar_plus_rest(end: Expr) -> list[tuple[str, Expr]]:
    return _added_scalars(end) if sum(name.startswith(ESTIMATED) for name in end.inputs) == 1 else []


def _substitutions(end: Expr) -> list[tuple[str, Expr]]:
    added = _added_scalars(end) if all(name.startswith(SCALAR) for name in end.inputs) else []
    return [(name, symbol(SCALAR + name) - rest) for name, rest in added]


def _sort_nonsmooth(gaps: Iterable[Expr]) -> tuple[dict[str, str], bool]:
    """The non-smooth points where a scalar equals a column, and whether others move with the parameters."""
    at_data: dict[str, str] = {}
    elsewhere, pending = False, list(gaps)
    while pending:
        gap = pending.pop()
        estimated = {name for name in gap.inputs if name.startswith(ESTIMATED)}
        by_row = any(name == "y" or name.startswith((COLUMN, PREDICTOR)) for name in gap.inputs)
        if not (estimated and by_row):
            continue
        if gap.op in ("mul", "div", "neg", "abs", "saturating"):
            pending += gap.args[: 1 if gap.op == "div" else 2]
        elif (
            gap.op == "sub"
            and all(arg.op == "input" for arg in gap.args)
            and len(estimated) == 1
            and min(estimated).startswith(SCALAR)
        ):
            at_data[min(estimated).removeprefix(SCALAR)] = min(gap.inputs - estimated)
        else:
            elsewhere = True
    return at_data, elsewhere
