"""What the sparse and the exact regressors share: predictions from the latent Gaussian."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from dlm import _arguments, _tables
from dlm._estimator import Regressor
from dlm.gp import likelihoods
from dlm.gp.likelihoods import Array


class Regression(Regressor):
    """Predictions for a numeric y, from its moments and quantiles given the latent Gaussian."""

    predict_latent: Callable[[Any], tuple[Array, Array]]
    quantile_: float | None
    point_trained_: bool

    def _mean(self, mean: Array, var: Array) -> Array:
        raise NotImplementedError

    def _variance(self, mean: Array, var: Array) -> Array:
        raise NotImplementedError

    def _quantile(self, level: float, mean: Array, var: Array) -> Array:
        raise NotImplementedError

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The best action for the estimator's loss: the mean, median or quantile of a new y.

        With `return_std`, also the standard deviation of a new y, noise included.
        """
        mean, var = self._latent_for_spread(X) if return_std else self.predict_latent(X)
        if self.quantile_ is None:
            action = self._mean(mean, var)
        else:
            action = self._quantile(self.quantile_, mean, var)
        return (action, np.sqrt(self._variance(mean, var))) if return_std else action

    def predict_interval(self, X: Any, *, level: float = 0.9) -> tuple[Array, Array]:
        """The lower and upper ends of a central predictive interval for a new y.

        The ends are included. For counts the model's probability is at least `level`.
        """
        tail = (1 - _arguments.number("level", level, 0, 1, hint="Pass 0.9 for 90%.")) / 2
        mean, var = self._latent_for_spread(X)
        return self._quantile(tail, mean, var), self._quantile(1 - tail, mean, var)

    def _latent_for_spread(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """`predict_latent`, for a caller that will rely on the whole predictive distribution."""
        latent = self.predict_latent(X)
        if self.point_trained_:
            warnings.warn(
                "This model was trained on a point loss, which does not calibrate the "
                "predictive spread. For intervals and densities, fit with loss='log'.",
                stacklevel=3,
            )
        return latent


class GaussianRegression(Regression):
    """y is the latent f plus Gaussian noise."""

    def _keep_noise(self, variance: float) -> None:
        self.noise_variance_ = float(variance)
        self.max_log_density_ = float(-0.5 * np.log(2 * np.pi * self.noise_variance_))

    def _mean(self, mean: Array, var: Array) -> Array:
        return mean

    def _variance(self, mean: Array, var: Array) -> Array:
        return var + self.noise_variance_

    def _quantile(self, level: float, mean: Array, var: Array) -> Array:
        return mean + special.ndtri(level) * np.sqrt(var + self.noise_variance_)

    def log_predictive(self, X: Any, y: Any) -> Array:
        """The log predictive density of each row's y, in the units of y."""
        mean, var = self._latent_for_spread(X)
        y = _tables.real_target(y, len(mean))
        return likelihoods.Gaussian().log_expected(y, mean, var, self.noise_variance_).value
