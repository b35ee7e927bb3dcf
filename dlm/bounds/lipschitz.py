"""Lipschitz constants of a sparse GP's predictive probability, in its posterior's parameters."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from dlm._core import arguments, arrays
from dlm._core.public import public
from dlm.bounds._forms import is_published

_MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)


@public("dlm.bounds")
class LikelihoodConstants(NamedTuple):
    """Bounds on a likelihood and on its derivatives in f, over every y and f.

    Attributes
    ----------
    peak, slope, curvature
        The bounds :math:`P`, :math:`D_1` and :math:`D_2` on :math:`p`, :math:`|p'|` and
        :math:`|p''|`.
    """

    peak: float
    slope: float
    curvature: float


def likelihood_constants(
    likelihood: str, *, noise: float | None = None, max_count: int | None = None
) -> LikelihoodConstants:
    """The constants of :prf:ref:`lem-likelihood-constants`.

    Parameters
    ----------
    likelihood
        "gaussian", "probit", "logit", or the Poisson link "exp" or "softplus".
    noise
        The variance of the Gaussian likelihood.
    max_count
        For a Poisson link: the largest possible count, at most 1,000. The slope and curvature
        are then the maxima over those counts, found numerically. Without it they are the proved
        bounds for all counts, and the curvature for the exp link is infinite.
    """
    normal = 1 / math.sqrt(2 * math.pi)
    table = {
        "gaussian": (normal, normal / math.sqrt(math.e), normal),
        "probit": (1.0, normal, normal / math.sqrt(math.e)),
        "logit": (1.0, 1 / 4, 1 / math.sqrt(108)),
        "exp": (1.0, 1 / math.e, math.inf),
        "softplus": (1.0, 1 / math.e, 9 / 4),
    }
    peak, slope, curvature = table[arguments.choice("likelihood", likelihood, table)]
    if (noise is not None) != (likelihood == "gaussian"):
        raise ValueError("Give noise, a variance, for the 'gaussian' likelihood and for no other.")
    if max_count is not None:
        max_count = arguments.integer("max_count", max_count, 0)
        if likelihood not in ("exp", "softplus") or max_count > 1000:
            raise ValueError("max_count is for the Poisson links, up to 1,000. Otherwise omit it.")
        slope, curvature = np.max([_poisson_maxima(likelihood, y) for y in range(max_count + 1)], 0)
    sd = 1.0 if noise is None else math.sqrt(arguments.positive("noise", noise))
    return LikelihoodConstants(peak / sd, float(slope) / sd**2, float(curvature) / sd**3)


def _poisson_maxima(link: str, y: int) -> list[float]:
    """The greatest |p'| and |p''| for one count: a scan of the rates, then a local search."""

    def derivative(rate: np.ndarray, order: int) -> np.ndarray:
        first = rate if link == "exp" else -np.expm1(-rate)  # of the rate, in f
        second = rate if link == "exp" else first * (1 - first)
        p = np.exp(special.xlogy(y, rate) - rate - math.lgamma(y + 1))
        score = y / rate - 1
        if order == 1:
            return np.abs(p * score * first)
        return np.abs(p * ((score**2 - y / rate**2) * first**2 + score * second))

    rates = np.linspace(max(y**0.5 - 3, 1e-3), y**0.5 + 4, 3001) ** 2
    maxima = []
    for order in (1, 2):
        best = int(derivative(rates, order).argmax())
        found = optimize.minimize_scalar(
            lambda rate, order: -derivative(rate, order),
            bounds=(rates[best - 1], rates[best + 1]),
            args=(order,),
            options={"xatol": 1e-10},
        )
        maxima.append(-found.fun * (1 + 1e-12))
    return maxima


def _checked(constants: LikelihoodConstants) -> LikelihoodConstants:
    if np.shape(constants) != (3,):
        raise TypeError(
            "constants must hold a peak, a slope and a curvature, as "
            f"dlm.bounds.likelihood_constants('probit') does; got {constants!r}."
        )
    values = arguments.several(constants)
    checked = (arguments.number("constants", v, 0, math.inf, "[]") for v in values)
    return LikelihoodConstants(*checked)


def sparse_gp_lipschitz(
    gram: ArrayLike,
    cross: ArrayLike,
    *,
    constants: LikelihoodConstants,
    radius: float,
    form: str = "sharper",
) -> tuple[float, float]:
    r"""The constants :math:`L_m` and :math:`L_C` of :prf:ref:`thm-lipschitz`, unwhitened.

    Parameters
    ----------
    gram
        :math:`K_{UU}`, with any jitter already added.
    cross
        :math:`K_{Ux}`, a vector, or a matrix with a column for each input. The result holds at
        those inputs only; :func:`whitened_gp_lipschitz` holds at all.
    constants
        From :func:`likelihood_constants`.
    radius
        The bound :math:`B` on each entry of :math:`C`.
    form
        "published" gives :prf:ref:`cor-published-lipschitz`.
    """
    K = arrays.floats(gram)
    cross = arrays.floats(cross)
    B = arguments.positive("radius", radius)
    M = len(np.atleast_1d(cross))
    if K.shape != (M, M) or cross.ndim not in (1, 2) or not np.isfinite(cross).all():
        raise ValueError(
            f"gram must be M x M, and cross finite with M rows; got {K.shape} and {cross.shape}."
        )
    spectrum = np.linalg.eigvalsh(K) if np.allclose(K, K.T) else np.zeros(1)
    if not spectrum[0] > 1e-13 * spectrum[-1]:
        raise ValueError(
            "gram must be symmetric and positive definite, well above rounding error. Add a "
            "jitter to its diagonal, or spread the inducing inputs."
        )
    _, D1, D2 = _checked(constants)
    cross = cross.reshape(M, -1)
    if is_published(form):
        size = float(np.linalg.norm(cross, axis=0).max() / spectrum[0])
        return math.sqrt(M) * size * D1, M**3 * (M + 1) / 2 * B * size**2 * D2 if size else 0.0
    tails = np.cumsum(np.abs(np.linalg.solve(K, cross))[::-1], axis=0)
    t = float(np.linalg.norm(tails, axis=0).max())
    return D1 * float(tails[-1].max()), t * min(_MEAN_ABSOLUTE_NORMAL * D1, D2 * B * t)


def whitened_gp_lipschitz(
    *, n_inducing: int, constants: LikelihoodConstants, kernel_variance: float = 1.0
) -> tuple[float, float]:
    """Both constants for whitened parameters, at every input: :prf:ref:`cor-whitened`."""
    M = arguments.integer("n_inducing", n_inducing)
    D1 = _checked(constants).slope
    L_m = D1 * math.sqrt(M * arguments.positive("kernel_variance", kernel_variance))
    return L_m, L_m * math.sqrt((M + 1) / math.pi)
