"""Hidden Markov models: a mixture whose component follows a Markov chain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from thetahat.dependence.series import RowLikelihood, Series
from thetahat.engine.graph import symbol, where
from thetahat.families.description import Boundaries, Params, Start
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.mixture import Mixture, all_alike, as_formula, components_of
from thetahat.families.partitions import Partition
from thetahat.families.sample import Sample
from thetahat.families.specification import shown, symbols_of
from thetahat.families.vector import VectorFamily
from thetahat.families.vector_mixture import VectorMixture
from thetahat.spec.domains import PROBABILITY
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.joint_domains import Simplex
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value

MAX_STATES = 8


class HiddenMarkov(Series):
    """HiddenMarkov(family, k=): each row follows the family with the parameters of a hidden state.

    `transition[i,j]` is the probability of state j after state i. `initial` is "free" or "stationary". `sequence`
    names a column that says which of several separate series each row belongs to. `transition` is a formula for the
    log-odds of each move against staying, or a k x k list of formulas, known probabilities and None.
    """

    row_family: Mixture

    def __init__(
        self,
        families: Any,
        k: int | None = None,
        *,
        initial: str = "free",
        sequence: str | None = None,
        transition: Any = None,
    ) -> None:
        if initial not in ("free", "stationary"):
            raise ModelError(unknown("initial distribution", initial, ("free", "stationary")))
        if sequence is not None and not isinstance(sequence, str):
            raise ModelError("sequence must be the name of a column.")
        components = components_of(families, k, MAX_STATES)
        states = range(1, len(components) + 1)
        self._transitions = [[f"transition[{i},{j}]" for j in states] for i in states]
        self._initial = [f"initial[{i}]" for i in states] if initial == "free" else []
        self.traits = self.traits._replace(columns=() if sequence is None else (sequence,))
        vectors = any(isinstance(each, VectorFamily) for each in components)
        self._adopt((VectorMixture if vectors else Mixture)(components))
        if transition is not None:
            self._give((), self._given_transitions(transition))

    def _given_transitions(self, transition: Any) -> dict[str, Any]:
        if isinstance(transition, (str, Linear)):
            return dict.fromkeys(self._moves, as_formula("transition", transition))
        entries, count = np.array(transition, object), len(self._transitions)
        if entries.shape != (count, count):
            raise ModelError(f"transition must be a formula, or {count} lists of {count} entries.")
        return dict(zip((name for line in self._transitions for name in line), entries.flat))

    @property
    def _moves(self) -> list[str]:
        return [name for i, line in enumerate(self._transitions) for name in line if name != line[i]]

    @property
    def varies(self) -> bool:
        """Whether the transitions depend on columns."""
        return any(isinstance(self.given.get(name), Linear) for line in self._transitions for name in line)

    def _adopt(self, emissions: Mixture) -> None:
        self.row_family, self.given = emissions, dict(emissions.given)
        chain = [*(name for line in self._transitions for name in line), *self._initial]
        emitted = {name: domain for name, domain in emissions.domains.items() if name not in emissions.weight_names}
        self.domains, self.required = emitted | dict.fromkeys(chain, PROBABILITY), emissions.required
        simplexes = (Simplex(tuple(names)) for names in (*self._transitions, self._initial) if names)
        self.joint_domains = (*simplexes, *emissions.joint_domains[1:])  # the first is that of the mixture's weights
        self.traits = emissions.traits._replace(
            limits={**emissions.traits.limits, **dict.fromkeys(chain, (0, 1))},
            dependence=self.traits.dependence,
            columns=self.traits.columns,
        )

    def _changed(self, emissions: Mixture) -> Self:
        other = self.with_given({})
        other._adopt(emissions)
        other.given |= {name: own for name, own in self.given.items() if name.startswith(("transition[", "initial["))}
        return other

    def for_vectors(self) -> Self:
        return self._changed(self.row_family.with_given(self.given).for_vectors())

    def traced(self) -> Self:
        if self.varies and not self._initial:
            raise ModelError("A chain whose transitions vary has no stationary distribution. Use initial='free'.")
        return self._changed(self.row_family.with_given(self.given).traced())

    def with_levels(self, levels: Sequence[Any], ordered: bool) -> Self:
        return self._changed(self.row_family.with_levels(levels, ordered))

    def resolved(self, labels: Sequence[str]) -> Self:
        assert isinstance(self.row_family, VectorMixture)
        return self._changed(self.row_family.resolved(labels))

    @property
    def labelled(self) -> Labelled | None:
        return self.row_family.labelled

    def with_formula(self, formula: Linear) -> Self:
        return self._changed(self.row_family.with_formula(formula))

    @property
    def structure(self) -> object:
        return type(self), self.row_family.structure, bool(self._initial), self.traits.columns

    def __repr__(self) -> str:
        options = [", initial='stationary'"] * (not self._initial) + [
            f", sequence={name!r}" for name in self.traits.columns
        ]
        lines = [
            ["None" if name not in self.given else shown(self.given[name]) for name in line]
            for line in self._transitions
        ]
        if any(entry != "None" for line in lines for entry in line):
            whole = "[[" + "], [".join(map(", ".join, lines)) + "]]"
            options.append(f", transition={lines[0][1] if self._exchangeable else whole}")
        return f"HiddenMarkov({self.row_family.arguments_shown()}{''.join(options)})"

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        """The ends of a density with a non-smooth peak, such as a triangle, are no jumps: climbs find those sooner."""
        return self.row_family.boundaries(y, p, jumping=lambda own: not own.nonsmooth)

    def transitions(self, p: Mapping[str, Value]) -> list[list[Value]]:
        return [[p[name] for name in line] for line in self._transitions]

    def initial(self, p: Params) -> Sequence[Value]:
        return [p[name] for name in self._initial] or self._long_run(p)

    def stationary(self, p: Params) -> Params:
        return self._with_weights(self._long_run(p), p)

    def _long_run(self, p: Params) -> list[Value]:
        # Grassmann, Taksar and Heyman's elimination, which never subtracts.
        chain = self.transitions(p)
        for last in range(len(chain) - 1, 0, -1):
            for i in range(last):
                chain[i][last] = chain[i][last] / sum(chain[last][:last])
                chain[i][:last] = [own + chain[i][last] * onward for own, onward in zip(chain[i], chain[last][:last])]
        shares: list[Value] = [1]
        for j in range(1, len(chain)):
            shares.append(sum(share * line[j] for share, line in zip(shares, chain)))
        return [share / sum(shares) for share in shares]

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        if self.traits.columns:
            state = [where(symbol("first"), start, own) for start, own in zip(self.initial(p), state)]
        return self._with_weights(state, p)

    def _with_weights(self, state: Sequence[Value], p: Params) -> Params:
        weights = dict(zip(self.row_family.weight_names, state))
        return Params({name: weights[name] if name in weights else p[name] for name in symbols_of(self.row_family)})

    def emissions(self, p: Params, loglik_under: RowLikelihood) -> list[Value]:
        """The row's log-likelihood in each state."""
        return [loglik_under(each, own) for each, own in self.row_family.parts(p)]

    def filtered(self, state: Sequence[Value], p: Params, loglik_under: RowLikelihood) -> tuple[Value, list[Value]]:
        """The row's log-likelihood, and the probability of each state given the rows up to it."""
        before = self.conditional(state, p)
        term, after = self.row_family.shares_given(before, self.emissions(p, loglik_under))
        return term, [
            where(symbol("observed"), own, before[name]) for own, name in zip(after, self.row_family.weight_names)
        ]

    def term(self, state: Sequence[Value], y: Value, p: Params, loglik_under: RowLikelihood) -> Value:
        return self.filtered(state, p, loglik_under)[0]

    def advance(self, state: Sequence[Value], y: Value, p: Params, loglik_under: RowLikelihood) -> Sequence[Value]:
        return self.after(self.filtered(state, p, loglik_under)[1], p)

    def after(self, now: Sequence[Value], p: Params) -> list[Value]:
        """The probability of each state one step later."""
        return [sum(share * onward for share, onward in zip(now, into)) for into in zip(*self.transitions(p))]

    def picked(self, state: Sequence[Value], p: Params, level: Value) -> tuple[Params, list[Value]]:
        """The row's distribution once a uniform `level` has picked its hidden state, and the chain's next step."""
        parameters, names = self.conditional(state, p), self.row_family.weight_names
        passed = [1, *(1.0 * (level >= total) for total in accumulate(parameters[name] for name in names[:-1])), 0]
        sure = [before - after for before, after in pairwise(passed)]
        return Params(parameters | dict(zip(names, sure))), self.after(sure, p)

    def conventional(
        self, values: Mapping[str, float], typical: Params, plain: Mapping[str, str]
    ) -> dict[str, float] | None:
        return self.row_family.conventional(values, typical, plain) if self._exchangeable else None

    @property
    def _exchangeable(self) -> bool:
        """Whether what was given about the chain is the same for every state."""
        others = [*(line[i] for i, line in enumerate(self._transitions)), *self._initial]
        return self.given.keys().isdisjoint(others) and all_alike([self.given.get(name) for name in self._moves])

    def kinds(self) -> Sequence[object]:
        """Equal for states that can change places."""
        return self.row_family.kinds() if self._exchangeable else range(len(self._transitions))

    def starts(self, sample: Sample) -> list[Start]:
        """The chain moves as it does in each partition of the rows or, after a random one, more seldom."""
        count, found = len(self._transitions), list[Start]()
        partitioned: Sequence[tuple[Start, Partition | None]] = self.row_family.partitioned(sample, self.kinds())
        for start, partition in partitioned or [({}, None)]:
            chain = np.full((count, count), 1 / count)
            if partition:
                shares = partition.shares[:, sample.known["in time"]]
                chain = chain + shares[:, :-1] @ shares[:, 1:].T
            chain /= chain.sum(axis=1, keepdims=True)
            if not partition or (partition.random and len(found) % 2):
                chain = 0.3 * chain + 0.7 * np.eye(count)
            steps = {name: value for names, line in zip(self._transitions, chain) for name, value in zip(names, line)}
            found.append(start | steps | dict.fromkeys(self._initial, 1 / count))
        return found
