"""The curvature of a sparse GP's objective in its posterior mean, which preconditions training."""

import numpy as np
from scipy.linalg import lapack

from dlm import kernels
from dlm.gp.gradient import Problem, correlations, whitening, workspace
from dlm.gp.sparse import LEAST_VARIANCE, Parameters, blocks

_ROWS = 4096  # the curvature is estimated from at most this many rows


@np.errstate(all="ignore")  # the optimizer reports a point where the objective fails
def curvature_root(
    problem: Problem, p: Parameters, X: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, float]:
    """An upper triangular R with R'R the inverse Hessian in m, and the rows' mean curvature."""
    stride, M = -(-len(X) // _ROWS), len(p.q_mean)
    X, y = X[::stride], y[::stride]
    correlation = kernels.gram(problem.kernel, p.inducing, p.inducing, p.lengthscale)
    whiten = np.sqrt(p.variance) * whitening(correlation)
    hessian, total = np.zeros((M, M)), 0.0
    for rows in blocks(len(X)):
        K, b, spread = workspace(M, len(y[rows]))
        np.matmul(whiten, correlations(problem.kernel, p, X[rows], out=K)[0], out=b)
        np.matmul(p.q_factor, b, out=spread)
        var = np.maximum(p.variance - np.einsum("ij,ij->j", b, b), LEAST_VARIANCE * p.variance)
        var += np.einsum("ij,ij->j", spread, spread)
        weights = _bend(problem, y[rows], p.mean + p.q_mean @ b, var, p.noise) / len(X)
        b *= np.sqrt(weights)
        hessian += b @ b.T
        total += weights.sum()
    ridge = max(problem.kl_weight, 0.1 / (stride * len(X)), 1e-13 * np.trace(hessian))
    hessian += ridge * np.eye(M)
    if problem.anchor:
        hessian += problem.kl_weight * problem.anchor.root @ problem.anchor.root.T
    # Reversing the order turns the Cholesky factor of the Hessian into that of its inverse.
    reverse = lapack.dtrtri(np.linalg.cholesky(hessian[::-1, ::-1]), lower=1)[0]
    return np.ascontiguousarray(reverse[::-1, ::-1]), total


def _bend(
    problem: Problem, y: np.ndarray, mean: np.ndarray, var: np.ndarray, noise: float
) -> np.ndarray:
    """A central difference of each row's slope over its latent width, so a kink does no harm."""
    h = np.minimum(np.sqrt(var), 1)
    above, below = (problem.loss(y, f, var, noise).d_mean for f in (mean + h, mean - h))
    return np.clip((above - below) / (2 * h), 1e-10, 1e10)
