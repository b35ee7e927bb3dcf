"""The stages of a sparse GP's training, with and without a PAC-Bayes bound to serve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dlm import _scaling, losses
from dlm.bounds.evidence import Task
from dlm.gp import objectives, sparse, training
from dlm.gp.coordinates import ADAM, BOLD, GENTLE, Free
from dlm.gp.gibbs import Bound, GibbsLoss
from dlm.gp.gradient import Problem, mean_loss
from dlm.gp.grid import COARSE, Grid
from dlm.gp.likelihoods import Array, Gaussian, Likelihood
from dlm.gp.poisson import Poisson, PoissonExp, are_large, are_spread
from dlm.gp.ripples import shorter_lengthscale
from dlm.gp.sparse import Anchor, Parameters
from dlm.gp.training import Fit


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Checked settings. Rows and parameters are standardized; y was divided by `unit`."""

    kernel: str
    likelihood: Likelihood
    unit: float
    objective: str
    loss: losses._Loss
    delta: float  # of the bound, when that is the objective
    beta: float
    scheduled: bool
    free: Free
    seeks_lengthscale: bool  # whether training may begin at a shorter one than it is given
    budget: int
    batch_size: int
    tol: float
    rng: np.random.Generator
    tick: Callable[[], object] = lambda: None
    map: Callable[..., Iterator] = map

    def fit(self, p: Parameters, X: Array, y: Array) -> Fit:
        """Train from the prior p: on the ELBO, and then on the objective."""
        last, free = self._last_budget(y), self.free
        first = self.budget - last
        gibbs = objectives.gibbs_loss(self.likelihood)
        if self.objective == "dlm" and objectives.resists_outliers(self.loss):
            gibbs = objectives.clipped(gibbs, *_scaling.fences(y))  # or they would ruin the start
        elbo = Problem(self.kernel, gibbs, 1 / len(y), free.kernel or free.inducing)
        guided = first > 0 and self.objective == "dlm" and isinstance(self.likelihood, Poisson)
        if guided and not isinstance(self.loss, losses.Log):
            p, used = self._for_mean_counts(elbo, first, p, X, y)
            free = Free(mean=free.mean, factor=False)
        elif guided and isinstance(self.likelihood, PoissonExp) and are_large(y):
            free = free._replace(variance=False)
            p, used = self._for_large_counts(elbo, first, free, p, X, y)
            free = free._replace(kernel=False)
        elif first > 0:
            p = training.start_posterior(elbo, self._better_start(elbo, free, p, X, y), X, y)
            p, _, used, _ = self._run(elbo, first, free, p, X, y)
        elif self.objective == "dlm" and isinstance(self.loss, losses.Log):
            direct = objectives.direct_loss(self.likelihood, self.loss, self.unit)
            p = self._better_start(elbo, free, p, X, y)
            p, used = training.start_wide(elbo._replace(loss=direct), p, X, y, last), 0
        else:
            p = training.start_posterior(elbo, self._better_start(elbo, free, p, X, y), X, y)
            used = 0
        fit = replace(self, free=free)._last_stage(p, X, y, last)
        return fit._replace(evaluations=used + fit.evaluations)

    def _better_start(
        self, elbo: Problem, free: Free, p: Parameters, X: Array, y: Array
    ) -> Parameters:
        """p, or p with shorter length scales if a quick signal makes them win a short race."""
        searching = self.seeks_lengthscale and free.kernel
        shorter = shorter_lengthscale(X, y, p.lengthscale, free.ard) if searching else None
        if shorter is None:
            return p
        stride = -(-len(y) // 2000)
        X, y = X[::stride], y[::stride]
        stage = training.Stage(elbo._replace(kl_weight=1 / len(y)), 20)

        def reached(start: Parameters) -> float:
            start = training.start_posterior(stage.problem, start, X, y)
            return training.full_batch(stage, free, start, X, y, 0.0, lambda: None).objective

        rival = p._replace(lengthscale=shorter)
        return rival if reached(rival) < reached(p) - 0.005 else p

    def _for_large_counts(
        self, elbo: Problem, budget: int, free: Free, p: Parameters, X: Array, y: Array
    ) -> tuple[Parameters, int]:
        """Regress on the logarithms. A Poisson ELBO would take every misfit for signal."""
        elbo = elbo._replace(loss=objectives.gibbs_loss(Gaussian()))
        logs, free = np.log(y + 0.5), free._replace(noise=True)
        p = self._better_start(elbo, free, p._replace(noise=0.3 * logs.var() + 1e-5), X, logs)
        fit = self._run(elbo, budget, free, training.start_posterior(elbo, p, X, logs), X, logs)
        return fit.parameters, fit.evaluations

    def _for_mean_counts(
        self, elbo: Problem, budget: int, p: Parameters, X: Array, y: Array
    ) -> tuple[Parameters, int]:
        """Quasi-Poisson regression, whose dispersion is estimated again halfway."""
        assert isinstance(self.likelihood, Poisson)
        means, used = np.full(len(y), y.mean()), 0
        for share in filter(None, (budget // 2, budget - budget // 2)):
            dispersion = max(np.sum((y - means) ** 2) / max(means.sum(), 1), 1)
            quasi = elbo._replace(loss=objectives.tempered(elbo.loss, dispersion))
            if not used:
                p = self._better_start(quasi, self.free, p, X, y)
                p = training.start_posterior(quasi, p, X, y)
            fit = self._run(quasi, share, self.free, p, X, y)
            p, used = fit.parameters, used + fit.evaluations
            means = self.likelihood.expected_rate(*sparse.marginals(self.kernel, p, X)).value
        return p, used

    def fit_for_bound(
        self, start: Parameters, X: Array, y: Array, task: Task
    ) -> tuple[Fit, float, Grid]:
        """Settle the prior, then refit the posterior. Also return the KL, and the grid used.

        The posterior is the prior process, given a Gaussian for its inducing values. So its
        divergence is at most that of the Gaussians, wherever the inducing inputs are.
        """
        k, grid, anchor = task.n_prior, Grid(COARSE), None
        # The bound would charge a prior from a split for a KL that the certificate does not.
        settler = (
            replace(self, objective="elbo", beta=1) if k and self.objective == "bound" else self
        )
        first = settler.fit(start, X[: k or None], y[: k or None])
        p = first.parameters
        if k:  # the whole fit on the first rows is the prior
            anchor, free = Anchor.at(p), Free()
        else:
            noise_is_free = self.free.noise and not isinstance(task.loss, losses.Log)
            p = self._rounded(p, start, self.free.noise and not noise_is_free, grid)
            free = Free(inducing=self.free.inducing, noise=noise_is_free)
        fit = replace(self, free=free)._last_stage(
            p, X[k:], y[k:], self.refit_budget, anchor, grid.charges
        )
        kl = sparse.divergence(fit.parameters, anchor)[0]
        return fit._replace(evaluations=first.evaluations + fit.evaluations), kl, grid

    @property
    def refit_budget(self) -> int:
        return self.budget // 4 + 1

    def _rounded(self, p: Parameters, start: Parameters, noise: bool, grid: Grid) -> Parameters:
        if self.free.kernel:
            p = grid.kernel(p, start, self.free.ard)
        if self.free.mean:
            p = p._replace(mean=grid.shift("prior_mean", p.mean, start.mean, p.variance**0.5))
        if noise:
            p = p._replace(noise=grid.noise(p.noise, start.noise))
        return p

    def _last_budget(self, y: Array) -> int:
        if self.objective == "elbo" or not self.scheduled:
            return self.budget
        spread = isinstance(self.likelihood, Poisson) and are_spread(y)
        if self.objective == "bound" or (spread and isinstance(self.loss, losses.Log)):
            return max(1, int(training.DLM_SHARE * self.budget))
        return training.dlm_budget(len(y), self.batch_size, self.budget)

    def _last_stage(
        self,
        p: Parameters,
        X: Array,
        y: Array,
        budget: int,
        anchor: Anchor | None = None,
        charges: dict[str, float] | None = None,
    ) -> Fit:
        free, n = self.free, len(y)
        moves = free.kernel or free.inducing
        problem = Problem(
            self.kernel, objectives.gibbs_loss(self.likelihood), self.beta / n, moves, anchor
        )
        if self.objective == "dlm":
            direct = objectives.direct_loss(self.likelihood, self.loss, self.unit)
            if isinstance(self.likelihood, Poisson) and isinstance(self.loss, losses.Squared):
                direct = objectives.tempered(direct, max(y.var(), 1))  # as if y were standardized
            problem = problem._replace(loss=direct)
        if self.objective == "bound":
            gibbs = GibbsLoss(self.loss, self.likelihood, p.noise, self.unit)
            bound = Bound.of(gibbs, Task(self.loss, self.delta, 0), n, charges or {})
            problem = problem._replace(loss=gibbs.terms, combine=bound.with_slopes)
            loss = mean_loss(problem, p, X, y)
            _, d_loss, d_kl = bound.with_slopes(loss, sparse.divergence(p, anchor)[0])
            problem = problem._replace(kl_weight=d_kl / max(d_loss, 1e-12))
            free = free._replace(noise=False)
        return self._run(problem, budget, free, p, X, y)

    def _run(
        self, problem: Problem, budget: int, free: Free, p: Parameters, X: Array, y: Array
    ) -> Fit:
        problem = problem._replace(map=self.map)
        if self.batch_size >= len(X):
            steps = GENTLE if self.objective == "dlm" and self.scheduled else BOLD
            stage = training.Stage(problem, budget, steps)
            return training.full_batch(stage, free, p, X, y, self.tol, self.tick)
        # The warm-up follows the whole budget, so a stage that the schedule cut short stays gentle.
        stage = training.Stage(problem, budget, ADAM, warm_up=min(20, self.budget / 10))
        rows = training.batches(len(X), self.batch_size, self.rng)
        return training.minibatch(stage, free, p, X, y, self.tol, self.tick, rows)
