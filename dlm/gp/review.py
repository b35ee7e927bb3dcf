"""Warnings for a fitted GP that may predict worse than a constant does."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import stats

from dlm._core import scaling
from dlm._core.rows import Array, Rows
from dlm.gp import ripples
from dlm.gp.predictions import by_blocks

_ROWS = 2000  # the most that are looked at
_FOLDS = 4
_ENOUGH_SCORED = 200
_MANY = 5  # length scales
_STRETCH = 1.3  # how much farther out than the training rows a new row may well lie


def review(model: Any, rows: Rows, *, refit: bool) -> None:
    """Warn of the first doubt. `refit` allows a cross-validation."""
    likelihood = model._likelihood()
    has_means = likelihood.outcome == "class" or likelihood.can_act()
    if len(rows.y) < 2 * _FOLDS or np.ptp(rows.y) == 0 or not has_means:
        return
    some = rows.take(np.random.default_rng(0).permutation(len(rows.y))[:_ROWS])
    with np.errstate(all="ignore"):
        of_model, of_constant = _squared_errors(model, rows, some)
        left = of_model / of_constant  # the share that is unexplained
        doubt = (
            _inflated_means(model, some, left)
            or _heavy_tails(model, rows)
            or _missed_signal(model, some, left)
            or (refit and _overfit(model, rows, left))
        )
    if doubt:
        warnings.warn(doubt, stacklevel=5)


def _as_numbers(model: Any, y: Array) -> Array:
    """y with a first axis: of length one, or with an indicator for each class."""
    likelihood = model._likelihood()
    return likelihood.indicators(y) if likelihood.outcome == "class" else y[None]


def _expected(model: Any, X: Array, offset: Any = 0.0) -> Array:
    """The model's mean of that."""
    likelihood = model._likelihood()
    moments = model._moments(X, offset)
    if likelihood.outcome == "class":
        return np.exp(by_blocks(likelihood.log_probabilities, *moments))
    return by_blocks(lambda *row: likelihood.action(None, *row).value, *moments)[None]


def _constant(model: Any, train: Rows, rows: Rows) -> Array:
    """The best constant, or for counts the best constant rate."""
    rate = train.mean(_as_numbers(model, train.y)) / train.mean(np.exp(train.offset))
    return np.outer(rate, np.exp(rows.offset))


def _squared_errors(model: Any, train: Rows, rows: Rows) -> list[float]:
    """The totals on these rows: of the model, and of a constant."""
    guesses = _expected(model, rows.X, rows.offset), _constant(model, train, rows)
    return [np.sum((_as_numbers(model, rows.y) - guess) ** 2 @ rows.weight) for guess in guesses]


def _log_losses(model: Any, train: Rows, rows: Rows) -> list[float]:
    if model.point_trained_:
        return [0, 0]
    likelihood = model._likelihood()
    guess = _constant(model, train, rows)
    if likelihood.outcome == "class":
        constant = np.log(np.sum(guess * likelihood.indicators(rows.y), axis=0))
    elif likelihood.outcome == "count":
        constant = stats.poisson.logpmf(rows.y, guess[0])
    else:
        constant = stats.norm.logpdf(rows.y, guess[0], np.sqrt(train.var(train.y)))
    log_p = likelihood.log_expected(rows.y, *model._moments(rows.X, rows.offset)).value
    return [-rows.weight @ log_p, -rows.weight @ constant]


def _inflated_means(model: Any, rows: Rows, left: float) -> str | None:
    """Under a convex link, a latent variance raises the mean, and most on outlying rows."""
    likelihood = model._likelihood()
    if likelihood.outcome != "count" or model.quantile_ is not None:
        return None
    center = np.median(rows.X, axis=0)
    mean, var = model._moments(center + _STRETCH * (rows.X - center), rows.offset)
    farther = likelihood.action(None, mean, var).value
    raised = farther - np.maximum(likelihood.action(None, mean, 1e-6 * var).value, rows.y.max())
    on_new_rows = rows.mean(np.maximum(raised, 0) ** 2) > 0.5 * rows.var(rows.y)
    (predicted,) = rows.mean(_expected(model, rows.X, rows.offset))
    observed = rows.mean(rows.y)
    if not (predicted > 2 * observed + 1 or left > 1.25 or on_new_rows):
        return None
    return (
        f"The predicted means average {predicted:.3g} and reach {farther.max():.3g} near the rows, "
        f"but the counts average {observed:.3g} and reach {rows.y.max():.3g}. To fit many zeros, "
        "a long tail or too few inducing inputs, the model made its latent variance large, which "
        "inflates the mean; probabilities and intervals may still be good. For means, try "
        "likelihood='negative_binomial', link='softplus' or loss='squared'."
    )


