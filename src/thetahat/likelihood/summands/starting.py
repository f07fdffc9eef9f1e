"""Turns a family's starting values, and the user's, into coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import inf

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.graph import ZERO, Expr, substitute, symbol
from thetahat.engine.interpreter import interpret
from thetahat.families.description import Start
from thetahat.families.sample import Held, Sample
from thetahat.likelihood.objective import Starts
from thetahat.likelihood.summands.curve_trials import CurveTrials
from thetahat.model.arguments import Predictor
from thetahat.model.binding import Binding, exempt_rows, numeric
from thetahat.model.response import INTERVAL, LEFT, RIGHT
from thetahat.model.space import ParameterSpace
from thetahat.spec.domains import REAL
from thetahat.spec.inputs import CENSORING, COLUMN, ESTIMATED, KNOWN, OFFSET, PREDICTOR, SCALAR
from thetahat.spec.types import Floats, Value
from thetahat.terms.design import Basis, Design, spread_rows

_CURVE_ROWS = 128  # at least, for least squares that only propose


@np.errstate(all="ignore")
def find_starts(
    binding: Binding,
    space: ParameterSpace,
    rows: Rows,
    given: Mapping[str, float] | None,
    rest: bool,
    facts: Mapping[str, Value],
) -> Starts:
    arguments = binding.arguments
    chosen = {**({} if given is None else {**arguments.own_starts, **given}), **space.declared.held}
    chosen = {name: np.float64(value) for name, value in chosen.items()}
    sample, slopes = _sample(binding, rows, chosen, facts)
    found = binding.family.starts(sample)[: None if rest else 1] or [{}]
    points = np.empty((len(found), rows.count, space.size))
    held = np.zeros(points.shape, bool)
    for index, start in enumerate(found):
        if arguments.predictors:
            _place_predictors(binding, space, rows, start, slopes, chosen, points[index], np.random.default_rng(index))
        _place_scalars(binding, space, rows, start, _centred(space, chosen, points[index]), points[index], held[index])
    if binding.family.traits.symmetric:
        points += outwards(space, binding.graphs(rows).jumps)
    return Starts(points, held)


def _centred(space: ParameterSpace, chosen: Mapping[str, float], points: Floats) -> dict[str, Value]:
    """A scalar that stands for an intercept, as a cut does, has the coordinate that it has at the columns' centres."""
    found, lines = dict[str, Value](chosen), dict(zip(space.names, space.declared.linear)) if chosen else {}
    for name in chosen.keys() & space.declared.scalars.keys() - space.declared.held.keys():
        if lines[name].any():
            found[name] = chosen[name] - (np.nan_to_num(points[:, len(space.axes) :]) @ lines[name]).squeeze()
    return found


def representative(rows: Rows) -> Floats:
    """One value for each row, censored or not."""
    if "y" not in rows.columns:
        return np.array([column for name, column in rows.columns.items() if name[0] == "y"])
    y = rows.columns["y"]
    return (
        np.where(rows.columns[CENSORING] == INTERVAL, 0.5 * (y + rows.columns["upper"]), y)
        if "upper" in rows.columns
        else y
    )


def _edge_values(rows: Rows, side: int) -> Floats:
    """For each row, the value that the lower (side -1) or the upper end of the support must not pass."""
    y, kind = rows.columns["y"], rows.columns.get(CENSORING)
    if kind is None:
        return y
    if side < 0 and "upper" in rows.columns:
        y = np.where(kind == INTERVAL, rows.columns["upper"], y)
    return np.where(kind == (RIGHT if side < 0 else LEFT), -side * inf, y)


def nearest_edge(binding: Binding, rows: Rows, side: int, rest: Expr = ZERO) -> Value:
    """The tightest of those values, less `rest`, in each problem."""
    values = _edge_values(rows, side) if rest is ZERO else _edge_values(rows, side) - numeric(rest, rows)
    if (exempt := exempt_rows(binding, rows)).any():
        values = np.where(exempt, -side * inf, values)
    edge = (np.minimum if side < 0 else np.maximum).reduceat(values, rows.bounds[:-1])
    return edge[0] if rows.count == 1 else edge


