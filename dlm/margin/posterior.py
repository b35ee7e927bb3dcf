r"""The Gaussian posterior :math:`N(u, I)` with the least bound, given candidates for the prior.

Its mean is :math:`u = \eta \hat w + v`: a multiple of the estimated center, and a shift in the
span of a few rows. The bound holds for every u, so limiting v can only cost tightness.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from dlm.bounds.kl import inverse_with_slopes
from dlm.margin.priors import Center
from dlm.margin.svm import Array, Space

SCALES = 2.0 ** np.arange(10)  # the grid of eta
_BASIS_ROWS = 1000


class ShiftedPrior(NamedTuple):
    """u = sum_i weights_i phi(x_i), over all rows."""

    bound: float
    weights: Array
    kl: float
    space: Space
    center: Center
    scale: float
    evaluations: int
    converged: bool


def bound_and_gradient(
    v: Array, start: Array, features: Array, radius: float, nats: float
) -> tuple[float, Array]:
    """n times the Gibbs bound, when the margins are `start + features @ v`."""
    n = len(start)
    margins = start + features @ v
    length = np.sqrt(v @ v + 1e-8)  # the bound has a kink at v = 0
    budget = ((length + radius) ** 2 / 2 + nats) / n
    bound, d_error, d_budget = inverse_with_slopes(special.ndtr(-margins).mean(), budget)
    density = np.exp(-0.5 * margins**2) / np.sqrt(2 * np.pi)
    return n * bound, d_budget * (1 + radius / length) * v - d_error * density @ features


def _basis(space: Space, X: Array) -> tuple[Array, Array]:
    """Rows of X that span the first few, and the weights on them of an orthonormal basis."""
    rows = X[:_BASIS_ROWS]
    factor, order, rank, _ = linalg.lapack.dpstrf(space.gram(rows, rows), tol=1e-6)
    return order[:rank] - 1, linalg.solve_triangular(factor[:rank, :rank], np.eye(rank))


def least_bound(
    space: Space,
    centers: list[Center],
    scales: Array,
    X: Array,
    y: Array,
    n_prior: int,
    nats: float,
) -> ShiftedPrior:
    """Take the center that is best with no shift. Then climb along `scales`, fitting the shift.

    `nats` is all that the bound charges besides the KL. The first `n_prior` rows are not counted.
    """
    counted = X[n_prior:]
    signs = y[n_prior:, None]
    chosen, basis = _basis(space, counted)
    features = signs * space.products(counted, counted[chosen], basis)
    margins = signs * space.products(counted, X, np.column_stack([c.weights for c in centers]))

    def problem(c: int, j: int) -> tuple[Array, Array, float, float]:
        return scales[j] * margins[:, c], features, scales[j] * centers[c].radius, nats

    def unshifted(pair: tuple[int, ...]) -> float:
        start, _, *rest = problem(*pair)
        return bound_and_gradient(np.zeros(0), start, features[:, :0], *rest)[0]

    c, best = min(np.ndindex(len(centers), len(scales)), key=unshifted)
    fits: dict[int, optimize.OptimizeResult] = {}
    v = np.zeros(len(chosen))
    settings = {"maxfun": 200, "ftol": 1e-6}
    while untried := [
        j for j in (best, best - 1, best + 1) if j not in fits and 0 <= j < len(scales)
    ]:
        j = untried[0]
        fits[j] = optimize.minimize(
            bound_and_gradient, v, problem(c, j), "L-BFGS-B", jac=True, options=settings
        )
        best = min(fits, key=lambda j: fits[j].fun)
        v = fits[best].x

    shift = basis @ v
    scale = float(scales[best])
    weights = scale * centers[c].weights
    weights[n_prior + chosen] += shift
    # The length comes from the weights themselves, so rounding in the basis cannot flatter it.
    length = np.sqrt(max(shift @ space.gram(counted[chosen], counted[chosen]) @ shift, 0))
    return ShiftedPrior(
        bound=fits[best].fun / len(counted),
        weights=weights,
        kl=float((length + scale * centers[c].radius) ** 2 / 2),
        space=space,
        center=centers[c],
        scale=scale,
        evaluations=sum(fit.nfev for fit in fits.values()),
        converged=fits[best].status != 1,
    )
