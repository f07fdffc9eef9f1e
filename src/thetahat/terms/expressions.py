"""The Python inside a formula, such as `log(x)`: which columns it uses, and whether it is safe to take from a file."""

from __future__ import annotations

import ast
import builtins
import re
import unicodedata
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.spec.errors import ModelError, unknown
from thetahat.terms.transforms import TRANSFORMS

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
# Python's words that no expression could hold are free to name columns.
_NAMED = re.compile(rf"{QUOTED}|(?<![\w.])(?:yield|class|return|from|pass|break|global|import|try)(?![\w])")
_MARK = "__column_"

_UFUNCS = "log log2 log10 log1p exp exp2 expm1 sqrt sin cos tan tanh abs floor ceil sign".split()
FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in _UFUNCS} | {
    "I": lambda values: values,
    "exp10": lambda values: 10.0**values,
    "round": np.round,
}
CONTRASTS = ("contr", "Treatment", "Sum", "Helmert", "Diff", "Poly")
_TYPES = ("float", "int", "bool", "str")

# What a stored formula may use, besides arithmetic, NumPy's ufuncs and the functions above. None reaches beyond its
# arguments, and an attribute that is not listed is refused, so nothing else can be reached through them.
_SAFE_NUMPY = {*"where clip round isin digitize interp select array pi e inf nan".split()}
_SAFE_ATTRIBUTES = {
    *"abs astype between clip isin map round where eq ne lt le gt ge pow str startswith endswith lower upper".split(),
    *"dt year quarter month day hour minute second dayofweek weekday dayofyear days total_seconds".split(),
}
_SAFE_SYNTAX = (ast.Constant, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Dict, ast.keyword, ast.Call, ast.BinOp)

_R_HABITS = {
    "Surv": "give the response as th.censored('time', event='status'), and the formula as in th.Weibull(scale='~ x')",
    "cbind": "for successes write th.Binomial(n='trials') with 'successes ~ x', and for several responses 'a + b ~ x'",
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.character"), "write C(x), or C(x, levels=[...])"),
    "relevel": "write C(x, Treatment('baseline'))",
    **dict.fromkeys(("as.numeric", "as.integer"), "write I(x.astype(float))"),
    "ifelse": "write np.where(condition, a, b)",
    "pmin": "write np.minimum(a, b)",
    "pmax": "write np.maximum(a, b)",
    "mean": "write x.mean()",
    "sd": "write x.std()",
    "cut": "write C(np.digitize(x, [...]))",
    "c": "write a list, as in [1, 2]",
    **dict.fromkeys(("te", "ti", "t2"), "for a smooth of two columns write s(x, z)"),
    "cluster": "call fit.robust(cluster='name')",
    "s": "a smooth is a term of its own that is added, as in '~ f + s(x, by=f)'",
}


@dataclass(frozen=True)
class Expression:
    """One factor of a term. In its `tree`, the names of columns are marked, and each call and lookup has its `text`."""

    name: str
    columns: tuple[str, ...]
    tree: Any = field(compare=False, repr=False)
    wrapper: str = ""  # "C" or "offset", where that is the outermost call; `tree` is then its first argument
    options: Any = field(default=None, compare=False, repr=False)  # that call

    @staticmethod
    def of_column(name: str) -> Expression:
        return Expression(name, (name,), ast.Name(marked(name), ast.Load()))

    @property
    def column(self) -> str | None:
        """The column that this simply is, if any."""
        return self.columns[0] if isinstance(self.tree, ast.Name) and self.columns else None


def marked(column: str) -> str:
    """An identifier for any name."""
    return f"{_MARK}{column.encode().hex()}_"


def column_of(node: ast.AST) -> str | None:
    is_column = isinstance(node, ast.Name) and re.fullmatch(f"{_MARK}((?:[0-9a-f]{{2}})*)_", node.id)
    return bytes.fromhex(is_column[1]).decode(errors="replace") if is_column else None


def _written(node: ast.AST, quote: str = "") -> str:
    def name(found: re.Match[str]) -> str:
        column = bytes.fromhex(found[1]).decode(errors="replace")
        return column if column.isidentifier() and not quote else f"`{column}`"

    return re.sub(f"{_MARK}((?:[0-9a-f]{{2}})*)_", name, ast.unparse(node))


