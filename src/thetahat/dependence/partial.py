"""Models that set each event against a set of rows, so that whatever the set shares drops out."""

from __future__ import annotations

from typing import Any, NoReturn, Self

from thetahat.dependence.dependence import Dependence
from thetahat.families.description import Boundaries, Params, Start, Traits
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.families.specification import shown
from thetahat.spec.domains import POSITIVE, PROBABILITY
from thetahat.spec.errors import ModelError
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value

_NONE = Linear("~ 1")


def _names(role: str, given: Any) -> tuple[str, ...]:
    names = () if given is None else tuple(given) if isinstance(given, (list, tuple)) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"{role} must be given by column name.")
    return names


class Partial(Dependence):
    sets: tuple[str, ...]  # the columns that say which rows are set against each other

    def with_formula(self, formula: Linear) -> Self:
        if self.given.get(self.main) == _NONE:
            return self.with_given({self.main: formula})
        return super().with_formula(formula)

    def traced(self) -> Self:
        if not isinstance(given := self.given.get(self.main, _NONE), Linear) or given.link:
            raise ModelError(f"The {self.main} of {self.name} must be a formula with no link, such as '~ age + sex'.")
        return self.with_given({self.main: given})

    def starts(self, sample: Sample) -> list[Start]:
        return []


class RelativeHazard(Family, register=False):
    """All that Cox's model says of one row."""

    domains = {"hazard": POSITIVE}
    traits = Traits(complete=False, drawable=False)

    def _unspecified(self, *_: Any) -> NoReturn:
        raise ModelError(
            "Cox's model leaves the distribution of the times unspecified. Use fit.survival(times, at=), "
            'fit.ratios() or fit.predict(what="hazard").'
        )

    log_density = log_tails = inverse = moments = _unspecified  # type: ignore[assignment]


class Cox(Partial):
    """Cox(formula, strata=, entry=): proportional hazards with any baseline, by partial likelihood.

    Each of the `strata`, a column or several, has its own baseline. A row is at risk after its `entry`, a column, up to
    and including its time, so a covariate that changes takes a row for each spell. Ties follow Efron's rule.
    """

    domains = {"hazard": POSITIVE}
    row_family = RelativeHazard()

    def __init__(self, hazard: Any = None, *, strata: Any = None, entry: str | None = None) -> None:
        self.sets, self.entry = _names("strata", strata), _names("entry", entry)
        if len(self.entry) > 1:
            raise ModelError("entry must be one column.")
        self.traits = Traits(complete=False, intercepts=("baseline",), columns=self.sets + self.entry)
        super().__init__(hazard=hazard)

    def __repr__(self) -> str:
        options = (("strata", self.sets), ("entry", self.entry))
        named = [f"{role}={own[0] if len(own) == 1 else list(own)!r}" for role, own in options if own]
        return f"Cox({', '.join([*map(shown, self.given.values()), *named])})"


class ConditionalLogit(Partial):
    """ConditionalLogit(group=): which rows of each group are the cases or the choices, given how many are.

    This is logistic regression with an intercept for each group, conditioned out. It is exact for any number of cases.
    """

    domains = {"p": PROBABILITY}
    row_family = Bernoulli()

    def __init__(self, p: Any = None, *, group: Any) -> None:
        if not (sets := _names("group", group)):
            raise ModelError("Say which column holds the sets, with group=.")
        self.sets = sets
        self.traits = Traits(
            discrete=True, complete=False, intercepts=("group",), columns=sets, dependence="the sets", censorable=False
        )
        super().__init__(p=p)

    def __repr__(self) -> str:
        group = self.sets[0] if len(self.sets) == 1 else list(self.sets)
        return f"ConditionalLogit({', '.join([*map(shown, self.given.values()), f'group={group!r}'])})"

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return Boundaries([(0, 1, True)])
