"""Bounds on the error rate of a classifier that makes no training errors."""

import math

from dlm._core import arguments


def labelings(points: int, rank: int) -> int:
    """At most this many labelings come from hyperplanes through the origin."""
    total = 1
    term = 1
    for j in range(min(rank, points)):
        term = term * (points - j) // (j + 1)
        total += term
    return total


def doubled_rank(rank: int, chance: float) -> int:
    """The rank of a sample joined with a second one exceeds this with at most that chance."""
    half = -math.log(chance) / 2
    return math.floor((math.sqrt(half) + math.sqrt(half + 2 * rank)) ** 2 * (1 + 1e-12))


def luckiness_bound(*, bits: int, n: int, delta: float) -> float:
    r"""The bound of :prf:ref:`thm-luckiness`, at most 1.

    .. math:: \frac2n \Big(i + \log_2 \frac{8n}{\delta}\Big)

    `bits` is the theorem's :math:`i`: :math:`2^i` must be at least its :math:`\Omega`, a function
    fixed in advance. A level measured on any rows, even 2n of them, gives no guarantee.
    """
    n = arguments.integer("n", n)
    delta = arguments.failure_probability(delta)
    return min(2 * (arguments.integer("bits", bits) + math.log2(8 * n) - math.log2(delta)) / n, 1.0)


def subspace_bound(*, rank: int, n: int, delta: float) -> float:
    """The error rate of any hyperplane through the origin that is right on all `n` rows.

    `rank` is the dimension that those rows span, exactly and not up to noise. This is
    :prf:ref:`cor-subspace`.
    """
    n = arguments.integer("n", n)
    delta = arguments.failure_probability(delta)
    most = labelings(2 * n, doubled_rank(arguments.integer("rank", rank, 0), delta / (8 * n)))
    return luckiness_bound(bits=max((most - 1).bit_length(), 1), n=n, delta=delta)
