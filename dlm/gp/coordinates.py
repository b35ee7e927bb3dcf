"""The coordinates in which a sparse GP is optimized, and their preconditioner."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from dlm.gp.curvature import curvature_root
from dlm.gp.gradient import Problem
from dlm.gp.sparse import Parameters
from dlm.optimize import Metric

LEAST_NOISE = 1e-6  # as a share of the target's variance


class Steps(NamedTuple):
    """Step sizes, relative to a Newton step in the posterior's mean."""

    inducing: float
    kernel: float
    noise: float
    q_mean: float = 1.0
    q_factor: float = 1.0
    damping: float = 1.0  # how far the curvature of the KL shortens the steps in C
    tether: np.ndarray | None = None  # limits the units in which the inducing inputs move


# The fastest fall of the objective under L-BFGS, and of the validation loss under Adam.
BOLD = Steps(inducing=0.1, kernel=4.0, noise=6.0)
ADAM = Steps(inducing=0.5, kernel=7.0, noise=8.0, q_mean=0.4, q_factor=0.14)
# For L-BFGS in DLM's schedule, which has few steps to widen C and must not overfit the kernel.
GENTLE = Steps(inducing=0.25, kernel=2.0, noise=1.0, damping=0.0)


class Free(NamedTuple):
    """Which parameters move. The posterior's mean always does."""

    kernel: bool = False
    mean: bool = False
    inducing: bool = False
    noise: bool = False
    ard: bool = True  # False: the length scales move by one common factor
    variance: bool = True  # False: of the kernel, only the length scales move
    factor: bool = True  # False: of the posterior, only the mean moves


def log_excess(noise: float) -> float:
    """The coordinate of a noise variance. It is finite also for one that rounds to the least."""
    return float(np.log(max(noise - LEAST_NOISE, 1e-20)))


class Coordinates:
    """Maps parameters to one unconstrained vector, with the positive ones as logarithms."""

    def __init__(self, n_inducing: int, n_inputs: int) -> None:
        M, D = self.shape = n_inducing, n_inputs
        ends = accumulate([0, M, M * M, M * D, D, 3])
        self.parts = [slice(*pair) for pair in pairwise(ends)]

    def _split(self, x: np.ndarray) -> Parameters:
        m, C, U, lengthscale, (variance, mean, noise) = (x[part] for part in self.parts)
        square = len(m), len(m)
        return Parameters(
            m, C.reshape(square), U.reshape(self.shape), lengthscale, variance, mean, noise
        )

    @staticmethod
    def _join(p: Parameters) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in p])

    def encode(self, p: Parameters) -> np.ndarray:
        logs = np.log(p.lengthscale), np.log(p.variance), log_excess(p.noise)
        return self._join(p._replace(lengthscale=logs[0], variance=logs[1], noise=logs[2]))

    def decode(self, x: np.ndarray) -> Parameters:
        p = self._split(x)
        return p._replace(
            lengthscale=np.exp(p.lengthscale),
            variance=np.exp(p.variance),
            noise=np.exp(p.noise) + LEAST_NOISE,
        )

    def chain(self, p: Parameters, gradient: Parameters) -> np.ndarray:
        """The gradient in these coordinates, from the gradient in the parameters at p."""
        in_logs = gradient._replace(
            lengthscale=gradient.lengthscale * p.lengthscale,
            variance=gradient.variance * p.variance,
            noise=gradient.noise * (p.noise - LEAST_NOISE),
        )
        return self._join(in_logs)

    def longest(self, direction: np.ndarray) -> float:
        """The step length at which some scale changes by a factor of e."""
        d = self._split(direction)
        return 1 / max(np.abs(d.lengthscale).max(), abs(d.variance), abs(d.noise), 1e-12)

    def metric(
        self,
        problem: Problem,
        free: Free,
        steps: Steps,
        p: Parameters,
        X: np.ndarray,
        y: np.ndarray,
    ) -> Metric:
        """Precondition m and the rows of C by the curvature in m; scale the rest."""
        root, weight = curvature_root(problem, p, X, y)
        # An inducing input answers for 1/M of the rows, and moves in units of the length scale.
        reach = p.lengthscale * np.sqrt(len(root) / (1 + weight * p.variance))
        if steps.tether is not None:
            reach = reach * steps.tether / np.hypot(steps.tether, p.lengthscale)
        inducing, kernel = free.inducing * steps.inducing * reach, free.kernel * steps.kernel

        # The KL bends more in C than in m, and most where the diagonal of C is small.
        diagonal = np.diag((np.diag(root) / np.diag(p.q_factor)) ** 2)
        extra = problem.kl_weight * (np.vecdot(root, root)[None] + diagonal)
        factor = free.factor * steps.q_factor * np.triu(1 / np.sqrt(1 + steps.damping * extra))

        def rest(u: Parameters) -> Parameters:
            tied = np.full_like(u.lengthscale, u.lengthscale.mean())
            return u._replace(
                inducing=u.inducing * inducing,
                lengthscale=kernel * (u.lengthscale if free.ard else tied),
                variance=free.variance * kernel * u.variance,
                mean=free.mean * u.mean / np.sqrt(weight),
                noise=free.noise * steps.noise * u.noise,
            )

        def push(x: np.ndarray) -> np.ndarray:
            u = rest(self._split(x))
            m, C = steps.q_mean * u.q_mean @ root, (factor * u.q_factor) @ root
            return self._join(u._replace(q_mean=m, q_factor=C))

        def pull(x: np.ndarray) -> np.ndarray:
            g = rest(self._split(x))
            m, C = steps.q_mean * (root @ g.q_mean), factor * (g.q_factor @ root.T)
            return self._join(g._replace(q_mean=m, q_factor=C))

        return Metric(push, pull)
