"""Rows with equal inputs share their latent Gaussian, so its linear algebra is done once."""

import numpy as np

from dlm.gp.gradient import Problem
from dlm.gp.likelihoods import Array, Terms

_WIDTH = 8  # the most rows in one pool, so that a block of pools stays small
_WORTHWHILE = 0.8  # pooling must leave less than this share of the rows


def pooled(problem: Problem, X: Array, y: Array) -> tuple[Problem, Array, Array]:
    """The same objective, with a row for each pool of equal inputs, if many inputs repeat.

    A pool's target is the list of its rows' targets, padded with NaN.
    """
    n, D = X.shape
    order = np.argsort(np.sum(X * np.cos(np.arange(D)), axis=1), kind="stable")  # equals meet
    fresh = np.append(True, np.diff(X[order], axis=0).any(axis=1))
    place = (np.arange(n) - np.flatnonzero(fresh)[np.cumsum(fresh) - 1]) % _WIDTH
    first = order[place == 0]
    if len(first) >= _WORTHWHILE * n:
        return problem, X, y
    targets = np.full((len(first), _WIDTH), np.nan)
    targets[np.cumsum(place == 0) - 1, place] = y[order]

    def loss(y: Array, mean: Array, var: Array, noise: float) -> Terms:
        pool, column = np.nonzero(~np.isnan(y))
        terms = np.broadcast_arrays(*problem.loss(y[pool, column], mean[pool], var[pool], noise))
        return Terms(*(len(first) / n * np.bincount(pool, term) for term in terms))

    return problem._replace(loss=loss), X[first], targets
