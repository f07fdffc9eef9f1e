"""What a family and the arguments given to it say about the parameters to be estimated."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from thetahat.engine.graph import ZERO, substitute
from thetahat.model.arguments import Arguments, is_estimated
from thetahat.model.space import Declared, Substitution
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.inputs import KNOWN, SCALAR
from thetahat.spec.joint_domains import JointDomain, Ordered, Simplex
from thetahat.spec.types import Value


def declare(
    arguments: Arguments, edges: Mapping[tuple[str, int], Value], substitutions: Sequence[Substitution]
) -> Declared:
    family, predictors = arguments.family, arguments.predictors
    scalars = {name: scalar.domain for name, scalar in arguments.scalars.items()}
    names = [
        name
        for key in arguments.order
        for name in (predictors[key].names if key in predictors else [key.removeprefix(SCALAR)])
    ]
    if len(set(names)) < len(names):
        raise ModelError(f"Two parameters are named {next(name for name in names if names.count(name) > 1)}.")
    linear = np.zeros((len(names), len(names) - len(scalars)))
    sizes, first = np.zeros(len(names)), 0
    for predictor in predictors.values():
        if width := len(predictor.names):
            basis, place = predictor.basis, names.index(predictor.names[0])
            linear[place : place + width, first : first + width] = basis.to_coefficients
            sizes[place : place + width] = basis.sizes
            for name in family.traits.intercepts:  # these take up the centring of the columns
                if name in scalars:
                    linear[names.index(name), first : first + width] = basis.centre @ basis.to_coefficients
            first += width
    joint, held = [], dict[str, float]()
    for domain in arguments.joint_domains:
        if not any(is_estimated(arguments.graphs[name]) for name in domain.names):
            continue
        known = {name: arguments.known[KNOWN + name] for name in domain.names if KNOWN + name in arguments.known}
        called = {name: f"{name} = {value!r}" for name, value in known.items()} | {
            name: scalar
            for name in domain.names
            if (scalar := arguments.plain.get(name)) and scalars[scalar] == family.domains[name]
        }
        whole = len(set(called.values())) == len(domain.names) and not any(name in called.values() for name, _ in edges)
        if usable(domain, whole):
            joint.append(domain.renamed(called.__getitem__))
            held |= {called[name]: value for name, value in known.items()}
    joint = without_overlaps(joint)
    replaced = {name for domain in joint for name in domain.names} | {name for name, _ in edges}
    free: list[Substitution] = []
    for name, value in substitutions:
        apart = all(SCALAR + name not in other.inputs and SCALAR + own not in value.inputs for own, other in free)
        # Any change suits the whole line, and a positive factor suits the positive numbers.
        scaled = scalars[name] == POSITIVE and substitute([value], {SCALAR + name: ZERO})[0] is ZERO
        if apart and name not in replaced and (scalars[name] == REAL or scaled):
            free.append((name, value))
    alone = (each for each in predictors.values() if each.basis.names == ("Intercept",) and not each.link)
    lone = {each.names[0]: each.domain for each in alone}
    linked = (each for each in predictors.values() if each.line.has_low or each.line.has_high)
    unitless = frozenset(name for each in linked for name in each.names)
    return Declared(
        tuple(names),
        scalars,
        linear,
        np.zeros(len(names)),
        sizes,
        {},
        tuple(joint),
        held,
        edges,
        tuple(free),
        lone,
        unitless,
    )


def usable(domain: JointDomain, whole: bool) -> bool:
    """Whether to use a joint domain's coordinates. They need each member to be `whole`: free over all its range."""
    if not whole and isinstance(domain, Simplex):  # the likelihood itself rules out what lies outside the others
        raise ModelError(
            f"{listing(domain.names)} must add up to 1, so each can only be estimated freely, fixed, or shared "
            "together with the rest. In a sum, give labels the same levels=, or keep them apart with renamed()."
        )
    return whole and not isinstance(domain, Ordered)


def without_overlaps(domains: Iterable[JointDomain]) -> list[JointDomain]:
    distinct = sorted(dict.fromkeys(domains), key=lambda domain: not isinstance(domain, Simplex))
    kept: list[JointDomain] = []
    for domain in distinct:
        if usable(domain, all(set(domain.names).isdisjoint(other.names) for other in kept)):
            kept.append(domain)
    return kept