def _sample(
    binding: Binding, rows: Rows, chosen: Mapping[str, float], facts: Mapping[str, Value]
) -> tuple[Sample, dict[str, Floats]]:
    """The response with any trend taken out, and that trend's coordinates."""
    family, arguments, y = binding.family, binding.arguments, representative(rows)
    edges = None
    if CENSORING in rows.columns:
        y = _inside(binding, rows, y)
        edges = nearest_edge(binding, rows, -1), nearest_edge(binding, rows, 1)
    known: dict[str, Value] = {"trend": partial(_trend, binding, rows), **facts}
    if chosen:
        known |= {name: chosen[scalar] for name, scalar in arguments.plain.items() if scalar in chosen}
    sample = Sample(y, rows.bounds, rows.columns.get("weight"), known, edges)
    for name, graph in arguments.given_graphs.items():
        values = numeric(graph, rows)
        known[name] = sample.average(values) if np.ndim(values) else values
    if family.traits.position is None or family.traits.position[0] in arguments.plain:
        return sample, {}
    name, forwards, backwards = family.traits.position
    key, graph, slopes = PREDICTOR + name, arguments.graphs[name], {}
    domain = family.domains[name]
    if key in arguments.predictors:
        if arguments.predictors[key].link:
            return sample, {}
        offset = rows.columns.get(OFFSET + name, 0)
        slopes[key] = rows.designs[key].least_squares((forwards(y) - offset)[None])[0]
        trend = rows.designs[key].whole.times(slopes[key][None])[0] + offset
    elif {name.removeprefix(SCALAR) for name in graph.inputs if name.startswith(ESTIMATED)} <= chosen.keys():
        inputs = rows.with_scalars({SCALAR + scalar: value for scalar, value in chosen.items()})
        values = numeric(graph, inputs)
        if np.ndim(values) == 0:
            return sample, {}
        trend = np.log(values) if domain.low == 0 else values
        known[name] = 1.0 if domain.low == 0 else 0.0
    else:
        return sample, {}
    residuals = backwards(forwards(y) - trend)
    return sample.of(residuals) if np.isfinite(residuals).all() else sample, slopes


def _trend(
    binding: Binding, rows: Rows, name: str, forwards: Callable[[Value], Value], part: Sample
) -> tuple[Floats, Floats] | None:
    """Weighted least squares of a function of the response on a parameter's formula: coordinates and residuals."""
    predictor = binding.arguments.predictors.get(key := PREDICTOR + name)
    if predictor is None or predictor.link or rows.count > 1 or part.weights is None:
        return None
    design, target = rows.designs[key].whole, forwards(part.y) - rows.columns.get(OFFSET + name, 0)
    gram = design.gram(part.weights[None], design)[0] + 1e-6 * part.count * np.eye(len(predictor.names))
    slopes = np.linalg.solve(gram, design.cross((part.weights * target)[None, None])[0, :, 0])
    return (slopes, target - design.times(slopes[None])[0]) if np.isfinite(slopes).all() else None


def _inside(binding: Binding, rows: Rows, y: Floats) -> Floats:
    """Moves values that stand for censored rows off the ends of the support."""
    for side, graph, closed in binding.graphs(rows).fixed_limits:
        end = numeric(graph, rows)
        room = side * (end - y)
        outside = (room < 0) if closed else (room <= 0)
        if outside.any():
            step = 0 if closed else 0.5 * room[room > 0].min(initial=1.0)
            y = np.where(outside & ~exempt_rows(binding, rows), end - side * step, y)
    return y


