"""The scripts in examples/ compute what they say, checked against slow and plain calculations."""

import io
import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import linalg, stats

TRUE_TREE = "((a:0.1,b:0.2):0.15,c:0.1,(d:0.25,e:0.05):0.1);"
WRONG_TREE = "((a,d),(c,(b,e)));"  # rooted, and more than one interchange away
FREQ = np.array([0.35, 0.15, 0.2, 0.3])
MODELS = {
    "JC69": ({}, np.full(4, 0.25), [1, 1, 1, 1, 1, 1]),
    "HKY": ({"odds": FREQ[:3] / FREQ[3], "kappa": 5.0}, FREQ, [1, 5, 1, 1, 5, 1]),
    "GTR+G4": (
        {"odds": FREQ[:3] / FREQ[3], "rates": np.array([2, 6, 0.5, 1.5, 9]), "shape": 0.6},
        FREQ,
        [2, 6, 0.5, 1.5, 9, 1],
    ),
}


def example(name, *needs):
    for module in needs:
        pytest.importorskip(module)
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / name)))


@pytest.fixture(scope="module")
def phylogeny():
    return example("phylogeny.py", "jax", "Bio")


def generator(freq, exchange):
    q = np.zeros((4, 4))
    for (i, j), rate in zip(itertools.combinations(range(4), 2), exchange):
        q[i, j], q[j, i] = rate * freq[j], rate * freq[i]
    return (q - np.diag(q.sum(axis=1))) / (freq @ q.sum(axis=1))


def quartile_means(shape):
    gamma = stats.gamma(shape, scale=1 / shape)
    return [4 * gamma.expect(lb=low, ub=high) for low, high in itertools.pairwise(gamma.ppf(np.linspace(0, 1, 5)))]


@pytest.fixture(scope="module")
def sequences(phylogeny):
    rng, q, found = np.random.default_rng(0), generator(*MODELS["HKY"][1:]), {}
    speeds = rng.choice(quartile_means(1.0), 600)

    def evolve(clade, bases):
        if clade.is_terminal():
            found[clade.name] = "".join("ACGT"[base] for base in bases)
        for child in clade:
            chances = linalg.expm(q * child.branch_length * speeds[:, None, None])
            evolve(child, [rng.choice(4, p=site[base]) for site, base in zip(chances, bases)])

    evolve(phylogeny.Phylo.read(io.StringIO(TRUE_TREE), "newick").root, rng.choice(4, len(speeds), p=FREQ))
    return found | {"a": "NR-" + found["a"][3:].lower()}


def files(folder, sequences, tree):
    (folder / "dna.fasta").write_text("".join(f">{name}\n{text}\n" for name, text in sequences.items()))
    (folder / "tree.nwk").write_text(tree)
    return str(folder / "dna.fasta"), str(folder / "tree.nwk")


def brute_force(tree, sequences, lengths, freq, exchange, speeds):
    """Sums over every assignment of bases to the ancestors."""
    meanings = {"N": "ACGT", "-": "ACGT", "R": "AG"}
    seen = [
        np.array([[base in meanings.get(code, code) for code in sequences[name].upper()] for base in "ACGT"])
        for name in tree.names
    ]
    total, tips = 0, len(tree.names)
    for speed in speeds:
        chances = [linalg.expm(generator(freq, exchange) * length * speed) for length in lengths]
        for ancestors in itertools.product(range(4), repeat=len(tree.parents) + 1 - tips):
            chance = freq[ancestors[-1]]
            for node, parent in enumerate(tree.parents):
                row = chances[node][ancestors[parent - tips]]
                chance = chance * (row @ seen[node] if node < tips else row[ancestors[node - tips]])
            total = total + chance / len(speeds)
    return np.log(total).sum()


def splits(tree):
    """Each inner branch, as the tips on its smaller side."""

    def tips(node):
        return {tree.names[node]} if node < len(tree.names) else set().union(*map(tips, tree.children(node)))

    sides = [tips(node) for node in range(len(tree.names), len(tree.parents))]
    return frozenset("".join(sorted(min(side, set(tree.names) - side, key=len))) for side in sides)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("newick", [TRUE_TREE, WRONG_TREE, "(a,b,c,(d,e));"])
