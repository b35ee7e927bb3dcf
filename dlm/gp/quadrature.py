r"""Gaussian expectations of a likelihood, by the trapezoid rule.

For a smooth integrand that vanishes at both ends, the rule's error falls geometrically with
the step. Each row gets its own interval and node count, so its result does not depend on the
other rows. `step` is the widest spacing in f that resolves the bend of the link.
Throughout, :math:`f = \mu + \sqrt{v}\, z` with :math:`z` standard normal.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

_DROP = 22.0  # an integrand is cut where it has fallen this many nats below its peak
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


def expectation(function: Function, y: Array, mean: Array, var: Array, step: float) -> Triple:
    """E g(y, f), and its derivatives in the mean and variance."""
    sd, edge = np.sqrt(var), np.full(len(mean), 7.0)
    value, d_mean, d_var = np.empty((3, len(mean)))
    for rows, count in _groups(mean, sd, -edge, edge, 1.0, step):
        z = np.linspace(-7, 7, count)
        weight = np.exp(-0.5 * z * z)
        weight /= weight.sum()
        g, slope = function(y[rows], mean[rows] + np.outer(z, sd[rows]))
        value[rows], d_mean[rows] = weight @ g, weight @ slope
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
    center, width = (peak[0] - mean) / sd, 1 / np.sqrt(peak[1] * var)
    top = log_prob(y, peak[0])[0] - 0.5 * center**2
    # Newton's method for the two ends. The log integrand is concave, so after one step every
    # iterate is beyond its end: stopping early only widens the interval.
    ends = center + np.sqrt(2 * _DROP) * np.outer([-1, 1], width)
    for _ in range(2):
        log_p, slope = log_prob(y, mean + sd * ends)
        ends -= (log_p - 0.5 * ends**2 - top + _DROP) / (sd * slope - ends)

    value, d_mean, d_var = np.empty((3, len(mean)))
    for rows, count in _groups(mean, sd, ends[0], ends[1], width, step):
        low, spacing = ends[0, rows], (ends[1, rows] - ends[0, rows]) / (count - 1)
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
    low, high, f = np.minimum(mean, far), np.maximum(mean, far), mean
    for _ in range(100):
        first, second = derivatives(y, f)
        slope, curvature = first - (f - mean) / var, 1 / var - second
        done = ~(slope * slope > 1e-6 * curvature)  # within 0.001 of the peak's own width
        if done.all():
            break
        low, high = np.where(slope > 0, f, low), np.where(slope > 0, high, f)
        newton = slope / curvature
        moved = np.where(2 * abs(newton) <= high - low, f + newton, (low + high) / 2)
        f = np.where(done, f, moved)
    return f, curvature
