r"""The training objective and its gradient, by hand, in one pass over blocks of rows.

:mod:`dlm.gp.reference` states the same objective plainly. Here everything that does not
depend on a row is folded into a vector and a matrix. With :math:`k` the correlations of a row
with the inducing inputs, :math:`P` the inverse Cholesky factor of their own correlation
matrix and :math:`s^2` the kernel variance,

.. math:: \mu = \mu_0 + k^\top a, \quad v = s^2 + k^\top W k, \qquad
          a = s P^\top m, \quad W = s^2 P^\top (C^\top C - I) P.

A block then costs two matrix products of size rows x M x M and is forgotten. This form of the
variance cancels large terms, so it needs float64; prediction does not use it. The code is
NumPy because compiling it with JAX takes longer than a whole fit on a few thousand rows.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dlm import kernels
from dlm.gp.likelihoods import Terms
from dlm.gp.sparse import BLOCK, JITTER, LEAST_VARIANCE, Anchor, Parameters, blocks, divergence

_THREAD = threading.local()
_MOST_KEPT = 2**24  # correlations, which take 128 MB

RowLoss = Callable[[np.ndarray, np.ndarray, np.ndarray, float], Terms]


class Problem(NamedTuple):
    """The objective: the mean of `loss` over the rows, plus `kl_weight` times the KL."""

    kernel: str
    loss: RowLoss  # of (y, latent mean, latent variance, noise)
    kl_weight: float  # beta / n, with n the size of the whole sample, also for a minibatch
    kernel_moves: bool = True  # False skips the gradient in the length scales and inducing inputs
    anchor: Anchor | None = None
    # Replaces that sum: (loss, KL) -> a value and its two slopes. `kl_weight` is then their ratio.
    combine: Callable[[float, float], tuple[float, float, float]] | None = None
    map: Callable[..., Iterator] = map  # may use threads: the sums are added in one order anyway
    kept: tuple[np.ndarray, ...] = ()  # the correlations of the first blocks, from `keeping`


class _Sums(NamedTuple):
    """The loss and its derivatives, summed over some rows."""

    scalars: np.ndarray  # the loss, and its derivatives in the mean, the variance and the noise
    d_a: np.ndarray
    d_W: np.ndarray
    d_t: np.ndarray  # in t = -r^2/2 for each inducing input, times each row's scaled x and 1
    d_stretch: np.ndarray  # the part of the derivative in log scale that the rows' squares give


def whitening(correlation: np.ndarray) -> np.ndarray:
    """P, the inverse Cholesky factor of the inducing inputs' correlation matrix."""
    jittered = correlation + JITTER * np.eye(len(correlation))
    return lapack.dtrtri(np.linalg.cholesky(jittered), lower=1)[0]


