"""What the three sparse GP estimators share: settings, units, fitting and the latent function."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from dlm import _arguments, _scaling, _tables, kernels, losses
from dlm._estimator import draft_of, one_thread, thread_map
from dlm._progress import progress_bar
from dlm.bounds.evidence import Evidence, Task
from dlm.gp import objectives, sparse, training
from dlm.gp.coordinates import Free
from dlm.gp.gibbs import GibbsLoss, refuse_unless_median
from dlm.gp.grid import Grid
from dlm.gp.likelihoods import Gaussian
from dlm.gp.review import review
from dlm.gp.sparse import Parameters
from dlm.gp.start import Target, starting_prior, stationary_scaling
from dlm.gp.trainer import Trainer

_MOST_INDUCING = 2000  # L-BFGS keeps 60 vectors of M^2 numbers: 2 GB at this size


@dataclass(kw_only=True, repr=False, eq=False)
class SparseGP(BaseEstimator):
    r"""Settings and fitted attributes of all three sparse GP estimators.

    Training minimizes the sum of the rows' losses plus `beta` times the KL divergence of the
    posterior from the prior. Inputs, and a real target, are standardized internally; every
    value that you pass or read back is in your own units.

    A fit warns if it may predict worse than a constant: when y has heavy tails, when the means of
    counts are inflated, when a quick signal was missed, or when there are few rows for each length
    scale. The last is judged by up to four more fits, on parts of the rows.

    Parameters
    ----------
    n_inducing : int
        The number M of inducing inputs, at most 2,000. If X has fewer distinct rows, those
        are used. A step takes time proportional to n M².
    kernel : {"rbf", "matern32", "matern52"}
        The covariance function.
    ard : bool
        Learn a length scale for each input. If False, all change by one common factor, so
        that from the default start the standardized inputs share one length scale.
    objective : {"dlm", "elbo", "bound"}
        Train on `loss`, as the predictions will pay it; on the variational lower bound; or on the
        PAC-Bayes bound for `loss`, which must be bounded and may be zero-one or ``Miss``. Under
        :func:`dlm.certify` with ``method="pac_bayes"``, "bound" takes the certificate's loss and
        delta. It ignores `beta`, and leaves the noise and any prior from a split to the ELBO.
    loss : str or a loss from :mod:`dlm.losses`
        What DLM minimizes. Under any objective it decides what ``predict`` returns.
    beta : float
        The weight of the KL divergence; zero or more.
    schedule : {"auto", None}
        Plain DLM overfits small samples. With "auto", the ELBO is trained first (with a KL
        weight of 1), and DLM gets the last 4 + (n/400)² passes over the rows, but at most 80%
        of `max_iter`: 5 of the default 300 evaluations at n = 500, 29 at n = 2,000, and 240
        from n = 6,150 up. The log loss of counts with a variance above twice their mean needs the
        steps, and always gets 80%, as does the bound. :class:`dlm.SparseGPPoissonRegressor` has
        two more cases. Use None to skip the ELBO.
    max_iter : int or None
        The budget of loss-and-gradient evaluations. None means 300 on all rows; on
        minibatches, 3,000 or five passes, whichever is more. A PAC-Bayes certificate adds a
        quarter, to refit the posterior once the prior is settled.
    tol : float
        L-BFGS stops when ten steps lower the objective per row by less than this.
    batch_size : "auto", int or None
        With None, every step uses all rows (L-BFGS). With an integer below n, steps use
        minibatches (Adam). "auto" means all rows up to 50,000 and batches of 1,024 beyond.
    inducing_inputs : array of shape (M, n_features) or None
        Where the inducing inputs start; this overrides `n_inducing`. By default, k-means centers.
        For a certificate, do not take them from X, unless it is PAC-Bayes with ``train_size=0``.
    lengthscale : float, array of shape (n_features,) or None
        Where the length scales start. By default, each input's standard deviation (with wild
        values clipped) times the square root of the number of inputs. If neighboring rows show a
        signal that is too quick for that, a shorter start is raced against it.
    kernel_variance, prior_mean : float or None
        Where the prior variance and the constant prior mean of f start. By default they are
        taken from y.
    learn_kernel, learn_mean, learn_inducing : bool
        False holds the length scales and kernel variance, the prior mean or the inducing
        inputs at their starting values.
    n_jobs : int or None
        The threads that share the blocks of 1,024 rows; -1 means one for each core, and None means
        one. The result does not depend on it.
    random_state : int, NumPy generator or None
        Seeds k-means and the minibatches.
    verbose : bool or None
        Whether to show a progress bar. None shows one in a terminal or notebook after two
        seconds, unless the environment variable ``DLM_PROGRESS`` is 0.

    Attributes
    ----------
    inducing_inputs_, lengthscale_, kernel_variance_, prior_mean_
        The fitted prior. There is always one length scale for each input.
    q_mean_, q_factor_
        The whitened posterior :math:`N(m, C^\top C)`, with C upper triangular.
    n_inducing_, jitter_
        The number of inducing inputs used, and the share of the kernel variance that is added
        to the diagonal of their kernel matrix.
    kernel_, link_, quantile_, point_trained_
        What prediction keeps of the settings: the kernel, the link if there is one, the quantile
        that ``predict`` returns (None for the mean), and whether it trained on a point loss.
    objective_, kl_
        The final objective per row (on the standardized target), and the KL divergence in nats
        from the prior, which for a certificate with a split is the fit on the first rows.
    n_iter_, converged_
        The evaluations spent, and whether the last stage met `tol`. The default budget usually
        ends first; on a small sample, stopping DLM early is the point of the schedule.
    """

    n_inducing: int = 100
    kernel: str = "rbf"
    ard: bool = True
    objective: str = "dlm"
    loss: Any = "log"
    beta: float = 1.0
    schedule: str | None = "auto"
    max_iter: int | None = None
    tol: float = 1e-6
    batch_size: int | str | None = "auto"
    inducing_inputs: Any = None
    lengthscale: Any = None
    kernel_variance: float | None = None
    prior_mean: float | None = None
    learn_kernel: bool = True
    learn_mean: bool = True
    learn_inducing: bool = True
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool | None = None

    _trains_on: ClassVar[tuple[type, ...]]  # the losses that DLM can minimize
    _acts_on: ClassVar[tuple[type, ...]]  # the losses whose best action `predict` knows
    _bounds: ClassVar[tuple[type, ...]]  # the losses whose PAC-Bayes bound it can minimize
    _of_the_posterior = ("inducing_inputs",)  # unless a split makes them part of the prior

    def _target(self, y: Any, n_rows: int, n_scaling: int) -> Target:
        """Check y and the likelihood's settings, and record what prediction needs of them."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the rows of X. If this fails or is interrupted, the model stays as it was."""
        with draft_of(self) as draft, one_thread():
            review(draft, *draft._fit(X, y, None)[:2], refit=True)
        return self

    def _fit_for_bound(self, X: Any, y: Any, task: Task) -> Evidence:
        with one_thread():
            inputs, values, target, grid = self._fit(X, y, task)
            review(self, inputs, values, refit=False)
            mean, var = (part[task.n_prior :] for part in self.predict_latent(X))
            gibbs = GibbsLoss(task.loss, target.likelihood, self._parameters().noise)
            y = target.center + target.unit * target.values[task.n_prior :]
            return Evidence(gibbs.upper(y, mean, var), self.kl_, grid.charges, grid.notes)

    def _fit(
        self, X: Any, y: Any, task: Task | None
    ) -> tuple[np.ndarray, np.ndarray, Target, Grid]:
        """Also return X and y as arrays in their own units, with two classes as 0 and 1."""
        loss = self._checked_loss()
        X = given = _tables.inputs(self, X, reset=True)
        n_scaling = task.n_prior if task else len(X)
        target = self._target(y, len(X), n_scaling)
        center, unit = stationary_scaling(X, n_scaling)
        X, y = _scaling.scaled(X, center, unit), target.values
        self.quantile_ = objectives.action_level(loss)
        if task or self.objective == "bound":
            refuse_unless_median(task.loss if task else loss, target.likelihood, self.quantile_)
        if task and self.objective == "bound":
            loss = task.loss

        trainer = self._trainer(loss, target, task.delta if task else 0.05)
        start = self._start(X, n_scaling, center, unit, target, trainer.rng)
        total = trainer.budget + bool(task) * trainer.refit_budget
        bar = progress_bar(total, type(self).__name__, self.verbose)
        with bar, thread_map(self.n_jobs) as runner:
            trainer = replace(trainer, tick=bar.update, map=runner)
            if task:
                fit, self.kl_, grid = trainer.fit_for_bound(start, X, y, task)
            else:
                fit, grid = trainer.fit(start, X, y), Grid()
                self.kl_ = sparse.divergence(fit.parameters, None)[0]

        p = fit.parameters
        self.kernel_, self.jitter_ = trainer.kernel, sparse.JITTER
        self.n_inducing_ = len(p.inducing)
        self.inducing_inputs_ = center + unit * p.inducing
        self.lengthscale_ = unit * p.lengthscale
        self.kernel_variance_ = float(target.unit**2 * p.variance)
        self.prior_mean_ = float(target.center + target.unit * p.mean)
        self.q_mean_, self.q_factor_ = p.q_mean.copy(), p.q_factor.copy()
        self.objective_ = float(fit.objective)
        self.n_iter_, self.converged_ = fit.evaluations, bool(fit.converged)
        on_points = isinstance(loss, losses._Capped | losses.Miss)
        self.point_trained_ = self.objective != "elbo" and on_points
        self._finish(p, target)
        y = 1.0 * (y > 0) if is_classifier(self) else target.center + target.unit * y
        return given, y, target, grid

    def _finish(self, p: Parameters, target: Target) -> None:
        """Record what is special to the likelihood. Both are standardized."""

    def _checked_loss(self) -> losses._Loss:
        loss = losses._resolve(self.loss, log=losses.Log(alpha=0))
        objective = _arguments.choice("objective", self.objective, ("dlm", "elbo", "bound"))
        allowed = {"dlm": self._trains_on, "elbo": self._acts_on, "bound": self._bounds}[objective]
        if isinstance(loss, allowed):
            return losses._bounded(self.loss) if objective == "bound" else loss
        if isinstance(loss, self._bounds) and not isinstance(loss, self._acts_on):
            remedy = "With objective='bound', the model trains on its mean over the posterior."
        elif isinstance(loss, self._acts_on):
            remedy = "With objective='elbo', predict returns the best action for it."
        else:
            remedy = f"Use one of {', '.join(kind.__name__ for kind in allowed)} from dlm.losses."
        flat = isinstance(loss, (losses.ZeroOne, losses.Miss, *self._acts_on))
        cause = "its gradient is zero almost everywhere" if flat else "it is for another kind of y"
        cause = "it has no PAC-Bayes bound here" if objective == "bound" else cause
        raise ValueError(f"{type(self).__name__} cannot train on {self.loss!r}: {cause}. {remedy}")

    def _trainer(self, loss: losses._Loss, target: Target, delta: float) -> Trainer:
        if not isinstance(target.likelihood, Gaussian):
            losses._refuse_scale(loss)
        n = batch_size = len(target.values)
        if _arguments.scalar(self.batch_size) == "auto":
            batch_size = n if n <= training.FULL_BATCH_ROWS else training.BATCH_SIZE
        elif self.batch_size is not None:
            batch_size = _arguments.integer("batch_size", self.batch_size)
        budget = training.default_budget(n, batch_size) if self.max_iter is None else self.max_iter
        return Trainer(
            kernel=_arguments.choice("kernel", self.kernel, kernels.PROFILES),
            likelihood=target.likelihood,
            unit=target.unit,
            objective=self.objective,
            loss=loss,
            delta=delta,
            beta=_arguments.non_negative("beta", self.beta),
            scheduled=_arguments.choice("schedule", self.schedule, ("auto", None)) == "auto",
            free=Free(
                kernel=_arguments.flag("learn_kernel", self.learn_kernel),
                mean=_arguments.flag("learn_mean", self.learn_mean),
                inducing=_arguments.flag("learn_inducing", self.learn_inducing),
                noise=target.learn_noise,
                ard=_arguments.flag("ard", self.ard),
            ),
            seeks_lengthscale=self.lengthscale is None,
            budget=_arguments.integer("max_iter", budget),
            batch_size=batch_size,
            tol=_arguments.non_negative("tol", self.tol),
            rng=np.random.default_rng(_arguments.seed(self.random_state)),
        )

    def _start(
        self,
        X: np.ndarray,
        n_scaling: int,
        center: np.ndarray,
        unit: np.ndarray,
        target: Target,
        rng: np.random.Generator,
    ) -> Parameters:
        """The prior from which training starts, in standardized units.

        It sees only the first `n_scaling` rows. If there are none, the inducing inputs may see all.
        """
        X = X[: n_scaling or None]
        lengthscale, variance, mean = starting_prior(self, target, n_scaling, unit)
        if self.inducing_inputs is None:
            M = _checked_size(min(_arguments.integer("n_inducing", self.n_inducing), len(X)))
            inducing = training.choose_inducing(np.clip(X, *_scaling.fences(X)), M, rng)
        else:
            inducing = (self._given_inducing() - center) / unit
        M = _checked_size(len(inducing))
        return Parameters(
            np.zeros(M), np.eye(M), inducing, lengthscale, variance, mean, target.noise
        )

    def _given_inducing(self) -> np.ndarray:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*feature names")  # an array will do
                return _tables.inputs(self, self.inducing_inputs, reset=False)
        except ValueError as error:
            raise ValueError(f"inducing_inputs must have the columns of X. {error}") from error

    def _parameters(self) -> Parameters:
        check_is_fitted(self)
        return Parameters(
            self.q_mean_,
            self.q_factor_,
            self.inducing_inputs_,
            self.lengthscale_,
            self.kernel_variance_,
            self.prior_mean_,
            getattr(self, "noise_variance_", 0.0),
        )

    def predict_latent(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the latent f at each row.

        After DLM, this variance is **not** the uncertainty of the underlying function. DLM trains
        only the distribution of y, and keeps here whatever noise varies with the input, so the
        variance can be far too large. For error bars on f, fit with ``objective="elbo"``.
        """
        p = self._parameters()
        with one_thread():
            return sparse.marginals(
                self.kernel_, p, _tables.inputs(self, X, reset=False), self.jitter_
            )


def _checked_size(n_inducing: int) -> int:
    if n_inducing > _MOST_INDUCING:
        raise ValueError(
            f"{n_inducing} inducing inputs are too many: memory grows with their square. Use at "
            f"most {_MOST_INDUCING}; a few hundred learned ones usually suffice."
        )
    return n_inducing