def _heavy_tails(model: Any, rows: Rows) -> str | None:
    if not model._likelihood().is_gaussian or model._resists_outliers():
        return None
    kept = np.clip(rows.y, *scaling.quantiles(rows.y, [0.025, 0.975], rows.weight))
    if (share := 1 - rows.var(kept) / rows.var(rows.y)) < 0.5:
        return None
    return (
        f"The outermost 5% of the targets make {share:.0%} of the variance of y. Gaussian noise "
        "cannot explain so heavy a tail, so the fit may follow those rows and do worse than a "
        "constant. Correct them, transform y, or use SparseGPRegressor(likelihood='student_t')."
    )


def _missed_signal(model: Any, rows: Rows, left: float) -> str | None:
    """One short length scale for all inputs fits the rows, and is constant between them."""
    X, level = ripples.distinct_sample(rows.X, rows.y / np.exp(rows.offset))
    if not model.learn_kernel or len(X) < 30 or np.ptp(level) == 0 or (model.ard and left < 0.8):
        return None
    found = ripples.along_each_input(X, stats.zscore(level))
    strength = np.where(found.reach < X.std(axis=0) / 4, found.correlation, 0)
    if strength.max() < 0.3:
        return None
    between_rows = _expected(model, np.random.default_rng(0).permuted(X, axis=0))
    if between_rows.var(axis=1).sum() > 0.2 * _as_numbers(model, level).var(axis=1).sum():
        return None
    return (
        f"The fit is nearly constant, yet y varies quickly with input {strength.argmax()}. Pass "
        "ard=True and a short lengthscale for that input, and for a sparse GP more inducing inputs."
    )


def _overfit(model: Any, rows: Rows, left: float) -> str | None:
    """With few rows for each length scale, only rows that a fit has not seen can judge it."""
    n, D = rows.X.shape
    n_scales = D if model.ard else 1
    informative = n - np.unique(rows.y, return_counts=True)[1].max()  # such as the rarer class
    informative *= max(rows.total / n, 1)
    if not (model.learn_kernel and 2 <= informative < 5 * n_scales + 20 and left < 0.75):
        return None
    doubt = f"With {n} rows for {D} inputs, the fit has probably learned noise"
    remedy = "Add rows, drop inputs, or pass ard=False or learn_kernel=False."
    if informative <= n_scales and n_scales >= _MANY:
        return f"{doubt}: it has more length scales than the rows can settle. {remedy}"
    totals = np.zeros((2, 2))
    scored = 0.0
    by_size = np.argsort(rows.y, kind="stable")
    for fold in range(min(_FOLDS, -(-_ENOUGH_SCORED * _FOLDS // n))):
        is_held = np.isin(np.arange(n), by_size[fold::_FOLDS])
        train = rows.take(~is_held)
        held = rows.take(is_held)
        refit = copy.copy(model)
        vars(refit).update(verbose=False, random_state=0)
        refit._train(train)
        totals += [_squared_errors(refit, train, held), _log_losses(refit, train, held)]
        scored += held.total
    # With few inputs the table is tiny, and only a wide margin is more than chance.
    margins = (0, 0) if n_scales >= _MANY else (0.35 * totals[0, 1], 0.75 * scored)
    squared, log = totals[:, 0] > totals[:, 1] + margins
    if not (squared or log):
        return None
    loss = "squared error" if squared else "log loss"
    return f"{doubt}: in cross-validation its {loss} is above a constant's. {remedy}"
