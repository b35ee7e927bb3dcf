"""Values that were computed independently of this package, to ten digits."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from dlm import bounds, erm, kernels, losses
from dlm.checks import CoinProblem
from dlm.checks._claims.covers import tilted
from dlm.gp import reference

BOX = {"dimension": 5, "radius": 3, "lipschitz": 10, "loss_range": (0, math.log(10)), "n": 5000}
BALL = {"kl": 20, "n": 5000, "delta": 0.05, "alpha": 0.1}
NATS = {"delta": 0.05, "loss_range": (0, math.log(100))}
U = np.array([[-1.0], [0], [1]])
GRAM, CROSS = kernels.gram("rbf", U, U), kernels.gram("rbf", U, [[0.3]])[:, 0]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


def test_randomized_erm():
    coins, published = CoinProblem(dimension=1, n=25, mean=0.15), {"form": "published"}
    close([coins.excess(1 / 15), coins.psi(5)], [0.07245979577, 0.1731306001])
    unit = {"dimension": 1, "radius": 1, "lipschitz": 1, **published}
    close(bounds.randomized_erm_bound(lam=5, psi=coins.psi(5), **unit), 0.7762361602)
    close(coins.excess(1 / 3000), 0.06694890269)
    close(bounds.randomized_erm_bound(lam=1000, psi=0, **unit), 0.009006367568)
    heads = np.arange(26)  # Psi from its definition, with theta uniform on [-1, 1]
    tilt = integrate.quad_vec(lambda theta: np.exp(5 * theta * (2 * heads / 25 - 1.15)), -1, 1)[0]
    close(coins.psi(5), np.log(stats.binom.pmf(heads, 25, 0.575) @ tilt / 2))
    close(bounds.randomized_erm_excess(**BOX, **published), 0.7261794025)
    close(bounds.randomized_erm_lambda(**BOX), 591.4359025)
    close(bounds.randomized_erm_excess(**BOX), 0.1652406462)
    blocks = {"dimension": (2, 3), "radius": (1, 2), "lipschitz": 2}
    close(bounds.randomized_erm_bound(lam=50, psi=0, **blocks, **published), 0.6183244538)


def test_covers_and_balls():
    close(bounds.cover_expected_excess(**BOX), 0.1617722570)
    close(bounds.cover_excess(**BOX, delta=0.05, form="published"), 1.170636441)
    close(bounds.kl_ball_excess(**BALL, form="published"), 1.315317953)
    close(bounds.kl_ball_excess(**BALL, form="rademacher"), 0.8934334697)
    close([tilted(0.5, 1 / 6) - 0.5, tilted(0.5, 2 / 100) - 0.5], [0.2803374630, 0.09966520660])


def test_kl_bounds():
    close(bounds.kl_inverse_upper(0.1, 0.05), 0.2200786011)
    close(bounds.pac_bayes_kl(0.07, 5000, kl=35, **NATS), 0.1708960238)
    close(bounds.holdout_kl(0.06, 2500, **NATS), 0.08924889521)
    paid = [bounds.pac_bayes_kl(0.1, 1000, kl=5, delta=d) for d in (0.05, 0.05 / 1201**2)]
    np.testing.assert_allclose(paid, [0.153110, 0.182415], atol=1e-6)


def test_lipschitz_constants():
    a, probit = np.linalg.solve(GRAM, CROSS), bounds.likelihood_constants("probit")
    close(a, [-0.1384178857, 0.8761870401, 0.2700030585])
    close([np.linalg.eigvalsh(GRAM)[0], 1 - a @ CROSS], [0.2072387997, 0.01049319807])

    def constants(likelihood=probit, **form):
        return bounds.sparse_gp_lipschitz(GRAM, CROSS, constants=likelihood, radius=2, **form)

    close(constants(form="published"), [4.361485319, 1041.151727])
    close(constants(), [0.5124844387, 0.5547065631])
    close(constants(probit._replace(slope=np.inf))[1], 1.469667785)


def test_the_predictive_probability_and_its_gradient(x64):
    a = np.linalg.solve(GRAM, CROSS)
    theta, row = np.array([0.5, -1, 1.5, 1, 0.2, -0.3, 0.8, 0.1, 0.6]), (a, 1 - a @ CROSS, 1.0)

    def g(theta):
        m, C = erm.gaussian_parameters(theta)
        return jnp.exp(-reference.bayes_loss("probit", 1, a @ m, row[1] + jnp.sum((C @ a) ** 2)))

    close([g(theta), losses.Log(0.1)(np.log(g(theta)))], [0.3330627564, 0.9168997153])
    rows = tuple(np.array([part]) for part in row)
    close(erm.risk(erm.sparse_gp_loss("probit", alpha=0.1), theta, rows), 0.9168997153)
    slopes = np.abs(jax.grad(g)(theta))
    close([slopes[:3].sum(), slopes[3:].sum()], [0.3728195219, 0.09347021766])


@pytest.mark.parametrize(
    ("link", "max_count", "slope", "curvature"),
    [
        ("exp", 0, 0.3678794412, 0.3090047860),
        ("exp", 10, 0.3678794412, 1.271970742),
        ("exp", 100, 0.3678794412, 3.992743794),
        ("softplus", 0, 0.25, 0.09622504486),
        ("softplus", 10, 0.25, 0.1481786906),
    ],
)
def test_poisson_constants(link, max_count, slope, curvature):
    close(bounds.likelihood_constants(link, max_count=max_count), [1, slope, curvature])
