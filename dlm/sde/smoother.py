"""Minimize the free energy over linear Gaussian chains."""

import warnings
from typing import Any

import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from dlm._core import arguments
from dlm._core.progress import progress_bar
from dlm._core.threads import one_thread
from dlm.sde import inputs, natural, sweep
from dlm.sde.chain import Observed, ScoredChain, evaluate, problem_of
from dlm.sde.compiled import by_differences
from dlm.sde.model import Model
from dlm.sde.posterior import Posterior
from dlm.sde.quadrature import require_degree
from dlm.sde.simulation import require_finite

_METHODS = {"natural": natural, "sweep": sweep}
_LEAST_SHARE = 1e-6


def smooth(
    model: Model,
    times: ArrayLike,
    y: ArrayLike,
    *,
    span: tuple[float, float],
    dt: float,
    temperature: float = 1.0,
    method: str = "natural",
    tied: bool = False,
    start: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-5,
    verbose: bool | None = None,
) -> Posterior:
    r"""Approximate the posterior over paths by a chain with the drift :math:`-A(t) x + b(t)`.

    For a linear drift the result is the exact posterior of the model's chain. Time and memory are
    linear in the number of steps. The state may have 64 dimensions for a `drift_degree` of 1,
    7 for 2 or None, and 6 for 3. The steps times the squared dimension may reach 5 million.

    Parameters
    ----------
    model : Model
        The prior, and the noise of the observations.
    times, y : array
        The observations, with a row of y for each time. Times may be unsorted or repeated, and
        each is moved to the nearest grid point. NaN in y marks a missing number.
    span, dt
        The grid runs from ``span[0]`` to ``span[1]``, in the fewest equal steps of at most `dt`.
    temperature : float
        The log likelihood is divided by it. Above 1, the posterior stays nearer to the prior.
    method : {"natural", "sweep"}
        Natural-gradient steps, or the Lagrangian forward-backward sweep. Both backtrack.
    tied : bool
        Whether each step keeps the prior's noise :math:`\Sigma\, dt`, as in the talk.
    start : array or None
        A guess of the path, with a row for each grid point. None runs a forward filter. The free
        energy can have local minima; among several starts, keep the lowest.
    max_iter, tol
        Stop after so many iterations, or when a full step would gain less than `tol` nats.
    verbose : bool or None
        Whether to show a progress bar. None shows one for long work that someone is watching.
    """
    problem = problem_of(model, times, y, span, dt, whole=False)._replace(
        temperature=arguments.positive("temperature", temperature),
        tied=arguments.flag("tied", tied),
    )
    if start is not None:
        start = inputs.finite("start", start)
        start = start[:, None] if start.ndim == 1 else start
        if start.shape != problem.j.shape:
            raise ValueError(
                f"start must be a path on the grid, of shape {problem.j.shape}; got {start.shape}."
            )
    posterior = minimize(
        problem,
        start,
        arguments.choice("method", method, _METHODS),
        arguments.integer("max_iter", max_iter),
        arguments.positive("tol", tol),
        verbose,
    )
    if not posterior.converged:
        message = (
            f"The free energy had not settled after {len(posterior.history) - 1} iterations. "
            "Raise max_iter or tol, lower dt, or pass a guess of the path as start. A drift with "
            "a jump may never settle; round the jump off."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return posterior


def minimize(
    problem: Observed,
    start: np.ndarray | None,
    method: str,
    max_iter: int,
    tol: float,
    verbose: bool | None,
) -> Posterior:
    """Start from a linear fit of the drift, descend, and inspect the result."""
    with one_thread(), np.errstate(all="ignore"):
        sites = natural.first_sites(problem, start)
        fit = evaluate(problem, natural.chain_of(problem, sites))
        require_finite(problem.grid, fit.c, "The first fit")
        if fit.objective == np.inf:
            raise ValueError("The free energy overflows. Lower dt, or rescale y and the model.")
        state = sites if method == "natural" else fit.chain
        with progress_bar(max_iter, "smoothing", verbose) as bar:
            update = _METHODS[method]
            fit, history, converged = _descend(problem, update, state, fit, max_iter, tol, bar)
        _inspect(problem, fit)
    return Posterior(
        times=problem.grid,
        mean=fit.m,
        cov=fit.S,
        A=np.array(fit.chain.A),
        b=np.array(fit.chain.b),
        step_cov=np.array(fit.chain.C),
        kl=fit.kl,
        free_energy=fit.kl + fit.misfit,
        temperature=problem.temperature,
        history=np.array(history),
        converged=converged,
        observation_matrix=problem.model.observation_matrix,
        observation_cov=problem.model.observation_cov,
    )


def _descend(
    problem: Observed,
    update: Any,
    state: Any,
    fit: ScoredChain,
    max_iter: int,
    tol: float,
    bar: Any,
) -> tuple[ScoredChain, list[float], bool]:
    """Move a share of the way to the target. Halve it after a failure, and else double it."""
    history = [fit.objective]
    share = 1.0
    goal = None
    converged = False
    while len(history) <= max_iter and share >= _LEAST_SHARE and not converged:
        if goal is None:
            if not np.isfinite(fit.d_m).all():
                unit = np.sqrt(np.diag(problem.model.diffusion_cov) * problem.dt)
                problem = problem._replace(drift=Partial(by_differences, problem.drift, unit))
                fit = evaluate(problem, fit.chain)
            require_finite(problem.grid, fit.d_m, "The derivative of the drift")
            goal = update.target(problem, fit)
        trial = update.mix(problem, state, goal, share)
        found = evaluate(problem, update.chain_of(problem, trial))
        gain = fit.objective - found.objective
        converged = abs(gain) <= share * (tol + 1e-12 * (fit.kl + abs(fit.objective)))
        if gain > 0:
            state = trial
            fit = found
            goal = None
            share = min(2 * share, 1.0)
            history.append(fit.objective)
            bar.update()
        else:
            share /= 2
    return fit, history, converged


def _inspect(problem: Observed, fit: ScoredChain) -> None:
    """Faults that show only once we know where the path lies."""
    if (degree := problem.model.drift_degree) is not None:
        require_degree(problem.drift, degree, problem.grid[:-1], fit.m[:-1], fit.S[:-1])
    suspects = fit.F[np.abs(fit.F).sum(axis=2).max(axis=1) * problem.dt > 1]
    if (rate := np.abs(np.linalg.eigvals(suspects)).max(initial=0)) * problem.dt > 1:
        message = (
            f"dt = {problem.dt:g} is longer than the drift's fastest time scale, {1 / rate:.3g}, "
            "so the chain is a poor copy of the equation. Lower dt well below that."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=4)
