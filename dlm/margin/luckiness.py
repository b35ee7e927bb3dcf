"""The exact level of margin luckiness, for small samples."""

import math
from typing import Any

import numpy as np
from scipy.optimize import nnls
from sklearn.base import BaseEstimator

from dlm._core import arguments, tables

_MOST_LABELINGS = 2**15  # of all the sample's prefixes; each costs up to two small solves
_MOST_ROWS = 1000  # with a bias, a solve has a column for each pair of rows from opposite classes
_RESOLUTION = 1e-10  # margins below this share of the sample's size are rounding error


def _unit_rows(X: Any, bias: bool) -> tuple[np.ndarray, float]:
    """The rows, centered if a bias allows that and shrunk to entries of at most 1; the factor."""
    rows = tables.inputs(BaseEstimator(), X, reset=True)
    if len(rows) > _MOST_ROWS:
        raise ValueError(
            f"X has {len(rows)} rows, and the exact margin is for at most {_MOST_ROWS}. Use a "
            "subsample, or sklearn.svm.SVC with a large C."
        )
    rows = rows - arguments.flag("bias", bias) * rows.mean(axis=0)
    size = float(np.abs(rows).max()) or 1.0
    return rows / size, size


def _hull_distance(points: np.ndarray) -> float:
    """From the origin to the convex hull. Least squares finds its weights, up to a factor."""
    system = np.vstack([points.T, np.ones(len(points))])
    weights = nnls(system, np.eye(1, len(system), len(system) - 1)[0])[0]
    distance = float(np.linalg.norm(weights @ points) / weights.sum())
    return distance if distance > _RESOLUTION else 0.0


def _margin(rows: np.ndarray, positive: np.ndarray, bias: bool) -> float:
    if not bias:
        return _hull_distance(np.where(positive[:, None], rows, -rows))
    differences = (rows[positive, None] - rows[~positive]).reshape(-1, rows.shape[1])
    return _hull_distance(differences) / 2 if len(differences) else math.inf


def best_margin(X: Any, y: Any, *, bias: bool = True) -> float:
    """The widest margin with which a hyperplane separates two classes, :prf:ref:`prop-hulls`.

    It is 0 if none separates them. With ``bias=False`` the hyperplane passes through the origin;
    with a bias, a single class has an infinite margin. X has at most 1,000 rows.
    """
    rows, size = _unit_rows(X, bias)
    y = tables.labels(y, len(rows))
    if len(classes := np.unique(y)) > 2:
        raise ValueError(f"A hyperplane separates two classes, but y holds {len(classes)}.")
    return size * _margin(rows, y == classes[0], bias)


def level(X: Any, margin: float, *, bias: bool = True) -> int:
    """How many labelings of the rows a hyperplane separates by `margin` or more.

    This is :prf:ref:`def-level` for margin luckiness. Margins within a billionth of `margin`
    count as equal to it. The count is exact, and its cost can double with each row. So it is
    refused at once for more than 15 rows in general, or 58 in a plane; without a bias, a plane
    allows 255.
    """
    bias = arguments.flag("bias", bias)
    rows, size = _unit_rows(X, bias)
    hint = "Rows that no hyperplane separates have no margin, and so no level."
    least = arguments.number("margin", margin, _RESOLUTION * size, math.inf, "(]", hint) / size
    n = len(rows)
    rank = int(np.linalg.matrix_rank(rows)) + bias
    # Hyperplanes label k points of that rank in at most 2 sum_{j < rank} C(k - 1, j) ways.
    if sum(math.comb(n, j + 1) for j in range(rank)) > _MOST_LABELINGS:
        raise ValueError(
            f"The exact level of {n} rows that span {rank - bias} dimensions could take too long: "
            "their labelings are too many to list. Use fewer rows; 15 are always allowed."
        )
    # A labeling and its opposite have one margin, so the first row is positive. A further row
    # never widens a margin, so a labeling that has fallen short is not extended.
    labelings: list[list[bool]] = [[]]
    for k in range(1, n + 1):
        longer = ([*b, label] for b in labelings for label in (True, False)[:k])
        labelings = [
            b for b in longer if _margin(rows[:k], np.array(b), bias) >= least * (1 - 1e-9)
        ]
    return 2 * len(labelings)
