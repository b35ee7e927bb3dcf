"""The loss of one row as a function of its latent Gaussian, under the ELBO and under DLM."""

from dataclasses import replace

import numpy as np
from scipy import special

from dlm import losses
from dlm.gp.gradient import RowLoss
from dlm.gp.likelihoods import Array, Likelihood, Terms
from dlm.gp.poisson import Poisson


def _chain(value: Array, slope: Array | float, inner: Terms) -> Terms:
    """The terms of a function of `inner`, given its value and slope."""
    return Terms(value, slope * inner.d_mean, slope * inner.d_var, slope * inner.d_noise)


def gibbs_loss(likelihood: Likelihood) -> RowLoss:
    """-E log p(y | f), the data term of the negative ELBO."""

    def row_loss(y: Array, mean: Array, var: Array, noise: float) -> Terms:
        log_p = likelihood.expected_log(y, mean, var, noise)
        return _chain(-log_p.value, -1.0, log_p)

    return row_loss


def tempered(loss: RowLoss, dispersion: float) -> RowLoss:
    """The same loss, for rows that tell so many times less than the likelihood supposes."""

    def row_loss(y: Array, mean: Array, var: Array, noise: float) -> Terms:
        terms = loss(y, mean, var, noise)
        return _chain(terms.value / dispersion, 1 / dispersion, terms)

    return row_loss


def clipped(loss: RowLoss, low: Array, high: Array) -> RowLoss:
    """The same loss, for a target that is first moved into [low, high]."""
    return lambda y, mean, var, noise: loss(np.clip(y, low, high), mean, var, noise)


def resists_outliers(loss: losses._Loss) -> bool:
    """Whether a wild target has a limited pull on the best action."""
    return isinstance(loss, losses._Capped) and loss != losses.Squared()


def direct_loss(likelihood: Likelihood, loss: losses._Loss, unit: float = 1.0) -> RowLoss:
    """The loss that the prediction will pay, for a target that has been divided by `unit`."""
    if isinstance(loss, losses.Log):
        return _log_loss(likelihood, replace(loss, scale=(loss.scale or unit) / unit))
    if isinstance(loss, losses.Brier):
        return _brier_loss(likelihood)
    assert isinstance(loss, losses.Squared | losses.Absolute | losses.Pinball)
    power = 2 if isinstance(loss, losses.Squared) else 1
    return _point_loss(likelihood, replace(loss, cap=loss.cap and loss.cap / unit**power))


def action_level(loss: losses._Loss) -> float | None:
    """The quantile of y that is the best action under a loss, or None for the mean."""
    if isinstance(loss, losses.Pinball):
        return loss.quantile
    return 0.5 if isinstance(loss, losses.Absolute) else None


def _log_loss(likelihood: Likelihood, loss: losses.Log) -> RowLoss:
    def row_loss(y: Array, mean: Array, var: Array, noise: float) -> Terms:
        log_p = likelihood.log_expected(y, mean, var, noise)
        value = loss(log_p.value)
        return _chain(value, loss.alpha * np.exp(value) - 1 if loss.alpha else -1.0, log_p)

    return row_loss


def _brier_loss(likelihood: Likelihood) -> RowLoss:
    def row_loss(y: Array, mean: Array, var: Array, noise: float) -> Terms:
        log_p = likelihood.log_expected(y, mean, var, noise)
        miss = -np.expm1(log_p.value)  # with two classes the loss is its square
        return _chain(miss**2, -2 * miss * np.exp(log_p.value), log_p)

    return row_loss


def _point_loss(
    likelihood: Likelihood, loss: losses.Squared | losses.Absolute | losses.Pinball
) -> RowLoss:
    z = special.ndtri(action_level(loss) or 0.5)

    def row_loss(y: Array, mean: Array, var: Array, noise: float) -> Terms:
        if isinstance(likelihood, Poisson):
            action = likelihood.expected_rate(mean, var)
        else:
            sd = np.sqrt(var + noise)
            action = Terms(mean + z * sd, np.ones(len(y)), z / (2 * sd), z / (2 * sd))
        value, slope = loss._with_slope(y - action.value)
        return _chain(value, -slope, action)

    return row_loss
