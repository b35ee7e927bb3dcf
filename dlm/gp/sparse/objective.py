r"""The training objective and its gradient, by hand, in one pass over blocks of rows.

:mod:`dlm.gp.reference` states the same objective plainly. Here everything that does not
depend on a row is folded into a vector and a matrix. With :math:`k` the correlations of a row
with the inducing inputs, :math:`P` the inverse Cholesky factor of their own correlation
matrix and :math:`s^2` the kernel variance,

.. math:: \mu = \mu_0 + k^\top a, \quad v = s^2 + k^\top W k, \qquad
          a = s P^\top m, \quad W = s^2 P^\top (C^\top C - I) P.

A block then costs two matrix products of size rows x M x M for each W, and is forgotten. This form
of the variance cancels large terms, so it needs float64; prediction does not use it. The code is
NumPy because compiling it with JAX takes longer than a whole fit on a few thousand rows.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dlm import kernels
from dlm._core.rows import Rows
from dlm.gp.state import (
    BLOCK,
    JITTER,
    LEAST_VARIANCE,
    Anchor,
    State,
    blocks,
    divergence,
    for_likelihood,
)
from dlm.likelihoods.base import Array, Likelihood, Terms

_THREAD = threading.local()
_MOST_KEPT = 2**24  # correlations, which take 128 MB

RowLoss = Callable[[Likelihood, Array, Array, Array], Terms]  # of y and the moments of f


class Objective(NamedTuple):
    """The weighted mean of `loss` over the rows, plus `kl_weight` times the KL."""

    kernel: str
    loss: RowLoss
    kl_weight: float  # beta / n, with n the size of the whole sample, also for a minibatch
    mean_weight: float = 1.0  # of the whole sample's rows
    kernel_moves: bool = True  # False skips the gradient in the length scales and inducing inputs
    anchor: Anchor | None = None
    # Replaces that sum: (loss, KL) -> a value and its two slopes. `kl_weight` is then their ratio.
    combine: Callable[[float, float], tuple[float, float, float]] | None = None
    map: Callable[..., Iterator] = map  # may use threads: the sums are added in one order anyway
    kept: tuple[Array, ...] = ()  # the correlations of the first blocks, from `keeping`

    def size(self, rows: Rows) -> float:
        """What the sum of these rows' losses is divided by."""
        return len(rows.y) * self.mean_weight


class _Sums(NamedTuple):
    """The loss and its derivatives, summed over some rows."""

    loss: Array
    d_mean: Array
    d_var: Array
    d_learned: Array
    d_a: Array
    d_W: Array
    d_t: Array  # in t = -r^2/2 for each inducing input, times each row's scaled x and 1
    d_stretch: Array  # the part of the derivative in log scale that the rows' squares give


def whitening(correlation: Array) -> Array:
    """P, the inverse Cholesky factor of the inducing inputs' correlation matrix."""
    jittered = correlation + JITTER * np.eye(len(correlation))
    return lapack.dtrtri(np.linalg.cholesky(jittered), lower=1)[0]


def correlations(
    kernel: str, state: State, X: Array, out: Array | None = None
) -> tuple[Array, Array, Array]:
    """The profile and its slope between U and X, and x / scale above a row of ones.

    Rows of X become columns, so that scaling them runs along memory. `out` is overwritten.
    """
    U = state.inducing / state.lengthscale
    x = np.ones((X.shape[1] + 2, len(X)))
    scaled = np.divide(X.T, state.lengthscale[:, None], out=x[:-2])
    x[-1] = -0.5 * np.einsum("ij,ij->j", scaled, scaled)
    t = np.matmul(np.column_stack([U, -0.5 * np.vecdot(U, U), np.ones(len(U))]), x, out=out)
    return *kernels.PROFILES[kernel](t), x[:-1]


