"""Training a sparse GP: the starting point, the schedule, and the two optimizers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from dlm import optimize
from dlm.gp.coordinates import BOLD, Coordinates, Free, Steps
from dlm.gp.curvature import curvature_root
from dlm.gp.gradient import Problem, keeping, loss_and_gradient
from dlm.gp.repeats import pooled
from dlm.gp.sparse import Parameters

FULL_BATCH_ROWS = 50_000  # above this many rows the default is minibatches
BATCH_SIZE = 1024
DLM_SHARE = 0.8  # the most of the budget that the schedule gives to DLM
_CLUSTER_ROWS = 10_000
_START_ROWS, _WIDE_START_ROWS = 20_000, 2048
_ADAM_RATE = 0.008  # for 3,000 steps; a shorter run must take longer ones


class Stage(NamedTuple):
    """An objective, and the most evaluations of it to spend."""

    problem: Problem
    budget: int
    steps: Steps = BOLD
    warm_up: float = 20  # for Adam
    keep: bool = True  # whether L-BFGS may spend memory on the values of a held kernel


class Fit(NamedTuple):
    """A trained model, and how its last stage ended."""

    parameters: Parameters
    objective: float
    evaluations: int
    converged: bool


def default_budget(n_rows: int, batch_size: int) -> int:
    """300 evaluations on all rows; or 3,000 on minibatches, and at least five passes."""
    return 300 if batch_size >= n_rows else max(3000, 5 * n_rows // batch_size)


def dlm_budget(n_rows: int, batch_size: int, budget: int) -> int:
    """The evaluations that the default schedule gives to DLM, after the ELBO has the rest.

    The number of passes follows the least of the validation loss on four data sets, from 200
    to 4,000 rows. Fewer inducing inputs hardly move that point, so it depends on n alone.
    """
    passes = 4 + (n_rows / 400) ** 2
    return max(1, int(min(DLM_SHARE * budget, passes * n_rows / min(batch_size, n_rows))))


def choose_inducing(X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Centers of k-means clusters, or the distinct rows if there are no more than `count`."""
    sample = X[rng.permutation(len(X))[: max(_CLUSTER_ROWS, 10 * count)]]
    if all(len(np.unique(rows, axis=0)) <= count for rows in (sample[: 2 * count], sample)):
        sample = np.unique(X, axis=0)  # the subsample may have missed a rare row
        if len(sample) <= count:
            return sample
    clusters = KMeans(count, n_init=1, max_iter=10, random_state=int(rng.integers(2**32)))
    return clusters.fit(sample).cluster_centers_


def start_posterior(elbo: Problem, p: Parameters, X: np.ndarray, y: np.ndarray) -> Parameters:
    """Roughly fit the posterior to the ELBO, so that the kernel's first gradient is useful."""
    stride = -(-len(X) // _START_ROWS)
    X, y = X[::stride], y[::stride]
    elbo = elbo._replace(kernel_moves=False)
    root, _ = curvature_root(elbo, p._replace(q_factor=0 * p.q_factor), X, y)
    p = p._replace(q_factor=root * np.sqrt(elbo.kl_weight))
    stage = Stage(elbo, 4, keep=False)  # many rows and few steps
    return full_batch(stage, Free(), p, X, y, 0.0, lambda: None).parameters


def start_wide(
    dlm: Problem, p: Parameters, X: np.ndarray, y: np.ndarray, budget: int
) -> Parameters:
    """Start DLM on the log loss with a few steps on a few rows, from a wide posterior.

    It uses that width as noise, and the ELBO's narrow posterior is near a saddle point of it.
    The start takes no more steps than the `budget` that follows it. With the kernel held, few
    steps follow, so it uses half as many rows.
    """
    stride = -(-len(X) // (_WIDE_START_ROWS if dlm.kernel_moves else _WIDE_START_ROWS // 2))
    X, y = X[::stride], y[::stride]
    p = p._replace(q_factor=min(1 / np.sqrt(p.variance), 1) * np.eye(len(p.q_mean)))
    stage = Stage(dlm._replace(kernel_moves=False, kl_weight=1 / len(y)), 1 + min(budget, 5))
    return full_batch(stage, Free(), p, X, y, 0.0, lambda: None).parameters


def batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Row numbers for ever: each pass is a fresh shuffle, cut into nearly equal batches."""
    while True:
        yield from np.array_split(rng.permutation(n_rows), -(-n_rows // size))


def _evaluate(
    problem: Problem, space: Coordinates, x: np.ndarray, X: np.ndarray, y: np.ndarray
) -> tuple[float, np.ndarray]:
    p = space.decode(x)
    value, gradient = loss_and_gradient(problem, p, X, y)
    return value, space.chain(p, gradient)


def full_batch(
    stage: Stage,
    free: Free,
    p: Parameters,
    X: np.ndarray,
    y: np.ndarray,
    tol: float,
    tick: Callable[[], object],
) -> Fit:
    """L-BFGS on all rows from p, calling `tick` at each evaluation."""
    space = Coordinates(*p.inducing.shape)
    problem, X, y = pooled(stage.problem, X, y)
    if stage.keep:  # at p as the optimizer will see it, so that keeping changes no bit
        problem = keeping(problem, space.decode(space.encode(p)), X)

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        tick()
        return _evaluate(problem, space, x, X, y)

    result = optimize.lbfgs(
        objective,
        space.encode(p),
        lambda x: space.metric(problem, free, stage.steps, space.decode(x), X, y),
        budget=stage.budget,
        tol=tol,
        longest=space.longest,
    )
    return Fit(space.decode(result.x), result.value, result.evaluations, result.converged)


def minibatch(
    stage: Stage,
    free: Free,
    p: Parameters,
    X: np.ndarray,
    y: np.ndarray,
    tol: float,
    tick: Callable[[], object],
    row_numbers: Iterator[np.ndarray],
) -> Fit:
    """Adam on the batches that `row_numbers` gives."""
    space = Coordinates(*p.inducing.shape)
    # Or Adam wanders along an irrelevant input, whose length scale then grows to keep up.
    steps = stage.steps._replace(tether=X.std(axis=0))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        tick()
        rows = next(row_numbers)
        return _evaluate(stage.problem, space, x, X[rows], y[rows])

    def metric_at(x: np.ndarray) -> optimize.Metric:
        return space.metric(stage.problem, free, steps, space.decode(x), X, y)

    rate = _ADAM_RATE * float(np.clip(np.sqrt(3000 / stage.budget), 1, 4))
    x = optimize.adam(
        objective, space.encode(p), metric_at, budget=stage.budget, rate=rate, warm_up=stage.warm_up
    )
    value, gradient = _evaluate(stage.problem, space, x, X, y)
    converged = optimize.remaining_gain(gradient, metric_at(x)) < tol
    return Fit(space.decode(x), value, stage.budget, converged)
