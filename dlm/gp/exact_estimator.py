"""The exact GP as a scikit-learn estimator."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dlm import _arguments, _scaling, _tables, kernels, losses
from dlm._estimator import draft_of, one_thread
from dlm._progress import progress_bar
from dlm._public import public
from dlm.bounds.evidence import Evidence, Task
from dlm.gp import exact_training, objectives
from dlm.gp.coordinates import Free
from dlm.gp.exact import Settings
from dlm.gp.gibbs import GibbsLoss, refuse_unless_median
from dlm.gp.grid import Grid
from dlm.gp.likelihoods import Array, Gaussian
from dlm.gp.regression import GaussianRegression
from dlm.gp.review import review
from dlm.gp.sparse import blocks
from dlm.gp.start import gaussian_target, starting_prior, stationary_scaling

_MOST_ROWS = 3000


@public("dlm")
@dataclass(kw_only=True, repr=False, eq=False)
class ExactGPRegressor(GaussianRegression, BaseEstimator):
    r"""Gaussian process regression with no approximation, for up to 3,000 rows.

    Time grows with the cube of the rows. Inputs and target are standardized internally; every
    value that you pass or read back is in your own units. See :ref:`ch-gp-bounds`. A fit gives
    the same warnings as a :ref:`sparse one <sparse-gp-settings>`.

    Parameters
    ----------
    kernel : {"rbf", "matern32", "matern52"}
        The covariance function.
    ard : bool
        Learn a length scale for each input. If False, all change by one common factor.
    objective : {"marginal_likelihood", "bound"}
        "bound" goes on from the marginal likelihood's optimum to minimize the PAC-Bayes bound for
        `loss`. Under :func:`certify` with ``method="pac_bayes"``, it takes the certificate's loss
        and delta.
    posterior : {"regression", "free"}
        What "bound" searches: the regression posteriors for every noise variance, or after those,
        all Gaussian processes. "free" gives the tightest bound.
    loss : str or a loss from :mod:`dlm.losses`
        It decides what ``predict`` returns. For "bound" it must be bounded, as ``Miss`` is.
    lengthscale, kernel_variance, noise_variance : float or None
        Where these start, as for :class:`SparseGPRegressor`. Length scales may be an array.
    prior_mean : float or None
        The constant prior mean, which is not learned. None means the mean of the rows that
        standardize y, and 0 if there are none.
    learn_kernel, learn_noise : bool
        False holds the kernel or the noise variance at its start.
    max_iter : int
        The most evaluations for each stage of training.
    verbose : bool or None
        Whether to show a progress bar. None shows one when someone is watching.

    Attributes
    ----------
    kernel_, lengthscale_, kernel_variance_, prior_mean_
        The fitted prior.
    noise_variance_, max_log_density_
        The noise of a new y, from the marginal likelihood, and the greatest log density.
    inducing_inputs_, basis_
        Training inputs whose latent values fix those of the others to rounding, and the lower
        Cholesky factor of their kernel matrix.
    q_mean_, q_factor_
        The posterior :math:`N(m, C^\top C)` of those values, whitened by that factor.
    objective_, kl_
        The last objective: minus the log marginal likelihood per row of the standardized target,
        or the bound as a share of the loss's range. Then the KL divergence from the prior, which
        for a certificate with a split is the posterior of the first rows.
    quantile_, point_trained_
        The quantile that ``predict`` returns (None for the mean), and whether it trained on a
        point loss.
    n_iter_, converged_
        The evaluations spent, and whether the last stage ended by itself.
    """

    kernel: str = "rbf"
    ard: bool = False
    objective: str = "marginal_likelihood"
    posterior: str = "regression"
    loss: Any = "log"
    lengthscale: Any = None
    kernel_variance: float | None = None
    noise_variance: float | None = None
    prior_mean: float | None = None
    learn_kernel: bool = True
    learn_noise: bool = True
    max_iter: int = 100
    verbose: bool | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the rows of X. If this fails or is interrupted, the model stays as it was."""
        with draft_of(self) as draft, one_thread():
            review(draft, *draft._fit(X, y, None)[:2], refit=True)
        return self

    def _fit_for_bound(self, X: Any, y: Any, task: Task) -> Evidence:
        with one_thread():
            inputs, y, grid = self._fit(X, y, task)
            review(self, inputs, y, refit=False)
        y, mean, var = (part[task.n_prior :] for part in (y, *self.predict_latent(X)))
        empirical = GibbsLoss(task.loss, Gaussian(), self.noise_variance_).upper(y, mean, var)
        return Evidence(empirical, self.kl_, grid.charges, grid.notes)

    def _checked_loss(self, task: Task | None) -> losses._Loss:
        """The loss whose bound is wanted, if any is."""
        _arguments.choice("objective", self.objective, ("marginal_likelihood", "bound"))
        _arguments.choice("posterior", self.posterior, ("regression", "free"))
        on_bound, loss = self.objective == "bound", losses._resolve(self.loss, log=losses.Log())
        if self.posterior == "free" and not on_bound:
            raise ValueError("posterior='free' minimizes a bound. Pass objective='bound' with it.")
        if isinstance(loss, losses.ZeroOne | losses.Brier):
            raise ValueError(f"loss={self.loss!r} is for classes. Use 'log', or Miss(tolerance).")
        self.quantile_ = objectives.action_level(loss)
        if task or on_bound:
            loss = task.loss if task else losses._bounded(loss)
            refuse_unless_median(loss, Gaussian(), self.quantile_)
        self.point_trained_ = on_bound and not isinstance(loss, losses.Log)
        return loss

    def _fit(self, X: Any, y: Any, task: Task | None) -> tuple[Array, Array, Grid]:
        loss = self._checked_loss(task)
        self.kernel_ = _arguments.choice("kernel", self.kernel, kernels.PROFILES)
        X = _tables.inputs(self, X, reset=True)
        if len(X) > _MOST_ROWS:
            raise ValueError(
                f"ExactGPRegressor takes at most {_MOST_ROWS:,} rows, as its time grows with their "
                f"cube; got {len(X):,}. Use SparseGPRegressor."
            )
        n_scaling = task.n_prior if task else len(X)
        y = _tables.real_target(y, len(X))
        target = gaussian_target(self, y, n_scaling)
        center, unit = stationary_scaling(X, n_scaling)
        lengthscale, variance, mean = starting_prior(self, target, n_scaling, unit)
        free = Free(
            kernel=_arguments.flag("learn_kernel", self.learn_kernel),
            noise=target.learn_noise,
            ard=_arguments.flag("ard", self.ard),
        )
        budget = _arguments.integer("max_iter", self.max_iter)
        stages = 1 + (self.objective == "bound") + (self.posterior == "free")
        with progress_bar(stages * budget, "ExactGPRegressor", self.verbose) as bar:
            fit = exact_training.fit(
                exact_training.Plan(
                    self.kernel_,
                    free,
                    budget,
                    self.objective == "bound",
                    self.posterior == "free",
                    self.lengthscale is None,
                ),
                Settings(lengthscale, variance, target.noise),
                _scaling.scaled(X, center, unit),
                target.values - mean,
                target.unit,
                task or Task(loss, 0.05, 0),
                certified=task is not None,
                tick=bar.update,
            )

        self.inducing_inputs_, self.basis_ = X[fit.chosen], target.unit * fit.basis
        self.lengthscale_ = unit * fit.settings.lengthscale
        self.kernel_variance_ = float(target.unit**2 * fit.settings.variance)
        self.prior_mean_ = float(target.center + target.unit * mean)
        self._keep_noise(target.unit**2 * fit.settings.noise)
        self.q_mean_, self.q_factor_ = fit.posterior
        self.objective_, self.kl_ = float(fit.objective), float(fit.kl)
        self.n_iter_, self.converged_ = fit.evaluations, bool(fit.converged)
        return X, y, fit.grid

    def _resists_outliers(self) -> bool:
        return False

    def predict_latent(self, X: Any) -> tuple[Array, Array]:
        """The mean and the variance of the latent f at each row, without observation noise."""
        check_is_fitted(self)
        X, U = _tables.inputs(self, X, reset=False), self.inducing_inputs_
        mean, var = np.empty((2, len(X)))
        s2 = self.kernel_variance_
        with one_thread():
            for rows in blocks(len(X)):
                k = kernels.gram(self.kernel_, U - U[0], X[rows] - U[0], self.lengthscale_, s2)
                b = solve_triangular(self.basis_, k, lower=True, check_finite=False)
                mean[rows] = self.prior_mean_ + self.q_mean_ @ b
                unexplained = np.maximum(s2 - np.sum(b * b, axis=0), 1e-16 * s2)
                var[rows] = unexplained + np.sum((self.q_factor_ @ b) ** 2, axis=0)
        return mean, var
