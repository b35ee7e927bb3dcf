"""Seeded tables that are hard on a default fit, and the loss of a constant on each."""

import warnings

import numpy as np
from scipy import stats
from sklearn.base import is_classifier

import dlm

HELD_OUT = 2000


def _smooth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1]


def _plain(rng, n):
    X = rng.normal(size=(n, 3))
    return X, _smooth(X)


def _skewed(rng, n):
    X = rng.normal(size=(n, 3))
    return np.exp(2 * X), _smooth(X)


def _wild_inputs(rng, n):
    X, f = _plain(rng, n)
    return np.where(rng.random(X.shape) < 0.02, 9999, X), f


def _mostly_zero(rng, n):
    X = rng.normal(size=(n, 6)) * (rng.random((n, 6)) < 0.15)
    return X, 2 * _smooth(X)


def _quick(rng, n):
    X = rng.random((n, 1))
    return X, 1.5 * np.sin(20 * np.pi * X[:, 0])


def _quick_beside_noise(rng, n):
    X = rng.random((n, 3))
    return X, 1.5 * np.sin(12 * np.pi * X[:, 1])


def _wide(rng, n):
    X = rng.normal(size=(n, 120))
    return X, _smooth(X)


def _no_signal(rng, n):
    return rng.normal(size=(n, 5)), np.zeros(n)


# Each gives the inputs and a signal of about unit size, and comes with its number of training rows.
INPUTS = {
    "plain": (_plain, 300),
    "few rows": (_plain, 25),
    "skewed inputs": (_skewed, 300),
    "wild inputs": (_wild_inputs, 300),
    "inputs mostly zero": (_mostly_zero, 300),
    "quick signal": (_quick, 200),
    "quick beside noise": (_quick_beside_noise, 300),
    "more inputs than rows": (_wide, 60),
    "no signal": (_no_signal, 100),
}
REAL = {
    "normal": lambda r, f: f + 0.3 * r.normal(size=len(f)),
    "skewed": lambda r, f: np.exp(f + 0.7 * r.normal(size=len(f))),
    "outliers": lambda r, f: f + r.normal(size=len(f)) * np.where(r.random(len(f)) < 0.03, 30, 0.3),
    "zeros": lambda r, f: np.exp(f / 2) * r.gamma(2, size=len(f)) * (r.random(len(f)) < 0.3),
}
COUNTS = {
    "poisson": lambda r, f: r.poisson(np.exp(0.6 * f + 1)),
    "large": lambda r, f: r.poisson(np.exp(0.6 * f + 9)),
    "overdispersed": lambda r, f: r.poisson(np.exp(0.6 * f + 5) * r.gamma(2, size=len(f))),
    "zeros": lambda r, f: r.poisson(10 * np.exp(0.6 * f + 1) * (r.random(len(f)) < 0.3)),
    "rare": lambda r, f: r.poisson(np.exp(0.6 * f - 2)),
}
CLASSES = {
    "even": lambda r, f: 2 * f + r.logistic(size=len(f)) > 0,
    "rare": lambda r, f: f + r.logistic(size=len(f)) > 2.5,
}
TARGETS = {
    dlm.SparseGPRegressor: REAL,
    dlm.ExactGPRegressor: REAL,
    dlm.SparseGPPoissonRegressor: COUNTS,
    dlm.SparseGPClassifier: CLASSES,
}


def table(estimator, inputs, target, seed):
    """The training rows and the held-out rows."""
    rng = np.random.default_rng(seed)
    draw, n = INPUTS[inputs]
    X, f = draw(rng, n + HELD_OUT)
    y = TARGETS[estimator][target](rng, f)
    return (X[:n], y[:n]), (X[n:], y[n:])


def over_a_constant(model, train, held):
    """Fit. Return the held-out loss as a multiple of a constant's, and the warnings.

    The loss is the squared error, or for classes the log loss.
    """
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model.fit(*train)
    X, y = held
    if is_classifier(model):
        constant = -stats.bernoulli.logpmf(y, train[1].mean()).mean()
        ratio = -model.log_predictive(X, y).mean() / constant
    else:
        ratio = np.mean((model.predict(X) - y) ** 2) / np.mean((train[1].mean() - y) ** 2)
    return ratio, [str(warning.message) for warning in said]
