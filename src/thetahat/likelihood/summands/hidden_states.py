"""Which state a hidden Markov model was in: the probability of each given all the data, and the likeliest path."""

from functools import reduce

import numpy as np

from thetahat.dependence.hidden_markov import HiddenMarkov
from thetahat.engine.elementary import log, maximum
from thetahat.engine.graph import lift, symbol, where
from thetahat.engine.recurrence import Steps, state
from thetahat.likelihood.summands.sequential import Sequential
from thetahat.spec.types import Floats, Ints


def _reversed_run(
    model: Sequential, steps: Steps, outputs: list[object], point: Floats, columns: dict[str, Floats]
) -> Floats:
    """Runs from the last step to the first. The input "last" marks the end of each sequence."""
    assert model.timeline is not None
    columns = columns | {"last": np.append(model.timeline.first[1:], True), "observed": model.timeline.observed}
    backwards = {name: np.ascontiguousarray(values[::-1], float) for name, values in columns.items()}
    return model.by_row(model.run(outputs, point[None], steps=steps, columns=backwards)[:, 0, ::-1])


def _smoothed(model: Sequential, point: Floats) -> Floats:
    """States x rows."""
    family, p = model.family, model.binding.params()
    assert isinstance(family, HiddenMarkov)
    chain = family.transitions(p)
    columns = {f"filtered {i}": values for i, values in enumerate(model.run(model.filtered(), point[None])[:, 0])}
    later, now = state(len(chain)), list(map(symbol, columns))
    foreseen = [sum(share * onward for share, onward in zip(now, into)) for into in zip(*chain)]
    ratios = [where(expected > 0, actual / expected, 0) for actual, expected in zip(later, foreseen)]
    shares = [
        where(symbol("last"), own, own * sum(onward * ratio for onward, ratio in zip(line, ratios)))
        for own, line in zip(now, chain)
    ]
    return _reversed_run(model, Steps((lift(0),) * len(chain), tuple(shares)), shares, point, columns)


def _likeliest_path(model: Sequential, point: Floats) -> Ints:
    """Viterbi's path: each row's state, from 1."""
    family, p = model.family, model.binding.params()
    assert isinstance(family, HiddenMarkov)
    chain = [[log(onward) for onward in line] for line in family.transitions(p)]
    before = state(len(chain))
    arriving = [reduce(maximum, [own + onward for own, onward in zip(before, into)]) for into in zip(*chain)]
    heights = [
        where(symbol("first"), log(start), best) + where(symbol("observed"), emission, 0)
        for start, best, emission in zip(family.initial(p), arriving, family.emissions(p, model.judge))
    ]
    heights = [height - reduce(maximum, heights) for height in heights]
    found = model.run(heights, point[None], steps=Steps((lift(0),) * len(chain), tuple(heights)))[:, 0]
    columns, (following,) = {f"height {i}": values for i, values in enumerate(found)}, state(1)
    totals = [
        symbol(name) + where(symbol("last"), 0, sum(where(following == j, onward, 0) for j, onward in enumerate(line)))
        for name, line in zip(columns, chain)
    ]
    best, top = lift(0), totals[0]
    for i, total in enumerate(totals[1:], 1):
        best, top = where(total > top, i, best), maximum(top, total)
    return _reversed_run(model, Steps((lift(0),), (best,)), [best], point, columns)[0].astype(np.int64) + 1


class HiddenStates(Sequential):
    """The likelihood of a hidden Markov model."""

    memberships = _smoothed
    states = _likeliest_path
