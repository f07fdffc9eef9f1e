"""The flags that make a mixture, a series or a mixed model of a family."""

from __future__ import annotations

from argparse import Namespace

from thetahat.dependence.arima import ARIMA, ARMA
from thetahat.dependence.garch import GARCH
from thetahat.dependence.hidden_markov import HiddenMarkov
from thetahat.dependence.mixed import Mixed
from thetahat.dependence.structural import LocalLevel, Structural
from thetahat.families.continuous.normal import Normal
from thetahat.families.mixture import Mixture
from thetahat.families.specification import Specification
from thetahat.spec.errors import ModelError

_NEEDS = {
    "sequence": "states",
    "random": "group",
    "seasonal": "arima",
    "asymmetric": "garch",
    "slope": "structural",
    "season": "structural",
}


def is_series(options: Namespace) -> bool:
    return bool(_is_gaussian(options) or options.garch or options.states is not None)


def _is_gaussian(options: Namespace) -> bool:
    return bool(options.arma or options.arima or options.local_level or options.structural)


def base_family(named: Specification | None, options: Namespace) -> Specification | None:
    """What --formula and --fix apply to. A structure with no --family is built on the normal."""
    if options.nodes and not (options.group or options.formula):
        raise ModelError("--nodes goes with --group, or with random effects in --formula.")
    if (options.reml or (options.nodes and not options.group)) and not (named or options.group):
        raise ModelError("--reml and --nodes need --family.")
    for flag, needed in _NEEDS.items():
        if getattr(options, flag) is not None and getattr(options, needed) is None:
            raise ModelError(f"--{flag} goes with --{needed}.")
    if options.garch:
        return GARCH(*options.garch, errors=named, asymmetric=bool(options.asymmetric))
    if _is_gaussian(options) and named is not None and not isinstance(named, Normal):
        raise ModelError("--arma, --arima, --local-level and --structural have normal errors, so leave out --family.")
    if options.structural:
        return Structural(slope=bool(options.slope), season=options.season)
    if options.arima:
        p, d, q = options.arima
        return ARIMA(p, d, q, seasonal=options.seasonal and tuple(options.seasonal))
    if _is_gaussian(options):
        return ARMA(*options.arma) if options.arma else LocalLevel()
    wrapped = any(flag is not None for flag in (options.components, options.states, options.group))
    return Normal() if named is None and wrapped else named


def structured(family: Specification, options: Namespace) -> Specification:
    if options.components is not None:
        return Mixture(family, k=options.components)
    if options.states is not None:
        return HiddenMarkov(family, k=options.states, sequence=options.sequence)
    if options.group is not None:
        return Mixed(family, random=options.random or "~ 1", group=options.group, nodes=options.nodes)
    return family
