"""Mixtures and hidden Markov models whose components differ in kind, or stop short."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th

MIXTURES = {
    "block below bell": [(th.Uniform(), stats.uniform(0, 1)), (th.Normal(), stats.norm(5, 1))],
    "block below tail": [(th.Uniform(), stats.uniform(8.5, 1)), (th.Pareto(), stats.pareto(24, scale=11.5))],
    "bell above edge": [(th.Normal(), stats.norm(9.5, 0.7)), (th.Shifted(th.Exponential()), stats.expon(5.5, 1))],
    "sharp among round": [
        (th.Normal(), stats.norm(6.5, 1.4)),
        (th.Normal(), stats.norm(9.5, 0.35)),
        (th.Laplace(), stats.laplace(12.5, 0.25)),
    ],
}


def drawn(parts, labels, rng):
    return np.choose(labels, [truth.rvs(len(labels), random_state=rng) for _, truth in parts])


@pytest.mark.parametrize("rows", [300, 10_000])
@pytest.mark.parametrize("name", MIXTURES)
def test_each_component_finds_its_own_rows(name, rows):
    parts, rng = MIXTURES[name], np.random.default_rng(1)
    y = drawn(parts, rng.integers(len(parts), size=rows), rng)
    at_truth = np.log(np.mean([truth.pdf(y) for _, truth in parts], axis=0)).sum()
    assert th.fit(th.Mixture([family for family, _ in parts]), y).loglik >= at_truth


@pytest.mark.parametrize("seed", range(3))
def test_an_end_beside_empty_space_lies_on_a_row_of_large_data(seed):
    rng = np.random.default_rng(seed)
    block = rng.random(50_000)
    fit = th.fit(th.Mixture([th.Uniform(), th.Normal()]), np.append(block, rng.normal(9, 1, 50_000)))
    assert [fit.params["low[1]"], fit.params["high[1]"]] == [block.min(), block.max()]


@pytest.mark.parametrize("seed", range(8))
def test_an_end_on_a_log_scale_keeps_the_row_that_it_lies_on(seed):
    rng = np.random.default_rng(seed)
    tail = stats.pareto(6, scale=100).rvs(60, random_state=rng)
    fit = th.fit(th.Mixture([th.Normal(), th.Pareto()]), np.append(rng.normal(60, 3, 60), tail))
    assert tail.min() * (1 - 1e-11) < fit.params["scale[2]"] <= tail.min()


def test_hidden_states_with_blocks_apart_are_counted_outright():
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(200) < 0.15) % 2
    y = 3 * states + rng.random(200)
    moves = np.histogram2d(states[:-1], states[1:], 2)[0]
    blocks = [y[states == state] for state in (0, 1)]
    chain = (moves * np.log(moves / moves.sum(1, keepdims=True))).sum()
    fit = th.fit(th.HiddenMarkov(th.Uniform(), k=2), y)
    assert fit.loglik == pytest.approx(chain - sum(len(block) * np.log(np.ptp(block)) for block in blocks), abs=1e-6)
    assert [fit.params["high[1]"], fit.params["low[2]"]] == [blocks[0].max(), blocks[1].min()]
    leaving = moves[0, 1] / moves[0].sum()
    assert fit.se["transition[1,2]"] == pytest.approx(np.sqrt(leaving * (1 - leaving) / moves[0].sum()), rel=0.02)


@pytest.mark.parametrize("name", ["block below bell", "block below tail", "bell above edge"])
def test_hidden_states_may_stop_short(name):
    parts, rng = MIXTURES[name], np.random.default_rng(2)
    y = drawn(parts, np.cumsum(rng.random(200) < 0.1) % 2, rng)
    belief, at_truth = np.array([0.5, 0.5]), 0
    for densities in np.transpose([truth.pdf(y) for _, truth in parts]):
        at_truth += np.log(belief @ densities)
        belief = belief * densities / (belief @ densities) @ [[0.9, 0.1], [0.1, 0.9]]
    assert th.fit(th.HiddenMarkov([family for family, _ in parts]), y).loglik >= at_truth
