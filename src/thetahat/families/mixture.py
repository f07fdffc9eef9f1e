"""Finite mixtures of any families."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import inf
from numbers import Integral
from typing import Any, Self

import numpy as np

from thetahat.engine.elementary import exp, log, maximum, minimum
from thetahat.engine.graph import hold, lift, symbol, where
from thetahat.engine.incomplete import both_tails
from thetahat.families.continuous.multivariate_normal import MultivariateNormal, NormalMixture
from thetahat.families.custom import Custom
from thetahat.families.description import Boundaries, Pair, Params, Start, Traits
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import Family, as_family, formula_at
from thetahat.families.function import Traced
from thetahat.families.mixture_starts import Components
from thetahat.families.partitions import Partition
from thetahat.families.sample import Sample
from thetahat.families.specification import shown
from thetahat.families.vector import VectorFamily
from thetahat.families.whole_line import log_density_anywhere, log_tails_anywhere
from thetahat.spec.domains import POSITIVE, PROBABILITY
from thetahat.spec.errors import ModelError
from thetahat.spec.joint_domains import Simplex
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value


def components_of(families: Any, k: Any, most: int) -> list[Family]:
    listed = isinstance(families, (list, tuple))
    count = len(families) if listed and k is None else k
    if not isinstance(count, Integral) or not 2 <= int(count) <= most or (listed and count != len(families)):
        raise ModelError(f"Give one family with k=, or a list of families: from 2 to {most} in all, not {count!r}.")
    return [as_family(each) for each in families] if listed else [as_family(families)] * int(count)


def as_formula(name: str, given: str | Linear) -> Linear:
    if isinstance(given, str) and "~" not in given:
        raise ModelError(f"A formula for {name} begins with ~, as in '~ {given}'.")
    return Linear(given) if isinstance(given, str) else given


def all_alike(given: Sequence[Any]) -> bool:
    """Whether probabilities can change places: none is given, or all have one formula with only fixed coefficients."""
    if isinstance(first := given[0], Linear) and not re.search(r"\||\bs\(", first.formula):
        return all(isinstance(each, Linear) and each == first for each in given)
    return all(each is None for each in given)


def _weighted_log_sum(weights: Sequence[Value], logs: Sequence[Value]) -> tuple[Value, list[Value]]:
    """The logarithm of the sum of weight * exp(log), and each term's share of it."""
    top = hold(reduce(maximum, [where(weight > 0, own, -inf) for weight, own in zip(weights, logs)]))
    terms = [weight * where(abs(own - top) < 700, exp(own - top), 0) for weight, own in zip(weights, logs)]
    return where(top == -inf, -inf, top + log(sum(terms))), [term / sum(terms) for term in terms]