def _place_scalars(
    binding: Binding,
    space: ParameterSpace,
    rows: Rows,
    start: Start,
    chosen: Mapping[str, float],
    point: Floats,
    held: Value,
) -> None:
    own = {scalar: start[name] for name, scalar in binding.arguments.plain.items() if name in start}
    own.update(chosen)
    values = {name: value.value if isinstance(value, Held) else value for name, value in own.items()}
    for index, (axis, place) in enumerate(zip(space.axes, space.scalar_coordinates(values))):
        if isinstance(own.get(axis.name), Held) and not axis.joint:
            place, held[:, index] = np.clip(place, *axis.far), place == place
        elif (
            axis.name in chosen
            and space.linked[index]
            and np.ndim(place) == 0
            and _is_on_a_bound(place, own[axis.name])
        ):
            place, held[:, index] = axis.far[int(place > 0)], True
        elif not (abs(place) < inf if isinstance(place, float) else np.isfinite(place).all()):
            place = np.where(abs(place) < inf, place, np.nan)
        point[:, index] = place


def _is_on_a_bound(place: float, value: float) -> bool:
    """A probability of 0 has no coordinate at all if those before it have left nothing to share."""
    return abs(place) == inf or (place != place and value == 0)


def _place_predictors(
    binding: Binding,
    space: ParameterSpace,
    rows: Rows,
    start: Start,
    slopes: Mapping[str, Floats],
    chosen: Mapping[str, float],
    point: Floats,
    rng: np.random.Generator,
) -> None:
    for key, predictor, block in _blocks(binding, space):
        value = start.get(predictor.parameter, np.nan)
        level = predictor.place(np.float64(value.value if isinstance(value, Held) else value))
        if predictor.parameter in start:
            level = np.where(np.isfinite(level), level, 0)
        offset = rows.columns.get(OFFSET + predictor.parameter)
        trend = start.get(f"slopes of {predictor.parameter}", slopes.get(key))
        if offset is not None and trend is None:
            level = level - offset.mean()
        point[:, block] = np.reshape(level, (-1, 1)) * _constant_direction(predictor.basis, rows.designs[key]) + (
            0 if trend is None else trend
        )
        if (spread := start.get(f"spread of {predictor.parameter}")) is not None:
            point[:, block][:, 1:] += np.reshape(spread, (-1, 1)) * rng.normal(size=len(predictor.names) - 1)
        if not chosen.keys().isdisjoint(predictor.names):
            coefficients = np.nan_to_num(point[:, block]) @ predictor.basis.to_coefficients.T
            for index, name in enumerate(predictor.names):
                coefficients[:, index] = chosen.get(name, coefficients[:, index])
            point[:, block] = np.linalg.solve(predictor.basis.to_coefficients, coefficients.T).T


def _blocks(binding: Binding, space: ParameterSpace) -> Iterator[tuple[str, Predictor, slice]]:
    first = len(space.axes)
    for key, predictor in binding.arguments.predictors.items():
        yield key, predictor, slice(first, first := first + len(predictor.names))


def _constant_direction(basis: Basis, design: Design) -> Floats:
    """The coordinates that come closest to making a predictor 1 in every row."""
    if basis.names[:1] == ("Intercept",):
        return np.eye(1, len(basis.names))[0] / basis.to_coefficients[0, 0]
    return design.least_squares(np.ones((1, design.dense.shape[1])))[0]


def sides(space: ParameterSpace, jumps: Sequence[tuple[int, Expr]]) -> Floats:
    """-1 or 1 for each coordinate that is a lower or an upper end of a component, and 0 for the others."""
    found = np.zeros(space.size)
    for side, end in jumps:
        found[[k for k, axis in enumerate(space.axes) if SCALAR + axis.name in end.inputs and not axis.joint]] = side
    return found


def outwards(space: ParameterSpace, jumps: Sequence[tuple[int, Expr]]) -> Floats:
    """What to add to each coordinate so that such an end keeps the row that it lies on, however its link rounds."""
    return 1e-13 * space.linked * sides(space, jumps)


