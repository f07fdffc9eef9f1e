"""Finds each matrix of data times a vector of parameters in a graph, so that it can be a linear predictor."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from thetahat.engine.graph import Expr, rewrite, symbol, topological
from thetahat.spec.entries import matrix_of


class Product(NamedTuple):
    graph: Expr
    columns: tuple[str, ...]  # inputs, each with its coefficient at the same place
    coefficients: tuple[str, ...]


def _sums(roots: Sequence[Expr], columns: Set[str], free: Set[str]) -> list[Product]:
    """The largest sums of columns times entries of one array."""
    terms: dict[Expr, list[tuple[str, str]]] = {}
    nodes = topological(roots)
    for node in nodes:
        if node.op == "mul" and all(arg.op == "input" for arg in node.args):
            for column, entry in (node.args, node.args[::-1]):
                if column.data in columns and entry.data.endswith("]") and entry.data in free:
                    terms[node] = [(column.data, entry.data)]
        elif node.op == "add" and all(arg in terms for arg in node.args):
            terms[node] = terms[node.args[0]] + terms[node.args[1]]
    outermost = dict.fromkeys([*(arg for node in nodes if node not in terms for arg in node.args), *roots])
    found = [Product(node, *zip(*terms[node])) for node in outermost if len(terms.get(node, ())) > 1]
    distinct = [each for each in found if len(each.graph.inputs) == 2 * len(each.columns)]
    return [each for each in distinct if len({name.partition("[")[0] for name in each.coefficients}) == 1]


def without_products(
    roots: Sequence[Expr], columns: Set[str], free: Set[str], prefix: str
) -> tuple[list[Expr], dict[str, Product]]:
    """The graphs with an input in place of each product whose coefficients appear nowhere else; and those products.

    Such an input is named by the prefix, and then as the product was written.
    """
    if not (columns and any(name.endswith("]") for name in free)):
        return list(roots), {}
    named: dict[str, Product] = {}
    for each in _sums(roots, columns, free):
        others = topological(roots, lambda node, own=each.graph: node is not own)  # type: ignore[misc]
        if not any(node.op == "input" and node.data in each.coefficients for node in others):
            column, entry = (names[0].lstrip("=").split(":", 1)[-1] for names in each[1:])
            name = f"{(matrix_of(column) or [column])[0]} @ {entry.partition('[')[0]}"
            named[name if name not in named else f"{name} ({len(named) + 1})"] = each
    inputs = {each.graph: symbol(prefix + name) for name, each in named.items()}
    return rewrite(roots, lambda old, new: inputs.get(old, new)), named
