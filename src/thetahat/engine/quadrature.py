"""Adaptive integrals, sums and roots inside a kernel, row by row, and differentiable like anything else.

Each takes a function `f(x, *args)` of traced values that reaches everything else through `args`.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, reduce
from itertools import product
from math import inf, nan

import numpy as np

from thetahat.engine.derivative import slope
from thetahat.engine.elementary import clip, exp, floor, log, logaddexp, sqrt
from thetahat.engine.graph import hold, where
from thetahat.engine.routine import Loop, enclose
from thetahat.spec.types import Floats, Value

Function = Callable[..., Value]
Step = tuple[list[Value], Value]

_NODES = 16
_TOLERANCE = 1e-8  # on the highest Legendre terms; a smooth panel's error is about its square
_NEGLIGIBLE = 1e-17
_MAX_PANELS = 600
_MAX_TERMS = 4096


@cache
def _rule() -> tuple[Floats, Floats, Floats]:
    """Nodes and weights on (0, 1), and the weights that give the two highest Legendre terms.

    The nodes are Lobatto's. They include both ends, so a jump cannot hide between two panels.
    """
    legendre = np.polynomial.legendre
    nodes = np.concatenate([[-1], legendre.Legendre.basis(_NODES - 1).deriv().roots().real, [1]])
    to_terms = np.linalg.inv(legendre.legvander(nodes, _NODES - 1))
    return (nodes + 1) / 2, to_terms[0], to_terms[-2:]


@cache
def gauss_rule(count: int) -> list[tuple[float, float]]:
    """Nodes and weights on (0, 1), for an integrand that is known to be smooth and needs no adapting."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist()))


@lru_cache(maxsize=32)
def hermite_rule(nodes: int, dimension: int) -> tuple[Floats, Floats]:
    """Nodes, and the logarithms of their weights for an integrand that includes the normal density's exponential."""
    places, weights = np.polynomial.hermite_e.hermegauss(nodes)
    index = np.array(list(product(range(nodes), repeat=dimension)))
    return places[index], (np.log(weights / weights.sum()) + 0.5 * places**2)[index].sum(1)


def _defined(value: Value) -> Value:
    return where(value > -inf, value, -inf)


def _larger(a: Value, b: Value) -> Value:
    return where(a > b, a, b)


def _share(log_value: Value, reference: Value) -> Value:
    return where(log_value - reference > -700, exp(log_value - reference), 0)


def log_integral(
    f: Function, start: Value, stop: Value, args: Sequence[Value], *, core: float = 0.0, needed: Value = True
) -> Value:
    """The logarithm of the integral of exp(f) between start and stop, in either order.

    Panels march from `start`, which should be where f is highest, and end early once they add nothing. They are
    kept short where |x| < core, so that a second peak there is not stepped over. `stop` has no derivative.
    """
    integrand = enclose(f, 1 + len(args))
    nodes, weights, highest = _rule()

    def body(start: Value, stop: Value, *args: Value) -> Loop:
        sign, span = where(stop > start, 1, -1), hold(abs(stop - start))
        steep = slope(integrand(start, *args), start.data)
        natural = 1 / (abs(steep) + sqrt(abs(slope(steep, start.data))))
        first = hold(where(natural > 0, clip(2 * natural, 1e-14 * abs(start), 1 + abs(start)), 1e-3 * (1 + abs(start))))

        def step(total: Value, reference: Value, done: Value, width: Value, quiet: Value, count: Value) -> Step:
            here = hold(start + sign * done)
            if core:
                width = clip(width, 0, where(sign * here > core, inf, _larger(abs(here) - core, core / 8)))
            width = clip(width, 0, span - done)
            values = [_defined(integrand(start + sign * (done + width * node), *args)) for node in nodes]
            top = hold(reduce(_larger, values, reference))
            heights = [_share(value, top) for value in values]
            panel = width * sum(weight * height for weight, height in zip(weights, heights))
            error = hold(width * sum(abs(sum(w * height for w, height in zip(row, heights))) for row in highest))
            grown = total * _share(reference, top) + panel
            allowed = _TOLERANCE * hold(grown)
            accept = (error <= allowed) | (width <= 1e-13 * abs(here))
            silent = hold(panel) <= _NEGLIGIBLE * hold(grown)
            past_core = sign * here >= core if core else True
            quiet = where(accept, where(silent & past_core, quiet + 1, 0), quiet)
            done = where(accept, done + width, done)
            width *= where(accept, where(error <= 1e-3 * allowed, where(silent, 3, 2), 1.2), 0.35)
            state = [where(accept, grown, total), where(accept, top, reference), done, width, quiet, count + 1]
            return state, (done < span) & (quiet < 4) & (count < _MAX_PANELS)

        def result(total: Value, reference: Value, done: Value, width: Value, quiet: Value, count: Value) -> Value:
            return where(count > _MAX_PANELS, nan, where(total > 0, reference + log(total), -inf))

        return Loop([0, -1e300, 0, first, 0, 0], step, result)

    return enclose(body, 2 + len(args), guarded=True)(needed, start, hold(stop), *args)


