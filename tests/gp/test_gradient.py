"""The hand gradient against autodiff of the reference, and the reference against dense algebra."""

import jax
import numpy as np
import pytest
from scipy import stats

from dlm import kernels, losses
from dlm.gp import bernoulli, likelihoods, objectives, poisson, reference, sparse
from dlm.gp.coordinates import ADAM, BOLD, GENTLE, Coordinates, Free
from dlm.gp.curvature import curvature_root
from dlm.gp.gradient import Problem, keeping, loss_and_gradient, mean_loss

LIKELIHOODS = {"gaussian": likelihoods.Gaussian(), **bernoulli.LINKS, **poisson.LINKS}


def setting(likelihood, n=12, M=4):
    """The first two inducing inputs equal data rows, where a Matérn's r has no derivative."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    U = np.vstack([X[:2], rng.normal(size=(M - 2, 2))])
    C = np.triu(rng.normal(0, 0.2, (M, M))) + 0.6 * np.eye(M)
    p = sparse.Parameters(rng.normal(size=M), C, U, np.array([0.9, 1.7]), 0.8, 0.3, 0.4)
    if likelihood == "gaussian":
        return p, X, rng.normal(size=n)
    return p, X, rng.choice([-1.0, 1.0] if likelihood in bernoulli.LINKS else [0.0, 1, 5], n)


def problem(likelihood, kernel="rbf", objective="dlm", kl_weight=0.05):
    chosen = LIKELIHOODS[likelihood]
    direct = objectives.direct_loss(chosen, losses.Log(alpha=0))
    return Problem(
        kernel, direct if objective == "dlm" else objectives.gibbs_loss(chosen), kl_weight
    )


@pytest.mark.parametrize("objective", ["dlm", "elbo"])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("kernel", kernels.PROFILES)
def test_fast_gradient_equals_autodiff(x64, kernel, likelihood, objective):
    p, X, y = setting(likelihood)
    options = {"likelihood": likelihood, "kernel": kernel, "objective": objective, "beta": 0.6}
    value, gradient = jax.value_and_grad(reference.objective)(p, X, y, **options)
    found, by_hand = loss_and_gradient(problem(likelihood, kernel, objective), p, X, y)
    assert found == pytest.approx(float(value), abs=1e-8)
    for name, ours, theirs in zip(p._fields, by_hand, gradient, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7, rtol=0, err_msg=name)


@pytest.mark.parametrize("kernel", ["matern32", "matern52"])
def test_inducing_inputs_on_data_rows_match_finite_differences(kernel):
    (p, X, y), task = setting("gaussian"), problem("gaussian", kernel)

    def value(shift):
        return loss_and_gradient(task, p._replace(inducing=p.inducing + shift), X, y)[0]

    differences = [(value(h) - value(-h)) / 2e-6 for h in 1e-6 * np.eye(8).reshape(8, 4, 2)]
    by_hand = loss_and_gradient(task, p, X, y)[1].inducing
    np.testing.assert_allclose(by_hand.ravel(), differences, atol=1e-6)


@pytest.mark.parametrize(("n", "size"), [(12, 4), (3000, 750)])
def test_the_mean_over_batches_is_the_full_objective(n, size):
    p, X, y = setting("gaussian", n)
    space, task = Coordinates(4, 2), problem("gaussian")
    value, gradient = loss_and_gradient(task, p, X, y)
    parts = [loss_and_gradient(task, p, X[rows], y[rows]) for rows in sparse.blocks(n, size)]
    assert np.mean([v for v, _ in parts]) == pytest.approx(value)
    averaged = np.mean([space.chain(p, g) for _, g in parts], axis=0)
    np.testing.assert_allclose(averaged, space.chain(p, gradient), atol=1e-12)


@pytest.mark.parametrize("kernel", kernels.PROFILES)
@pytest.mark.parametrize("room", [0, 2, 3])
def test_kept_correlations_change_no_bit_and_stay_within_their_room(monkeypatch, kernel, room):
    monkeypatch.setattr("dlm.gp.gradient._MOST_KEPT", room * 4 * sparse.BLOCK)
    (p, X, y), moving = setting("gaussian", 2500), problem("gaussian", kernel)
    assert keeping(moving, p, X).kept == ()
    held = moving._replace(kernel_moves=False)
    kept = keeping(held, p, X)
    assert len(kept.kept) == room
    for later in (p, p._replace(q_mean=-p.q_mean, q_factor=2 * p.q_factor, variance=3.0)):
        found, expected = (loss_and_gradient(task, later, X, y) for task in (kept, held))
        np.testing.assert_equal(found, expected)


def test_marginals_equal_the_unwhitened_formula(x64):
    p, X, _ = setting("gaussian")
    K = kernels.gram("matern32", p.inducing, p.inducing, p.lengthscale, p.variance)
    K += sparse.JITTER * p.variance * np.eye(4)
    cross = kernels.gram("matern32", p.inducing, X, p.lengthscale, p.variance)
    G, a = np.linalg.cholesky(K), np.linalg.inv(K) @ cross
    S = G @ p.q_factor.T @ p.q_factor @ G.T
    expected = p.mean + a.T @ G @ p.q_mean, p.variance + np.diag(a.T @ (S - K) @ a)
    np.testing.assert_allclose(sparse.marginals("matern32", p, X), expected)
    np.testing.assert_allclose(reference.marginals(p, X, kernel="matern32"), expected)


def test_kl_counts_the_off_diagonal_of_the_factor():
    assert sparse.gaussian_kl(np.zeros(2), np.array([[1, 0.5], [0, 1]])) == pytest.approx(0.125)
    p, _, _ = setting("gaussian")
    q = stats.multivariate_normal(p.q_mean, p.q_factor.T @ p.q_factor)
    cross_entropy = (4 * np.log(2 * np.pi) + p.q_mean @ p.q_mean + np.trace(q.cov)) / 2
    assert sparse.gaussian_kl(p.q_mean, p.q_factor) == pytest.approx(cross_entropy - q.entropy())


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_mean_loss_is_that_of_the_marginals(likelihood):
    (p, X, y), task = setting(likelihood, 2500), problem(likelihood, "matern52")
    expected = task.loss(y, *sparse.marginals("matern52", p, X), p.noise).value.mean()
    assert mean_loss(task, p, X, y) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("objective", ["dlm", "elbo"])
def test_the_curvature_is_the_hessian_in_the_posterior_mean(x64, objective):
    """A Gaussian loss is quadratic in the mean, so the central difference is exact."""
    p, X, y = setting("gaussian", 1500)
    options = {"likelihood": "gaussian", "kernel": "rbf", "objective": objective, "beta": 75}
    hessian = jax.hessian(lambda m: reference.objective(p._replace(q_mean=m), X, y, **options))
    root, _ = curvature_root(problem("gaussian", objective=objective), p, X, y)
    np.testing.assert_allclose(root.T @ root @ hessian(p.q_mean), np.eye(4), atol=1e-8)
    assert not np.tril(root, -1).any()


@pytest.mark.parametrize("steps", [ADAM._replace(tether=np.array([0.5, 2])), BOLD, GENTLE])
def test_coordinates_chain_rule_and_adjoint_metric(steps):
    p, X, y = setting("gaussian")
    space, task = Coordinates(4, 2), problem("gaussian")
    x = space.encode(p)
    metric = space.metric(task, Free(True, True, True, True, ard=False), steps, p, X, y)
    u, g = np.random.default_rng(1).normal(size=(2, len(x)))
    assert metric.push(u) @ g == pytest.approx(u @ metric.pull(g))
    step = 1e-6 * metric.push(u)
    above, below = (loss_and_gradient(task, space.decode(x + s), X, y)[0] for s in (step, -step))
    gradient = space.chain(p, loss_and_gradient(task, p, X, y)[1])
    assert gradient @ step == pytest.approx((above - below) / 2, rel=1e-5)
