"""Carrying out a plan, with L-BFGS on all rows or Adam on minibatches. All is standardized."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dlm import optimize
from dlm._core.rows import Rows
from dlm.bounds.evidence import confidence_nats
from dlm.gp.gibbs import Bound
from dlm.gp.grid import COARSE, Grid
from dlm.gp.prior import Free
from dlm.gp.ripples import shorter_lengthscale
from dlm.gp.sparse import plan
from dlm.gp.sparse.coordinates import Coordinates
from dlm.gp.sparse.curvature import curvature_root
from dlm.gp.sparse.objective import Objective, keeping, loss_and_gradient
from dlm.gp.sparse.plan import Settings, Stage, Steps
from dlm.gp.state import Anchor, Array, State, divergence, for_likelihood, marginals
from dlm.likelihoods.gaussian import Gaussian


class Trained(NamedTuple):
    """A state, and how its last stage ended."""

    state: State
    objective: float
    evaluations: int
    converged: bool
    stages: tuple[Stage, ...] = ()


@dataclass(frozen=True)
class Trainer:
    settings: Settings
    rng: np.random.Generator
    tick: Callable[[], object] = lambda: None  # called at each evaluation that the budget counts
    map: Callable[..., Iterator] = map

    def fit(self, prior: State, rows: Rows) -> Trained:
        start, stages = plan.make(self.settings, prior.likelihood, rows)
        state = prior
        evaluations = 0
        for stage in stages:
            is_first = evaluations == 0
            staged = rows
            if stage.stand_in is not None:
                staged = rows._replace(y=stage.stand_in)
                noise = 0.3 * rows.var(staged.y - rows.offset) + 1e-5
                state = state._replace(likelihood=Gaussian(noise))
            if stage.is_quasi:
                stage = self._over_dispersion(stage, state, rows, is_first)
                start = start._replace(loss=stage.loss)
            if is_first:
                state = self._start(start, self._race(start, state, staged), staged)
            trained = self._run(stage, state, staged)
            state = trained.state
            if stage.stand_in is not None:
                state = state._replace(likelihood=prior.likelihood)
            evaluations += trained.evaluations
        return trained._replace(evaluations=evaluations, stages=tuple(stages))

    def fit_for_bound(
        self, start: State, first: Rows, counted: Rows
    ) -> tuple[Trained, Anchor | None, Grid]:
        """Settle the prior, then refit the posterior. Also return that prior's w, and its grid.

        The posterior is the prior process, given a Gaussian for its inducing values. So its
        divergence is at most that of the Gaussians, wherever the inducing inputs are.
        """
        settings = self.settings
        grid = Grid(COARSE)
        anchor = None
        if len(first.y):  # the whole fit on the first rows is the prior
            # The bound would charge that prior for a KL that the certificate does not.
            plain = settings._replace(objective="elbo", beta=1)
            settler = plain if settings.objective == "bound" else settings
            settled = Trainer(settler, self.rng, self.tick, self.map).fit(start, first)
            state = settled.state
            anchor = Anchor.at(state)
            free = Free()
        else:
            settled = self.fit(start, counted)
            is_in_loss = settings.certified_by_likelihood
            state = grid.state(settled.state, start, settings.free, is_in_loss)
            learns = settings.free.likelihood and not is_in_loss
            free = Free(inducing=settings.free.inducing, likelihood=learns)
        budget = plan.refit_budget(settings)
        stage = plan.final_stage(settings, state.likelihood, counted, free, budget)
        refit = self._run(stage, state, counted, anchor, grid.nats)
        evaluations = settled.evaluations + refit.evaluations
        return (
            refit._replace(evaluations=evaluations, stages=(*settled.stages, stage)),
            anchor,
            grid,
        )

    def _objective(self, stage: Stage, rows: Rows) -> Objective:
        return Objective(
            kernel=self.settings.kernel,
            loss=stage.loss,
            kl_weight=stage.beta / rows.total,
            mean_weight=rows.total / len(rows.y),
            kernel_moves=stage.free.kernel or stage.free.inducing,
        )

    def _over_dispersion(self, stage: Stage, state: State, rows: Rows, is_first: bool) -> Stage:
        means = None
        if not is_first:
            mean, var = marginals(self.settings.kernel, state, rows.X)
            means = state.likelihood.action(None, *for_likelihood(mean + rows.offset, var)).value
        dispersion = state.likelihood.dispersion_about(rows, means)
        return stage._replace(loss=partial(plan.divided, dispersion, stage.loss))

    def _start(self, stage: Stage, state: State, rows: Rows) -> State:
        """Fit the posterior roughly, so that the kernel's first gradient is useful."""
        moves = stage.free.kernel or stage.free.inducing
        stage = stage._replace(free=Free(), beta=1)
        if stage.objective == "dlm":
            # DLM uses a wide posterior as noise, and a narrow one is near a saddle point of it.
            # With the kernel held, few steps follow, so the start takes half as many rows.
            rows = rows.thinned(plan.WIDE_START_ROWS // (1 if moves else 2))
            width = np.minimum(1 / np.sqrt(state.variance), 1)
            state = state._replace(q_factor=width[:, None, None] * state.q_factor)
            return _lbfgs(self._objective(stage, rows), stage, plan.BOLD, state, rows).state
        objective = self._objective(stage, rows)
        rows = rows.thinned(plan.START_ROWS)
        root, _ = curvature_root(objective, state._replace(q_factor=0 * state.q_factor), rows)
        state = state._replace(q_factor=root * np.sqrt(objective.kl_weight))
        return _lbfgs(objective, stage, plan.BOLD, state, rows, keep=False).state

    def _race(self, stage: Stage, state: State, rows: Rows) -> State:
        """The state, or one with shorter length scales if a quick signal makes those win."""
        if not (self.settings.seeks_lengthscale and stage.free.kernel):
            return state
        level = rows.y / np.exp(rows.offset) if stage.stand_in is None else rows.y - rows.offset
        shorter = shorter_lengthscale(rows.X, level, state.lengthscale, stage.free.ard)
        if shorter is None:
            return state
        rows = rows.thinned(plan.RACE_ROWS)
        heat = stage._replace(budget=plan.RACE_BUDGET, beta=1)

        def reached(start: State) -> float:
            start = self._start(stage, start, rows)
            return _lbfgs(self._objective(heat, rows), heat, plan.BOLD, start, rows).objective

        rival = state._replace(lengthscale=shorter)
        return rival if reached(rival) < reached(state) - 0.005 else state

    def _run(
        self, stage: Stage, state: State, rows: Rows, anchor: Anchor | None = None, nats: float = 0
    ) -> Trained:
        settings = self.settings
        objective = self._objective(stage, rows)._replace(anchor=anchor, map=self.map)
        if stage.objective == "bound":
            nats += confidence_nats(rows.total, settings.delta)
            bound = Bound(settings.loss._gibbs_range(state.likelihood), rows.total, nats)
            loss = loss_and_gradient(objective._replace(kl_weight=0), state, rows)[0]
            _, d_loss, d_kl = bound.with_slopes(loss, divergence(state, anchor)[0])
            ratio = d_kl / max(d_loss, 1e-12)
            objective = objective._replace(combine=bound.with_slopes, kl_weight=ratio)
        if settings.batch_size < len(rows.y):
            return self._adam(objective, stage, state, rows)
        steps = plan.GENTLE if settings.objective == "dlm" and settings.scheduled else plan.BOLD
        return _lbfgs(objective, stage, steps, state, rows, settings.tol, self.tick)

    def _adam(self, objective: Objective, stage: Stage, state: State, rows: Rows) -> Trained:
        space = Coordinates(state)
        # Or Adam wanders along an irrelevant input, whose length scale then grows to keep up.
        steps = plan.ADAM._replace(tether=rows.X.std(axis=0))
        row_numbers = batches(len(rows.y), self.settings.batch_size, self.rng)

        def on_a_batch(x: Array) -> tuple[float, Array]:
            self.tick()
            return _evaluate(objective, space, rows.take(next(row_numbers)), x)

        def metric_at(x: Array) -> optimize.Metric:
            return space.metric(objective, stage.free, steps, space.decode(x), rows)

        haste = float(np.clip(np.sqrt(plan.MINIBATCH_BUDGET / stage.budget), 1, 4))
        x = optimize.adam(
            on_a_batch,
            space.encode(state),
            metric_at,
            budget=stage.budget,
            rate=plan.ADAM_RATE * haste,
            warm_up=min(20, self.settings.budget / 10),  # so that a short stage stays gentle
        )
        value, gradient = _evaluate(objective, space, rows, x)
        converged = optimize.remaining_gain(gradient, metric_at(x)) < self.settings.tol
        return Trained(space.decode(x), value, stage.budget, converged)


def batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Row numbers for ever: each pass is a fresh shuffle, cut into nearly equal batches."""
    while True:
        yield from np.array_split(rng.permutation(n_rows), -(-n_rows // size))


def _evaluate(
    objective: Objective, space: Coordinates, rows: Rows, x: Array
) -> tuple[float, Array]:
    state = space.decode(x)
    value, gradient = loss_and_gradient(objective, state, rows)
    return value, space.chain(state, gradient)


def _lbfgs(
    objective: Objective,
    stage: Stage,
    steps: Steps,
    state: State,
    rows: Rows,
    tol: float = 0.0,
    tick: Callable[[], object] = lambda: None,
    keep: bool = True,  # whether to spend memory on the values of a held kernel
) -> Trained:
    space = Coordinates(state)
    rows = rows.pooled()
    if keep:  # at the state as the optimizer will see it, so that keeping changes no bit
        objective = keeping(objective, space.decode(space.encode(state)), rows.X)

    def on_all_rows(x: Array) -> tuple[float, Array]:
        tick()
        return _evaluate(objective, space, rows, x)

    result = optimize.lbfgs(
        on_all_rows,
        space.encode(state),
        lambda x: space.metric(objective, stage.free, steps, space.decode(x), rows),
        budget=stage.budget,
        tol=tol,
        longest=space.longest,
    )
    return Trained(space.decode(result.x), result.value, result.evaluations, result.converged)
