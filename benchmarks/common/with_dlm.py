"""`dlm` as a contender, through its public estimators."""

from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np

import dlm
from common.tasks import M, Model, Rows, prior
from dlm.gp.sparse import Parameters

ESTIMATORS = {
    "protein": dlm.SparseGPRegressor,
    "magic": dlm.SparseGPClassifier,
    "randhie": dlm.SparseGPPoissonRegressor,
}


def fit(
    rows: Rows,
    budget: int,
    seed: int,
    threads: int,
    held: Parameters | None,
    start: str | None = None,
    stretch: float = 1,
    variance: float = 1,
    pool: bool = True,
    **settings: Any,
) -> Model:
    """Spend `budget` steps. With `held`, only the posterior moves.

    `pool=False` is not a public option. It shows what is gained from repeated inputs.
    """
    if p := held or (start and prior(rows, seed, start, stretch, variance)):
        settings |= {"inducing_inputs": p.inducing, "lengthscale": p.lengthscale}
        settings |= {"kernel_variance": p.variance, "prior_mean": p.mean}
    if held:
        settings |= dict.fromkeys(["learn_kernel", "learn_mean", "learn_inducing"], False)
        if rows.name == "protein":
            settings |= {"noise_variance": held.noise, "learn_noise": False}
    model = ESTIMATORS[rows.name](
        n_inducing=M, max_iter=budget, tol=0, n_jobs=threads, random_state=seed, **settings
    )
    with nullcontext() if pool else patch("dlm.gp.training.pooled", lambda *same: same):
        model.fit(rows.X, rows.y)
    return Model(model.predict_latent, getattr(model, "noise_variance_", 0.0), model.kl_)


def held_kernel(rows: Rows) -> Parameters:
    """The prior of a fit to the ELBO."""
    elbo = ESTIMATORS[rows.name](objective="elbo", max_iter=100, random_state=0)
    held = elbo.fit(rows.X, rows.y)._parameters()
    return held._replace(q_mean=np.zeros(M), q_factor=np.eye(M))