def test_pruning_is_the_sum_over_ancestors(phylogeny, sequences, tmp_path, model, newick):
    tree = phylogeny.read(*files(tmp_path, sequences, newick))
    params, freq, exchange = MODELS[model]
    lengths = np.linspace(0, 0.4, len(tree.parents))
    speeds = quartile_means(params["shape"]) if "shape" in params else [1]
    expected = brute_force(tree, sequences, lengths, freq, exchange, speeds)
    assert phylogeny.loglik(np, tree, lengths, **params) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("shape", [0.2, 1, 7, 100])
def test_site_rates_are_the_means_of_gamma_quartiles(phylogeny, shape):
    np.testing.assert_allclose(phylogeny.site_rates(np, shape), quartile_means(shape), rtol=1e-6)


def test_interchanges_reach_every_tree(phylogeny, sequences, tmp_path):
    found, waiting = set(), [phylogeny.read(*files(tmp_path, sequences, WRONG_TREE))]
    while waiting:
        if splits(tree := waiting.pop()) not in found:
            found.add(splits(tree))
            others = [other for other, _ in phylogeny.neighbours(tree)]
            assert len(set(map(splits, others)) - {splits(tree)}) == 4
            waiting += others
    assert len(found) == 15


def test_a_branch_with_no_change_is_a_boundary(phylogeny, sequences, tmp_path):
    tree = phylogeny.read(*files(tmp_path, sequences | {"e": sequences["d"]}, TRUE_TREE))
    fit = phylogeny.fit_tree(tree, phylogeny.first_guess(tree, "JC69"))
    assert fit.status == "boundary" and fit.at_boundary == ("lengths[4]", "lengths[5]")
    assert list(fit.params["lengths"][3:5]) == [0, 0]


def test_the_fullest_model_is_at_its_maximum(phylogeny, sequences, tmp_path):
    tree = phylogeny.read(*files(tmp_path, sequences, TRUE_TREE))
    start = phylogeny.first_guess(tree, "GTR+G4")
    fit = phylogeny.fit_tree(tree, start)
    best, rng = {name: fit.params[name] for name in start}, np.random.default_rng(1)
    freq, speeds = phylogeny.frequencies(np, best["odds"]), quartile_means(best["shape"])
    assert fit.loglik == pytest.approx(brute_force(tree, sequences, best["lengths"], freq, [*best["rates"], 1], speeds))
    for _ in range(20):
        moved = {name: value * rng.lognormal(0, 1e-4, np.shape(value)) for name, value in best.items()}
        assert phylogeny.loglik(np, tree, **moved) < fit.loglik


def test_the_search_finds_the_true_tree(phylogeny, sequences, tmp_path, capsys):
    alignment, start = files(tmp_path, sequences, WRONG_TREE)
    phylogeny.main([alignment, "--tree", start, "--model", "HKY", "--search"])
    lines = capsys.readouterr().out.splitlines()
    tree = phylogeny.read(*files(tmp_path, sequences, lines[0]))
    assert splits(tree) == {"ab", "de"}
    direct = phylogeny.fit_tree(tree, phylogeny.first_guess(tree, "HKY"))
    assert float(lines[-1].split()[-1]) == pytest.approx(direct.loglik, abs=1e-3)


def test_the_classifier_is_a_likelihood_with_a_prior(capsys):
    example("classifier.py", "jax", "sklearn").main(["--hidden", "8"])
    rows = [line.rsplit(maxsplit=1) for line in capsys.readouterr().out.splitlines()[1:]]
    shown = {name: float(value) for name, value in rows}
    assert shown["cross-entropy"] == pytest.approx(shown["negative log-likelihood"], abs=2e-4)
    assert shown["weight decay"] == pytest.approx(shown["negative log-prior, from 0"], abs=2e-4)
    assert shown["held-out accuracy"] > 0.94
