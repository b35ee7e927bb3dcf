"""The plan of a fit: its stages, as the settings and the rows decide them. Nothing here trains."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dlm import losses
from dlm._core import scaling
from dlm._core.rows import Rows
from dlm.gp.prior import Free
from dlm.gp.sparse.objective import RowLoss
from dlm.likelihoods.base import Array, Likelihood, Terms


class Steps(NamedTuple):
    """Step sizes, relative to a Newton step in the posterior's mean."""

    inducing: float
    kernel: float
    likelihood: float
    q_mean: float = 1.0
    q_factor: float = 1.0
    damping: float = 1.0  # how far the curvature of the KL shortens the steps in C
    tether: Array | None = None  # limits the units in which the inducing inputs move


# Every constant of the schedule.
FULL_BATCH_ROWS = 50_000  # above this many rows the default is minibatches
BATCH_SIZE = 1024
FULL_BATCH_BUDGET = 300
MINIBATCH_BUDGET = 3000
LEAST_PASSES = 5
DLM_SHARE = 0.8  # the most of the budget that the schedule gives to DLM
CLUSTER_ROWS = 10_000  # for k-means
START_ROWS = 20_000
START_BUDGET = 4
WIDE_START_ROWS = 2048
WIDE_START_BUDGET = 6
RACE_ROWS = 2000  # between two starting length scales
RACE_BUDGET = 20
ADAM_RATE = 0.008  # for MINIBATCH_BUDGET steps; a shorter run must take longer ones
# The fastest fall of the objective under L-BFGS, and of the validation loss under Adam.
BOLD = Steps(inducing=0.1, kernel=4.0, likelihood=6.0)
ADAM = Steps(inducing=0.5, kernel=7.0, likelihood=8.0, q_mean=0.4, q_factor=0.14)
# For L-BFGS in DLM's schedule, which has few steps to widen C and must not overfit the kernel.
GENTLE = Steps(inducing=0.25, kernel=2.0, likelihood=1.0, damping=0.0)


class Settings(NamedTuple):
    """An estimator's settings, checked. The loss is in the units of the standardized target."""

    kernel: str
    objective: str
    loss: losses._Loss
    beta: float
    scheduled: bool
    free: Free
    seeks_lengthscale: bool  # whether training may begin at a shorter one than it is given
    budget: int
    batch_size: int
    tol: float
    delta: float = 0.05  # of the bound, when that is the objective
    certified_by_likelihood: bool = False  # whether a certificate's loss reads its parameters


class Stage(NamedTuple):
    """What is minimized, what moves, and the most evaluations to spend."""

    objective: str  # "elbo", "dlm" or "bound"
    loss: RowLoss
    free: Free
    budget: int
    beta: float = 1.0
    stand_in: Array | None = None  # if given, a real target to regress on in place of y
    is_quasi: bool = False  # the loss is divided by the dispersion of y about the present fit

    def __str__(self) -> str:
        kind = "quasi-" * self.is_quasi + self.objective
        target = " on a stand-in for y" * (self.stand_in is not None)
        return f"{kind}{target}: up to {self.budget} evaluations, moving {self.free}"


class Plan(NamedTuple):
    """`start` fits the posterior alone, roughly and on few rows. It is not counted."""

    start: Stage
    stages: list[Stage]


def default_budget(n_rows: int, batch_size: int) -> int:
    if batch_size >= n_rows:
        return FULL_BATCH_BUDGET
    return max(MINIBATCH_BUDGET, LEAST_PASSES * n_rows // batch_size)


def dlm_budget(n: float, steps_a_pass: float, budget: int) -> int:
    """The evaluations that the default schedule gives to DLM, after the ELBO has the rest.

    The number of passes follows the least of the validation loss on four data sets, from 200
    to 4,000 rows. Fewer inducing inputs hardly move that point, so it depends on n alone.
    """
    passes = 4 + (n / 400) ** 2
    return max(1, int(min(DLM_SHARE * budget, passes * steps_a_pass)))


def elbo_loss(likelihood: Likelihood, y: Array, mean: Array, var: Array) -> Terms:
    """-E log p(y | f), the data term of the negative ELBO."""
    log_p = likelihood.expected_log(y, mean, var)
    return log_p.chain(-log_p.value, -1.0)


def divided(divisor: float, loss: RowLoss, *row: Any) -> Terms:
    terms = loss(*row)
    return terms.chain(terms.value / divisor, 1 / divisor)


def _clipped(fences: tuple, likelihood: Likelihood, y: Array, mean: Array, var: Array) -> Terms:
    return elbo_loss(likelihood, np.clip(y, *fences), mean, var)


def make(settings: Settings, likelihood: Likelihood, rows: Rows) -> Plan:
    """The ELBO, if the schedule has room for it, and then the objective."""
    loss = settings.loss
    is_dlm = settings.objective == "dlm"
    last = _last_budget(settings, likelihood, rows)
    first = Stage("elbo", elbo_loss, settings.free, settings.budget - last)
    if is_dlm and loss._resists_outliers and likelihood.is_gaussian:  # they would ruin the ELBO
        first = first._replace(loss=partial(_clipped, scaling.fences(rows.y, rows.weight)))
    final = final_stage(settings, likelihood, rows, settings.free, last)
    if not first.budget:
        if is_dlm and loss._reads == "log_p":
            return Plan(final._replace(budget=min(last + 1, WIDE_START_BUDGET)), [final])
        return Plan(first._replace(budget=START_BUDGET), [final])

    stages = [first, final]
    means_only = Free(mean=settings.free.mean, factor=False)
    if is_dlm and loss._on_points and not likelihood.is_location:
        # The mean of y grows with the latent variance, which this loss would leave free.
        shares = first.budget // 2, first.budget - first.budget // 2
        halves = [first._replace(budget=share, is_quasi=True) for share in shares if share]
        stages = [*halves, final._replace(free=means_only)]
    elif is_dlm and (stand_in := likelihood.stand_in(rows)) is not None:
        free = settings.free._replace(variance=False, likelihood=True)
        held = settings.free._replace(kernel=False)
        stages = [first._replace(stand_in=stand_in, free=free), final._replace(free=held)]
    elif is_dlm and likelihood.keeps_spread:
        stages = [first, final._replace(free=means_only)]
    return Plan(stages[0]._replace(budget=START_BUDGET), stages)


def final_stage(
    settings: Settings, likelihood: Likelihood, rows: Rows, free: Free, budget: int
) -> Stage:
    """The stage on the estimator's own objective."""
    loss: RowLoss = elbo_loss
    if settings.objective == "bound":  # the likelihood is part of the loss, and so cannot move
        loss = settings.loss._gibbs_terms
        free = free._replace(likelihood=False)
    if settings.objective == "dlm":
        loss = settings.loss._terms
        if settings.loss._on_points and not likelihood.is_location:  # as if y were standardized
            loss = partial(divided, max(rows.var(rows.y), 1), loss)
    return Stage(settings.objective, loss, free, budget, settings.beta)


def refit_budget(settings: Settings) -> int:
    """For the posterior of a certificate, once the prior is settled."""
    return settings.budget // 4 + 1


def _last_budget(settings: Settings, likelihood: Likelihood, rows: Rows) -> int:
    if settings.objective == "elbo" or not settings.scheduled:
        return settings.budget
    must_widen = likelihood.needs_wide_posterior(rows) and not settings.loss._on_points
    if settings.objective == "bound" or must_widen:
        return max(1, int(DLM_SHARE * settings.budget))
    steps_a_pass = max(len(rows.y) / settings.batch_size, 1)
    return dlm_budget(rows.total, steps_a_pass, settings.budget)
