"""The two objectives of a document's posterior, and their gradients, for a block of documents.

A posterior N(m, C'C) over M log odds is held as the M by M + 1 matrix q = [m | C']. An
expectation under it is a mean over the draws m + C'e, for fixed standard normal points e. The
topics of the tokens are summed out exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc


class Prior(NamedTuple):
    """The Gaussian from which every document's log odds are drawn."""

    mean: np.ndarray
    precision: np.ndarray


class Documents(NamedTuple):
    """A block's counts, beside the probability of each of its words under each topic."""

    counts: np.ndarray  # (documents, width)
    topics: np.ndarray  # (documents, width, M + 1)

    def only(self, rows: np.ndarray) -> "Documents":
        return Documents(self.counts[rows], self.topics[rows])


#: From documents and their proportions at each point, the summed loss of each document and its
#: derivative in the logarithm of each proportion, times the number of points.
Loss = Callable[[Documents, np.ndarray], tuple[np.ndarray, np.ndarray]]


def normal_points(M: int, at_least: int, rng: np.random.Generator) -> np.ndarray:
    """Scrambled Sobol points of N(0, I), as columns. Moments up to the third are exact."""
    log_half = int(np.ceil(np.log2(max(at_least / 2, 1.5 * M))))
    uniform = qmc.Sobol(max(M, 1), rng=rng).random_base2(log_half).T[:M]
    half = special.ndtri(uniform + 2.0**-31)  # the middle of each cell, so never zero
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([half, -half])


def _under_ones(points: np.ndarray) -> np.ndarray:
    """The columns (1, e), which q maps to m + C'e."""
    return np.concatenate([np.ones((1, points.shape[1])), points])


def proportions(q: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The softmax of (w, 0) at each draw w, as (documents, M + 1, points)."""
    h = np.zeros((len(q), len(points) + 1, points.shape[1]))
    np.matmul(q, _under_ones(points), out=h[:, :-1])
    h -= h.max(axis=1, keepdims=True)
    np.exp(h, out=h)
    h *= 1 / h.sum(axis=1, keepdims=True)
    return h


def gibbs_loss(documents: Documents, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ELBO's loss: the sum over tokens of E[-log p(word | w)]."""
    counts, topics = documents
    p = topics @ h
    slope = (topics * -counts[:, :, None]).mT @ (1 / p)
    slope *= h
    return -np.vecdot(counts, np.log(p, out=p).mean(axis=2)), slope


def bayes_loss(documents: Documents, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """DLM's loss: the sum over tokens of -log E[p(word | w)], which needs only E[h]."""
    counts, topics = documents
    p = topics @ h.mean(axis=2, keepdims=True)
    slope = h * (topics.mT @ (-counts[:, :, None] / p))
    return -np.vecdot(counts, np.log(p[:, :, 0])), slope


LOSSES: dict[str, Loss] = {"elbo": gibbs_loss, "dlm": bayes_loss}


def kl(q: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Each posterior's KL divergence from the prior, and its gradient. C is triangular."""
    shifted = q.copy()
    i = np.arange(len(prior.mean))
    shifted[:, :, 0] -= prior.mean
    gradient = prior.precision @ shifted
    diagonal = q[:, i, i + 1]
    squares = np.vecdot(shifted, gradient).sum(axis=1)
    gradient[:, i, i + 1] -= 1 / diagonal
    constant = len(i) + np.linalg.slogdet(prior.precision)[1]
    return (squares - constant) / 2 - np.log(diagonal).sum(axis=1), gradient


class Objective(NamedTuple):
    """A document's summed loss plus `beta` times the KL divergence."""

    loss: Loss
    beta: float
    prior: Prior
    points: np.ndarray

    def __call__(self, documents: Documents, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value for each document, and the gradient in q as if C were a full matrix."""
        return self.given(documents, q, proportions(q, self.points))

    def given(
        self, documents: Documents, q: np.ndarray, h: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same, for a caller who has the proportions already."""
        value, slope = self.loss(documents, h)
        slope -= slope.sum(axis=1, keepdims=True) * h  # through the softmax
        divergence, pull = kl(q, self.prior)
        gradient = slope[:, :-1] @ _under_ones(self.points).T / self.points.shape[1]
        return value + self.beta * divergence, gradient + self.beta * pull
