"""The flags that make a mixture, a series or a mixed model of a family."""

from __future__ import annotations

from argparse import Namespace

from thetahat.families.continuous.normal import Normal
from thetahat.families.dependent.arma import ARMA
from thetahat.families.dependent.garch import GARCH
from thetahat.families.dependent.hidden_markov import HiddenMarkov
from thetahat.families.dependent.local_level import LocalLevel
from thetahat.families.dependent.mixed import Mixed
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.spec.errors import ModelError

_NEEDS = {"sequence": "states", "random": "group", "nodes": "group"}


def is_series(options: Namespace) -> bool:
    return bool(options.arma or options.garch or options.local_level or options.states is not None)


def base_family(named: Family | None, options: Namespace) -> Family | None:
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


def structured(family: Family, options: Namespace) -> Family:
    if options.components is not None:
        return Mixture(family, k=options.components)
    if options.states is not None:
        return HiddenMarkov(family, k=options.states, sequence=options.sequence)
    if options.group is not None:
        return Mixed(family, random=options.random or "~ 1", group=options.group, nodes=options.nodes)
    return family
