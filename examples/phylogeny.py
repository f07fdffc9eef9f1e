"""Fits an evolutionary tree to aligned DNA by maximum likelihood.

    python examples/phylogeny.py ALIGNMENT.fasta --tree TREE.nwk --model GTR+G4 --search

Sites evolve independently down an unrooted tree, by a reversible Markov chain on the four bases. Branch lengths are
expected substitutions per site. The functions that take `xp` work on either NumPy or JAX arrays.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from Bio import AlignIO, Phylo
from Bio.Data.IUPACData import ambiguous_dna_values
from scipy.special import gammainc, gammaincinv

import thetahat as th

Array = Any
BASES = "ACGT"
PAIRS = ["AC", "AG", "AT", "CG", "CT", "GT"]
PAIR_AT = np.array([[0, 0, 1, 2], [0, 0, 3, 4], [1, 3, 0, 5], [2, 4, 5, 0]])
MEANINGS = ambiguous_dna_values | {"U": "T", "-": BASES, "?": BASES}
DOMAINS = dict.fromkeys(["lengths", "odds", "kappa", "rates"], th.Positive) | {"shape": th.Between(0.05, 100)}


@dataclass(frozen=True)
class Tree:
    """Branch i joins node i to `parents[i]`. The tips come first, and the root, which has no branch, is last."""

    names: list[str]
    parents: list[int]
    tips: Array  # tip x base x pattern: 1 where the tip may have that base
    counts: Array  # how many sites show each pattern

    def children(self, node: int) -> list[int]:
        return [child for child, parent in enumerate(self.parents) if parent == node]


def read(alignment: str, newick: str) -> Tree:
    sequences = {record.id: str(record.seq).upper() for record in AlignIO.read(alignment, "fasta")}
    tree = Phylo.read(newick, "newick")
    if len(tree.root) == 2:  # only the sum of a root's two branches can be estimated
        tree.collapse(max(tree.root, key=len))
    nodes = tree.get_terminals() + tree.get_nonterminals(order="postorder")
    parent_of = {child: index for index, node in enumerate(nodes) for child in node}
    names = [tip.name for tip in tree.get_terminals()]
    patterns, counts = np.unique([list(sequences[name]) for name in names], axis=1, return_counts=True)
    tips = np.array([[[base in MEANINGS[code] for code in row] for base in BASES] for row in patterns], float)
    return Tree(names, [parent_of[node] for node in nodes[:-1]], tips, counts)


def log_quartile_means(position: Array) -> Array:
    """The log of the mean in each quarter of a gamma distribution of mean 1, whose shape is exp(5 * position)."""
    shape = np.exp(5 * position)[:, None]
    return np.log(4 * np.diff(gammainc(shape + 1, gammaincinv(shape, np.linspace(0, 1, 5)))))


# JAX has no gamma quantiles. A Chebyshev series through SciPy's is as accurate, and has derivatives.
SERIES = np.polynomial.chebyshev.chebinterpolate(log_quartile_means, 50)


def site_rates(xp: Any, shape: Array) -> Array:
    return xp.exp(xp.cos(np.arange(len(SERIES)) * xp.arccos(xp.log(shape) / 5)) @ SERIES)


def frequencies(xp: Any, odds: Array) -> Array:
    """`odds` are the frequencies of A, C and G over that of T."""
    return xp.append(odds, 1) / (1 + xp.sum(odds))


def transitions(xp: Any, lengths: Array, freq: Array, exchange: Array) -> Array:
    """exp(Q t) for each length t. The rate from base i to base j is exchange[ij] * freq[j], scaled to a mean of 1."""
    q = exchange[PAIR_AT] * (1 - np.eye(4)) * freq
    q = (q - xp.diag(q.sum(axis=1))) / (freq @ q.sum(axis=1))
    root = xp.sqrt(freq)
    values, vectors = xp.linalg.eigh(root[:, None] * q / root)
    return np.eye(4) + (vectors / root[:, None] * xp.expm1(lengths[..., None, None] * values)) @ (vectors.T * root)


def loglik(xp: Any, tree: Tree, lengths: Array, **model: Array) -> Array:
    """Felsenstein's pruning: the chance of the tips below a node, given its base, is a product over its children."""
    freq = frequencies(xp, model.get("odds", np.ones(3)))
    kappa = model.get("kappa", 1.0)
    exchange = xp.append(model.get("rates", xp.array([1, kappa, 1, 1, kappa])), 1)
    speeds = site_rates(xp, model["shape"]) if "shape" in model else np.ones(1)
    chances = transitions(xp, lengths[:, None] * speeds, freq, exchange)  # branch x speed x from x to

    def below(node: int) -> Array:
        if node < len(tree.names):
            return tree.tips[node]
        return prod(chances[child] @ below(child) for child in tree.children(node))

    sites = (freq @ below(len(tree.parents))).mean(axis=0)
    return xp.log(sites + 1e-300) @ tree.counts  # finite at lengths of 0, so the search can step straight there