@lru_cache(maxsize=1024)
def expression(text: str, available: tuple[str, ...]) -> Expression:
    for called in re.findall(r"(?<![\w.])([\w.]+)\s*\(", re.sub(QUOTED, "''", text)):
        if called in _R_HABITS:
            raise ModelError(f"A formula has no {called}(){' here' * (called == 's')}: {_R_HABITS[called]}.")
    code = _NAMED.sub(lambda found: found[0] if found[0][0] in "'\"" else marked(found[0].strip("`")), text)
    try:
        tree: Any = ast.parse(f"({code})", mode="eval").body
        name = _written(tree, "`")
        wrapper = getattr(tree.func, "id", "") if isinstance(tree, ast.Call) and tree.args else ""
        wrapper = wrapper if wrapper in ("C", "offset") else ""
        if wrapper:
            tree.func.id = "I"
        marker = _Marker(tree, available)
        tree = marker.visit(tree)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ModelError(
            f"In the formula, {text} cannot be read ({getattr(error, 'msg', 'it is nested too deeply')}). "
            "A name with spaces or signs goes between backticks."
        ) from None
    if wrapper == "offset" and len(tree.args) + len(tree.keywords) > 1:
        raise ModelError(f"In the formula, {name} must have one argument.")
    return Expression(
        name, tuple(marker.columns), tree.args[0] if wrapper else tree, wrapper, tree if wrapper else None
    )


class _Marker(ast.NodeTransformer):
    """Tells the names of columns from those of functions."""

    def __init__(self, tree: ast.AST, available: tuple[str, ...]) -> None:
        nodes = list(ast.walk(tree))
        self.columns: dict[str, None] = {}
        # Python normalises identifiers, so that the micro sign, for one, becomes a Greek letter.
        self._available = {unicodedata.normalize("NFKC", name): name for name in available}
        self._local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}

    def _column(self, name: str) -> ast.AST:
        self.columns[name] = None
        return ast.Name(marked(name), ast.Load())

    def visit(self, node: Any) -> Any:
        node = super().visit(node)
        if isinstance(node, (ast.Call, ast.Attribute, ast.Subscript)):
            vars(node)["text"] = _written(node)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._local:
            return node
        if (name := column_of(node) or self._available.get(node.id)) is not None:
            return self._column(name)
        if node.id in ("TRUE", "FALSE"):
            raise ModelError(f"In a formula, write {node.id.title()} for {node.id}.")
        return node if node.id in ("np", *CONTRASTS, *_TYPES) else self._column(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if (dotted := ast.unparse(node)) in self._available:  # as in log(Sepal.Length)
            return self._column(dotted)
        return node if getattr(node.value, "id", "") == "np" and hasattr(np, node.attr) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        name = node.func.id
        if name == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._column(str(node.args[0].value))
        if name in ("C", "offset"):
            raise ModelError(f"In a formula, {name}(...) holds a column and stands alone, as in '~ x + {name}(z)'.")
        if name not in (*FUNCTIONS, *TRANSFORMS, *CONTRASTS, *self._local) and not hasattr(builtins, name):
            raise ModelError(unknown("formula function", name, ["C", "offset", *TRANSFORMS, *FUNCTIONS]))
        node.args, node.keywords = list(map(self.visit, node.args)), list(map(self.visit, node.keywords))
        return node


def evaluated_nodes(node: ast.AST, frozen: Container[str]) -> Iterator[ast.AST]:
    """The nodes that are reached for new rows. The search stops at a summary, whose value is `frozen`."""
    yield node
    if getattr(node, "text", None) not in frozen:
        for child in ast.iter_child_nodes(node):
            yield from evaluated_nodes(child, frozen)


def unsafe_part(tree: ast.AST, frozen: Container[str]) -> str | None:
    """The first thing that an expression would evaluate that is not on the safe list."""
    for node in evaluated_nodes(tree, frozen):
        if isinstance(node, ast.Name):
            safe = column_of(node) is not None or node.id in ("np", *FUNCTIONS, *TRANSFORMS, *_TYPES)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "np":
            safe = node.attr in _SAFE_NUMPY or isinstance(vars(np).get(node.attr), np.ufunc)
        elif isinstance(node, ast.Attribute):
            safe = node.attr in _SAFE_ATTRIBUTES
        else:
            safe = isinstance(node, _SAFE_SYNTAX) or not isinstance(node, (ast.expr, ast.comprehension))
        if not safe and getattr(node, "text", None) not in frozen:
            return _written(node)
    return None
