"""Upper confidence bounds on the mean of independent losses of one fixed predictor."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from dlm._core import arguments, arrays

# The risks that the betting bound tests, fixed before any data: every multiple of 0.0001 from
# 0.9999 down to 0.01, then every number of three significant digits down to 1e-9.
_CANDIDATES = np.concatenate(
    [np.arange(9999, 99, -1) / 1e4, *(np.arange(999, 99, -1) / 10.0**k for k in range(5, 12))]
)


def clopper_pearson(errors: int, n: int, *, delta: float) -> float:
    """The exact upper bound on an error rate, from `errors` mistakes in `n` independent trials.

    It is the rate at which so few mistakes have probability `delta`, rounded up.
    """
    n = arguments.integer("n", n)
    errors = arguments.integer("errors", errors, 0)
    delta = arguments.failure_probability(delta)
    if errors > n:
        raise ValueError(f"errors cannot exceed n; got {errors} errors in {n} trials.")
    if errors == n:
        return 1.0
    # The margin on delta covers the rounding error of the incomplete beta function.
    rate = special.betainccinv(errors + 1, n - errors, delta * (1 - 1e-9))
    return min(math.nextafter(float(rate), 2), 1.0) if rate == rate else 1.0


def betting(losses: ArrayLike, *, delta: float) -> float:
    r"""An upper bound on the mean of i.i.d. losses in [0, 1] that adapts to their variance.

    For each candidate risk :math:`u`, a gambler bets that the losses fall below :math:`u`, and
    rejects it on reaching a wealth of :math:`1/\delta`. The bound is the last of the unbroken
    run of rejected candidates from 1 downward, and is never below the sample mean. The stakes
    are a simplified form of STaR-Bets :cite:p:`voracek2025`.

    **The order of the losses must not depend on their values.** Shuffle them if in doubt:
    on sorted losses the bound fails far more often than `delta`.
    """
    x = arrays.floats(losses)
    if x.ndim != 1 or len(x) == 0:
        raise ValueError(f"losses must be a vector with at least one entry; got shape {x.shape}.")
    if len(outside := x[~((x >= 0) & (x <= 1))]):
        raise ValueError(f"losses must lie in [0, 1]; got {outside[0]:g}. Rescale them first.")
    goal = -math.log(arguments.failure_probability(delta))
    candidates = _CANDIDATES[x.mean() <= _CANDIDATES]
    standing = _not_rejected(x, candidates, goal)
    rejected = candidates[candidates > standing.max(initial=0)]
    return float(rejected.min(initial=1))


def _not_rejected(x: np.ndarray, u: np.ndarray, goal: float) -> np.ndarray:
    """Play every candidate u at once, dropping each when its log wealth reaches `goal`."""
    log_wealth = np.zeros(len(u))
    squares = u * (1 - u)
    for t, loss in enumerate(x):
        # The stake that would just reach the goal in the rounds left, at the variance so far.
        stake = np.sqrt((goal - log_wealth) / squares * (2 * (t + 1) / (len(x) - t)))
        gain = u - loss
        log_wealth += np.log1p(np.minimum(stake, 0.9 / (1 - u)) * gain)
        squares += gain * gain
        if not (playing := log_wealth < goal).all():
            u = u[playing]
            log_wealth = log_wealth[playing]
            squares = squares[playing]
    return u
