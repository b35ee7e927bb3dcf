"""The user's rows, in whatever form they came, and their split into two parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from dlm._core import arguments, arrays

ASSUMPTIONS = (
    "the rows are independent draws from the distribution that the model will face",
    "the estimator, its settings, the loss and the seed were not tuned on these rows, and hold "
    "nothing that was computed from them",
)


class Part(NamedTuple):
    """Some rows and their targets. A user's code may change what it is given, so it gets copies."""

    X: Any
    y: np.ndarray
    exposure: np.ndarray | None = None

    def take(self, positions: Any) -> "Part":
        exposure = None if self.exposure is None else self.exposure[positions]
        return Part(_safe_indexing(self.X, positions), self.y[positions], exposure).fresh()

    def fresh(self) -> "Part":
        return Part(*map(arrays.copied, self))

    def extras(self) -> dict[str, np.ndarray]:
        """The keyword arguments that go with X."""
        return {} if self.exposure is None else {"exposure": self.exposure}


def indexable(X: Any) -> tuple[Any, int]:
    """X in a form from which rows can be taken, and their number."""
    if sparse.issparse(X):
        return X.tocsr(), X.shape[0]
    if isinstance(X, str | dict) or not hasattr(X, "__len__") or getattr(X, "ndim", 1) == 0:
        raise TypeError(
            f"X must be an array, a list of rows or a DataFrame; got {type(X).__name__}."
        )
    return arrays.unmasked(X), len(X)


def first_part(train_size: float, n_rows: int, method: str) -> int:
    """The number of rows that the bound does not count."""
    holdout = method == "holdout"
    train_size = arguments.scalar(train_size)
    if arguments.is_whole(train_size) and (isinstance(train_size, int) or train_size > 1):
        count = int(train_size)
    else:
        hint = f"It is the share of the rows for {'training' if holdout else 'the prior'}."
        share = arguments.number("train_size", train_size, 0, 1, "()" if holdout else "[)", hint)
        count = round(n_rows * share)
    if holdout and not 0 < count < n_rows:
        raise ValueError(
            f"With {n_rows} rows and train_size={train_size!r}, {count} would train the "
            f"model and {n_rows - count} would test it. A hold-out needs rows for both."
        )
    if not 0 <= count < n_rows or (count == 0) != (train_size == 0):
        raise ValueError(
            f"With {n_rows} rows and train_size={train_size!r}, {count} would build the prior and "
            f"{n_rows - count} would be counted. Leave rows for both, or pass train_size=0 for a "
            "prior that is fixed beforehand."
        )
    return count


@contextmanager
def noting(note: str) -> Iterator[None]:
    """Say what `certify` was doing, if the user's estimator fails."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise
