"""The linear mixed model, whose integrals have a closed form in each group's sums of squares and products."""

from functools import cached_property

import numpy as np

from thetahat.dependence.mixed import Mixed
from thetahat.engine.special import LOG_SQRT_2PI
from thetahat.families.continuous.normal import Normal
from thetahat.likelihood.summands.grouped_hermite import GroupedHermite, inverse_transposed, small_cholesky
from thetahat.model.binding import Binding
from thetahat.spec.inputs import CENSORING, OFFSET, PREDICTOR
from thetahat.spec.types import Floats


def is_linear(binding: Binding) -> bool:
    family, inputs = binding.family, binding.rows.columns.keys() | binding.rows.designs.keys()
    if not (isinstance(family, Mixed) and isinstance(family.base, Normal)) or CENSORING in inputs:
        return False
    return family.given["mu"].link in (None, "identity") and binding.params()["sigma"].inputs.isdisjoint(inputs)


class GroupedNormal(GroupedHermite):
    @cached_property
    def _products(self) -> Floats:
        return self._totals(self._z.mT * self._z)

    @property
    def work(self) -> float:
        return (2.0 * self.space.size + 1) * (len(self.rows) * 30 + 2e5)

    def _group_scores(self, point: Floats, problem: int) -> tuple[Floats, Floats]:
        span, block, z = slice(*self.rows.bounds[problem : problem + 2]), self.layout.blocks[0], self._z[:, 0]
        count = z.shape[1]
        (own,), (slopes,) = self.space.functions(
            [self.binding.params()["sigma"], *self._entries], point[None], self.rows.scalars
        )
        sigma, factor, design = (
            own[0],
            own[1:].reshape(count, count),
            self.rows.designs[PREDICTOR + "mu"].block(span.start, span.stop),
        )
        residuals = self.rows.columns["y"][span] - np.einsum("p,pn->n", point[block], design)
        residuals -= self.rows.columns[OFFSET + "mu"][span] if OFFSET + "mu" in self.rows.columns else 0
        reach = np.einsum("gij,jk->gik", self._products, factor / sigma**2)
        spread = inverse_transposed(small_cholesky(np.eye(count) + np.einsum("ji,gjk->gik", factor, reach)))
        doubt = np.einsum("gij,gkj->gik", spread, spread)
        u = np.einsum("gij,gj->gi", doubt, self._totals(z * residuals[:, None]) @ factor) / sigma**2
        left = (residuals - np.einsum("ni,ni->n", z, (u @ factor.T).take(self._codes, axis=0))) / sigma
        totals = self._totals(np.column_stack([np.ones(len(left)), left * left, z * left[:, None], (design * left).T]))
        sizes, squares = totals[:, 0], totals[:, 1]
        values = (
            np.log(spread.diagonal(0, 1, 2)).sum(1)
            - sizes * (np.log(sigma) + LOG_SQRT_2PI)
            - 0.5 * (squares + (u * u).sum(1))
        )
        in_sigma = (squares - sizes + count - doubt.trace(0, 1, 2)) / sigma
        in_factor = totals[:, 2 : 2 + count, None] * u[:, None, :] / sigma - np.einsum("gij,gjk->gik", reach, doubt)
        scores = np.column_stack([in_sigma, in_factor.reshape(len(u), -1)]) @ np.nan_to_num(slopes)
        scores[:, block] = totals[:, 2 + count :] / sigma
        return values, scores
