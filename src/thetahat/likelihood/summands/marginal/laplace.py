"""Laplace's approximation to the integral over the latent coefficients, with its exact gradient.

With shifts A u, the log-integrand is f(u) = sum l - u'u / 2, and minus its Hessian is H = I + A'W A. At its mode the
log-likelihood is f - log|H| / 2. The gradient follows the mode by one more solve with H (Kristensen and others, 2016).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine.algebra.elimination import Factor
from thetahat.likelihood.summands.marginal.conditional import Conditional, Place
from thetahat.likelihood.summands.marginal.design import LatentDesign
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Floats, Value

_SETTLED = 1e-17  # a Newton decrement so small that differences of the gradient do not feel it
_ROUNDING = 1e-9  # a decrement below this that has stopped falling is rounding
_CONTRACTION = 1e-3  # an earlier factorisation serves for as long as it cuts the decrement by this
_MOST_STEPS = 200


class Scales(NamedTuple):
    """The factor L of each grouping's covariance, and each curve's standard deviation."""

    factors: list[Floats]
    sds: Floats


class Loadings:
    """The matrix A: the design times the scales."""

    def __init__(self, design: LatentDesign, scales: Scales) -> None:
        self.design, self.scales, self.values = design, scales, design.values.copy() if design.groups else design.values
        for groups, factor in zip(design.groups, scales.factors):
            if groups.size == 1:
                self.values[..., groups.slots] *= factor.item()
            else:
                self.values[..., groups.slots] = design.values[..., groups.slots] @ factor
        sizes = [curve.basis.shape[1] for curve in design.curves]
        self.basis = design.basis * np.append(np.repeat(scales.sds, sizes), np.ones(design.free))

    def spread(self, u: Floats) -> Floats:
        """With the coefficients of the splines in place of the smooths' own."""
        plain = self.design.plain
        return np.concatenate([u[:plain], self.basis @ u[plain:]]) if len(self.basis) else u

    def times(self, u: Floats) -> Floats:
        spread = self.spread(u)
        found = [self.design.plan.rows.times(values, spread) for values in self.values]
        return found[0][None] if len(found) == 1 else np.array(found).reshape(-1, len(self.design.index))

    def by_spline(self, slopes: Floats) -> Floats:
        """As `cross`, short of taking the splines to the smooths' coefficients."""
        total = np.zeros((*slopes.shape[1:-1], self.design.plan.size))
        for values, own in zip(self.values, slopes):
            self.design.plan.rows.add_transposed(values, own, total)
        return total

    def reduced(self, total: Floats) -> Floats:
        plain = self.design.plain
        return np.concatenate([total[..., :plain], total[..., plain:] @ self.basis], -1) if len(self.basis) else total

    def cross(self, slopes: Floats) -> Floats:
        """A' s, for slopes that are channels x rows or channels x lines x rows."""
        return self.reduced(self.by_spline(slopes))

    def gram(self, weights: Floats) -> Floats:
        """The cells of A'W A, for the splines."""
        plan, cells = self.design.plan, np.zeros(self.design.plan.form.cells)
        if len(weights) == 1:
            plan.rows.add_outer(self.values[0], self.values[0], weights[0, 0], plan.form, cells)
            return cells
        for values, own in zip(self.values, weights):
            pressed = np.einsum("en,enm->nm", own, self.values)
            plan.rows.add_outer(values, pressed, np.ones(len(values)), plan.form, cells)
        return cells

    def factor(self, weights: Floats) -> tuple[Factor, bool]:
        """Of H, and whether it is that. Where H is not definite, each row's W is made so."""
        design = self.design
        try:
            return Factor(design.plan, self.gram(weights), self.basis, design.prior[design.plain :]), True
        except np.linalg.LinAlgError:
            if not np.isfinite(weights).all():
                raise
        sizes, ways = np.linalg.eigh(weights.T) if len(weights) > 1 else (weights[0].T, np.ones((1, 1, 1)))
        weights = np.ascontiguousarray(((ways * abs(sizes)[:, None]) @ ways.mT).T)
        return Factor(design.plan, self.gram(weights), self.basis, design.prior[design.plain :]), False


class Mode(NamedTuple):
    place: Place
    loadings: Loadings
    u: Floats
    shifts: Floats  # channels x rows
    values: Floats  # of each row
    first: Floats  # channels x rows
    weights: Floats  # channels x channels x rows
    factor: Factor
    height: float
    gradient: Floats  # what is left of it


