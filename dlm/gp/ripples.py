"""Finding a signal that varies too quickly for the default length scale to see.

From a long length scale such a signal looks like noise, and no gradient leads toward it. But
neighboring rows then have like residuals, which a sort or a k-d tree shows in milliseconds.
"""

from typing import NamedTuple

import numpy as np
from scipy import spatial, stats

from dlm import kernels

Array = np.ndarray

_ROWS = 2000
_CENTERS = 40
_SIGNIFICANT = 4.5  # standard errors
_MOST_JOINT = 4  # inputs; with more, the nearest rows are not near
_NEIGHBORS = 2 ** np.arange(8)


class Ripples(NamedTuple):
    """For each input: over what distance the residuals agree (or infinity), and how strongly."""

    reach: Array
    correlation: Array


def distinct_sample(X: Array, y: Array) -> tuple[Array, Array]:
    """Some rows in random order. None comes twice, as a copy agrees whatever the signal."""
    rows = np.random.default_rng(0).permutation(len(y))[:_ROWS]
    keys = np.sum(X[rows] * np.cos(np.arange(X.shape[1])), axis=1) + np.pi * y[rows]
    rows = np.random.default_rng(0).permutation(rows[np.unique(keys, return_index=True)[1]])
    return X[rows], y[rows]


def shorter_lengthscale(X: Array, y: Array, lengthscale: Array, ard: bool) -> Array | None:
    """Length scales that are worth a second start, or None. X is standardized."""
    X, y = distinct_sample(X, y)
    if len(y) < 30 or np.ptp(y) == 0:
        return None
    residual = _without_trend(X, stats.rankdata(y), lengthscale)
    reach = along_each_input(X, residual).reach
    if (reach > lengthscale / 4).all() and 1 < X.shape[1] <= _MOST_JOINT:
        reach = np.full_like(reach, _along_all_inputs(X, residual))
    if not (is_quick := reach <= lengthscale / 4).any():
        return None
    if ard:
        return np.where(is_quick, reach, lengthscale)
    return lengthscale * np.min(reach / lengthscale)


def _without_trend(X: Array, z: Array, lengthscale: Array) -> Array:
    """The standardized residuals of a ridge regression with the present length scales."""
    basis = kernels.gram("rbf", X, X[:_CENTERS], lengthscale)
    basis -= basis.mean(axis=0)
    ridge = basis.T @ basis + 0.1 * np.eye(basis.shape[1])
    return stats.zscore(z - basis @ np.linalg.solve(ridge, basis.T @ z))


def along_each_input(X: Array, residual: Array) -> Ripples:
    """Sort by an input, and correlate each standardized residual with the next few.

    The rows must be in random order, so that ties are broken by chance.
    """
    n, D = X.shape
    order = np.argsort(X, axis=0, kind="stable")
    sorted_residual = residual[order]
    totals = np.cumsum(sorted_residual, axis=0)
    counts = _NEIGHBORS[n // 8 >= _NEIGHBORS]
    sums = np.array([np.sum(sorted_residual[:-k] * (totals[k:] - totals[:-k]), 0) for k in counts])
    scores = sums / np.sqrt(n * counts)[:, None]
    found = Ripples(np.full(D, np.inf), np.zeros(D))
    for j in np.flatnonzero(scores.max(axis=0) > _SIGNIFICANT):
        x = X[order[:, j], j]
        k = counts[scores[:, j].argmax()]
        found.reach[j] = _reach(x[k:] - x[:-k], np.diff(x))
        found.correlation[j] = scores[:, j].max() / np.sqrt(n * k)
    return found


def _along_all_inputs(X: Array, residual: Array) -> float:
    distances, nearest = spatial.KDTree(X).query(X, 17)
    others = np.where(nearest == np.arange(len(X))[:, None], 0, residual[nearest])
    counts = _NEIGHBORS[:5]
    sums = np.cumsum(residual @ others)[counts]
    scores = sums / np.sqrt(2 * len(X) * counts)  # most pairs are counted from both ends
    if scores.max() <= _SIGNIFICANT:
        return np.inf
    return _reach(distances[:, counts[scores.argmax()]], distances)


def _reach(distances: Array, gaps: Array) -> float:
    """A length scale from the distances at which rows still agree. Equal inputs have none."""
    if not gaps.any():
        return np.inf
    return float(max(1.5 * np.median(distances), np.quantile(gaps[gaps > 0], 0.1)))
