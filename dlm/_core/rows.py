"""Checked rows, as training sees them."""

from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray

_POOL_WIDTH = 8  # the most rows in one pool, so that a block of pools stays small
_WORTH_POOLING = 0.8  # pooling must leave less than this share of the inputs


class Rows(NamedTuple):
    """A row counts as `weight` copies of itself, and `offset` is added to its latent function."""

    X: Array
    y: Array
    weight: Array
    offset: Array
    pool: Array | None = None  # if rows share their inputs: for each y its row of X, in order

    @classmethod
    def of(
        cls, X: Array, y: Array, weight: Array | None = None, offset: Array | None = None
    ) -> "Rows":
        weight = np.ones(len(y)) if weight is None else weight
        return cls(X, y, weight, np.zeros(len(y)) if offset is None else offset)

    @property
    def total(self) -> float:
        """The size of the sample that the rows stand for."""
        return float(self.weight.sum())

    def mean(self, values: Array) -> Any:
        """Over the last axis, which has an entry for each row."""
        return np.average(values, axis=-1, weights=self.weight)

    def var(self, values: Array) -> float:
        return float(self.mean((values - self.mean(values)) ** 2))

    def take(self, inputs: Any) -> "Rows":
        """Some rows of X, with all that belongs to them."""
        if self.pool is None:
            return Rows(self.X[inputs], self.y[inputs], self.weight[inputs], self.offset[inputs])
        start, stop, step = inputs.indices(len(self.X))
        members = np.arange(*np.searchsorted(self.pool, [start, stop]))
        members = members[(self.pool[members] - start) % step == 0]
        pool = (self.pool[members] - start) // step
        return Rows(
            self.X[inputs], self.y[members], self.weight[members], self.offset[members], pool
        )

    def thinned(self, most: int) -> "Rows":
        """At most so many rows of X, evenly spaced."""
        return self.take(slice(None, None, -(-len(self.X) // most)))

    def weighty(self) -> "Rows":
        """Without the rows whose weight is zero."""
        return self if self.weight.all() else self.take(self.weight > 0)

    def pooled(self) -> "Rows":
        """If many inputs repeat, list each once, so that its linear algebra is done once."""
        n, D = self.X.shape
        order = np.argsort(np.sum(self.X * np.cos(np.arange(D)), axis=1), kind="stable")
        is_new = np.append(True, np.diff(self.X[order], axis=0).any(axis=1))
        place = np.arange(n) - np.flatnonzero(is_new)[np.cumsum(is_new) - 1]
        is_first = place % _POOL_WIDTH == 0
        if is_first.sum() >= _WORTH_POOLING * n:
            return self
        ordered = self.take(order)
        return ordered._replace(X=ordered.X[is_first], pool=np.cumsum(is_first) - 1)
