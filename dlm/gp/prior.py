"""From a GP estimator's settings to standardized rows, and the prior that training starts with."""

from typing import Any, NamedTuple

import numpy as np

from dlm._core import arguments, scaling
from dlm._core.rows import Rows
from dlm.likelihoods.base import LEAST_PARAMETER, Array, Likelihood


class Free(NamedTuple):
    """Which parameters move. The posterior's mean always does."""

    kernel: bool = False
    mean: bool = False
    inducing: bool = False
    likelihood: bool = False
    ard: bool = True  # False: the length scales move by one common factor
    variance: bool = True  # False: of the kernel, only the length scales move
    factor: bool = True  # False: of the posterior, only the mean moves

    def __str__(self) -> str:
        parts = {
            "the posterior" if self.factor else "the posterior mean": True,
            "the kernel" if self.variance else "the length scales": self.kernel,
            "the prior mean": self.mean,
            "the inducing inputs": self.inducing,
            "the likelihood": self.likelihood,
        }
        return ", ".join(name for name, moves in parts.items() if moves)


def log_excess(parameter: Any) -> Array:
    """The coordinate of a likelihood's parameter. It is finite also for one at the least."""
    return np.log(np.maximum(parameter - LEAST_PARAMETER, 1e-20))


class Units(NamedTuple):
    """x = x_center + x_unit * standardized x, and likewise for y."""

    x_center: Array
    x_unit: Array
    center: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, first: Rows, X: Array, *, scales_y: bool, robust: bool = False) -> "Units":
        """From the first rows alone. With none, all of X gives a center, which only saves digits.

        A stationary kernel ignores a shift. With `robust`, wild targets are clipped.
        """
        x_center, x_unit = scaling.input_scaling(first.X, first.weight)
        if not len(first.y):
            return cls(np.median(X, axis=0), x_unit)
        if not scales_y:
            return cls(x_center, x_unit)
        y = np.clip(first.y, *scaling.fences(first.y, first.weight)) if robust else first.y
        center, unit = map(float, scaling.center_and_unit(y, first.weight))
        if not 1e-100 < unit < 1e100:
            raise ValueError(f"y varies on a scale of {unit:g}, too extreme to square. Rescale it.")
        return cls(x_center, x_unit, center, unit)

    def standardized(self, rows: Rows) -> Rows:
        X = scaling.scaled(rows.X, self.x_center, self.x_unit)
        return rows._replace(X=X, y=(rows.y - self.center) / self.unit)


def starting_noise(model: Any, units: Units, first: Rows) -> float:
    """The setting `noise_variance`, for the standardized target."""
    if model.noise_variance is None:
        return 0.3
    hint = "The least allowed is a millionth" + " of the variance of y" * bool(len(first.y)) + "."
    least = LEAST_PARAMETER * units.unit**2
    return (
        arguments.number("noise_variance", model.noise_variance, least, hint=hint) / units.unit**2
    )


def starting_prior(
    model: Any, likelihood: Likelihood, units: Units, first: Rows
) -> tuple[Array, Array, Array]:
    """The length scales, kernel variances and means: from the settings, or else the first rows."""
    mean, variance = (np.array(part, dtype=float, ndmin=1) for part in likelihood.start(first))
    if model.prior_mean is not None:
        given = arguments.number("prior_mean", model.prior_mean)
        mean[: likelihood.n_signals] = (given - units.center) / units.unit
    if model.kernel_variance is not None:
        variance[0] = arguments.positive("kernel_variance", model.kernel_variance) / units.unit**2
    D = len(units.x_unit)
    if model.lengthscale is None:
        return np.full(D, np.sqrt(D)), variance, mean
    scales = [arguments.positive("lengthscale", v) for v in arguments.several(model.lengthscale)]
    if len(scales) not in (1, D):
        raise ValueError(f"lengthscale needs 1 or {D} values for this X; got {len(scales)}.")
    return scales / units.x_unit, variance, mean
