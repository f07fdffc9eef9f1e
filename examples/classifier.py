"""A small neural network that reads handwritten digits, fitted as a likelihood.

    python examples/classifier.py

The network gives each image a probability for each digit, so it is a model of the labels. Its cross-entropy loss is
the negative log-likelihood, and weight decay is the negative log of a normal prior on the weights, less a constant.
The data are the 1,797 images of 8 x 8 pixels that scikit-learn ships.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import thetahat as th

Array = Any


def log_probabilities(images: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
    return jax.nn.log_softmax(jnp.tanh(images @ w1 + b1) @ w2 + b2)


def log_likelihood(images: Array, labels: Array, weights: dict[str, Array]) -> Array:
    return log_probabilities(images, **weights)[np.arange(len(labels)), labels].sum()


def log_prior(weights: dict[str, Array], decay: float) -> Array:
    """Each weight is normal with mean 0 and variance 1 / decay."""
    return sum(norm.logpdf(layer, scale=decay**-0.5).sum() for layer in weights.values())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hidden", type=int, default=16, help="the number of hidden units")
    parser.add_argument("--decay", type=float, default=1.0, help="the strength of weight decay")
    options = parser.parse_args(arguments)

    pixels, digits = load_digits(return_X_y=True)
    images, new_images, labels, new_labels = train_test_split(pixels / 16, digits, random_state=0, stratify=digits)

    # Without the prior the network separates the images, and the likelihood climbs for ever as the weights grow.
    def log_posterior(**weights: Array) -> Array:
        return log_likelihood(images, labels, weights) + log_prior(weights, options.decay)

    rng = np.random.default_rng(0)
    shapes = {"w1": (64, options.hidden), "b1": options.hidden, "w2": (options.hidden, 10), "b2": 10}
    start = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    fit = th.maximize(log_posterior, start, nobs=len(labels))

    weights = {name: fit.params[name] for name in shapes}
    zeros = {name: np.zeros(shape) for name, shape in shapes.items()}
    with jax.enable_x64(True):
        results = {
            "cross-entropy": log_loss(labels, np.exp(log_probabilities(images, **weights)), normalize=False),
            "negative log-likelihood": -log_likelihood(images, labels, weights),
            "weight decay": options.decay / 2 * sum(np.sum(layer**2) for layer in weights.values()),
            "negative log-prior, from 0": log_prior(zeros, options.decay) - log_prior(weights, options.decay),
            "held-out accuracy": np.mean(np.argmax(log_probabilities(new_images, **weights), axis=1) == new_labels),
        }
    print(f"{len(fit.params):,} weights fitted to {fit.nobs:,} images: {fit.status}")
    for name, value in results.items():
        print(f"{name:<28}{float(value):.4f}")


if __name__ == "__main__":
    main()
