"""Each document's posterior: natural-gradient steps on the ELBO, then L-BFGS on either objective.

The problems are small and many, so a block of them advances together. Each keeps its own step
length, history and stopping point, and no document's result depends on another's.
"""

from collections import deque

import numpy as np
from scipy import special

from dlm.ctm.objectives import Documents, Objective, Prior, gibbs_loss

RATE = 0.7  # of a natural-gradient step; 1 would be Newton's
_NATURAL_STEPS = 8
_ROUND = 60  # L-BFGS steps between changes of coordinates
_MEMORY = 6
_LONGEST_MOVE = 2.0  # of one log odds in one natural-gradient step


def start(documents: Documents, mean: np.ndarray, prior: Prior, beta: float = 1.0) -> np.ndarray:
    """Posteriors at `mean`, whose precision adds each token's squared score to the prior's."""
    h = special.softmax(np.pad(mean, [(0, 0), (0, 1)]), axis=1)[:, None]
    scores = (documents.topics * h / (documents.topics @ h.mT) - h)[:, :, :-1]
    information = (scores * documents.counts[:, :, None]).mT @ scores
    return np.dstack([mean, _root_of_inverse(prior.precision + information / beta)])


def _root_of_inverse(matrix: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of the inverse, without forming the inverse."""
    flipped = np.linalg.cholesky(matrix[:, ::-1, ::-1])
    return np.tril(np.linalg.inv(flipped[:, ::-1, ::-1]).mT)


def natural_step(q: np.ndarray, gradient: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """A step in the geometry of q, from the gradient of the negative ELBO.

    In coordinates where q is standard normal, the precision I should become I + E. Adding
    E^2 / 2 keeps it positive definite however wrong the step is.
    """
    root = q[:, :, 1:]
    whitened = rate[:, None, None] * (root.mT @ gradient)
    lower = np.tril(whitened[:, :, 1:])  # the rest would rotate C, which stays triangular
    E = lower + np.tril(lower, -1).mT
    E /= np.abs(E).max(axis=(1, 2), keepdims=True, initial=1)
    root = root @ _root_of_inverse(np.eye(q.shape[1]) + E + E @ E / 2)
    move = root @ (root.mT @ (rate[:, None, None] * gradient[:, :, :1]))
    move /= np.abs(move / _LONGEST_MOVE).max(axis=1, keepdims=True, initial=1)
    return np.dstack([q[:, :, :1] - move, root])


def infer(
    objective: Objective, documents: Documents, budget: int, tol: float
) -> tuple[np.ndarray, np.ndarray]:
    """The posteriors that minimize the objective, and whether each search converged.

    The ELBO and DLM share the start and the final optimizer, so that a difference between
    them is a difference between their objectives.
    """
    n = len(documents.counts)
    elbo = objective._replace(loss=gibbs_loss)
    q = start(documents, np.tile(elbo.prior.mean, (n, 1)), elbo.prior, elbo.beta)
    value, gradient = elbo(documents, q)
    rate = np.full(n, RATE)
    for _ in range(_NATURAL_STEPS):
        trial = natural_step(q, gradient / elbo.beta, rate)
        new_value, new_gradient = elbo(documents, trial)
        ok = new_value <= value
        q[ok] = trial[ok]
        value[ok] = new_value[ok]
        gradient[ok] = new_gradient[ok]
        rate[~ok] /= 2
    converged = np.zeros(n, dtype=bool)
    for used in range(0, budget, _ROUND):
        if len(rows := np.flatnonzero(~converged)):
            steps = min(_ROUND, budget - used)
            q[rows], converged[rows] = _lbfgs(objective, documents.only(rows), q[rows], steps, tol)
    return q, converged


def _evaluate(
    objective: Objective, documents: Documents, origin: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The posterior at coordinates x, and the objective over beta, with its gradient in x.

    With origin = [m | L], the posterior is [m + L a | L A] for a lower triangular A. The vector x
    holds a and A, with the diagonal in logarithms. The ELBO's Hessian in x is nearly I.
    """
    M = origin.shape[1]
    root = origin[:, :, 1:]
    rows, columns = np.nonzero(np.tri(M, M + 1, 1))
    free = rows * (M + 1) + columns
    diagonal = np.flatnonzero(columns == rows + 1)
    change = np.zeros((len(x), M * (M + 1)))
    scales = np.exp(x[:, diagonal] / np.sqrt(2))
    change[:, free] = x
    change[:, free[diagonal]] = scales
    q = root @ change.reshape(origin.shape)
    q[:, :, 0] += origin[:, :, 0]
    value, gradient = objective(documents, q)
    gradient = (root.mT @ gradient).reshape(change.shape).take(free, axis=1)
    gradient[:, diagonal] *= scales / np.sqrt(2)
    return q, value / objective.beta, gradient / objective.beta


def _lbfgs(
    objective: Objective, documents: Documents, origin: np.ndarray, steps: int, tol: float
) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate at most `steps` trial points for each document, and never accept a worse one.

    A document has converged when a Newton step would gain less than `tol` if the Hessian were I.
    """
    n, M, _ = origin.shape
    x = np.zeros((n, M * (M + 3) // 2))
    q, value, gradient = _evaluate(objective, documents, origin, x)
    rows = np.arange(n)
    length = np.ones(n)
    scale = np.ones(n)
    history: deque[tuple[np.ndarray, ...]] = deque(maxlen=_MEMORY)
    for used in range(steps + 1):
        if not (going := np.vecdot(gradient, gradient) / 2 >= tol).all():
            state = rows, x, value, gradient, length, scale, origin
            rows, x, value, gradient, length, scale, origin = (a[going] for a in state)
            history = deque((tuple(a[going] for a in pair) for pair in history), _MEMORY)
            documents = documents.only(going)
        if used == steps or not len(rows):
            break
        step = _direction(gradient, history, scale)
        step *= (length / np.abs(step / 3).max(axis=1, initial=1))[:, None]
        trial, new_value, new_gradient = _evaluate(objective, documents, origin, x + step)
        slope = np.vecdot(gradient, step)
        change = new_gradient - gradient
        ok = new_value <= value + 1e-4 * slope
        curvature = np.vecdot(step, change)
        useful = ok & (curvature > -1e-8 * slope)  # any other pair gets the weight zero
        history.append((step, change, useful / np.where(useful, curvature, 1)))
        np.divide(curvature, np.vecdot(change, change), out=scale, where=useful)
        q[rows[ok]] = trial[ok]
        value[ok] = new_value[ok]
        gradient[ok] = new_gradient[ok]
        x = x + ok[:, None] * step
        length = np.where(ok, 1, length / 4)
    return q, ~np.isin(np.arange(n), rows)


def _direction(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, ...]], scale: np.ndarray
) -> np.ndarray:
    """The two-loop recursion, for each row."""
    direction = -gradient
    weights = []
    for step, change, inverse in reversed(history):
        weights.append(inverse * np.vecdot(step, direction))
        direction -= weights[-1][:, None] * change
    direction *= scale[:, None]
    for (step, change, inverse), weight in zip(history, reversed(weights), strict=True):
        direction += (weight - inverse * np.vecdot(change, direction))[:, None] * step
    return direction
