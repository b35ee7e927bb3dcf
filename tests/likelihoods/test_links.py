import mpmath
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from dlm.likelihoods import bernoulli, poisson

LINKS = {**bernoulli.LINKS, **poisson.LINKS}


def log_p(link, y, f):
    if link in bernoulli.LINKS:
        return (
            mpmath.log(mpmath.ncdf(y * f))
            if link == "probit"
            else -mpmath.log1p(mpmath.exp(-y * f))
        )
    rate = mpmath.exp(f) if link == "exp" else mpmath.log1p(mpmath.exp(f))
    return y * mpmath.log(rate) - rate - mpmath.loggamma(y + 1)


def exact_log_expected(link, y, mean, var):
    def height(f):
        return log_p(link, y, f) - (f - mean) ** 2 / (2 * var)

    with mpmath.workdps(20):
        span = sorted([mean, 0 if link != "softplus" else y])
        peak = optimize.minimize_scalar(
            lambda f: -float(height(f)),
            bounds=(span[0] - 60, span[1] + 60),
            options={"xatol": 1e-9},
        ).x
        top, reach = height(peak), 10 * var**0.5 * 4.0 ** -np.arange(6)
        cuts = sorted([*(peak - reach), *(peak + reach)])
        area = mpmath.quad(lambda f: mpmath.exp(height(f) - top), cuts, method="gauss-legendre")
        return float(top + mpmath.log(area / mpmath.sqrt(2 * mpmath.pi * var)))


def one(method, *row):
    return method(*(np.array([float(x)]) for x in row))


@pytest.mark.parametrize("link", poisson.LINKS)
@pytest.mark.parametrize("y", [0, 1, 3, 30, 300, 10_000])
@pytest.mark.parametrize("var", [1e-4, 1, 4, 25])
@pytest.mark.slow
def test_poisson_log_expected_equals_mpmath(link, y, var):
    fitted = float(LINKS[link].latent(y + 0.5))
    for mean in (fitted - 3 * var**0.5, fitted, fitted + 3 * var**0.5, -8.0):
        found = one(LINKS[link].log_expected, y, mean, var).value[0]
        assert found == pytest.approx(exact_log_expected(link, y, mean, var), abs=1e-7)


@pytest.mark.parametrize("link", bernoulli.LINKS)
@pytest.mark.parametrize(("mean", "var"), [(1, 1), (-40, 0.01), (-30, 25), (-12, 25), (5, 400)])
def test_bernoulli_log_expected_equals_mpmath(link, mean, var):
    found = one(LINKS[link].log_expected, 1, mean, var).value[0]
    assert found == pytest.approx(exact_log_expected(link, 1, mean, var), abs=1e-7)


def test_probit_averages_over_the_latent_variance():
    found = one(LINKS["probit"].log_expected, 1, 1, 1).value[0]
    assert np.exp(found) == pytest.approx(0.760250, abs=1e-6)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("mean", "var"), [(0.3, 0.01), (-2, 2), (1, 9)])
def test_expected_log_equals_adaptive_quadrature(link, mean, var):
    def integrand(z):
        return float(log_p(link, 1, mean + var**0.5 * z)) * stats.norm.pdf(z)

    exact = integrate.quad(integrand, -12, 12)[0]
    assert one(LINKS[link].expected_log, 1, mean, var).value[0] == pytest.approx(exact, rel=1e-7)


@pytest.mark.parametrize("link", LINKS)
def test_derivatives_match_differences_and_jensen_holds_on_wide_rows(link):
    rng, likelihood = np.random.default_rng(0), LINKS[link]
    mean, var = rng.normal(0, 8, 300), 10 ** rng.uniform(-2, 1.4, 300)
    y = rng.choice([-1.0, 1.0] if link in bernoulli.LINKS else [0.0, 1, 7, 500], 300)
    for method in (likelihood.log_expected, likelihood.expected_log):
        terms, h = method(y, mean, var), 1e-4
        d_mean = method(y, mean + h, var).value - method(y, mean - h, var).value
        d_var = method(y, mean, var + h).value - method(y, mean, var - h).value
        np.testing.assert_allclose(terms.d_mean, d_mean / (2 * h), rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(terms.d_var, d_var / (2 * h), rtol=1e-3, atol=1e-4)
    gap = likelihood.log_expected(y, mean, var).value - terms.value
    assert gap.min() > -1e-8


@pytest.mark.parametrize("link", poisson.LINKS)
@pytest.mark.parametrize(("mean", "var"), [(-3, 1e-6), (1, 0.5), (4, 0.001), (2, 0.8)])
def test_count_summaries_agree_with_the_summed_probabilities(link, mean, var):
    likelihood, counts = LINKS[link], np.arange(6000.0)
    m, v = np.full(6000, float(mean)), np.full(6000, var)
    p = np.exp(likelihood.log_expected(counts, m, v).value)
    assert p.sum() == pytest.approx(1, abs=1e-7)
    np.testing.assert_allclose(
        likelihood.predictive_cdf(counts[:90], m[:90], v[:90]), p.cumsum()[:90], atol=1e-6
    )
    average = likelihood.action(None, m[:1], v[:1]).value[0]
    assert average == pytest.approx(p @ counts, rel=1e-6)
    spread = average + likelihood.rate_variance(m[:1], v[:1])[0]
    assert spread == pytest.approx(p @ (counts - average) ** 2, rel=1e-5)
    for level in (0.05, 0.5, 0.999):
        assert likelihood.predictive_quantile(level, m[:1], v[:1])[0] == np.searchsorted(
            p.cumsum(), level
        )


def test_extreme_logits_stay_finite():
    mean = np.array([1000.0, 0, -1000])
    found = LINKS["logit"].log_expected(np.ones(3), mean, np.full(3, 1e-12)).value
    np.testing.assert_allclose(found, special.log_expit(mean), atol=1e-9)
