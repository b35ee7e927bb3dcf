"""Warnings for a fitted GP that may predict worse than a constant does."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import is_classifier

from dlm.gp import ripples

Array = np.ndarray

_ROWS = 2000  # the most that are looked at
_FOLDS, _ENOUGH_SCORED = 4, 200
_MANY = 5  # length scales
_STRETCH = 1.3  # how much farther out than the training rows a new row may well lie


def review(model: Any, X: Array, y: Array, *, refit: bool) -> None:
    """Warn of the first doubt. y is numeric, or 0 and 1. `refit` allows a cross-validation."""
    if len(y) < 2 * _FOLDS or np.ptp(y) == 0:
        return
    model = copy.copy(model)
    vars(model).pop("feature_names_in_", None)
    rows = np.random.default_rng(0).permutation(len(y))[:_ROWS]
    with np.errstate(all="ignore"):
        fitted = _mean(model, X[rows])
        left = np.mean((y[rows] - fitted) ** 2) / np.mean((y[rows] - y.mean()) ** 2)
        doubt = (
            _inflated_means(model, X[rows], y, fitted, left)
            or _heavy_tails(model, y)
            or _missed_signal(model, X[rows], y[rows], left)
            or (refit and _overfit(model, X, y, left))
        )
    if doubt:
        warnings.warn(doubt, stacklevel=3)


def _mean(model: Any, X: Array) -> Array:
    if is_classifier(model):
        return model.predict_proba(X)[:, 1]
    return model._mean(*model.predict_latent(X))


def _inflated_means(model: Any, X: Array, y: Array, fitted: Array, left: float) -> str | None:
    """Under a convex link, a latent variance raises the mean, and most on outlying rows."""
    if not hasattr(model, "link_") or is_classifier(model) or model.quantile_ is not None:
        return None
    center = np.median(X, axis=0)
    mean, var = model.predict_latent(center + _STRETCH * (X - center))
    farther = model._mean(mean, var)
    raised = farther - np.maximum(model._mean(mean, 1e-6 * var), y.max())
    on_new_rows = np.mean(np.maximum(raised, 0) ** 2) > 0.5 * y.var()
    if not (fitted.mean() > 2 * y.mean() + 1 or left > 1.25 or on_new_rows):
        return None
    return (
        f"The predicted means average {fitted.mean():.3g} and reach {farther.max():.3g} near the "
        f"rows, but the counts average {y.mean():.3g} and reach {y.max():.3g}. To fit many zeros, "
        "a long tail or too few inducing inputs, the model made its latent variance large, which "
        "inflates the mean; probabilities and intervals may still be good. For means, use "
        + ("link='softplus'." if model.point_trained_ else "link='softplus' or loss='squared'.")
    )


def _heavy_tails(model: Any, y: Array) -> str | None:
    if not hasattr(model, "noise_variance_") or len(y) < 30 or model._resists_outliers():
        return None
    kept = np.clip(y, *np.quantile(y, [0.025, 0.975], method="nearest"))
    if (share := 1 - kept.var() / y.var()) < 0.5:
        return None
    return (
        f"The outermost 5% of the targets make {share:.0%} of the variance of y. Gaussian noise "
        "cannot explain so heavy a tail, so the fit may follow those rows and do worse than a "
        "constant. Correct them, transform y, or use SparseGPRegressor(loss='absolute')."
    )


def _missed_signal(model: Any, X: Array, y: Array, left: float) -> str | None:
    """One short length scale for all inputs fits the rows, and is constant between them."""
    if not model.learn_kernel or len(y) < 30 or np.ptp(y) == 0 or (model.ard and left < 0.8):
        return None
    found = ripples.along_each_input(X, stats.zscore(y))
    strength = np.where(found.reach < X.std(axis=0) / 4, found.correlation, 0)
    between_rows = np.random.default_rng(0).permuted(X, axis=0)
    if strength.max() < 0.3 or _mean(model, between_rows).var() > 0.2 * y.var():
        return None
    return (
        f"The fit is nearly constant, yet y varies quickly with input {strength.argmax()}. Pass "
        "ard=True and a short lengthscale for that input, and for a sparse GP more inducing inputs."
    )


def _overfit(model: Any, X: Array, y: Array, left: float) -> str | None:
    """With few rows for each length scale, only rows that a fit has not seen can judge it."""
    n_scales = X.shape[1] if model.ard else 1
    informative = len(y) - np.unique(y, return_counts=True)[1].max()  # such as the rarer class
    if not (model.learn_kernel and 2 <= informative < 5 * n_scales + 20 and left < 0.75):
        return None
    doubt = f"With {len(y)} rows for {X.shape[1]} inputs, the fit has probably learned noise"
    remedy = "Add rows, drop inputs, or pass ard=False or learn_kernel=False."
    if informative <= n_scales and n_scales >= _MANY:
        return f"{doubt}: it has more length scales than the rows can settle. {remedy}"
    losses, scored = np.zeros((2, 2)), 0
    by_size = np.argsort(y, kind="stable")
    for fold in range(min(_FOLDS, -(-_ENOUGH_SCORED * _FOLDS // len(y)))):
        held = np.zeros(len(y), dtype=bool)
        held[by_size[fold::_FOLDS]] = True
        refit = copy.copy(model)
        vars(refit).update(verbose=False, random_state=0)
        refit._fit(X[~held], y[~held], None)
        losses += _beside_a_constant(refit, y[~held], X[held], y[held])
        scored += held.sum()
    # With few inputs the table is tiny, and only a wide margin is more than chance.
    margins = (0, 0) if n_scales >= _MANY else (0.35 * losses[0, 1], 0.75 * scored)
    squared, log = losses[:, 0] > losses[:, 1] + margins
    if not (squared or log):
        return None
    loss = "squared error" if squared else "log loss"
    return f"{doubt}: in cross-validation its {loss} is above a constant's. {remedy}"


def _beside_a_constant(model: Any, y_train: Array, X: Array, y: Array) -> Array:
    """The total squared error, then the total log loss: of the model, and of a constant."""
    squares = [np.sum((y - guess) ** 2) for guess in (_mean(model, X), y_train.mean())]
    if model.point_trained_:
        return np.array([squares, [0, 0]])
    if is_classifier(model):
        constant = stats.bernoulli.logpmf(y, y_train.mean())
    elif hasattr(model, "link_"):
        constant = stats.poisson.logpmf(y, y_train.mean())
    else:
        constant = stats.norm.logpdf(y, y_train.mean(), y_train.std())
    return np.array([squares, [-model.log_predictive(X, y).sum(), -constant.sum()]])
