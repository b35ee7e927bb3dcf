import jax
import jax.numpy as jnp
import numpy as np
import pytest
from samples import sample
from scipy import optimize

import dlm
from dlm import erm
from dlm.checks import GridProblem
from dlm.gp.state import gaussian_kl


def squared(theta, row):
    return (row[0] @ theta - row[1]) ** 2


def linear(theta, z):
    return -theta @ z


def test_plain_erm_equals_bounded_least_squares_and_weights_repeat_rows():
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(30, 3)), rng.integers(4, size=30)
    y = X @ [2.0, -0.3, -3] + rng.normal(size=30)
    fit = erm.plain(squared, (X, y), dimension=(1, 2), radius=(1, 2), weights=counts)
    edge = np.array([1, 2, 2])
    peer = optimize.lsq_linear(X.repeat(counts, 0), y.repeat(counts), (-edge, edge), tol=1e-14)
    np.testing.assert_allclose(fit.theta, peer.x, atol=1e-6)
    assert fit.converged
    assert fit.value == pytest.approx(2 * peer.cost / counts.sum())


def test_randomized_erm_stays_one_jitter_inside_each_box():
    rows = [[1.0, -1, 1], [1, -1, -1], [-1, -1, 1]]
    fit = erm.randomized(linear, rows, dimension=(1, 2), radius=(1, 2), lipschitz=(1, 2), lam=2)
    np.testing.assert_allclose(fit.theta, [1 - 1 / 6, -2 + 1 / 6, 2 - 1 / 6])


def test_randomized_erm_minimizes_the_jittered_loss():
    """E exp(theta + u) = exp(theta) sinh(rho) / rho, which moves the minimum."""
    box = {"dimension": 1, "radius": 3, "lipschitz": 1, "lam": 1 / 3, "draws": 1024}
    fit = erm.randomized(lambda t, z: jnp.exp(t[0]) - z * t[0], [1.0], random_state=0, **box)
    assert fit.theta[0] == pytest.approx(-np.log(np.sinh(1)), abs=1e-4)


def test_more_starts_escape_a_local_minimum():
    def wavy(theta, z):
        return jnp.cos(3 * theta[0]) - 0.1 * z * theta[0]

    def found(starts, seed):
        fit = erm.plain(wavy, [1.0], dimension=1, radius=4, starts=starts, random_state=seed)
        return abs(fit.theta[0] - np.pi) < 0.02

    assert all(found(40, seed) for seed in range(10))
    assert not all(found(1, seed) for seed in range(10))


@pytest.mark.parametrize("kl", [0, 0.5, 8])
def test_kl_ball_equals_the_closed_form(kl):
    """A linear loss in the mean leaves C = I, and sends m to the edge of the ball."""
    z = np.array([[3.0, -4.0]])
    fit = erm.kl_ball(
        lambda theta, z: -theta[:2] @ z, z, n_latent=2, kl=kl, starts=2, random_state=0
    )
    m, C = erm.gaussian_parameters(fit.theta)
    np.testing.assert_allclose(m, np.sqrt(2 * kl) * z[0] / 5, atol=1e-5)
    np.testing.assert_allclose(C, np.eye(2), atol=1e-5)
    assert gaussian_kl(m, C) <= kl


def test_the_ball_of_a_penalized_fit_returns_that_fit():
    """By Lagrange, the estimator's DLM with a fixed kernel is ERM over the ball that it reaches."""
    X, y = sample(dlm.SparseGPClassifier)
    prior = {"inducing_inputs": X[:4], "lengthscale": 1.0, "kernel_variance": 1.0}
    held = {"prior_mean": 0, "learn_kernel": False, "learn_mean": False, "learn_inducing": False}
    model = dlm.SparseGPClassifier(
        loss=dlm.losses.Log(0.1), schedule=None, tol=1e-12, **prior, **held
    )
    model.fit(X, y)
    rows = erm.sparse_gp_rows(X, 2 * y - 1, **prior)
    fit = erm.kl_ball(erm.sparse_gp_loss("probit", alpha=0.1), rows, n_latent=4, kl=model.kl_)
    assert fit.converged
    assert fit.value == pytest.approx(model.objective_ - model.kl_ / len(y), abs=1e-8)
    np.testing.assert_allclose(fit.theta[:4], model.q_mean_, atol=1e-3)


@pytest.mark.parametrize("likelihood", ["gaussian", "probit", "exp"])
def test_each_solver_reaches_the_least_risk_of_a_sparse_gp(likelihood):
    problem, rng = GridProblem(likelihood), np.random.default_rng(0)
    box, sample = {"dimension": 9, "radius": 3}, problem.sample(10**6, rng)
    task, seeded = (problem.loss, problem.whitened_rows), {"weights": sample, "random_state": 0}
    best = erm.plain(*task, weights=problem.probabilities, starts=3, random_state=1, **box).value
    fits = [
        erm.plain(*task, **box, **seeded),
        erm.randomized(*task, lipschitz=10, lam=100, draws=8, **box, **seeded),
        erm.kl_ball(*task, n_latent=3, kl=30, **seeded),
    ]
    for fit in fits:
        assert problem.risk(fit.theta, whitened=True) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: erm.plain(linear, [[np.nan]], dimension=1, radius=1), "not finite"),
        (lambda: erm.plain(lambda t, z: t * z, [[1.0]], dimension=1, radius=1), "one number"),
        (lambda: erm.plain(linear, [], dimension=1, radius=1), "non-empty"),
        (lambda: erm.plain(squared, ([[1], [2]], [1]), dimension=1, radius=1), "one length"),
        (lambda: erm.plain(linear, [[1.0]], dimension=1, radius=1, weights=[-1]), "weights"),
        (
            lambda: erm.randomized(linear, [[1]], dimension=1, radius=1, lipschitz=1, lam=0.1),
            "wider",
        ),
        (
            lambda: erm.randomized(
                linear, [[1]], dimension=1, radius=1, lipschitz=1, lam=1, draws=6
            ),
            "power",
        ),
        (lambda: erm.kl_ball(linear, [[1]], n_latent=41, kl=1), "limit is 40"),
        (lambda: erm.gaussian_parameters(np.zeros(4)), "2, 5, 9"),
        (lambda: erm.sparse_gp_rows([[0, 1]], [1], inducing_inputs=[[0]]), "columns"),
        (
            lambda: erm.risk(
                erm.sparse_gp_loss("probit", alpha=0.1),
                [1, 1],
                erm.sparse_gp_rows([[0]], [0], inducing_inputs=[[0]]),
            ),
            "labels -1 and",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kind", ["number", "array", "inner jit"])
def test_a_loss_follows_the_variables_that_it_reads(kind):
    rows, penalty = np.array([1.0, 3.0]), np.zeros(1)

    def loss(theta, row):
        if kind == "inner jit":
            return (theta[0] - row) ** 2 + jax.jit(lambda t: penalty @ t**2)(theta)
        weight = float(penalty[0]) if kind == "number" else penalty
        return (theta[0] - row) ** 2 + (weight * theta**2).sum()

    for value in (0, 1, 9):
        penalty[0] = value
        assert erm.plain(loss, rows, dimension=1, radius=5).theta == pytest.approx(2 / (1 + value))
        assert erm.risk(loss, [1.0], rows) == pytest.approx(2 + value)