def first_guess(tree: Tree, model: str) -> dict[str, Array]:
    seen = tree.tips.sum(axis=0) @ tree.counts + [1, 2, 3, 5]  # never 0 or tied: eigh has no derivative at a tie
    start = {"lengths": np.full(len(tree.parents), 0.02), "odds": seen[:3] / seen[3]}
    return {
        "JC69": {"lengths": start["lengths"]},
        "HKY": start | {"kappa": 4.0},
        "GTR+G4": start | {"rates": np.array([1.1, 4, 1.2, 0.9, 5]), "shape": 1.0},
    }[model]


def fit_tree(tree: Tree, start: dict[str, Array]) -> th.Fit:
    domains = {name: DOMAINS[name] for name in start}
    return th.maximize(lambda **params: loglik(jnp, tree, **params), start, domains=domains, nobs=tree.counts.sum())


def neighbours(tree: Tree) -> Iterator[tuple[Tree, list[int]]]:
    """Each tree that one exchange of subtrees across an inner branch makes, with the branches at that spot."""
    for node in range(len(tree.names), len(tree.parents)):
        parent = tree.parents[node]
        siblings = [other for other in tree.children(parent) if other != node]
        near = [each for each in (node, parent, *siblings, *tree.children(node)) if each < len(tree.parents)]
        for child in tree.children(node):
            parents = list(tree.parents)
            parents[child], parents[siblings[0]] = parent, node
            yield replace(tree, parents=parents), near


def height(tree: Tree, near: list[int], params: dict[str, Array]) -> float:
    """The best log-likelihood with only the branches `near` free. For so few, NumPy is quicker than compiling."""

    def local(free: Array) -> float:
        lengths = params["lengths"].copy()
        lengths[near] = free
        return loglik(np, tree, **params | {"lengths": lengths})

    return th.maximize(local, {"free": params["lengths"][near] + 1e-3}, domains={"free": th.Positive}).loglik


def search(tree: Tree, fit: th.Fit, start: dict[str, Array]) -> tuple[Tree, th.Fit]:
    """Nearest-neighbour interchange: moves to the best neighbour until none is better."""
    while True:
        params = {name: fit.params[name] for name in start}
        scored = [(height(other, near, params), other) for other, near in neighbours(tree)]
        best, other = max(scored, key=lambda pair: pair[0], default=(-np.inf, tree))
        if best < fit.loglik + 1e-4:
            return tree, fit
        tree, fit = other, fit_tree(other, start | {"lengths": params["lengths"] + 1e-3})


def newick(tree: Tree, lengths: Array, node: int) -> str:
    branches = ",".join(f"{newick(tree, lengths, child)}:{lengths[child]:.6g}" for child in tree.children(node))
    return f"({branches})" if branches else tree.names[node]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("alignment", help="aligned DNA in FASTA format")
    parser.add_argument("--tree", required=True, help="a tree in Newick format; its branch lengths are not used")
    parser.add_argument("--model", choices=["JC69", "HKY", "GTR+G4"], default="JC69")
    parser.add_argument("--search", action="store_true", help="look for a better tree near the one given")
    options = parser.parse_args(arguments)

    tree = read(options.alignment, options.tree)
    start = first_guess(tree, options.model)
    fit = fit_tree(tree, start)
    if options.search:
        tree, fit = search(tree, fit, start)

    found = {name: fit.params[name] for name in start}
    shown = {"tree_length": found["lengths"].sum()}
    shown |= zip([f"freq_{base}" for base in BASES], frequencies(np, found.get("odds", np.ones(3))))
    shown |= zip([f"rate_{pair}" for pair in PAIRS], found.get("rates", []))
    shown |= {name: found[name] for name in ("kappa", "shape") if name in found}
    print(newick(tree, found["lengths"], len(tree.parents)) + ";")
    for name, value in shown.items():
        print(f"{name:<15}{value:.6g}")
    print(f"log-likelihood {fit.loglik:.4f}")


if __name__ == "__main__":
    main()
