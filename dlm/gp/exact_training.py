"""Training an exact GP, on either objective of :mod:`dlm.gp.exact`."""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dlm import kernels, losses, optimize
from dlm.bounds.evidence import Task
from dlm.gp import exact
from dlm.gp.coordinates import LEAST_NOISE, Free, log_excess
from dlm.gp.exact import Settings, Sites, Slopes, Whitened
from dlm.gp.gibbs import Bound, GibbsLoss
from dlm.gp.grid import Grid
from dlm.gp.likelihoods import Array, Gaussian
from dlm.gp.ripples import shorter_lengthscale

JITTER = 1e-10  # the share of the kernel variance that is added to the noise of the rows

Objective = Callable[[Array, float], Slopes]  # of the kernel matrix and the noise


def encode(s: Settings) -> Array:
    return np.append(np.log([*s.lengthscale, s.variance]), log_excess(s.noise))


def decode(x: Array) -> Settings:
    return Settings(np.exp(x[:-2]), np.exp(x[-2]), np.exp(x[-1]) + LEAST_NOISE)


def value_and_gradient(
    objective: Objective, kernel: str, X: Array, x: Array
) -> tuple[float, Array]:
    """The objective at the settings that x encodes, and its gradient in x."""
    s = decode(x)
    Z = (X - X.mean(axis=0)) / s.lengthscale
    correlation, slope = kernels.correlation_and_slope(kernel, Z, Z)
    value, d_K, d_noise = objective(s.variance * correlation, s.noise + JITTER * s.variance)
    d_t = s.variance * d_K * slope
    d_lengthscale = 2 * (d_t.sum(axis=1) @ Z**2 - np.sum(Z * (d_t @ Z), axis=0))
    d_variance = np.vdot(d_K, correlation) + JITTER * d_noise
    rest = s.variance * d_variance, d_noise * (s.noise - LEAST_NOISE)
    return value, np.append(d_lengthscale, rest)


def _in_noise_alone(objective: Callable[[float], Slopes], x: Array) -> tuple[float, Array]:
    """Likewise, for an objective whose kernel matrix is already settled."""
    s = decode(x)
    value, _, d_noise = objective(s.noise + JITTER * s.variance)
    return value, np.append(np.zeros(len(x) - 1), d_noise * (s.noise - LEAST_NOISE))


def train(
    objective: optimize.Objective,
    start: Settings,
    free: Free,
    budget: int,
    tick: Callable[[], object],
) -> tuple[Settings, optimize.Result]:
    """L-BFGS on the logarithms of the settings that are free."""

    def evaluate(x: Array) -> tuple[float, Array]:
        tick()
        return objective(x)

    def project(x: Array) -> Array:
        lengthscale = x[:-2] if free.ard else np.full(len(x) - 2, x[:-2].mean())
        return 3 * np.append(free.kernel * np.append(lengthscale, x[-2]), free.noise * x[-1])

    result = optimize.lbfgs(
        evaluate,
        encode(start),
        lambda x: optimize.Metric(project, project),
        budget=budget,
        tol=1e-5,
        longest=lambda direction: 1 / max(np.abs(direction).max(), 1e-12),
    )
    return decode(result.x), result


class Plan(NamedTuple):
    kernel: str
    free: Free
    budget: int  # for each stage
    on_bound: bool
    free_form: bool
    seeks_lengthscale: bool  # whether training may begin at a shorter one than it is given


class Fit(NamedTuple):
    settings: Settings
    chosen: Array
    basis: Array
    posterior: Whitened
    kl: float
    grid: Grid
    objective: float
    evaluations: int
    converged: bool


def _better_start(plan: Plan, start: Settings, X: Array, y: Array) -> Settings:
    """The start, or one with shorter length scales if a quick signal makes it win a short race."""
    searching = plan.seeks_lengthscale and plan.free.kernel
    shorter = shorter_lengthscale(X, y, start.lengthscale, plan.free.ard) if searching else None
    if shorter is None:
        return start
    rows = np.random.default_rng(0).permutation(len(y))[:600]
    evidence = partial(
        value_and_gradient, lambda K, v: exact.evidence_loss(K, y[rows], v), plan.kernel, X[rows]
    )

    def reached(s: Settings) -> float:
        return train(evidence, s, plan.free, 15, lambda: None)[1].value

    rival = start._replace(lengthscale=shorter)
    return rival if reached(rival) < reached(start) - 0.005 else start


def fit(
    plan: Plan,
    start: Settings,
    X: Array,
    y: Array,
    unit: float,
    task: Task,
    *,
    certified: bool,
    tick: Callable[[], object],
) -> Fit:
    """Settle the prior, and then the posterior. y has the prior mean 0, and was divided by `unit`.

    The prior is the posterior of the task's first rows. If there are none, all rows choose its
    settings, which for a certificate are rounded to a grid.
    """
    k, free, grid = task.n_prior, plan.free, Grid()
    stages: list[tuple[float, int, bool]] = []  # the objective, evaluations and convergence

    def on_rows(objective: Objective, X: Array) -> optimize.Objective:
        return partial(value_and_gradient, objective, plan.kernel, X)

    def run(objective: optimize.Objective, s: Settings, free: Free) -> Settings:
        s, result = train(objective, s, free, plan.budget, tick)
        stages.append(result[1:])
        return s

    first = slice(k or None)
    s = _better_start(plan, start, X[first], y[first])
    s = run(on_rows(lambda K, v: exact.evidence_loss(K, y[first], v), X[first]), s, free)
    noise = s.noise
    if certified and not k and free.noise and isinstance(task.loss, losses.Log):
        noise = grid.noise(noise, start.noise)
    gibbs = GibbsLoss(task.loss, Gaussian(), noise, unit)
    on_grid = certified and not k and free.kernel
    if plan.on_bound and not k:
        foreseen = copy.deepcopy(grid)
        if on_grid:
            foreseen.kernel(s, start, free.ard)
        bound = Bound.of(gibbs, task, len(y), foreseen.charges)
        s = run(on_rows(lambda K, v: exact.regression_bound(bound, K, y, v), X), s, free)
    if on_grid:
        s = grid.kernel(s, start, free.ard)

    chosen, features = exact.basis(kernels.gram(plan.kernel, X, X, s.lengthscale, s.variance))
    jitter = JITTER * s.variance
    prior = exact.posterior(features[:k], Sites.of(y[:k], noise + jitter))
    root, residual = features[k:] @ prior.factor.T, y[k:] - features[k:] @ prior.mean
    bound = Bound.of(gibbs, task, len(y) - k, grid.charges)
    if plan.on_bound and k and free.noise:
        given = partial(exact.regression_bound, bound, root @ root.T, residual)
        s = run(partial(_in_noise_alone, given), s, Free(noise=True))
    sites = Sites.of(residual, (s.noise if plan.on_bound else noise) + jitter)
    if plan.free_form:
        found = exact.free_form(bound, root, residual, sites, plan.budget, tick)
        sites, stages = found[0], [*stages, found[1:]]

    q = exact.posterior(root, sites)  # in coordinates where the prior is N(0, I)
    return Fit(
        settings=s._replace(noise=noise),
        chosen=chosen,
        basis=features[chosen],
        posterior=Whitened(prior.mean + q.mean @ prior.factor, q.factor @ prior.factor),
        kl=q.kl,
        grid=grid,
        objective=stages[-1][0],
        evaluations=sum(stage[1] for stage in stages),
        converged=stages[-1][2],
    )
