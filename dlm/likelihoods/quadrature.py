r"""Gaussian expectations of a likelihood, by the trapezoid rule.

For a smooth integrand that vanishes at both ends, the rule's error falls geometrically with
the step. Each row gets its own interval and node count, so its result does not depend on the
other rows. `step` is the widest spacing in f that resolves the bend of the link.
Throughout, :math:`f = \mu + \sqrt{v}\, z` with :math:`z` standard normal.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from scipy.optimize.elementwise import find_root

_DROP = 22.0  # an integrand is cut where it has fallen this many nats below its peak
_ADAPTIVE_DROP = 32.0  # more, as slopes from the Gaussian identities magnify what is cut
_SPACING = 0.65  # nodes are at most this far apart, in widths of the integrand's peak
_BEND = 30.0  # outside |f| <= 30 a link is a line or an exponential, and needs no fine step
_MOST_NODES = 4096  # keeps the full accuracy up to a latent variance of about 10,000

Array = np.ndarray
Triple = tuple[Array, Array, Array]
Function = Callable[[Array, Array], tuple[Array, Array]]  # (y, f) -> a value and its slope in f


def _groups(
    mean: Array, sd: Array, low: Array, high: Array, width: Array | float, step: float
) -> Iterator[tuple[Array, int]]:
    """Yield rows that need about as many nodes between z = low and high, and that number."""
    bends = (mean + sd * low < _BEND) & (mean + sd * high > -_BEND)
    needed = (high - low) * np.maximum(1 / (_SPACING * width), bends * sd / step)
    levels = np.ceil(3 * np.log2(np.fmin(np.fmax(needed, 22) / 22, _MOST_NODES / 22)))
    for level in np.flatnonzero(np.bincount(levels.astype(int))):
        yield np.flatnonzero(levels == level), int(22 * 2 ** (level / 3)) + 1


@cache
def _powers(count: int) -> Array:
    """For each node's number k, the row (k^2, k, 1)."""
    return np.vander(np.arange(count, dtype=float), 3)


def normal_nodes(mean: Array, sd: Array, step: float) -> Iterator[tuple[Array, Array, Array]]:
    """Yield some rows, and the nodes z and weights that suit them."""
    edge = np.full(len(mean), 7.0)
    for rows, count in _groups(mean, sd, -edge, edge, 1.0, step):
        z = np.linspace(-7, 7, count)
        weight = np.exp(-0.5 * z * z)
        yield rows, z, weight / weight.sum()


def expectation(function: Function, y: Array, mean: Array, var: Array, step: float) -> Triple:
    """E g(y, f), and its derivatives in the mean and variance."""
    sd = np.sqrt(var)
    value, d_mean, d_var = np.empty((3, len(mean)))
    for rows, z, weight in normal_nodes(mean, sd, step):
        g, slope = function(y[rows], mean[rows] + np.outer(z, sd[rows]))
        value[rows] = weight @ g
        d_mean[rows] = weight @ slope
        d_var[rows] = (weight * z) @ slope / (2 * sd[rows])
    return value, d_mean, d_var


def log_expectation(
    log_prob: Function,
    y: Array,
    mean: Array,
    var: Array,
    peak: tuple[Array, Array],
    step: float,
) -> Triple:
    """log E p(y | f), and its derivatives in the mean and variance, for a log-concave p.

    A large count makes the integrand a spike that may lie far out in the Gaussian's tail,
    where fixed nodes miss it. So the nodes are laid across the integrand's own `peak`: the f
    at which it is highest, and the curvature of its logarithm there.
    """
    sd = np.sqrt(var)
    center = (peak[0] - mean) / sd
    width = 1 / np.sqrt(peak[1] * var)
    top = log_prob(y, peak[0])[0] - 0.5 * center**2
    # Newton's method for the two ends. The log integrand is concave, so after one step every
    # iterate is beyond its end: stopping early only widens the interval.
    ends = center + np.sqrt(2 * _DROP) * np.outer([-1, 1], width)
    for _ in range(2):
        log_p, slope = log_prob(y, mean + sd * ends)
        ends -= (log_p - 0.5 * ends**2 - top + _DROP) / (sd * slope - ends)

    value, d_mean, d_var = np.empty((3, len(mean)))
    for rows, count in _groups(mean, sd, ends[0], ends[1], width, step):
        low = ends[0, rows]
        spacing = (ends[1, rows] - ends[0, rows]) / (count - 1)
        powers = _powers(count)  # products with these are quicker than a pass for each term
        f = powers[:, 1:] @ [sd[rows] * spacing, mean[rows] + sd[rows] * low]
        weight, slope = log_prob(y[rows], f)
        weight -= powers @ [spacing**2 / 2, spacing * low, low**2 / 2 + top[rows]]
        weight = np.exp(weight, out=weight)
        total = weight.sum(axis=0)
        value[rows] = top[rows] + np.log(total * spacing / np.sqrt(2 * np.pi))
        weight *= slope
        by_node, d_mean[rows] = powers[:, 1:].T @ weight / total
        d_var[rows] = (low * d_mean[rows] + spacing * by_node) / (2 * sd[rows])
    return value, d_mean, d_var