def correlations(
    kernel: str, p: Parameters, X: np.ndarray, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The profile and its slope between U and X, and x / scale above a row of ones.

    Rows of X become columns, so that scaling them runs along memory. `out` is overwritten.
    """
    U, x = p.inducing / p.lengthscale, np.ones((X.shape[1] + 2, len(X)))
    scaled = np.divide(X.T, p.lengthscale[:, None], out=x[:-2])
    x[-1] = -0.5 * np.einsum("ij,ij->j", scaled, scaled)
    t = np.matmul(np.column_stack([U, -0.5 * np.vecdot(U, U), np.ones(len(U))]), x, out=out)
    return *kernels.PROFILES[kernel](t), x[:-1]


def keeping(problem: Problem, p: Parameters, X: np.ndarray) -> Problem:
    """The problem for these rows alone. If the kernel stays, it keeps their correlations."""
    if problem.kernel_moves:
        return problem

    @np.errstate(all="ignore")  # the optimizer reports a start that is absurd
    def block(rows: slice) -> np.ndarray:
        return correlations(problem.kernel, p, X[rows])[0]

    chosen = islice(blocks(len(X)), _MOST_KEPT // (BLOCK * len(p.inducing)))
    return problem._replace(kept=tuple(problem.map(block, chosen)))


def workspace(M: int, n: int) -> np.ndarray:
    """Three M x n arrays that this thread reuses, as fresh memory is slower than the arithmetic."""
    if getattr(_THREAD, "memory", np.empty(0)).size < 3 * M * n:
        _THREAD.memory = np.empty(3 * M * n)
    return _THREAD.memory[: 3 * M * n].reshape(3, M, n)


def _folded(p: Parameters, P: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """a, W and C'C - I."""
    excess = p.q_factor.T @ p.q_factor - np.eye(len(P))
    return np.sqrt(p.variance) * (p.q_mean @ P), p.variance * P.T @ excess @ P, excess


def _terms(
    problem: Problem, p: Parameters, a: np.ndarray, K: np.ndarray, KW: np.ndarray, y: np.ndarray
) -> Terms:
    var = np.maximum(p.variance + np.einsum("ij,ij->j", KW, K), LEAST_VARIANCE * p.variance)
    return problem.loss(y, p.mean + a @ K, var, p.noise)


@np.errstate(all="ignore")
def mean_loss(problem: Problem, p: Parameters, X: np.ndarray, y: np.ndarray) -> float:
    """The mean loss of these rows, with no KL and no gradient."""
    correlation = kernels.gram(problem.kernel, p.inducing, p.inducing, p.lengthscale)
    (a, W, _), total = _folded(p, whitening(correlation)), 0.0
    for rows in blocks(len(X)):
        K, KW, _ = workspace(len(a), len(y[rows]))
        K = correlations(problem.kernel, p, X[rows], out=K)[0]
        total += _terms(problem, p, a, K, np.matmul(W, K, out=KW), y[rows]).value.sum()
    return total / len(X)


@np.errstate(all="ignore")  # a line search may try an absurd point, also on another thread
def _block(
    problem: Problem,
    p: Parameters,
    a: np.ndarray,
    W: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    K: np.ndarray | None,
) -> _Sums:
    """The sums over one block, whose correlations K may be known."""
    M, D = p.inducing.shape
    room, KW, weighted = workspace(M, len(X))
    if K is None:
        K, slope, x = correlations(problem.kernel, p, X, out=room)
    terms = _terms(problem, p, a, K, np.matmul(W, K, out=KW), y)

    np.multiply(K, terms.d_var, out=weighted)
    d_W, half = np.empty((M, M)), M // 2  # it is symmetric, so one quarter is a copy
    d_W[:half], d_W[half:, half:] = weighted[:half] @ K.T, weighted[half:] @ K[half:].T
    d_W[half:, :half] = d_W[:half, half:].T
    d_t, d_stretch = np.zeros((M, D + 1)), np.zeros(D)
    if problem.kernel_moves:  # the derivative in t is the slope times (2 d_var W k + d_mean a)
        KW *= weighted if slope is K else np.multiply(slope, terms.d_var, out=weighted)
        d_t = 2 * (KW @ x.T) + a[:, None] * (slope @ (x * terms.d_mean).T)
        d_stretch = -(x[:D] ** 2) @ (2 * KW.sum(axis=0) + terms.d_mean * (a @ slope))
    scalars = np.array([np.add.reduce(term, None) for term in terms])
    return _Sums(scalars, K @ terms.d_mean, d_W, d_t, d_stretch)


def loss_and_gradient(
    problem: Problem, p: Parameters, X: np.ndarray, y: np.ndarray
) -> tuple[float, Parameters]:
    """The objective on these rows, and its gradient in every parameter."""
    n, (M, D) = len(X), p.inducing.shape
    m, C, U, s = p.q_mean, p.q_factor, p.inducing / p.lengthscale, np.sqrt(p.variance)
    correlation, slope = kernels.correlation_and_slope(problem.kernel, U, U)
    P = whitening(correlation)
    a, W, excess = _folded(p, P)
    runner = problem.map if n > BLOCK else map
    known = chain(problem.kept, repeat(None))
    parts = runner(lambda rows, K: _block(problem, p, a, W, X[rows], y[rows], K), blocks(n), known)
    sums = functools.reduce(lambda total, part: _Sums(*map(np.add, total, part)), parts)

    loss, d_mean, d_var, d_noise = sums.scalars
    d_m = s * P @ sums.d_a
    d_excess = p.variance * P @ sums.d_W @ P.T
    # A change dP = E P of the whitening changes the loss by the inner product of E with this:
    d_E = np.outer(m, d_m) + 2 * excess @ d_excess
    d_variance = d_var + np.trace(d_E) / (2 * p.variance)

    d_U, d_stretch = np.zeros((M, D)), np.zeros(D)
    if problem.kernel_moves:
        # E is minus the lower triangle of P dK P', with its diagonal halved.
        d_t = P.T @ (np.diag(np.diag(d_E)) / 2 - np.tril(d_E)) @ P
        d_t = (d_t + d_t.T) * slope
        d_U = d_t @ U + sums.d_t[:, :D] - (d_t.sum(axis=1) + sums.d_t[:, D])[:, None] * U
        d_stretch = sums.d_stretch + np.sum((d_U + sums.d_t[:, :D]) * U, axis=0)

    kl, kl_m, kl_C = divergence(p, problem.anchor)
    value, gain, weight = loss / n + problem.kl_weight * kl, 1.0, problem.kl_weight
    if problem.combine:
        value, gain, weight = problem.combine(loss / n, kl)
    gain /= n
    return value, Parameters(
        q_mean=gain * d_m + weight * kl_m,
        q_factor=gain * np.triu(2 * C @ d_excess) + weight * kl_C,
        inducing=gain * d_U / p.lengthscale,
        lengthscale=-gain * d_stretch / p.lengthscale,
        variance=gain * d_variance,
        mean=gain * d_mean,
        noise=gain * d_noise,
    )
