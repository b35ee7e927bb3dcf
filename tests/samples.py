"""Small seeded data sets for the tests."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np

import dlm

ESTIMATORS = [dlm.SparseGPRegressor, dlm.SparseGPClassifier, dlm.SparseGPPoissonRegressor]
SMALL = {"n_inducing": 5, "max_iter": 10, "random_state": 0}
MODELS = [
    dlm.SparseGPRegressor(**SMALL),
    dlm.SparseGPClassifier(**SMALL, n_jobs=2),
    dlm.SparseGPPoissonRegressor(**SMALL),
    dlm.ExactGPRegressor(),
    dlm.PACBayesSVC(random_state=0),
    dlm.MaxEntClassifier(n_votes=[1, 3]),
]


def sample(estimator, n=80, seed=0):
    """Two inputs, and a target of the kind that the estimator class takes."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 2))
    f = 1.5 * np.sin(1.5 * X[:, 0]) + 0.3 * X[:, 1]
    if estimator is dlm.SparseGPClassifier:
        return X, (f + rng.normal(size=n) > 0).astype(int)
    if estimator is dlm.SparseGPPoissonRegressor:
        return X, rng.poisson(np.exp(f))
    return X, f + 0.3 * rng.normal(size=n)


def small(estimator, **settings):
    return estimator(**{"n_inducing": 8, "max_iter": 30, "random_state": 0, **settings})


def peak_memory(work):
    """The most bytes that the call held at once."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def in_a_new_process(code):
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parent)