def find_peak(derivatives: Function, y: Array, mean: Array, var: Array) -> tuple[Array, Array]:
    """The peak of p(y | f) N(f; mean, var), given the first two derivatives of log p in f.

    Newton's method inside a shrinking bracket; a step that would cross more than half of the
    bracket becomes a bisection.
    """
    far = mean + var * derivatives(y, mean)[0]
    low = np.minimum(mean, far)
    high = np.maximum(mean, far)
    f = mean
    for _ in range(100):
        first, second = derivatives(y, f)
        slope = first - (f - mean) / var
        curvature = 1 / var - second
        done = ~(slope * slope > 1e-6 * curvature)  # within 0.001 of the peak's own width
        if done.all():
            break
        low = np.where(slope > 0, f, low)
        high = np.where(slope > 0, high, f)
        newton = slope / curvature
        moved = np.where(2 * abs(newton) <= high - low, f + newton, (low + high) / 2)
        f = np.where(done, f, moved)
    return f, curvature


def adaptive(
    height: Callable[[Array, Array], Array],
    averaged: Callable[[Array, Array], list[Array]],
    n: int,
    low: float,
    high: float,
) -> tuple[Array, Array]:
    """The log integral of exp(height) for each of n rows, and means under that weight.

    Both functions take row numbers and nodes, a column for each row. Nothing is assumed of the
    integrand's shape. Its interval grows until both ends are negligible, and shrinks around a
    narrow peak. Then the nodes double until every other one alone gives nearly the same sum.
    """
    found = []
    waiting = [(np.arange(n), np.full(n, float(low)), np.full(n, float(high)), 48, 0)]
    while waiting:
        rows, start, stop, count, rounds = waiting.pop()
        spacing = (stop - start) / count
        x = start + np.outer(np.arange(count + 1), spacing)
        log_weight = np.fmax(height(rows, x), -np.inf)  # NaN comes from overflow, far out
        top = log_weight.max(axis=0)
        weight = np.exp(log_weight - top)
        total = weight.sum(axis=0)
        matters = log_weight > top - _ADAPTIVE_DROP
        first = matters.argmax(axis=0)
        last = count - matters[::-1].argmax(axis=0)
        is_open = matters[0] | matters[-1]
        is_wide = ~is_open & (2 * (last - first) >= count)
        is_smooth = (last - first >= 16) & (np.abs(2 * weight[::2].sum(axis=0) / total - 1) < 1e-4)
        done = (~is_open & is_smooth) | (is_wide & (count > _MOST_NODES / 4))
        done |= ~np.isfinite(top) | (rounds == 40)
        if done.any():
            share = np.nan_to_num(weight[:, done] / total[done])
            means = [np.einsum("kn,kn->n", share, g) for g in averaged(rows[done], x[:, done])]
            value = np.where(np.isfinite(top), top + np.log(total * spacing), top)[done]
            found.append((rows[done], np.array([value, *means])))
        new_start = start + spacing * np.where(matters[0], -count, first - 1)
        new_stop = start + spacing * np.where(matters[-1], 2 * count, last + 1)
        for again, nodes in ((~done & is_wide, 2 * count), (~done & ~is_wide, count)):
            if again.any():
                waiting.append((rows[again], new_start[again], new_stop[again], nodes, rounds + 1))
    order, parts = zip(*found, strict=True)
    result = np.hstack(parts)[:, np.argsort(np.concatenate(order))]
    return result[0], result[1:]


def least_reaching(
    excess: Callable[[Array, Array], Array], low: Array, high: Array, *, whole: bool
) -> Array:
    """For each row, the least y from `low` to `high` where the rising `excess(rows, y)` is 0."""
    if not whole:
        margin = 1e-6 * (np.abs(low) + np.abs(high)) + 1e-300
        bracket = low - margin, high + margin
        numbers = np.arange(len(low))
        return find_root(
            lambda y, rows: excess(rows, y), bracket, args=(numbers,), tolerances={"fatol": 1e-10}
        ).x
    low = low - 1
    high = np.fmin(high, 2.0**52)
    while len(rows := np.flatnonzero(high - low > 1)):
        middle = np.floor((low[rows] + high[rows]) / 2)
        reached = excess(rows, middle) >= 0
        high[rows[reached]] = middle[reached]
        low[rows[~reached]] = middle[~reached]
    return high
