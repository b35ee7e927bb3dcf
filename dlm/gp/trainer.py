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
from dlm.gp.likelihoods import Array, Likelihood
from dlm.gp.poisson import Poisson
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
    budget: int
    batch_size: int
    tol: float
    rng: np.random.Generator
    tick: Callable[[], object] = lambda: None
    map: Callable[..., Iterator] = map

    def fit(self, p: Parameters, X: Array, y: Array) -> Fit:
        """Train from the prior p: on the ELBO, and then on the objective."""
        gibbs = objectives.gibbs_loss(self.likelihood)
        if self.objective == "dlm" and objectives.resists_outliers(self.loss):
            gibbs = objectives.clipped(gibbs, *_scaling.fences(y))  # or they would ruin the start
        elbo = Problem(self.kernel, gibbs, 1 / len(y), self.free.kernel or self.free.inducing)
        used, last = 0, self._last_budget(y)
        if last == self.budget and self.objective == "dlm" and isinstance(self.loss, losses.Log):
            direct = objectives.direct_loss(self.likelihood, self.loss, self.unit)
            p = training.start_wide(elbo._replace(loss=direct), p, X, y, last)
        else:
            p = training.start_posterior(elbo, p, X, y)
        if last < self.budget:
            p, _, used, _ = self._run(elbo, self.budget - last, self.free, p, X, y)
        fit = self._last_stage(p, X, y, last)
        return fit._replace(evaluations=used + fit.evaluations)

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
        overdispersed = isinstance(self.likelihood, Poisson) and y.var() > 2 * y.mean()
        if self.objective == "bound" or overdispersed:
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