@np.errstate(all="ignore")
def complete_points(
    binding: Binding, space: ParameterSpace, rows: Rows, rng: np.random.Generator, points: Floats, cycles: int
) -> Floats:
    """The points with trial values in place of NaN, and the best values of a curve's linear parameters."""
    if binding.arguments.functions:
        points = _with_curves(
            binding, space, rows.take(spread_rows(len(rows), _CURVE_ROWS)), rng, points.copy(), cycles
        )
    unknown = np.isnan(points)
    return (
        np.where(unknown, _random_trials(binding, space, rows, rng, len(points)), points) if unknown.any() else points
    )


def _with_curves(
    binding: Binding, space: ParameterSpace, rows: Rows, rng: np.random.Generator, points: Floats, cycles: int
) -> Floats:
    arguments, count = binding.arguments, len(points)
    # A formula within a curve starts as a constant, offset and all.
    offsets = {PREDICTOR + name: rows.columns.get(OFFSET + name, np.zeros(1)).mean() for name in arguments.of_curves}
    curves = [arguments.graphs[name] for name in arguments.functions]
    curves = substitute(curves, {OFFSET + name: ZERO for name in arguments.of_curves})
    inputs = frozenset().union(*(curve.inputs for curve in curves))
    names = [axis.name for axis in space.axes if SCALAR + axis.name in inputs]
    keys = [key for key in arguments.order if key in inputs and key.startswith(SCALAR)]
    coordinates = dict(zip(space.inputs, points.T)) | space.known
    found = interpret([space.graph(symbol(key)) for key in keys], coordinates)
    values = {key: value + np.zeros(count) for key, value in zip(keys, found)}
    domains = {key: space.declared.scalars[key.removeprefix(SCALAR)] for key in keys}
    data = {key: value for key, value in {**rows.scalars, **rows.columns}.items() if key in inputs}
    data |= {key: values.pop(key)[0] for key in keys if key.removeprefix(SCALAR) not in names}  # these are fixed
    blocks = {
        key: (_constant_direction(own.basis, rows.designs[key]), block)
        for key, own, block in _blocks(binding, space)
        if key in inputs
    }
    for key, (direction, block) in blocks.items():
        values[key], domains[key] = points[:, block] @ direction / (direction @ direction) + offsets.get(key, 0), REAL
    if not values:
        return points
    trials = CurveTrials(values, domains, data, cycles, rng)
    for name, curve in sorted(zip(arguments.functions, curves), key=lambda pair: pair[0] != binding.family.main):
        trials.fill(curve, *_working_response(binding, rows, name))
    places = space.scalar_coordinates({key.removeprefix(SCALAR): value for key, value in (data | values).items()})
    for index, axis in enumerate(space.axes):
        if axis.name in names:
            points[:, index] = places[index]
    for key, (direction, block) in blocks.items():
        points[:, block] = (values[key] - offsets.get(key, 0))[:, None] * direction
    return points


