"""A Python function inside a graph, for code that cannot be traced. Its derivatives are numerical."""

from collections.abc import Callable, Sequence

from thetahat.engine.graph import ZERO, Expr, hold, lift, node
from thetahat.spec.types import Floats, Value


class Foreign:
    """`function` maps arrays to an array, element by element; `steps(*args)` gives a safe step in each argument."""

    def __init__(self, function: Callable[..., Floats], steps: Callable[..., Sequence[Value]]) -> None:
        self.function, self.steps = function, steps

    def __call__(self, *args: Value) -> Value:
        return node("foreign", tuple(map(lift, args)), (self,))

    def chain(self, call: Expr, slopes: Sequence[Value]) -> Value:
        total: Value = ZERO
        for index, (step, slope) in enumerate(zip(self.steps(*call.args), slopes)):
            if slope is not ZERO:
                before, middle, after = call.args[:index], call.args[index], call.args[index + 1 :]
                above, below = middle + hold(step), middle - hold(step)
                total += (self(*before, above, *after) - self(*before, below, *after)) / hold(above - below) * slope
        return total