class Slopes(NamedTuple):
    """A log-likelihood, and each row's share of its slopes."""

    value: float
    in_variables: Floats  # variables x rows
    in_loadings: Floats  # channels x rows x effects, of all the groupings
    in_sds: Floats  # for each curve, in all
    by_unit: Floats | None = None  # the value, where it was found so


class Integral:
    """By Laplace's approximation. It remembers its last mode, to start the next search from."""

    smooth = True  # whether the rows' log-likelihoods are
    points = 1  # at which each is evaluated

    def __init__(self, design: LatentDesign, conditional: Conditional) -> None:
        self.design, self.conditional = design, conditional
        self.last: Mode | None = None

    def mode(self, point: Floats, scales: Scales) -> Mode | None:
        last = self.last
        if (
            last
            and np.array_equal(last.place.point, point)
            and all(map(np.array_equal, last.loadings.scales.factors, scales.factors))
        ):
            return last
        place, loadings, found = self.conditional.place(point), Loadings(self.design, scales), None
        for warm in (last, None)[last is None or self.conditional.quadratic :]:
            try:
                found = found or self._newton(place, loadings, warm)
            except np.linalg.LinAlgError:
                continue
        self.last = found or last
        return found

    def required_mode(self, point: Floats, scales: Scales) -> Mode:
        with np.errstate(all="ignore"):
            if (mode := self.mode(point, scales)) is None:
                raise ModelError("The random effects and smooths cannot be found at these parameters.")
        return mode

    def _carried(self, last: Mode, scales: Scales) -> Floats:
        """The last mode, scaled so that the effects and curves stay as they were."""
        u, design, before = last.u.copy(), self.design, last.loadings.scales
        for groups, old, new in zip(design.groups, before.factors, scales.factors):
            change = np.linalg.solve(new, old) if np.linalg.slogdet(new)[0] else np.full(1, np.inf)
            if abs(change).max() < 100:
                u[groups.span] = (change @ u[groups.span].reshape(groups.size, -1)).ravel()
        for curve, old, new in zip(design.curves, before.sds, scales.sds):
            u[design.plain :][curve.span] *= old / new if new > 0.01 * old else 1
        return u

    def _newton(self, place: Place, loadings: Loadings, last: Mode | None) -> Mode | None:
        conditional, prior, count = self.conditional, self.design.prior, len(self.design.channels)
        u, factor = (self._carried(last, loadings.scales), last.factor) if last else (np.zeros(len(prior)), None)
        step, previous, exact = None, 10.0, False
        # A start that is far worse than the last mode was is no better than none.
        best = last.height - 10 * len(last.values) if last else -np.inf
        for _ in range(_MOST_STEPS):
            shifts = loadings.times(u)
            found = conditional.run(conditional.graphs.local, place, shifts)
            height = float(found[0].sum() - 0.5 * (u * prior) @ u)
            if not (height >= best - 1e-10 * (1 + abs(best)) and height > -np.inf):
                if step is None or not abs(step).max(initial=0) > 1e-14:
                    return None
                step, previous = 0.5 * step, 0.0
                u = u - step
                continue
            best, first, weights = height, found[1 : 1 + count], found[1 + count :].reshape(count, count, len(found[0]))
            gradient = loadings.cross(first) - prior * u
            exact &= conditional.quadratic
            step = factor.solve(gradient) if factor and (exact or not conditional.quadratic) else None
            if not exact and (step is None or not _SETTLED < step @ gradient < _CONTRACTION * previous):
                factor, exact = loadings.factor(weights)
                step = factor.solve(gradient)
            assert factor and step is not None
            if not np.isfinite(decrement := float(step @ gradient)):
                return None
            stalled = 0.1 * previous < decrement < _ROUNDING * (1 + 1e-3 * abs(height))
            if decrement < _SETTLED or stalled:
                return (
                    Mode(place, loadings, u, shifts, found[0], first, weights, factor, height, gradient)
                    if exact
                    else None
                )
            previous, u = decrement, u + step
        return None

    def slopes(self, point: Floats, scales: Scales) -> Slopes | None:
        mode = self.mode(point, scales)
        return mode and self.following(mode, mode.height - 0.5 * mode.factor.log_determinant)

    def of_determinant(self, mode: Mode) -> Slopes:
        """Of the term -log|H| / 2 alone."""
        return self.following(mode, -0.5 * mode.factor.log_determinant, 0.0, np.zeros(len(mode.u)))

    def of_height(self, mode: Mode) -> Slopes:
        """Of the term f alone, which does not feel the mode move."""
        design, conditional = self.design, self.conditional
        in_loadings = mode.first[:, :, None] * mode.u[design.index[:, : design.effects]]
        pulls = mode.loadings.by_spline(mode.first)[design.plain :] @ design.basis * mode.u[design.plain :]
        in_variables = conditional.run(conditional.graphs.slopes, mode.place, mode.shifts)[1:]
        return Slopes(
            mode.height, in_variables, in_loadings, np.array([pulls[own.span].sum() for own in design.curves])
        )

    def following(
        self, mode: Mode, value: float, direct: Floats | float = 1.0, mean: Floats | None = None, inverse: Value = None
    ) -> Slopes:
        """The slopes of a value that moves with H by -tr(inverse dH) / 2, as H follows the mode.

        At a fixed H and mode, its slopes are `direct` in the variables, or that multiple of the rows' own; and the
        prior adds -`mean` to those in the mode.
        """
        design, conditional, loadings, u = self.design, self.conditional, mode.loadings, mode.u
        plan, half, pressed = design.plan, np.full(len(mode.values), -0.5), np.zeros(loadings.values.shape)
        for values, total in zip(loadings.values, pressed):
            plan.rows.add_product(values, half, plan.form, mode.factor.inverse if inverse is None else inverse, total)
        leverages = np.einsum("cnm,enm->cen", pressed, loadings.values).reshape(-1, len(half))
        inputs, own = {f"P {k}": each for k, each in enumerate(leverages)}, direct if isinstance(direct, float) else 0.0
        slopes = conditional.run(conditional.graphs.pressed, mode.place, mode.shifts, inputs, own)
        if not isinstance(direct, float):
            slopes += direct
        effects, drift = design.index[:, : design.effects], np.zeros(len(u))
        in_loadings = 2 * np.einsum("cen,enm->cnm", mode.weights, pressed[:, :, : design.effects])
        if not conditional.quadratic or inverse is not None:
            drift = mode.factor.solve(loadings.cross(conditional.by_channel(slopes)) - (u if mean is None else mean))
            inputs = {f"d {c}": each for c, each in enumerate(loadings.times(drift))}
            slopes += conditional.run(conditional.graphs.drifted, mode.place, mode.shifts, inputs)
            in_loadings += mode.first[:, :, None] * drift[effects]
            value += float(drift @ mode.gradient)  # for the last step to the mode, which was not taken
        in_shifts, in_sds = conditional.by_channel(slopes), np.zeros(0)
        in_loadings += in_shifts[:, :, None] * u[effects]
        if design.curves:
            pulls = loadings.by_spline(np.stack([in_shifts, mode.first], 1))[:, design.plain :] @ design.basis
            pulls, freedom = pulls[0] * u[design.plain :] + pulls[1] * drift[design.plain :], mode.factor.last_leverages
            pairs = zip(design.curves, loadings.scales.sds)
            in_sds = np.array([pulls[each.span].sum() - (sd and freedom[each.span].sum() / sd) for each, sd in pairs])
        return Slopes(value, slopes, in_loadings, in_sds)

    def unit_values(self, mode: Mode) -> Floats:
        """The log-likelihood of each independent group."""
        assert self.design.units
        owners = np.empty(len(mode.u), np.int64)
        owners[self.design.index] = self.design.units.codes[:, None]
        return self.design.totals(mode.values) - 0.5 * np.bincount(owners, mode.u**2 + np.log(mode.factor.pivots))

    def moments(self, point: Floats, scales: Scales) -> tuple[Floats, Floats]:
        """The centre of u given the rows, and its covariance on the pattern of H."""
        mode = self.required_mode(point, scales)
        return mode.u, mode.factor.inverse

    def drawn(self, point: Floats, scales: Scales, rng: np.random.Generator) -> Floats:
        """The shifts from one draw of the effects given the rows. The smooths stay at their mode."""
        mode = self.required_mode(point, scales)
        noise = rng.standard_normal(len(mode.u)) * (np.arange(len(mode.u)) < self.design.plain)
        return mode.loadings.times(mode.u + mode.factor.correlated(noise))
