"""Variational EM for the topics and their Gaussian prior, started from LDA."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dlm.ctm import corpus, lda, objectives, posterior
from dlm.ctm.objectives import Documents, Objective, Prior

_POINTS = 64
_FROZEN = 3  # iterations in which the posteriors settle and the topics stay LDA's
_WINDOW = 3  # iterations over which progress is judged


class LearnedTopics(NamedTuple):
    """The model, and how its training ended."""

    topics: np.ndarray  # (words, M + 1)
    mean: np.ndarray
    covariance: np.ndarray
    objective: float
    iterations: int
    converged: bool


def moments(posteriors: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of the posteriors' mixture: the prior nearest to them all."""
    means = np.concatenate([q[:, :, 0] for q in posteriors])
    centered = means - means.mean(axis=0)
    within = sum((q[:, :, 1:] @ q[:, :, 1:].mT).sum(axis=0) for q in posteriors)
    return means.mean(axis=0), (centered.T @ centered + within) / len(means)


def expected_tokens(documents: Documents, h: np.ndarray) -> np.ndarray:
    """How many of each word's tokens come from each topic, averaged over the points."""
    counts, topics = documents
    return topics * ((1 / (topics @ h)) @ h.mT) * (counts[:, :, None] / h.shape[2])


def without(
    own: np.ndarray, seen: np.ndarray, sizes: np.ndarray, pseudo_count: float, n_words: int
) -> np.ndarray:
    """Each document's view of the topics, with its `own` tokens taken out of those `seen`.

    Topics that have seen a document fit it too well. Its posterior would be too sure of them,
    and the prior that is learned from such posteriors too wide for new documents.
    """
    rest = np.maximum(sizes - own.sum(axis=1, keepdims=True), 0)
    return (seen - own + pseudo_count) / (rest + pseudo_count * n_words)


def train(
    counts: sparse.csr_array,
    start: lda.Allocation,
    pseudo_count: float,
    *,
    budget: int,
    tol: float,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> LearnedTopics:
    """Alternate one natural-gradient step for each document with new topics and a new prior."""
    by_word = start.by_word
    K = start.by_word.shape[1]
    points = objectives.normal_points(K - 1, _POINTS, rng)
    blocks = list(corpus.blocks(counts, K, points.shape[1]))
    logs = np.log(start.by_document + 0.5)
    odds = logs[:, :-1] - logs[:, -1:]
    topics = lda.smoothed(by_word, pseudo_count)
    prior = Prior(odds.mean(axis=0), 2 * np.linalg.inv(np.eye(K - 1) + 1))  # favors no topic
    qs = [
        posterior.start(Documents(b.counts, topics[b.words]), odds[b.rows], prior) for b in blocks
    ]
    own = [np.zeros((*block.words.shape, K)) for block in blocks]
    values: list[float] = []
    converged = False
    while len(values) < budget and not converged:
        mean, covariance = moments(qs)
        elbo = Objective(objectives.gibbs_loss, 1.0, Prior(mean, np.linalg.inv(covariance)), points)
        tally = np.zeros_like(by_word)
        total = 0.0
        settled = len(values) + 1 >= _FROZEN
        sizes = by_word.sum(axis=0)
        for i, block in enumerate(blocks):
            topics = without(own[i], by_word[block.words], sizes, pseudo_count, len(by_word))
            documents = Documents(block.counts, topics)
            h = objectives.proportions(qs[i], points)
            value, gradient = elbo.given(documents, qs[i], h)
            qs[i] = posterior.natural_step(qs[i], gradient, np.full(len(value), posterior.RATE))
            total += value.sum()
            if settled:
                own[i] = expected_tokens(documents, h)
                np.add.at(tally, block.words, own[i])
        by_word = tally if settled else by_word
        values.append(total / counts.sum())
        converged = len(values) > _FROZEN + _WINDOW and bool(np.ptp(values[-_WINDOW - 1 :]) < tol)
        tick()
    topics = lda.smoothed(by_word, pseudo_count)
    return LearnedTopics(topics, *moments(qs), float(values[-1]), len(values), converged)
