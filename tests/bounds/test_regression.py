"""Reference values from mpmath and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dlm
from dlm import bounds, kernels
from dlm.gp.state import gaussian_kl


def close(value):
    return pytest.approx(value, abs=1e-9)


def test_a_small_gp():
    X, y = np.array([[-1], [0], [0.5], [2]]), np.array([0.5, -0.3, 0.1, 1.2])
    settings = {"lengthscale": 1, "kernel_variance": 1, "noise_variance": 0.1, "prior_mean": 0}
    model = dlm.ExactGPRegressor(**settings, learn_kernel=False, learn_noise=False).fit(X, y)
    kl = bounds.gp_kl(kernels.gram("rbf", X, X), y, noise=0.1)
    assert kl == close(3.373106766)
    assert model.kl_ == pytest.approx(kl, abs=1e-8)  # it adds a jitter of 1e-10 to the noise
    assert np.ravel(model.predict_latent([[1]])) == close([0.4709788270, 0.1609238332])
    mean, var = model.predict_latent(X)
    hits = bounds.hit_probability(y - mean, var, tolerance=0.5).mean()
    assert hits == close(0.9040852548)
    assert bounds.hit_rate_bound(hits, 4, kl=kl, delta=0.05, form="published") == close(
        0.0783114698
    )


def test_one_row():
    assert bounds.hit_probability(0.3, 0.04, tolerance=0.1) == close(0.1359051220)
    assert bounds.density_remainder(0.04, tolerance=0.1, form="published") == close(0.3024634057)
    assert bounds.density_remainder(0.04, tolerance=0.1) == close(0.03709002288)
    density, gain = stats.norm.pdf(0.3, scale=0.05**0.5), 0.1818234794
    found = bounds.predictive_density_bound(density, 100, noise=0.01, kl=2, delta=0.05)
    expected = bounds.hit_rate_bound(gain, 100, kl=2, delta=0.05) / np.sqrt(0.02 * np.pi)
    assert found == close(expected)


def test_the_slides_rows():
    found = bounds.hit_rate_bound(0.8903, 150, kl=50, delta=0.05, form="published")
    assert found == close(0.4754928523)
    pairs = [(0.8903, 0.4782), (0.8699, 0.4645), (0.5694, 0.4557)]
    assert [bounds.binary_kl(*p) for p in pairs] == close(
        [0.382266661, 0.3617116257, 0.02593436835]
    )


def test_a_singular_kernel_matrix():
    kl = gaussian_kl(np.array([0.75]), np.array([[0.5]]))  # three equal rows are one number
    assert bounds.gp_kl(np.ones((3, 3)), np.ones(3), noise=1) == close(kl)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.gp_kl(np.eye(3), np.ones(2), noise=1), "n by n"),
        (lambda: bounds.gp_kl(np.eye(2), [1, np.nan], noise=1), "must be finite"),
        (lambda: bounds.gp_kl([[1, 2], [2, 1]], [1, 1], noise=1), "positive semi-definite"),
        (lambda: bounds.gp_kl([[1, 0.5], [0, 1]], [1, 1], noise=1), "symmetric"),
        (lambda: bounds.density_remainder(1, tolerance=1e200), "tolerance must be"),
        (lambda: bounds.hit_rate_bound(np.ones(2), 9, kl=0, delta=0.1), "one number at a time"),
        (lambda: bounds.hit_probability(0, [1, 0], tolerance=1), "variance must be positive"),
        (lambda: bounds.predictive_density_bound(1, 9, noise=1, kl=0, delta=0.1), "noise alone"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_kernel_matrix_in_float32_passes():
    X = np.linspace(0, 1, 200)[:, None]
    K, y = kernels.gram("rbf", X, X), np.sin(X[:, 0])
    exact = bounds.gp_kl(K, y, noise=0.1)
    assert bounds.gp_kl(K.astype("float32"), y, noise=0.1) == pytest.approx(exact, rel=1e-3)


def test_a_series_of_residuals_gives_an_array():
    assert type(bounds.hit_probability(pd.Series([1, 2]), 1, tolerance=1)) is np.ndarray
