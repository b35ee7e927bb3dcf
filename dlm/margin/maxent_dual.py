"""Maximum entropy with the hinge loss, solved in the dual by moving weight between rows.

`rows` holds each row's features times its label. The dual, :prf:ref:`thm-maxent-dual`, has a
weight in [0, D] for each row, and the weights sum to C. They give v = alpha @ rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Array = np.ndarray

_MOST_JOINT = 300  # weights in one Newton step, whose time is cubic in their number


class Tilt(NamedTuple):
    """The posterior softmax(v, -v), and what both solvers need of it."""

    posterior: Array  # shape (2, N)
    weights: Array  # its first row minus its second
    log_partition: float  # log of the sum of 2 cosh(v)


class DualOptimum(NamedTuple):
    """Where the dual search ended."""

    posterior: Array
    alpha: Array
    value: float  # of the dual; the optimum lies between this and value + gap
    gap: float
    steps: int


def tilt(v: Array) -> Tilt:
    """Among all posteriors with the same weights, this one has the greatest entropy."""
    top = np.abs(v).max()
    q = np.exp(np.array([v, -v]) - top)
    total = q.sum()
    q /= total
    return Tilt(q, q[0] - q[1], top + math.log(total))


def _filled(keys: Array, room: Array, amount: float) -> Array:
    """Share out an amount, filling the places with the lowest keys first."""
    order = np.argsort(keys)
    shares = np.empty(len(keys))
    before = np.cumsum(room[order]) - room[order]
    shares[order] = np.clip(amount - before, 0, room[order])
    return shares


def duality_gap(alpha: Array, margins: Array, D: float) -> float:
    """How far alpha @ margins is above its least value for weights with the same sum."""
    whole = min(int(alpha.sum() / D), len(alpha) - 1)
    excess = margins - np.partition(margins, whole)[whole]
    return float(alpha @ np.maximum(excess, 0) + (D - alpha) @ np.maximum(-excess, 0))


def _move(rows: Array, alpha: Array, at: Tilt, D: float, which: Array, change: Array) -> bool:
    """Go along a change of a few weights, in place, and say whether that was uphill.

    The curvature grows no faster than exp(rate * step), so this Newton step cannot overshoot.
    """
    dv = change @ rows[which]
    slope = -(dv @ at.weights)
    rate = 2 * np.abs(dv).max()
    if not slope > 0:
        return False
    curvature = max(dv**2 @ at.posterior.sum(axis=0) - slope**2, 1e-14 * rate**2)
    ends = np.where(change > 0, D, 0.0)
    with np.errstate(all="ignore"):
        room = np.where(change == 0, np.inf, (ends - alpha[which]) / change)
    step = min(math.log1p(rate * slope / curvature) / rate, room.min())
    alpha[which] = np.where(room <= step, ends, np.clip(alpha[which] + step * change, 0, D))
    return True


def _pair_step(
    rows: Array, squares: Array, alpha: Array, at: Tilt, margins: Array, D: float
) -> bool:
    """Move weight to the open row of least margin, from the row that promises the most gain."""
    i = np.where(alpha < D, margins, np.inf).argmin()
    mass = at.posterior.sum(axis=0)
    slopes = np.where(alpha > 0, np.maximum(margins - margins[i], 0), 0)
    distances = squares @ mass - 2 * (rows @ (mass * rows[i])) + squares[i] @ mass
    j = (slopes**2 / (np.maximum(distances - slopes**2, 0) + 1e-12)).argmax()
    is_open = alpha[i] < D and slopes[j] > 0
    return is_open and _move(rows, alpha, at, D, np.array([i, j]), np.array([1.0, -1.0]))


def _joint_step(rows: Array, alpha: Array, at: Tilt, D: float) -> None:
    """Newton's step for the weights strictly inside (0, D), among which pair steps zigzag."""
    which = np.flatnonzero((alpha > 0) & (alpha < D))[:_MOST_JOINT]
    if len(which) < 3:
        return
    centered = rows[which] - rows[which].mean(axis=0)  # so that the change sums to zero
    margins = centered @ at.weights
    hessian = (centered * at.posterior.sum(axis=0)) @ centered.T - np.outer(margins, margins)
    change = np.linalg.solve(hessian + 1e-10 * np.eye(len(which)), -margins)
    _move(rows, alpha, at, D, which, change - change.mean())


def _bulk_step(rows: Array, alpha: Array, at: Tilt, margins: Array, D: float, size: float) -> bool:
    """Move so much weight from the greatest margins to the least, in place, if that pays."""
    kept = alpha - _filled(-margins, alpha, size)
    moved = np.minimum(kept + _filled(margins, D - kept, size), D)
    promised = (alpha - moved) @ margins
    if pays := at.log_partition - tilt(moved @ rows).log_partition > max(promised / 4, 0):
        alpha[:] = moved
    return bool(pays)


def solve(
    rows: Array,
    C: float,
    D: float,
    *,
    tol: float,
    max_steps: int,
    tick: Callable[[], object] = lambda: None,
) -> DualOptimum:
    """Climb the dual until the duality gap is at most `tol`. It needs C <= n D.

    Pair steps alone would need a number of steps that grows with n. So many pairs move at once
    for as long as that pays, and are tried again now and then.
    """
    squares = rows**2
    size = C / 2
    alpha = _filled(rows @ tilt(C * rows.mean(axis=0)).weights, np.full(len(rows), D), C)
    for steps in range(1, max_steps + 1):
        at = tilt(alpha @ rows)
        margins = rows @ at.weights
        if steps % 5 == 1 and duality_gap(alpha, margins, D) <= tol:
            break
        if steps % 20 == 0:
            size = max(size, min(4 * D, C))
        if size >= 4 * D:
            size = min(2 * size, C) if _bulk_step(rows, alpha, at, margins, D, size) else size / 4
        elif steps % 5 == 3:
            _joint_step(rows, alpha, at, D)
        elif not _pair_step(rows, squares, alpha, at, margins, D):
            break
        tick()
    at = tilt(alpha @ rows)
    gap = duality_gap(alpha, rows @ at.weights, D)
    return DualOptimum(at.posterior, alpha, -at.log_partition, gap, steps)
