"""A default fit is never far worse than a constant in silence, and quick signals and counts fit."""

import awkward
import numpy as np
import pytest

import dlm
from dlm import ExactGPRegressor, SparseGPClassifier, SparseGPPoissonRegressor, SparseGPRegressor


def default(estimator, **settings):
    seeded = {} if estimator is ExactGPRegressor else {"random_state": 0}
    return estimator(**seeded, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", awkward.INPUTS)
@pytest.mark.parametrize(
    ("estimator", "target"),
    [(kind, name) for kind in awkward.TARGETS for name in awkward.TARGETS[kind]],
)
def test_the_sweep(estimator, target, inputs):
    ratio, said = awkward.over_a_constant(
        default(estimator), *awkward.table(estimator, inputs, target, 0)
    )
    assert ratio < 1.5 or said
    if inputs in ("plain", "quick signal") and target in ("normal", "poisson", "large", "even"):
        assert ratio < 0.7 and not said


SIGNALS = {
    "ten cycles": (1, lambda X: np.sin(20 * np.pi * X[:, 0])),
    "on a trend": (1, lambda X: 0.7 * np.sin(30 * np.pi * X[:, 0]) + 4 * X[:, 0]),
    "a checkerboard": (2, lambda X: 2 * np.sin(6 * np.pi * X).prod(axis=1)),
}


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("estimator", [SparseGPRegressor, ExactGPRegressor])
def test_a_quick_signal_is_found(estimator, signal):
    rng, (D, f) = np.random.default_rng(1), SIGNALS[signal]
    X = rng.random((900, D))
    model = default(estimator).fit(X[:400], f(X[:400]) + 0.3 * rng.normal(size=400))
    assert np.mean((model.predict(X[400:]) - f(X[400:])) ** 2) < 0.1


def test_a_quick_signal_that_one_length_scale_cannot_follow_names_ard():
    train, held = awkward.table(ExactGPRegressor, "quick beside noise", "normal", 0)
    with pytest.warns(UserWarning, match="varies quickly with input 1.* ard=True"):
        ExactGPRegressor().fit(*train)
    assert ExactGPRegressor(ard=True).fit(*train).score(*held) > 0.85


@pytest.mark.parametrize("estimator", [SparseGPRegressor, ExactGPRegressor])
def test_a_shorter_start_does_not_move_the_grid_of_a_certificate(estimator):
    X, y = awkward.table(estimator, "quick signal", "normal", 0)[0]
    options = {"loss": dlm.losses.Miss(1), "method": "pac_bayes", "train_size": 0}
    lengthscale = dlm.certify(default(estimator), X, y, **options).model.lengthscale_[0]
    steps = np.log(lengthscale) / (0.25 if estimator is SparseGPRegressor else 0.02)
    assert lengthscale < 0.1 and steps == pytest.approx(round(steps))


@pytest.mark.parametrize("target", ["poisson", "large", "overdispersed", "zeros"])
def test_counts_fit_under_the_squared_loss(target):
    rows = awkward.table(SparseGPPoissonRegressor, "plain", target, 0)
    ratio, said = awkward.over_a_constant(default(SparseGPPoissonRegressor, loss="squared"), *rows)
    assert ratio < 1 and not said


@pytest.mark.parametrize("n_inducing", [5, 10, 20])
@pytest.mark.parametrize("seed", range(2))
def test_large_counts_fit_with_few_inducing_inputs(n_inducing, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1400, 3))
    y = rng.poisson(np.exp(9 + np.sin(2 * X[:, 0]) + X[:, 1]))
    model = default(SparseGPPoissonRegressor, n_inducing=n_inducing)
    ratio, said = awkward.over_a_constant(model, (X[:400], y[:400]), (X[400:], y[400:]))
    assert ratio < 0.5 and not said


@pytest.mark.parametrize("estimator", [SparseGPRegressor, ExactGPRegressor])
def test_heavy_tails_warn_and_the_remedy_works(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = X[:, 0] + rng.standard_cauchy(300)
    with pytest.warns(UserWarning, match="so heavy a tail"):
        default(estimator).fit(X, y)
    assert default(SparseGPRegressor, loss="absolute").fit(X, y).score(X, X[:, 0]) > 0.5


def test_learning_noise_from_few_rows_warns():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="probably learned noise"):
        default(SparseGPClassifier).fit(rng.normal(size=(40, 60)), rng.integers(2, size=40))


@pytest.mark.parametrize(("target", "seed"), [("outliers", 10), ("skewed", 26), ("zeros", 25)])
def test_one_wild_target_among_few_rows_warns(target, seed):
    with pytest.warns(UserWarning, match="so heavy a tail"):
        default(SparseGPRegressor).fit(
            *awkward.table(SparseGPRegressor, "few rows", target, seed)[0]
        )
