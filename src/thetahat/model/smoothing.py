"""Makes `abs` and `max` in a graph smooth, so that Newton's method can approach a maximum at a non-smooth point."""

from functools import lru_cache
from math import inf

from thetahat.engine.elementary import log1p, sqrt
from thetahat.engine.graph import Expr, hold, lift, rewrite, symbol, where
from thetahat.model.arguments import is_estimated
from thetahat.spec.types import Value


@lru_cache(maxsize=64)
def smoothed_row(row: Expr, constraints: tuple[Expr, ...]) -> tuple[Expr, tuple[Expr, ...]]:
    """The smoothed row, and for each such point the expression whose size sets the input "radius 0", "radius 1", ...

    Constraints become logarithmic barriers, of strength "softness".
    """
    gaps: list[Expr] = []

    def soft_size(gap: Value, original: Value) -> Value:
        gaps.append(original)
        radius = symbol(f"radius {len(gaps) - 1}")
        return sqrt(gap * gap + radius * radius)

    def change(old: Expr, new: Value) -> Expr:
        if old.op == "abs" and new.op == "abs" and is_estimated(old):
            return lift(soft_size(new.args[0], old.args[0]))
        if old.op != "where" or new.op != "where" or not _switches(old.args[0]):
            return lift(new)
        # Where two formulas meet, the result is the larger or the smaller of them.
        (condition, first, second), (_, a, b) = old.args, new.args
        side = hold(where(where(condition, first - second, second - first) < 0, -1, 1))
        blend = 0.5 * (a + b + side * soft_size(a - b, lift(first) - second))
        return lift(where(abs(a - b) < 1e300, blend, new))

    smooth = rewrite([row], change)[0]
    for margin in constraints:  # a barrier fades with distance, or it would push a flat direction on for ever
        gaps.append(margin)
        reach = symbol(f"radius {len(gaps) - 1}") / symbol("softness")
        smooth -= symbol("softness") * where(margin > 0, log1p(0.03 * reach / margin), inf)
    return smooth, tuple(gaps)


def _switches(condition: Expr) -> bool:
    test = condition.args[0] if condition.op == "or" else condition  # np.maximum also tests for NaN
    return test.op in ("lt", "le") and is_estimated(test)
