"""From a GP estimator's settings to the standardized target and prior that training starts with."""

from typing import Any, NamedTuple

import numpy as np

from dlm import _arguments, _scaling
from dlm.gp import likelihoods
from dlm.gp.coordinates import LEAST_NOISE
from dlm.gp.likelihoods import Array, Likelihood


class Target(NamedTuple):
    """The target as training sees it: y = center + unit * values."""

    likelihood: Likelihood
    values: np.ndarray
    center: float = 0.0
    unit: float = 1.0
    noise: float = 0.3  # where a Gaussian likelihood starts
    learn_noise: bool = False


def stationary_scaling(X: Array, n_scaling: int) -> tuple[Array, Array]:
    """The center and unit of each input, from the first `n_scaling` rows.

    With none, all rows give the center: a stationary kernel ignores a shift, which saves digits.
    """
    center, unit = _scaling.input_scaling(X[:n_scaling])
    return center if n_scaling else np.median(X, axis=0), unit


def gaussian_target(model: Any, y: Array, n_scaling: int, robust: bool = False) -> Target:
    """Standardize y by its first `n_scaling` rows, and read the model's settings for the noise."""
    first, center, unit = y[:n_scaling], 0.0, 1.0
    if n_scaling:
        first = np.clip(first, *_scaling.fences(first)) if robust else first
        center, unit = map(float, _scaling.center_and_unit(first))
    if not 1e-100 < unit < 1e100:
        raise ValueError(f"y varies on a scale of {unit:g}, too extreme to square. Rescale it.")
    learn = _arguments.flag("learn_noise", model.learn_noise)
    target = Target(likelihoods.Gaussian(), (y - center) / unit, center, unit, learn_noise=learn)
    if model.noise_variance is None:
        return target
    hint = "The least allowed is a millionth" + " of the variance of y" * bool(n_scaling) + "."
    least = LEAST_NOISE * unit**2
    noise = _arguments.number("noise_variance", model.noise_variance, least, hint=hint)
    return target._replace(noise=noise / unit**2)


def starting_prior(
    model: Any, target: Target, n_scaling: int, unit: Array
) -> tuple[Array, float, float]:
    """The length scales, kernel variance and mean, from the settings or the first rows."""
    D = len(unit)
    mean, variance = target.likelihood.start(target.values[:n_scaling])
    if model.prior_mean is not None:
        mean = (_arguments.number("prior_mean", model.prior_mean) - target.center) / target.unit
    if model.kernel_variance is not None:
        variance = _arguments.positive("kernel_variance", model.kernel_variance) / target.unit**2
    lengthscale = np.full(D, np.sqrt(D))
    if model.lengthscale is not None:
        given = _arguments.several(model.lengthscale)
        given = [_arguments.positive("lengthscale", value) for value in given]
        if len(given) not in (1, D):
            raise ValueError(f"lengthscale needs 1 or {D} values for this X; got {len(given)}.")
        lengthscale = given / unit
    return lengthscale, variance, mean