def _working_response(binding: Binding, rows: Rows, name: str) -> tuple[float, Floats | None, bool]:
    """A parameter's typical size, each row's rough estimate of it if there is one, and whether it is a location."""
    family, y = binding.family, representative(rows)
    position = family.traits.position
    if position and position[0] == name and family.domains[name] == REAL:
        y = position[1](_inside(binding, rows, y))
        return float(abs(y).mean()) or 1.0, y, True
    if y.ndim > 1 or len(y) < 2:
        return 1.0, None, False
    # The family's own starts for the lower and the upper half of the rows show how the parameter goes with y.
    halves = rows.take(np.argsort(y), np.array([0, len(y) // 2, len(y)]))
    starts = family.starts(_sample(binding, halves, {}, {"rows": len(y) / 2})[0])
    start = starts[0].get(name, np.nan) if starts else np.nan
    low, high = np.broadcast_to(np.nan if isinstance(start, Held) else start, 2)
    if not np.isfinite(size := abs(low + high) / 2) or not size:
        return float(abs(y).mean()) or 1.0, y, False
    if position and position[0] != name:
        return size, None, False
    if y.min() < 0 or not y.any():
        return size, y, False
    if high < low:  # as a rate of decay does
        return high, high * y.mean() / (y + 0.3 * np.median(y[y > 0])), False
    y = y / np.maximum(numeric(binding.arguments.graphs["n"], rows), 1) if "n" in family.required else y
    return size, y * size / y.mean(), False


def _random_trials(binding: Binding, space: ParameterSpace, rows: Rows, rng: np.random.Generator, count: int) -> Floats:
    """Points whose coordinates are drawn from the sizes and places that the response and the columns suggest."""
    arguments, y = binding.arguments, representative(rows).ravel()
    columns = [values for name, values in rows.columns.items() if name.startswith((COLUMN, KNOWN))]
    with np.errstate(all="ignore"):
        y_places, y_sizes = _suggestions(y)
        logs = _suggestions(np.log(y[y > 0])) if np.any(y > 0) else ([], [])
        own_places, own_sizes = [*y_places, *logs[0][1:4]], [*y_sizes, *1 / np.array(y_sizes), *logs[1][:1]]
        own_sizes += [y_sizes[0] ** 2, y_sizes[0] ** -2, y_sizes[0] ** 2 / y_sizes[1], (y_sizes[1] / y_sizes[0]) ** 2]
        own_sizes += [1 / size for size in logs[1][:1]]
        other_places, other_sizes = list(y_places), [*y_sizes, 1 / y_sizes[1]]
        for places, sizes in map(_suggestions, columns[:12]):
            other_places += places
            other_sizes += [*sizes, *1 / np.array(sizes), y_sizes[0] / sizes[0], y_sizes[1] * sizes[1], 0.1 * sizes[0]]
        trials = np.empty((count, space.size))
        for index, axis in enumerate(space.axes):
            own = axis.name in arguments.plain.values() and not axis.joint and not binding.family.required
            places, sizes = (own_places, own_sizes) if own else (own_places + other_places, own_sizes + other_sizes * 2)
            trials[:, index] = _draw(axis.line(rows.scalars), places, sizes, rng, count)
        for key, predictor, block in _blocks(binding, space):
            more = predictor.parameter in arguments.of_curves
            levels = _draw(
                predictor.line, own_places + other_places * more, own_sizes + other_sizes * 2 * more, rng, count
            )
            offset = rows.columns.get(OFFSET + predictor.parameter, np.zeros(1)).mean()
            trials[:, block] = (levels - offset)[:, None] * _constant_direction(predictor.basis, rows.designs[key])
    return trials


def _suggestions(values: Floats) -> tuple[list[float], list[float]]:
    """Typical places among the values; and their spread, their size and their range."""
    ordered = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
    places = ordered[(np.array([0, 0.15, 0.5, 0.85, 1, 0.5, 0.35, 0.65]) * (len(ordered) - 1)).astype(int)].tolist()
    size = abs(ordered).mean() or 1.0
    spread = 0.5 * (places[3] - places[1]) or ordered.std() or size
    places[0], places[4] = places[0] - 0.1 * spread, places[4] + 0.1 * spread
    return places, list(np.array([spread, abs(places[2]) or size, places[4] - places[0]]))


def _draw(line: Value, places: list[float], sizes: list[float], rng: np.random.Generator, count: int) -> Floats:
    magnitudes = np.where(rng.random(count) < 0.4, 1.2, rng.choice(sizes, count)) * np.exp(rng.normal(0, 0.6, count))
    if line.has_low != line.has_high:
        drawn = np.log(magnitudes) * (1 if line.has_low else -1)
    elif line.has_low:
        drawn = rng.normal(0, 1.5, count)
    else:
        drawn = magnitudes * rng.choice([-1, -0.2, 0.2, 1, 1], count)
    bounded = line.has_low or line.has_high
    at_a_place = line.place(np.where(rng.random(count) < 0.3 * bounded, magnitudes, rng.choice(places, count)))
    usable = np.isfinite(at_a_place) & (rng.random(count) < (0.25 if line.has_low != line.has_high else 0.5))
    return np.where(usable, at_a_place, np.nan_to_num(drawn, posinf=0, neginf=0))
