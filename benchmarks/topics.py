"""Document completion on 20 Newsgroups, beside tomotopy's CTM and LDA, on one thread.

Each seed draws 2,000 training documents, and 1,000 test documents of at least 20 tokens. Words
unseen in training are dropped. Of a shuffled test document, the odd positions are scored, and
the model sees the even ones ("half") or the first ten of those ("ten").

"Tuned" replaces an LDA's own inference by a mean of 50 Gibbs sweeps, under a Dirichlet whose
total is chosen on 300 further training documents, for each of the two tasks. tomotopy's CTM keeps
its own inference. tomotopy trains for 200 iterations (CTM) or 500 (LDA), and infers with 100.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tomotopy
from common import page
from scipy import sparse

import dlm
from dlm._core.threads import one_thread
from dlm.ctm import corpus, lda

SEEDS, SIZES, PSEUDO_COUNT = (0, 1, 2), (10, 20), 0.1
TOTALS = 1, 1.5, 2, 3, 4, 6
Row = dict[str, Any]


class Split(NamedTuple):
    seen: dict[str, sparse.csr_array]
    scored: sparse.csr_array


class Task(NamedTuple):
    train: sparse.csr_array
    test: Split
    validation: Split


def tokens(counts: sparse.csr_array) -> list[np.ndarray]:
    return np.split(np.repeat(counts.indices, counts.data), np.cumsum(counts.sum(axis=1))[:-1])


def split(counts: sparse.csr_array, rng: np.random.Generator) -> Split:
    shuffled = [rng.permutation(document) for document in tokens(counts)]

    def count(part: slice) -> sparse.csr_array:
        rows = [np.bincount(document[part], minlength=counts.shape[1]) for document in shuffled]
        return sparse.csr_array(np.array(rows))

    seen = {"half": count(slice(0, None, 2)), "ten": count(slice(0, 20, 2))}
    return Split(seen, count(slice(1, None, 2)))


def draw(seed: int) -> Task:
    news, rng = dlm.datasets.load_newsgroups(), np.random.default_rng(seed)
    lengths = news.counts.sum(axis=1)
    test = rng.permutation(np.flatnonzero(~news.is_train & (lengths >= 20)))[:1000]
    train, rest = np.split(rng.permutation(np.flatnonzero(news.is_train & (lengths > 0))), [2000])
    counts = news.counts[:, np.flatnonzero(news.counts[train].sum(axis=0))]
    validation = rest[lengths[rest] >= 20][:300]
    return Task(counts[train], split(counts[test], rng), split(counts[validation], rng))


def scores(task: Task, infer: Callable[[sparse.csr_array], np.ndarray], topics: np.ndarray) -> Row:
    start, (seen, scored) = time.process_time(), task.test
    row = {name: corpus.log_loss(scored, infer(X), topics) for name, X in seen.items()}
    return row | {"inference s": time.process_time() - start}


def tuned(task: Task, topics: np.ndarray, concentration: np.ndarray, seed: int) -> Row:
    def loss(part: Split, name: str, total: float) -> float:
        alpha, rng = total * concentration / concentration.sum(), np.random.default_rng(seed)
        h = lda.averaged_proportions(part.seen[name], topics.T, alpha, rng)
        return corpus.log_loss(part.scored, h, topics)

    best = {name: min(TOTALS, key=partial(loss, task.validation, name)) for name in task.test.seen}
    start = time.process_time()
    row = {name: loss(task.test, name, total) for name, total in best.items()}
    return row | {"inference s": time.process_time() - start}


def ours(task: Task, K: int, seed: int) -> Iterator[Row]:
    start = time.process_time()
    model = dlm.CorrelatedTopicModel(n_components=K, random_state=seed, verbose=False)
    model.fit(task.train)
    cost = {"training s": time.process_time() - start}
    for objective in ("elbo", "dlm"):
        row = scores(task, model.set_params(objective=objective).transform, model.components_)
        yield {"model": f"dlm CTM, {objective.upper()}"} | row | cost

    start = time.process_time()
    fit = lda.fit(task.train.astype(float), K, PSEUDO_COUNT, np.random.default_rng(seed), total=2)
    cost = {"training s": time.process_time() - start}
    row = tuned(task, lda.smoothed(fit.by_word, PSEUDO_COUNT).T, fit.concentration, seed)
    yield {"model": "dlm LDA, tuned"} | row | cost


def peer(task: Task, K: int, seed: int, name: str, iterations: int) -> Iterator[Row]:
    kind = tomotopy.CTModel if name == "CTM" else tomotopy.LDAModel
    model, rng = kind(k=K, eta=PSEUDO_COUNT, seed=seed), np.random.default_rng(seed)

    def texts(counts: sparse.csr_array) -> list[list[str]]:
        return [rng.permutation(document).astype(str).tolist() for document in tokens(counts)]

    def infer(counts: sparse.csr_array) -> np.ndarray:
        documents = [model.make_doc(text) for text in texts(counts)]
        return np.array(model.infer(documents, iterations=100, workers=1)[0], dtype=float)

    for text in texts(task.train):
        model.add_doc(text)
    start = time.process_time()
    model.train(iterations, workers=1)
    cost = {"training s": time.process_time() - start}
    columns = np.argsort([int(word) for word in model.used_vocabs])
    topics = np.array([model.get_topic_word_dist(k) for k in range(K)], dtype=float)[:, columns]
    yield {"model": f"tomotopy {name}"} | scores(task, infer, topics) | cost
    if name == "LDA":
        yield {"model": "tomotopy LDA, tuned"} | tuned(task, topics, model.alpha, seed) | cost


def main() -> None:
    warnings.simplefilter("error")  # a document that has not converged must not pass unseen
    rows = []
    with one_thread():
        for seed in SEEDS:
            task = draw(seed)
            for K in SIZES:
                peers = *peer(task, K, seed, "CTM", 200), *peer(task, K, seed, "LDA", 500)
                rows += [{"K": K} | row for row in (*ours(task, K, seed), *peers)]
    table = pd.DataFrame(rows).groupby(["K", "model"], sort=False).mean()
    table = table[["half", "ten", "training s", "inference s"]].reset_index()
    table[["training s", "inference s"]] = table[["training s", "inference s"]].map("{:.1f}".format)
    table.columns = ["Topics", "Model", "Half", "Ten", "Training", "Inference"]
    page.publish("topics", table, "tomotopy")


if __name__ == "__main__":
    main()