class Mixture(Family, register=False):
    """Mixture(family, k=) or Mixture([f, g]): each row comes from one component, with probability `weight[j]`.

    Like components are numbered by increasing mean. With `extended=True` the number of rows is a Poisson count too,
    and each component has a `yield[j]` in place of a weight. `yields` implies that, and gives each as a number, a
    `th.Param` or a function of parameters. `weight` is a list of numbers, or a formula for each component's log-odds
    against the first.
    """

    most_components = 20
    _SPIKE = "a single value"
    _NUMBER = r"\[(\d+(?:,\d+)?)\](?=$|\.)"  # finds a component's or a state's number in a parameter's name

    def __new__(cls, families: Any = None, k: Any = None, **options: Any) -> Any:
        if families is None or not any(
            isinstance(each, VectorFamily) for each in components_of(families, k, cls.most_components)
        ):
            return super().__new__(cls)
        from thetahat.families.vector_mixture import VectorMixture

        components = components_of(families, k, cls.most_components)
        plain = all(type(each) is MultivariateNormal and not each.given for each in components)
        if cls is Mixture and plain and all(value is None or value is False for value in options.values()):
            return NormalMixture(len(components), partial(VectorMixture, components))
        return super().__new__(VectorMixture)

    def __init__(
        self, families: Any, k: int | None = None, *, extended: bool = False, weight: Any = None, yields: Any = None
    ) -> None:
        extended = extended or yields is not None
        self.components, self.extended = components_of(families, k, self.most_components), extended
        if any(isinstance(each, (Mixture, NormalMixture)) for each in self.components):
            raise ModelError("Each component must be a family of independent rows, and not itself a mixture.")
        if len({(each.traits.discrete, each.traits.mass_at_zero) for each in self.components}) > 1:
            raise ModelError("Probabilities and densities cannot be mixed. For extra zeros use th.ZeroInflated.")
        self.weight_names = [f"{'yield' if extended else 'weight'}[{j}]" for j in range(1, len(self.components) + 1)]
        self._describe()
        self.given = {
            self.name_in(name, j): value for j, each in self._numbered() for name, value in each.given.items()
        }
        if yields is not None:
            if (
                weight is not None
                or not isinstance(yields, (list, tuple, np.ndarray))
                or len(yields) != len(self.components)
            ):
                raise ModelError(f"yields must be a list of {len(self.components)} entries, and replaces weight.")
            self._give((), dict(zip(self.weight_names, yields)))
        elif isinstance(weight, (str, Linear)) and not extended:
            self._give((), dict.fromkeys(self.weight_names[1:], as_formula("weight", weight)))
        elif weight is not None:
            numbers = np.shape(weight) == (len(self.components),) and np.asarray(weight).dtype.kind in "iuf"
            if not (numbers and (extended or np.isclose(np.sum(weight), 1))):
                raise ModelError(f"weight must be {len(self.components)} probabilities that add up to 1, or a formula.")
            self._give((), dict(zip(self.weight_names, weight)))

    @staticmethod
    def name_in(name: str, j: int) -> str:
        """What the mixture calls a parameter of its component j."""
        return f"{name}[{j}]"

    def _numbered(self) -> Iterator[tuple[int, Family]]:
        return enumerate(self.components, 1)

    def _describe(self) -> None:
        weights = dict.fromkeys(self.weight_names, POSITIVE if self.extended else PROBABILITY)
        self.domains = weights | {
            self.name_in(name, j): domain for j, each in self._numbered() for name, domain in each.domains.items()
        }
        self.required = tuple(self.name_in(name, j) for j, each in self._numbered() for name in each.required)
        self.joint_domains = (Simplex(tuple(self.weight_names)),) * (not self.extended) + tuple(
            domain.renamed(partial(self.name_in, j=j)) for j, each in self._numbered() for domain in each.joint_domains
        )
        limits = {
            self.name_in(name, j): ends for j, each in self._numbered() for name, ends in each.traits.limits.items()
        }
        own = [each.traits for each in self.components]
        self.traits = Traits(
            discrete=own[0].discrete,
            closed=any(traits.closed for traits in own),
            mass_at_zero=own[0].mass_at_zero,
            periodic=all(traits.periodic for traits in own),
            complete=all(traits.complete for traits in own),
            drawable=all(traits.drawable for traits in own),
            limits=limits | dict.fromkeys(self.weight_names, (0,) if self.extended else (0, 1)),
            counts=tuple(self.name_in(name, j) for j, each in self._numbered() for name in each.traits.counts),
            yields=tuple(self.weight_names) * self.extended,
            multimodal=True,
            symmetric=True,
            has_components=True,
            often_on_boundary=True,
            unbounded="" if own[0].discrete else f"as a component shrinks onto {self._SPIKE}",
        )

    def _component(self, j: int) -> Family:
        each = self.components[j - 1]
        return each.with_given(
            {
                name: self.given[self.name_in(name, j)]
                for name in (*each.domains, *each.required)
                if self.name_in(name, j) in self.given
            }
        )

    def _given_components(self) -> list[Any]:
        return [self._component(j) for j, _ in self._numbered()]

    def traced(self) -> Self:
        other = self.with_given(self.given)
        other.components = [each.traced() for each in self._given_components()]
        other._describe()
        for name in self.given.keys() & self.weight_names:
            own = other.given[name] = Traced.of(own) if callable(own := self.given[name]) else own
            by_row = (
                (own.columns or own.arrays)
                if isinstance(own, Traced)
                else isinstance(own, (str, Linear)) or np.ndim(own)
            )
            if self.extended and by_row:
                raise ModelError(
                    f"{name} is one number for all the rows, so it cannot depend on columns. Give a number, a th.Param "
                    "or a function such as `lambda *, strength: 60 * strength`."
                )
        for j, each in other._numbered():
            for name, value in each.given.items():
                fresh = isinstance(value, Traced) and not isinstance(self.given.get(self.name_in(name, j)), Traced)
                other.given[self.name_in(name, j)] = _numbered_function(value, j, self.name_in) if fresh else value
        return other

    def for_vectors(self) -> Mixture:
        """The mixture for a response with several values in each row."""
        from thetahat.families.vector_mixture import VectorMixture

        components = [each.for_vectors() if isinstance(each, Custom) else each for each in self._given_components()]
        if isinstance(self, VectorMixture) or not all(isinstance(each, VectorFamily) for each in components):
            return self
        other = VectorMixture(components, extended=self.extended)
        other.given |= {name: self.given[name] for name in self.weight_names if name in self.given}
        return other

    def with_formula(self, formula: Linear) -> Self:
        changed = {
            self.name_in(name, j): value
            for j, _ in self._numbered()
            for name, value in self._component(j).with_formula(formula).given.items()
        }
        return self.with_given(self.given | changed)

    @property
    def structure(self) -> object:
        return type(self), self.extended, tuple(each.structure for each in self.components)

    def arguments_shown(self) -> str:
        own = [repr(self._component(j)) for j, _ in self._numbered()]
        return f"{own[0]}, k={len(own)}" if len(set(own)) == 1 else f"[{', '.join(own)}]"

    def __repr__(self) -> str:
        given, options = [self.given.get(name) for name in self.weight_names], ", extended=True" * self.extended
        if self.extended and any(each is not None for each in given):
            options = f", yields=[{', '.join('None' if each is None else shown(each) for each in given)}]"
        elif isinstance(given[-1], Linear):
            options = f", weight={shown(given[-1])}"
        return f"Mixture({self.arguments_shown()}{options})"

    def with_levels(self, levels: Sequence[Any], ordered: bool) -> Self:
        """The mixture of labelled families for a response with these levels."""
        return self._with_each(lambda each: each.with_levels(levels, ordered) if isinstance(each, Labelled) else each)

    def _with_each(self, change: Callable[[Any], Family]) -> Self:
        other = self.with_given({name: value for name, value in self.given.items() if name in self.weight_names})
        other.components = list(map(change, self._given_components()))
        other._describe()
        other.given |= {
            self.name_in(name, j): value for j, each in other._numbered() for name, value in each.given.items()
        }
        return other

    @property
    def labelled(self) -> Labelled | None:
        return next((each for each in self.components if isinstance(each, Labelled)), None)

    def parts(self, p: Mapping[str, Value]) -> list[tuple[Family, Params]]:
        return [
            (each, Params({name: p[self.name_in(name, j)] for name in (*each.domains, *each.required)}))
            for j, each in self._numbered()
        ]

    def _shares(self, p: Params) -> list[Value]:
        weights = [p[name] for name in self.weight_names]
        return [weight / sum(weights) for weight in weights] if self.extended else weights

    def support(self, p: Params) -> Pair:
        lows, highs = (
            dict.fromkeys(map(lift, ends)) for ends in zip(*(each.support(own) for each, own in self.parts(p)))
        )
        return -inf if lift(-inf) in lows else reduce(minimum, lows), inf if lift(inf) in highs else reduce(
            maximum, highs
        )

    def _log_densities(self, y: Value, p: Params) -> list[Value]:
        parts = self.parts(p)
        alike = len({(*map(lift, each.support(own)), each.traits.closed) for each, own in parts}) == 1
        return [each.log_density(y, own) if alike else log_density_anywhere(each, y, own) for each, own in parts]

    def log_density(self, y: Value, p: Params) -> Value:
        return _weighted_log_sum(self._shares(p), self._log_densities(y, p))[0]

    def shares_given(self, p: Params, logs: Sequence[Value]) -> tuple[Value, list[Value]]:
        """A row's log-likelihood and its memberships, from its log-likelihood in each component."""
        return _weighted_log_sum(self._shares(p), logs)

    def log_tails(self, y: Value, p: Params) -> Pair:
        lower, upper = (
            _weighted_log_sum(self._shares(p), logs)[0]
            for logs in zip(*(log_tails_anywhere(each, y, own) for each, own in self.parts(p)))
        )
        return both_tails(lower < upper, where(lower < upper, lower, upper))

    def boundaries(self, y: Value, p: Params, jumping: Callable[[Boundaries], bool] = bool) -> Boundaries:
        """The closed ends of the components that are `jumping`, which is by default all, count as jumps."""
        whole, nonsmooth, jumps = set(map(lift, self.support(p))), list[Value](), list[tuple[int, Value]]()
        for each, own in self.parts(p):
            nonsmooth += (found := each.boundaries(y, own)).nonsmooth
            if each.traits.closed and not (each.traits.discrete or each.innermost.traits.unbounded) and jumping(found):
                ends = zip((-1, 1), map(lift, each.support(own)))
                jumps += [(side, end) for side, end in ends if end.inputs and end not in whole]
        return super().boundaries(y, p)._replace(nonsmooth=nonsmooth + [y - end for _, end in jumps], jumps=jumps)

    def moments(self, p: Params) -> Pair:
        shares, moments = self._shares(p), [each.moments(own) for each, own in self.parts(p)]
        mean = sum(share * own[0] for share, own in zip(shares, moments))
        return mean, sum(share * (own[1] + (own[0] - mean) ** 2) for share, own in zip(shares, moments))

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        level, values = rng.random(size), np.zeros(())
        for share, (each, own) in zip(self._shares(p), self.parts(p)):
            # The transposes put a vector's columns first, where they broadcast.
            values, level = np.where(level.T >= 0, np.transpose(each.draw(rng, own, size)), values.T).T, level - share
        return values

    def free_counts(self, widths: Mapping[str, int]) -> list[int]:
        return [sum(own.values()) for _, own in self.parts(widths)]

    def _centre(self, each: Family, own: Params) -> float:
        mean = np.mean(formula_at(each, "mean", 0.0, own)) if each.traits.complete else np.nan
        return float(mean if np.isfinite(mean) else np.mean(own[each.main]))

    def kinds(self) -> list[tuple[object, str]]:
        """Equal for components that can change places."""
        given = [self.given.get(name) for name in self.weight_names]
        alike = given[0] is None and all_alike(given[1:])
        return [(each.structure, repr(self._component(j)) if alike else str(j)) for j, each in self._numbered()]

    def order(self, typical: Params) -> list[int]:
        """For each place, the component that belongs there: like ones go by increasing mean."""
        centres = [self._centre(each, own) for each, own in self.parts(typical)]
        order, kinds = list(range(len(centres))), self.kinds()
        for kind in set(kinds):
            places = [place for place in range(len(kinds)) if kinds[place] == kind]
            for place, source in zip(places, sorted(places, key=centres.__getitem__)):
                order[place] = source
        return order

    def conventional(
        self, values: Mapping[str, float], typical: Params, plain: Mapping[str, str]
    ) -> dict[str, float] | None:
        """The equivalent of the estimates `values` that results report, or None if they are that already.

        `typical` holds the family's own parameters at some rows, and `plain` names the estimate that each simply is.
        """
        order = self.order(typical)
        if order == sorted(order):
            return None

        def source(found: re.Match[str]) -> str:
            return "[" + ",".join(str(order[int(number) - 1] + 1) for number in found[1].split(",")) + "]"

        def moved(name: str, otherwise: float) -> float:
            return values.get(re.sub(self._NUMBER, source, name, count=1), otherwise)

        # Log-odds are taken against the component that now comes first. Those of the old first are zero.
        return {
            name: moved(name, 0) - moved("weight[1]." + name.partition(".")[2], 0)
            if name.partition(".")[0] in self.weight_names and "." in name
            else moved(name, value)
            for name, value in values.items()
        }

    def partitioned(self, sample: Sample, kinds: Sequence[object]) -> list[tuple[Start, Partition]]:
        """Starts for all but the weights, each with the partition of the rows that it comes from."""
        return Components(self._given_components(), kinds, self.name_in).starts(sample)

    def starts(self, sample: Sample) -> list[Start]:
        total = sample.known["rows"] if self.extended else 1
        return [
            start | {name: total * sample.average(share) for name, share in zip(self.weight_names, partition.shares)}
            for start, partition in self.partitioned(sample, self.kinds())
        ] or [dict.fromkeys(self.weight_names, total / len(self.components))]


def _numbered_function(function: Traced, j: int, name_in: Callable[[str, int], str]) -> Traced:
    """Gives each component parameters of its own."""
    names = {name: f"{name}[{j}]" for name in function.parameters} | {
        name: name_in(name, j) for name in function.references
    }
    return replace(
        function,
        graph=function({name: symbol(new) for name, new in names.items()}),
        parameters={names[name]: spec for name, spec in function.parameters.items()},
        references=tuple(names[name] for name in function.references),
        given={names[name]: own for name, own in function.given.items()},
    )
