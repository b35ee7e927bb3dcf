"""The result of smoothing: a Gaussian distribution over paths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dlm import bounds
from dlm._core import arguments
from dlm._core.public import public
from dlm.sde import inputs


@public("dlm.sde")
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior:
    r"""A linear Gaussian chain on a grid of times, as :func:`smooth` returns it.

    It holds only arrays and numbers, so it can be pickled whatever the drift was. Its methods
    read each time at the nearest grid point.

    Attributes
    ----------
    times, mean, cov : array
        The grid, and the mean and covariance of the state at each of its points.
    A, b, step_cov : array
        For each step, the drift :math:`-Ax + b` and the covariance of the noise.
    kl : float
        The divergence from the model's own chain, in nats.
    free_energy : float
        `kl` plus the expected negative log likelihood. At any temperature, it is an upper bound
        on minus the log evidence.
    temperature : float
        What the log likelihood was divided by in the fit.
    history : array
        The minimized objective at the start and after each iteration.
    converged : bool
        Whether the iteration met its tolerance. The minimum may be a local one.
    observation_matrix, observation_cov : array
        Those of the model.
    """

    times: np.ndarray
    mean: np.ndarray
    cov: np.ndarray
    A: np.ndarray
    b: np.ndarray
    step_cov: np.ndarray
    kl: float
    free_energy: float
    temperature: float
    history: np.ndarray
    converged: bool
    observation_matrix: np.ndarray
    observation_cov: np.ndarray

    def __repr__(self) -> str:
        return (
            f"Posterior({len(self.A):,} steps from {self.times[0]:g} to {self.times[-1]:g}, "
            f"kl={self.kl:.4g}, free_energy={self.free_energy:.4g}, converged={self.converged})"
        )

    def predict(self, times: ArrayLike) -> np.ndarray:
        """The mean of y, with a row for each time."""
        return self.mean[inputs.nearest(self.times, times)] @ self.observation_matrix.T

    def predict_latent(self, times: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of :math:`Hx` at each time, without the noise of y."""
        steps = inputs.nearest(self.times, times)
        H = self.observation_matrix
        return self.mean[steps] @ H.T, H @ self.cov[steps] @ H.T

    def log_predictive(self, times: ArrayLike, y: ArrayLike) -> np.ndarray:
        """The log density of each row of y, noise included."""

        def log_density(residual: np.ndarray, cov: np.ndarray) -> np.ndarray:
            cov = cov + self.observation_cov
            squares = np.vecdot(residual, np.linalg.solve(cov, residual[..., None])[..., 0])
            return -(squares + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2

        return self._of_each_row(log_density, times, y)

    def hit_probability(self, times: ArrayLike, y: ArrayLike, *, tolerance: float) -> np.ndarray:
        """For each row, the chance that a drawn path has :math:`Hx` within `tolerance` of y."""
        return self._of_each_row(partial(bounds.ball_probability, tolerance=tolerance), times, y)

    def sample(self, n_paths: int = 1, *, random_state: Any = None) -> np.ndarray:
        """Draw paths. The axes are the path, the grid point and the coordinate."""
        rng = np.random.default_rng(arguments.seed(random_state))
        dt = inputs.spacing(self.times)
        points, dimension = self.mean.shape
        x = rng.standard_normal((points, arguments.integer("n_paths", n_paths), dimension))
        x = x @ np.linalg.cholesky(np.concatenate([self.cov[:1], self.step_cov])).mT
        x[0] += self.mean[0]
        for k, (A, b) in enumerate(zip(self.A, self.b, strict=True)):
            x[k + 1] += x[k] + (b - x[k] @ A.T) * dt
        return x.swapaxes(0, 1)

    def _of_each_row(self, score: Callable[..., Any], times: ArrayLike, y: ArrayLike) -> np.ndarray:
        """`score(residuals, covariances)`, for so few rows at a time that those stay small."""
        mean = self.predict(times)
        residual = inputs.rows(y, *mean.shape, whole=True) - mean
        times = inputs.finite("times", times).ravel()
        n_blocks = 1 + len(times) * max(self.observation_matrix.shape) ** 2 // 2**18
        blocks = np.array_split(np.arange(len(times)), n_blocks)
        return np.concatenate(
            [score(residual[rows], self.predict_latent(times[rows])[1]) for rows in blocks]
        )
