"""The graph's second lowering: to JAX, for a GPU. Families and routines are the same; only the primitives differ."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special

from thetahat.engine.emit import lower
from thetahat.engine.graph import CONDITIONS, Expr, topological
from thetahat.engine.routine import Orders, Routine, plan
from thetahat.spec.errors import ModelError

_PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne")},
    "div": jnp.divide,
    "abs": jnp.abs,
    "sqrt": jnp.sqrt,
    "floor": jnp.floor,
    "fma": lambda a, b, c: a * b + c,
    "and": jnp.logical_and,
    "or": jnp.logical_or,
    "not": jnp.logical_not,
    "where": lambda condition, a, b: jnp.where(condition != 0, a, b),
}
# Routines that work on bits, or that call scalar C code, and for which the device has its own.
_NATIVE: dict[str | None, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in ("exp", "expm1", "log1p", "sin", "cos")},
    **{name: getattr(jnp, f"arc{name[1:]}") for name in ("atan", "asin", "acos", "asinh", "acosh", "atan2")},
    "log_abs": lambda x: jnp.log(jnp.abs(x)),
    "erfinv": special.erfinv,
}


def device_named(name: str) -> Any:
    """ "gpu", or "jax" for whichever device JAX prefers."""
    try:
        return jax.devices("gpu" if name == "gpu" else None)[0]
    except RuntimeError:
        raise ModelError(
            "device='gpu' was asked for, but JAX finds no GPU. Install its CUDA build, or leave device out."
        ) from None


def evaluate_with_jax(roots: Sequence[Expr], inputs: Mapping[str, Any]) -> list[Any]:
    roots = lower(roots)
    order, done = topological(roots), dict[Expr, Any]()
    calls: dict[tuple[Routine, tuple[Expr, ...]], list[Expr]] = {}
    for node in order:
        if node.op == "call":
            calls.setdefault((node.data[0], node.args), []).append(node)
    for node in order:
        args = [done[arg] for arg in node.args]
        if node.op in ("const", "input"):
            done[node] = jnp.float64(node.data) if node.op == "const" else inputs[node.data]
        elif node.op == "call" and node not in done:
            siblings = calls[node.data[0], node.args]
            done |= zip(siblings, _call(node.data[0], [call.data[1] for call in siblings], args))
        elif node.op in _PRIMITIVES:
            result = _PRIMITIVES[node.op](*args)
            done[node] = result.astype(float) if node.op in CONDITIONS else result
        elif node.op != "call":
            what = node.data[1] if node.op == "external" else "A SciPy distribution"
            raise ModelError(f"{what} runs only on the CPU, so this model cannot take device=.")
    return [done[root] for root in roots]


def _call(routine: Routine, wanted: Sequence[Orders], args: Sequence[Any]) -> list[Any]:
    if routine.name in _NATIVE:
        return [_NATIVE[routine.name](*args)]
    made, inputs = plan(routine.body, wanted), {f"a{index}": arg for index, arg in enumerate(args)}
    if made.states:
        names, shape = list(made.states), jnp.broadcast_shapes(*map(jnp.shape, args))
        starts = [
            jnp.broadcast_to(start, shape)
            for start in evaluate_with_jax([pair[0] for pair in made.states.values()], inputs)
        ]

        def step(carried: Any) -> Any:
            running, state = carried
            again, *following = evaluate_with_jax(
                [made.again, *(pair[1] for pair in made.states.values())], inputs | dict(zip(names, state))
            )
            return running & (again != 0), [jnp.where(running, new, old) for new, old in zip(following, state)]

        running = jnp.broadcast_to(args[0] != 0 if routine.guarded else True, shape)
        inputs |= zip(names, jax.lax.while_loop(lambda carried: carried[0].any(), step, (running, starts))[1])
    return evaluate_with_jax(made.results, inputs)
