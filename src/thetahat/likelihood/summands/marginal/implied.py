"""What the rows imply about the latent coefficients at a point: their distribution, and how many they amount to."""

from __future__ import annotations

import numpy as np

from thetahat.likelihood.summands.marginal.design import LatentDesign
from thetahat.likelihood.summands.marginal.laplace import Loadings, Scales
from thetahat.likelihood.summands.marginal.surface import Surface
from thetahat.model.latent import Latent
from thetahat.model.posterior import GroupPosterior, Posterior
from thetahat.spec.types import Floats


def _factors(design: LatentDesign, scales: Scales) -> list[Floats]:
    return [scales.factor[0, groups.slots, groups.slots] for groups in design.groups]


def posterior(surface: Surface, latent: Latent, point: Floats) -> Posterior:
    design, (at, scales), found = surface.design, surface.at(point), dict[str, GroupPosterior]()
    ((u,), (inverse,)), factors = surface.integral.moments(at, scales), _factors(design, scales)
    for place, (groups, factor) in enumerate(zip(design.groups, factors)):
        lines, own = latent.groupings[groups.name].count + 1, np.arange(len(groups.seen))
        means, covariances = np.zeros((lines, groups.size)), np.tile(factor @ factor.T, (lines, 1, 1))
        means[groups.seen] = (factor @ u[groups.span].reshape(groups.size, -1)).T
        covariances[groups.seen] = factor @ inverse[design.positions(groups, groups, own)] @ factor.T
        within = {}
        for other, more in zip(design.groups[place + 1 :], factors[place + 1 :]):
            if (parents := groups.parents(other)) is not None:
                within[other.name] = holders, between = np.full(lines, -1), np.zeros((lines, groups.size, other.size))
                holders[groups.seen] = other.seen[parents]
                between[groups.seen] = factor @ inverse[design.positions(groups, other, parents)] @ more.T
        found[groups.name] = GroupPosterior(factor, means, covariances, groups.seen, within)
    loadings = Loadings(design, scales)
    root, splines = loadings.basis[0], loadings.spread(u[None])[0, design.plain :]
    root = root @ np.linalg.cholesky(surface.mode(point).factor.last_inverse[0]) if design.curves else root
    return Posterior({name: found[name] for name in latent.groupings}, tuple(design.splines), splines, root)


def freedom(surface: Surface, point: Floats) -> Floats:
    """What each latent coefficient counts for: 1 less its variance given the rows, with the fixed ones unknown too.

    With 1 for each fixed coefficient, these add up to the trace of the matrix that takes the data to the fit.
    """
    design = surface.design
    plain, inverse = np.arange(design.plain), surface.integral.moments(*surface.at(point))[1][0]
    shares = 1 - inverse[design.plan.form.positions(plain, plain)]
    if not surface.integral.smooth:
        return shares * (1 - 1 / len(shares))
    mode, fixed = surface.mode(point), slice(len(surface.space.axes), None)
    direct, crossed, solved = (each[0] for each in surface.coupling(mode))
    variance = np.linalg.pinv(direct[fixed, fixed] - crossed[fixed] @ solved[fixed].T)
    return np.append(shares, mode.factor.last_leverages) - (variance @ solved[fixed] * solved[fixed]).sum(0)


def remarks(surface: Surface, latent: Latent, point: Floats, discrete: bool) -> list[str]:
    """The summary's lines on singular covariances and on each smooth."""
    design, scales, lines = surface.design, surface.at(point)[1], []
    for groups, factor in zip(design.groups, _factors(design, scales)):
        if 0 < (rank := int(factor.any(axis=0).sum())) < groups.size:
            lines.append(f"The {groups.size} effects of {groups.name} have a covariance of rank {rank}.")
    if not latent.smooths:
        return lines
    lines += curve_lines(design, latent, scales.sds[0], freedom(surface, point)[design.plain :])
    if discrete and not design.groups and surface.mode(point).values.min() > -np.log(2):
        lines.append("The smooths predict every row's outcome, so the data say little about how high they go.")
    return lines


def curve_lines(design: LatentDesign, latent: Latent, sds: Floats, shares: Floats) -> list[str]:
    """`shares` is what each of the smooths' latent coefficients counts for."""
    lines = []
    for curve, sd in zip(design.curves, sds):
        spline, smooth = design.splines[curve.smooth], latent.smooths[curve.smooth].smooth
        straight, own = spline.free.shape[1] - 1, shares[curve.span].sum()
        line = f"{curve.name} has {own + straight:.1f} effective coefficients, of {curve.basis.shape[1] + straight}."
        if sd == 0:
            line = f"{curve.name} is {('constant', 'a straight line', 'a plane')[straight]}."
        elif own > 0.8 * curve.basis.shape[1]:
            line += " Its basis limits it" + (", so raise k=." if smooth.size else ", and is as large as it can be.")
        lines.append(line)
    return lines
