"""Where a Gaussian prior is centered: an estimate of the center, and how far off it may be."""

from typing import NamedTuple

import numpy as np

from dlm import bounds
from dlm.margin.svm import Array, Space, svm_path


class Center(NamedTuple):
    """The vector sum_i weights_i phi(x_i) over all rows. Its length is about 1 or less."""

    weights: Array
    radius: float  # the center of the true prior is at most this far away
    regularization: float | None = None


def learned(space: Space, X: Array, y: Array, n_prior: int, lambdas: Array) -> list[Center]:
    """The direction of the SVM of the first rows. They are not counted, so it is exact."""
    rows = X[:n_prior]
    rest = (0, len(y) - n_prior)
    path = svm_path(space.gram(rows, rows), y[:n_prior], lambdas)
    return [
        Center(np.pad(svm.weights / max(svm.norm, 1e-4), rest), 0.0, float(lam))
        for svm, lam in zip(path, lambdas, strict=True)
    ]


def expected_feature(y: Array, n_prior: int, delta: float) -> Center:
    """E y phi(x), from the counted rows. The radius fails with probability `delta`."""
    n = len(y) - n_prior
    return Center(np.pad(y[n_prior:] / n, (n_prior, 0)), bounds.mean_radius(n, delta=delta))


def svm_radius(lam: float, size: int, count: int, delta: float) -> float:
    """How far the mean of `count` exact SVMs, of `size` rows each, is from its expectation."""
    n = size * count
    by_rows = bounds.stability_radius(n, change=2 / (lam * n), delta=delta)
    return min(by_rows, bounds.mean_radius(count, delta=delta) / np.sqrt(lam))


def expected_svm(
    space: Space, X: Array, y: Array, n_prior: int, size: int, lambdas: Array, delta: float
) -> list[Center]:
    """sqrt(lambda) times the expected SVM of `size` rows, from disjoint blocks of counted rows.

    Each radius fails with probability `delta`.
    """
    count = (len(y) - n_prior) // size
    weights = np.zeros((len(lambdas), len(y)))
    errors = np.zeros(len(lambdas))
    for start in n_prior + size * np.arange(count):
        block = slice(start, start + size)
        for j, svm in enumerate(svm_path(space.gram(X[block], X[block]), y[block], lambdas)):
            weights[j, block] = svm.weights / count
            errors[j] += svm.error / count
    return [
        Center(lam**0.5 * w, lam**0.5 * (svm_radius(lam, size, count, delta) + error), float(lam))
        for w, error, lam in zip(weights, errors, lambdas, strict=True)
    ]
