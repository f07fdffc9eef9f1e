"""The flags that make a mixture, a series or a mixed model of a family."""

from __future__ import annotations

from argparse import Namespace

from thetahat.dependence.arma import ARMA
from thetahat.dependence.garch import GARCH
from thetahat.dependence.hidden_markov import HiddenMarkov
from thetahat.dependence.local_level import LocalLevel
from thetahat.dependence.mixed import Mixed
from thetahat.families.continuous.normal import Normal
from thetahat.families.mixture import Mixture
from thetahat.families.specification import Specification
from thetahat.spec.errors import ModelError

_NEEDS = {"sequence": "states", "random": "group", "nodes": "group"}


def is_series(options: Namespace) -> bool:
    return bool(options.arma or options.garch or options.local_level or options.states is not None)


def base_family(named: Specification | None, options: Namespace) -> Specification | None:
    """What --formula and --fix apply to. A structure with no --family is built on the normal."""
    for flag, needed in _NEEDS.items():
        if getattr(options, flag) is not None and getattr(options, needed) is None:
            raise ModelError(f"--{flag} goes with --{needed}.")
    if options.arma or options.garch or options.local_level:
        if named is not None and not isinstance(named, Normal):
            raise ModelError("--arma, --garch and --local-level have normal errors, so leave out --family.")
        return ARMA(*options.arma) if options.arma else GARCH(*options.garch) if options.garch else LocalLevel()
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