def log_sum(f: Function, first: Value, last: Value, sign: Value, args: Sequence[Value]) -> Value:
    """The logarithm of the sum of exp(f) over first, first + sign, ..., last. The terms should fall from `first`."""
    term = enclose(f, 1 + len(args))

    def partial(first: Value, count: Value, sign: Value, *args: Value) -> Loop:
        def step(total: Value, index: Value, quiet: Value) -> Step:
            value = _defined(term(first + sign * index, *args))
            quiet = where(hold(value - total) < -42, quiet + 1, 0)
            # A short range is summed whole, in case the terms rise again.
            return [logaddexp(total, value), index + 1, quiet], (index + 1 < count) & ((quiet < 16) | (count <= 256))

        return Loop([-inf, 0, 0], step, lambda total, *_: total)

    count = hold(sign * (last - first) + 1)
    head = enclose(partial, 3 + len(args))(hold(first), clip(count, 0, _MAX_TERMS), sign, *args)
    # A tail that long is smooth, so the rest is an integral, taken over the logarithm of the distance.
    edge = hold(first + sign * (_MAX_TERMS - 0.5))
    long = (count > _MAX_TERMS) & (hold(term(edge + 0.5 * sign, *args) - head) > -60)
    rest = log_integral(
        lambda v, origin, sign, *args: term(origin + sign * exp(v), *args) + v,
        log(_MAX_TERMS - 0.5),
        clip(log(count - 0.5), 0, 300),
        [hold(first), sign, *args],
        needed=long,
    )
    return where(count < 1, -inf, logaddexp(head, where(long, rest, -inf)))


def summit(f: Function, guesses: Sequence[Value], args: Sequence[Value], *, whole: bool = False) -> Value:
    """A point near a local maximum of f, uphill from the best guess. It has no derivative."""
    height = enclose(lambda x, *args: _defined(f(x, *args)), 1 + len(args))

    def body(start: Value, *args: Value) -> Loop:
        def step(x: Value, value: Value, stride: Value, count: Value) -> Step:
            above, below = height(x + stride, *args), height(x - stride, *args)
            best = _larger(above, below)
            better, lost = best > value, best == -inf
            level = (value - above < 0.3) & (value - below < 0.3)
            shorter = floor(0.3 * stride + 0.7) if whole else 0.3 * stride
            moved = where(better, where(above > below, x + stride, x - stride), x)
            following = where(better, 2 * stride, where(lost & (value == -inf), 2 * stride, shorter))
            finished = ~better & (value > -inf) & ((stride == 1) if whole else level | (stride < 1e-15 * abs(x)))
            return [moved, _larger(best, value), following, count + 1], ~finished & (count < 400)

        return Loop([start, height(start, *args), 1, 0], step, lambda x, *_: x)

    args = [hold(arg) for arg in args]
    start, value = hold(guesses[0]), height(hold(guesses[0]), *args)
    for guess in map(hold, guesses[1:]):
        other = height(guess, *args)
        start, value = where(other > value, guess, start), _larger(other, value)
    return hold(enclose(body, 1 + len(args))(start, *args))


def rising_root(f: Function, start: Value, args: Sequence[Value]) -> Value:
    """Where an increasing f crosses zero, by Newton steps kept inside a bracket."""
    function = enclose(f, 1 + len(args))

    def newton(x: Value, *args: Value) -> Value:
        return function(x, *args) / function.partial((0,), [x, *args])

    def body(start: Value, *args: Value) -> Loop:
        def step(x: Value, low: Value, high: Value, reach: Value, count: Value) -> Step:
            value, proposal = function(x, *args), x - newton(x, *args)
            low, high = where(value < 0, x, low), where(value < 0, high, x)
            bracketed = high - low < inf
            trusted = (
                (proposal >= low) & (proposal <= high) & where(bracketed, count % 8 < 7, abs(proposal - x) <= reach)
            )
            fallback = where(bracketed, 0.5 * (low + high), where(value < 0, x + reach, x - reach))
            moved = where(trusted, proposal, fallback)
            finished = (trusted & (abs(value) < 1e-8)) | (moved == x) | (value != value)
            return [moved, low, high, 4 * reach, count + 1], ~finished & (count < 600)

        return Loop([start, -inf, inf, 1, 0], step, lambda x, *_: x)

    root = hold(enclose(body, 1 + len(args))(hold(start), *map(hold, args)))
    # Two more steps with the slope fixed change nothing, but give the root its first and second derivatives.
    steepness = hold(function.partial((0,), [root, *map(hold, args)]))
    moved = root
    for _ in range(2):
        moved -= function(moved, *args) / steepness
    return where(abs(moved - root) < 1e-6 * (1 + abs(root)), moved, root)


def first_whole(reached: Function, start: Value, args: Sequence[Value]) -> Value:
    """The smallest whole number at which `reached` holds, given that it holds from there on."""
    test = enclose(reached, 1 + len(args))

    def body(start: Value, *args: Value) -> Loop:
        def step(x: Value, low: Value, high: Value, reach: Value) -> Step:
            passed = test(x, *args)
            low, high = where(passed, low, x), where(passed, x, high)
            moved = where(high - low < inf, floor(0.5 * (low + high)), where(passed, x - reach, x + reach))
            return [moved, low, high, 2 * reach], (moved > low) & (moved < high)

        return Loop([start, -inf, inf, 1], step, lambda x, low, high, reach: high)

    return hold(enclose(body, 1 + len(args))(hold(floor(start)), *map(hold, args)))
