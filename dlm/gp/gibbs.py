"""A GP's side of the PAC-Bayes bound: what it must refuse, its evidence, and training on it."""

from typing import NamedTuple

import numpy as np

from dlm import losses
from dlm.bounds.kl import inverse_with_slopes
from dlm.gp.state import blocks
from dlm.likelihoods.base import Array, Likelihood


class Bound(NamedTuple):
    """The PAC-Bayes-kl bound, on a scale from 0 to 1, as a function of a Gibbs loss and a KL."""

    loss_range: tuple[float, float]
    n: float
    nats: float  # everything that it charges besides the KL

    def with_slopes(self, loss: float, kl: float) -> tuple[float, float, float]:
        """The bound, and its derivatives in the two arguments."""
        if not (np.isfinite(loss) and np.isfinite(kl)):
            return np.inf, 0.0, 0.0
        low, high = self.loss_range
        width = max(high - low, 1e-12)
        budget = (max(kl, 0) + self.nats) / self.n
        value, d_share, d_budget = inverse_with_slopes((loss - low) / width, budget)
        return value, d_share / width, d_budget / self.n


def mean_gibbs_loss(
    loss: losses._Loss, likelihood: Likelihood, y: Array, mean: Array, var: Array
) -> float:
    """For a certificate: exact to rounding, or else an upper sum."""
    with np.errstate(over="ignore"):
        parts = [loss._gibbs_upper(likelihood, y[k], mean[k], var[k]) for k in blocks(len(y), 64)]
    return float(np.concatenate(parts).mean())


def require_proof(loss: losses._Loss, likelihood: Likelihood, level: float | None) -> None:
    """Refuse a prediction that the Gibbs bound does not carry over to."""
    if not (likelihood.has_one_peak and likelihood.is_built_in()):
        raise ValueError(
            "The book proves its PAC-Bayes bound for one latent function and a built-in "
            f"likelihood, which {type(likelihood).__name__} is not. Train with objective='dlm' or "
            "'elbo', and certify with method='holdout'."
        )
    if loss._on_points and not likelihood.is_location:
        raise ValueError(
            f"A PAC-Bayes bound on {loss!r} is for the posterior median of a real target. For "
            "classes or counts, use loss='log', or certify with method='holdout'."
        )
    if loss._on_points and level not in (None, 0.5):
        raise ValueError(
            f"This model predicts the quantile {level!r}, but a PAC-Bayes bound on {loss!r} is "
            "for the posterior median. Use objective='dlm', and certify with method='holdout'."
        )
