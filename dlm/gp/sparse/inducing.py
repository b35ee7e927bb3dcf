"""Where the inducing inputs start."""

import numpy as np
from sklearn.cluster import KMeans

from dlm._core import scaling
from dlm._core.rows import Array, Rows
from dlm.gp.sparse.plan import CLUSTER_ROWS

MOST_INDUCING = 2000  # L-BFGS keeps 60 vectors of M^2 numbers: 2 GB at this size
_MOST_MERGED = 1000  # rows; so few are cheap to sort


def checked_size(n_inducing: int) -> int:
    if n_inducing > MOST_INDUCING:
        raise ValueError(
            f"{n_inducing} inducing inputs are too many: memory grows with their square. Use at "
            f"most {MOST_INDUCING}; a few hundred learned ones usually suffice."
        )
    return n_inducing


def choose_inducing(rows: Rows, count: int, rng: np.random.Generator) -> Array:
    """Centers of k-means clusters, or the distinct rows if there are no more than `count`."""
    X = np.clip(rows.X, *scaling.fences(rows.X, rows.weight))
    count = checked_size(min(count, len(X)))
    if len(X) <= _MOST_MERGED:
        distinct, kind = np.unique(X, axis=0, return_inverse=True)
        merged = np.bincount(kind.ravel(), rows.weight)
        if (merged != 1).any():  # so that weights and repeated rows give one result, in any order
            return distinct if len(distinct) <= count else _centers(distinct, merged, count, rng)
    chosen = rng.permutation(len(X))[: max(CLUSTER_ROWS, 10 * count)]
    if all(len(np.unique(X[some], axis=0)) <= count for some in (chosen[: 2 * count], chosen)):
        distinct = np.unique(X, axis=0)  # the subsample may have missed a rare row
        return distinct if len(distinct) <= count else _centers(distinct, None, count, rng)
    return _centers(X[chosen], rows.weight[chosen], count, rng)


def _centers(X: Array, weight: Array | None, count: int, rng: np.random.Generator) -> Array:
    clusters = KMeans(count, n_init=1, max_iter=10, random_state=int(rng.integers(2**32)))
    return clusters.fit(X, sample_weight=weight).cluster_centers_
