"""The sparse GP estimators for real targets, two classes and counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import Tags

from dlm import _arguments, _tables, losses
from dlm._estimator import TwoClassMixin
from dlm._public import public
from dlm.gp import bernoulli, likelihoods, poisson
from dlm.gp.base import SparseGP
from dlm.gp.objectives import resists_outliers
from dlm.gp.regression import GaussianRegression, Regression
from dlm.gp.sparse import Parameters, blocks
from dlm.gp.start import Target, gaussian_target

Array = np.ndarray
_NUMERIC_LOSSES = losses.Log, losses.Squared, losses.Absolute, losses.Pinball


def _by_blocks(function: Any, *columns: Array) -> Array:
    """Apply a quadrature to a few rows at a time, so that its nodes take little memory."""
    return np.concatenate(
        [function(*(c[rows] for c in columns)) for rows in blocks(len(columns[0]))]
    )


def _log_expected(likelihood: likelihoods.Likelihood, y: Array, mean: Array, var: Array) -> Array:
    return _by_blocks(lambda k, m, v: likelihood.log_expected(k, m, v, 0.0).value, y, mean, var)


@public("dlm")
@dataclass(kw_only=True, repr=False, eq=False)
class SparseGPRegressor(GaussianRegression, SparseGP):
    """A sparse Gaussian process for a real target with Gaussian noise.

    It trains on the log, squared, absolute and pinball losses. For DLM on a loss that resists
    outliers, wild targets are clipped for the standardizing and the ELBO's stage. The
    :ref:`shared settings <sparse-gp-settings>` apply, and these:

    Parameters
    ----------
    noise_variance : float or None
        Where the noise variance starts. It stays above a millionth of the variance of y
        (of its square, if y is constant).
    learn_noise : bool
        False holds the noise variance at its starting value.

    Attributes
    ----------
    noise_variance_ : float
        The fitted noise variance. DLM may move part of the noise into the latent variance,
        where it can vary with the input; only their sum is trained to be right.
    max_log_density_ : float
        No value of :meth:`log_predictive` exceeds this.
    """

    noise_variance: float | None = None
    learn_noise: bool = True

    _trains_on = _acts_on = _NUMERIC_LOSSES
    _bounds = (*_NUMERIC_LOSSES, losses.Miss)

    def _target(self, y: Any, n_rows: int, n_scaling: int) -> Target:
        y = _tables.real_target(y, n_rows)
        return gaussian_target(self, y, n_scaling, self._resists_outliers())

    def _resists_outliers(self) -> bool:
        return self.objective == "dlm" and resists_outliers(self._checked_loss())

    def _finish(self, p: Parameters, target: Target) -> None:
        self._keep_noise(target.unit**2 * p.noise)


@public("dlm")
@dataclass(kw_only=True, repr=False, eq=False)
class SparseGPPoissonRegressor(Regression, SparseGP):
    """A sparse Gaussian process for counts: y is Poisson, with a rate that is a function of f.

    It trains on the log and squared losses; the second is taken in units of the variance of y.
    The default schedule has two special cases, in which a Poisson ELBO would take noise for signal:

    - For the squared loss, the ELBO is divided by the dispersion of the counts. DLM then moves only
      the means, since that loss would leave the latent variance free to inflate them.
    - If three quarters of the counts are 10 or more, and their variance is above twice their mean,
      a regression on their logarithms sets the kernel (for the exp link), which DLM then holds.

    The :ref:`shared settings <sparse-gp-settings>` apply, and this:

    Parameters
    ----------
    link : {"exp", "softplus"}
        The rate is exp(f) or log(1 + exp(f)).
    """

    link: str = "exp"

    _trains_on = (losses.Log, losses.Squared)
    _acts_on = _NUMERIC_LOSSES
    _bounds = (losses.Log,)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _target(self, y: Any, n_rows: int, n_scaling: int) -> Target:
        self.link_ = _arguments.choice("link", self.link, poisson.LINKS)
        return Target(self._likelihood(), _tables.count_target(y, n_rows))

    def _likelihood(self) -> poisson.Poisson:
        return poisson.LINKS[self.link_]

    def _mean(self, mean: Array, var: Array) -> Array:
        return _by_blocks(lambda *row: self._likelihood().expected_rate(*row).value, mean, var)

    def _variance(self, mean: Array, var: Array) -> Array:
        return self._mean(mean, var) + _by_blocks(self._likelihood().rate_variance, mean, var)

    def _quantile(self, level: float, mean: Array, var: Array) -> Array:
        return _by_blocks(lambda *row: self._likelihood().quantile(level, *row), mean, var)

    def log_predictive(self, X: Any, y: Any) -> Array:
        """The log predictive probability of each row's count."""
        mean, var = self._latent_for_spread(X)
        return _log_expected(self._likelihood(), _tables.count_target(y, len(mean)), mean, var)


@public("dlm")
@dataclass(kw_only=True, repr=False, eq=False)
class SparseGPClassifier(TwoClassMixin, SparseGP):
    """A sparse Gaussian process for two classes. A large f favors ``classes_[1]``.

    For more classes, wrap it in scikit-learn's ``OneVsRestClassifier``. It trains on the log
    and Brier losses. The :ref:`shared settings <sparse-gp-settings>` apply, and this:

    Parameters
    ----------
    link : {"probit", "logit"}
        The probability of ``classes_[1]`` is the normal or the logistic distribution function
        of f. Probit has a closed-form prediction and is faster.

    Attributes
    ----------
    classes_ : array of shape (2,)
        The two labels, sorted.
    """

    link: str = "probit"

    _trains_on = _acts_on = (losses.Log, losses.Brier)
    _bounds = (losses.Log, losses.Brier, losses.ZeroOne)

    def _target(self, y: Any, n_rows: int, n_scaling: int) -> Target:
        self.link_ = _arguments.choice("link", self.link, bernoulli.LINKS)
        self.classes_, signs = _tables.two_classes(self, y, n_rows)
        return Target(bernoulli.LINKS[self.link_], signs)

    def predict(self, X: Any) -> Array:
        """The likelier class of each row."""
        mean, _ = self.predict_latent(X)
        return self.classes_[(mean > 0).astype(int)]

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of :meth:`predict_proba`, accurate also where that underflows."""
        mean, var = self.predict_latent(X)
        # Integrate for the rarer class, whose probability carries the digits.
        likelihood = bernoulli.LINKS[self.link_]
        rare = _log_expected(likelihood, np.ones(len(mean)), -np.abs(mean), var)
        rare = np.minimum(rare, np.log(0.5))
        pair = np.column_stack([rare, np.log1p(-np.exp(rare))])
        return np.where(mean[:, None] > 0, pair, pair[:, ::-1])

    def predict_proba(self, X: Any) -> Array:
        """The predictive probability of each class, in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def log_predictive(self, X: Any, y: Any) -> Array:
        """The log predictive probability of each row's label."""
        return _tables.of_true_class(self.predict_log_proba(X), self.classes_, y)