def keeping(objective: Objective, state: State, X: Array) -> Objective:
    """The objective for these rows alone. If the kernel stays, it keeps their correlations."""
    if objective.kernel_moves:
        return objective

    @np.errstate(all="ignore")  # the optimizer reports a start that is absurd
    def block(part: slice) -> Array:
        return correlations(objective.kernel, state, X[part])[0]

    chosen = islice(blocks(len(X)), _MOST_KEPT // (BLOCK * len(state.inducing)))
    return objective._replace(kept=tuple(objective.map(block, chosen)))


def workspace(*shape: int) -> Array:
    """An array that this thread reuses, as fresh memory is slower than the arithmetic."""
    size = math.prod(shape)
    if getattr(_THREAD, "memory", np.empty(0)).size < size:
        _THREAD.memory = np.empty(size)
    return _THREAD.memory[:size].reshape(shape)


def weighted_terms(loss: RowLoss, state: State, rows: Rows, mean: Array, var: Array) -> Terms:
    """The loss and its slopes in the parameters, summed; its slopes in the moments, for each x."""
    if rows.pool is not None:
        mean = mean.take(rows.pool, axis=1)
        var = var.take(rows.pool, axis=1)
    terms = loss(state.likelihood, rows.y, *for_likelihood(mean + rows.offset, var))
    d_mean = rows.weight[None] * terms.d_mean
    d_var = rows.weight[None] * terms.d_var
    if rows.pool is not None:
        d_mean = np.array([np.bincount(rows.pool, slopes) for slopes in d_mean])
        d_var = np.array([np.bincount(rows.pool, slopes) for slopes in d_var])
    d_learned = tuple(rows.weight @ slopes for slopes in terms.d_learned)
    return Terms(rows.weight @ terms.value, d_mean, d_var, d_learned)


@np.errstate(all="ignore")  # a line search may try an absurd point, also on another thread
def _block(
    objective: Objective, state: State, a: Array, W: Array, rows: Rows, K: Array | None
) -> _Sums:
    """The sums over one block, whose correlations K may be known."""
    M, D = state.inducing.shape
    memory = workspace(2 + len(W), M, len(rows.X))
    if K is None:
        K, slope, x = correlations(objective.kernel, state, rows.X, out=memory[0])
    KW = np.matmul(W, K, out=memory[2:])
    variance = state.variance[:, None]
    aK = a @ K
    KWK = np.array([np.einsum("ij,ij->j", each, K) for each in KW])
    var = np.maximum(variance + KWK, LEAST_VARIANCE * variance)
    terms = weighted_terms(objective.loss, state, rows, state.mean[:, None] + aK, var)

    # The derivative in t is the slope times (2 d_var W k + d_mean a), summed over the functions.
    d_W = np.empty_like(W)
    d_t = np.zeros((M, D + 1))
    pull = np.zeros(len(rows.X))  # its sum over the inducing inputs, known if the slope is K
    for s, d_var in enumerate(terms.d_var):
        weighted = np.multiply(K, d_var, out=memory[1])
        _symmetric_product(weighted, K, out=d_W[s])
        if objective.kernel_moves:
            KW[s] *= weighted if slope is K else np.multiply(slope, d_var, out=weighted)
            d_t += 2 * (KW[s] @ x.T)
            pull += 2 * (d_var * KWK[s] if slope is K else KW[s].sum(axis=0))
    d_stretch = np.zeros(D)
    d_a = None
    if objective.kernel_moves:
        if len(a) == 1:  # then a factors out, which saves two passes over the block
            pulled = slope @ (x * terms.d_mean).T
            d_t += a.T * pulled
            d_a = pulled[:, -1:].T if slope is K else None  # the last row of x is all ones
        else:
            d_t += (np.matmul(a.T, terms.d_mean, out=memory[1]) * slope) @ x.T
        pull += np.sum(terms.d_mean * (aK if slope is K else a @ slope), axis=0)
        d_stretch = -(x[:D] ** 2) @ pull
    return _Sums(
        loss=terms.value,
        d_mean=terms.d_mean.sum(axis=1),
        d_var=terms.d_var.sum(axis=1),
        d_learned=np.array(terms.d_learned or np.zeros(len(state.likelihood.learned))),
        d_a=terms.d_mean @ K.T if d_a is None else d_a,
        d_W=d_W,
        d_t=d_t,
        d_stretch=d_stretch,
    )


def _symmetric_product(A: Array, B: Array, out: Array) -> None:
    """A B', of which one quarter is a copy."""
    half = len(A) // 2
    out[:half] = A[:half] @ B.T
    out[half:, half:] = A[half:] @ B[half:].T
    out[half:, :half] = out[:half, half:].T


def loss_and_gradient(objective: Objective, state: State, rows: Rows) -> tuple[float, State]:
    """The objective on these rows, and its gradient in every parameter."""
    M, D = state.inducing.shape
    m = state.q_mean
    C = state.q_factor
    U = state.inducing / state.lengthscale
    sd = np.sqrt(state.variance)[:, None]
    variance = state.variance[:, None, None]
    correlation, slope = kernels.correlation_and_slope(objective.kernel, U, U)
    P = whitening(correlation)
    excess = C.mT @ C - np.eye(M)
    a = sd * (m @ P)
    W = variance * P.T @ excess @ P

    def block(part: slice, K: Array | None) -> _Sums:
        return _block(objective, state, a, W, rows.take(part), K)

    runner = objective.map if len(rows.X) > BLOCK else map
    parts = runner(block, blocks(len(rows.X)), chain(objective.kept, repeat(None)))
    sums = functools.reduce(lambda total, part: _Sums(*map(np.add, total, part)), parts)

    d_m = sd * (sums.d_a @ P.T)
    d_excess = variance * P @ sums.d_W @ P.T
    # A change dP = E P of the whitening changes the loss by the inner product of E with this:
    d_E = m.reshape(len(C), -1, M).mT @ d_m.reshape(len(C), -1, M) + 2 * excess @ d_excess
    d_variance = sums.d_var + np.trace(d_E, axis1=1, axis2=2) / (2 * state.variance)

    d_U = np.zeros((M, D))
    d_stretch = np.zeros(D)
    if objective.kernel_moves:
        # E is minus the lower triangle of P dK P', with its diagonal halved.
        d_E = d_E.sum(axis=0)
        d_t = P.T @ (np.diag(np.diag(d_E)) / 2 - np.tril(d_E)) @ P
        d_t = (d_t + d_t.T) * slope
        d_U = d_t @ U + sums.d_t[:, :D] - (d_t.sum(axis=1) + sums.d_t[:, D])[:, None] * U
        d_stretch = sums.d_stretch + np.sum((d_U + sums.d_t[:, :D]) * U, axis=0)

    kl, kl_m, kl_C = divergence(state, objective.anchor)
    loss = float(sums.loss) / objective.size(rows)
    if objective.combine:
        value, d_loss, d_kl = objective.combine(loss, kl)
    else:
        value = loss + objective.kl_weight * kl
        d_loss = 1.0
        d_kl = objective.kl_weight
    gain = d_loss / objective.size(rows)
    return value, State(
        q_mean=gain * d_m + d_kl * kl_m,
        q_factor=gain * np.triu(2 * C @ d_excess) + d_kl * kl_C,
        inducing=gain * d_U / state.lengthscale,
        lengthscale=-gain * d_stretch / state.lengthscale,
        variance=gain * d_variance,
        mean=gain * sums.d_mean,
        likelihood=gain * sums.d_learned,
    )
