"""Gaussian means of a bounded loss that a certificate can rely on."""

from collections.abc import Callable

import numpy as np
from scipy import special

from dlm.likelihoods.base import LOG_2PI, Array

# The ends of 1,024 cells of a standard normal, spaced to make an upper sum tight.
_EDGES = np.sqrt(2) * special.ndtri(np.arange(1, 1024) / 1024)
_MASSES = np.diff(special.ndtr(_EDGES))
_TAILS = 2 * special.ndtr(_EDGES[0])
_NODES, _WEIGHTS = special.roots_legendre(40)

Piece = tuple[float, float, tuple[float, ...]]  # from, to, and a polynomial's coefficients


def piecewise_mean(pieces: list[Piece], mean: Array, var: Array) -> tuple[Array, Array, Array]:
    """The mean of a piecewise polynomial of a Gaussian, and its slopes in the mean and variance.

    A flat piece has a closed form. For the others that form cancels when the piece is narrow, so
    they take Gauss-Legendre nodes, which are exact to rounding here.
    """
    sd, sums = np.sqrt(var), np.zeros((3, len(mean)))  # of the function times 1, z and z^2 - 1
    for low, high, coefficients in pieces:
        flat = len(coefficients) == 1
        reach = 39 if flat else 8.5
        a, b = (np.clip((end - mean) / sd, -reach, reach) for end in (low, high))
        if flat:
            at_a, at_b, side = _density(a), _density(b), np.where(a > 0, -1, 1)  # the nearer tail
            mass = side * (special.ndtr(side * b) - special.ndtr(side * a))
            sums += coefficients[0] * np.array([mass, at_a - at_b, a * at_a - b * at_b])
        else:
            z = (a + b) / 2 + np.outer(_NODES, (b - a) / 2)
            values = np.polyval(coefficients[::-1], np.clip(mean + sd * z, low, high)) * _density(z)
            sums += _WEIGHTS @ np.array([values, values * z, values * (z * z - 1)]) * (b - a) / 2
    return sums[0], sums[1] / sd, sums[2] / (2 * var)


def _density(z: Array) -> Array:
    return np.exp(-0.5 * (z * z + LOG_2PI))


def upper_sum(loss: Callable[[Array], Array], top: float, mean: Array, var: Array) -> Array:
    """At least the mean of a loss that, as f grows, can only fall and then rise.

    On any cell such a loss is greatest at one of the ends, however narrow the likelihood is.
    """
    values = loss(mean + np.outer(_EDGES, np.sqrt(var)))
    return _MASSES @ np.maximum(values[:-1], values[1:]) + _TAILS * top
