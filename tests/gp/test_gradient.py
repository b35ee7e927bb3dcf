"""The hand gradient against autodiff of the reference, and the reference against dense algebra."""

import jax
import numpy as np
import pytest
from gp_states import LIKELIHOODS, PLAIN, objective_of, parameters, plain_objective, setting
from scipy import stats

from dlm import kernels
from dlm.gp import reference
from dlm.gp.prior import Free
from dlm.gp.sparse.coordinates import Coordinates
from dlm.gp.sparse.curvature import curvature_root
from dlm.gp.sparse.objective import keeping, loss_and_gradient
from dlm.gp.sparse.plan import ADAM, BOLD, GENTLE
from dlm.gp.state import BLOCK, JITTER, blocks, gaussian_kl, marginals


@pytest.mark.parametrize("objective", ["dlm", "elbo"])
@pytest.mark.parametrize("likelihood", PLAIN)
@pytest.mark.parametrize("kernel", kernels.PROFILES)
def test_fast_gradient_equals_autodiff(x64, kernel, likelihood, objective):
    state, rows = setting(likelihood)
    options = {"likelihood": likelihood, "kernel": kernel, "objective": objective, "beta": 0.6}
    differentiate = jax.value_and_grad(reference.objective)
    value, gradient = differentiate(parameters(state), rows.X, rows.y, **options)
    found, by_hand = loss_and_gradient(objective_of(kernel, objective), state, rows)
    assert found == pytest.approx(float(value), abs=1e-8)
    by_hand = parameters(by_hand)._replace(noise=by_hand.likelihood.sum())
    for name, ours, theirs in zip(gradient._fields, by_hand, gradient, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7, rtol=0, err_msg=name)


@pytest.mark.parametrize("objective", ["dlm", "elbo"])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_with_weights_offsets_and_every_likelihood(x64, name, objective):
    """The softmax averages over few points, so it agrees only roughly; see the next test."""
    (state, rows), rng = setting(name), np.random.default_rng(1)
    rows = rows._replace(weight=rng.uniform(0, 3, 12), offset=rng.normal(0, 0.3, 12))
    as_numbers = state._replace(likelihood=state.likelihood.learned_values)
    differentiate = jax.value_and_grad(plain_objective)
    value, gradient = differentiate(as_numbers, rows, name, "matern52", objective, 0.6)
    task = objective_of("matern52", objective, 0.6 / rows.total)
    found, by_hand = loss_and_gradient(task._replace(mean_weight=rows.total / 12), state, rows)
    tolerance = 3e-3 if name == "softmax" else 1e-6
    assert found == pytest.approx(float(value), abs=tolerance)
    for field, ours, theirs in zip(state._fields, by_hand, gradient, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0, err_msg=field)


@pytest.mark.parametrize("steps", [ADAM._replace(tether=np.array([0.5, 2])), BOLD, GENTLE])
@pytest.mark.parametrize("objective", ["dlm", "elbo"])
@pytest.mark.parametrize("name", ["gaussian", "student_t", "heteroscedastic", "softmax"])
def test_coordinates_chain_rule_and_adjoint_metric(name, objective, steps):
    state, rows = setting(name)
    space, task = Coordinates(state), objective_of(objective=objective)
    x = space.encode(state)
    metric = space.metric(task, Free(True, True, True, True, ard=False), steps, state, rows)
    u, g = np.random.default_rng(1).normal(size=(2, len(x)))
    assert metric.push(u) @ g == pytest.approx(u @ metric.pull(g))
    step = 1e-6 * metric.push(u)
    above, below = (loss_and_gradient(task, space.decode(x + s), rows)[0] for s in (step, -step))
    gradient = space.chain(state, loss_and_gradient(task, state, rows)[1])
    assert gradient @ step == pytest.approx((above - below) / 2, rel=1e-5)


@pytest.mark.parametrize("kernel", ["matern32", "matern52"])
def test_inducing_inputs_on_data_rows_match_finite_differences(kernel):
    (state, rows), task = setting("gaussian"), objective_of(kernel)

    def value(shift):
        return loss_and_gradient(task, state._replace(inducing=state.inducing + shift), rows)[0]

    differences = [(value(h) - value(-h)) / 2e-6 for h in 1e-6 * np.eye(8).reshape(8, 4, 2)]
    by_hand = loss_and_gradient(task, state, rows)[1].inducing
    np.testing.assert_allclose(by_hand.ravel(), differences, atol=1e-6)


@pytest.mark.parametrize(("n", "size"), [(12, 4), (3000, 750)])
def test_the_mean_over_batches_is_the_full_objective(n, size):
    state, rows = setting("gaussian", n)
    rows = rows._replace(weight=np.linspace(0, 4, n))
    space, task = Coordinates(state), objective_of()._replace(mean_weight=2)
    value, gradient = loss_and_gradient(task, state, rows)
    parts = [loss_and_gradient(task, state, rows.take(part)) for part in blocks(n, size)]
    assert np.mean([v for v, _ in parts]) == pytest.approx(value)
    averaged = np.mean([space.chain(state, g) for _, g in parts], axis=0)
    np.testing.assert_allclose(averaged, space.chain(state, gradient), atol=1e-12)


@pytest.mark.parametrize("kernel", kernels.PROFILES)
@pytest.mark.parametrize("room", [0, 2, 3])
def test_kept_correlations_change_no_bit_and_stay_within_their_room(monkeypatch, kernel, room):
    monkeypatch.setattr("dlm.gp.sparse.objective._MOST_KEPT", room * 4 * BLOCK)
    (state, rows), moving = setting("gaussian", 2500), objective_of(kernel)
    assert keeping(moving, state, rows.X).kept == ()
    held = moving._replace(kernel_moves=False)
    kept = keeping(held, state, rows.X)
    assert len(kept.kept) == room
    moved = state._replace(q_mean=-state.q_mean, q_factor=2 * state.q_factor, variance=np.ones(1))
    for later in (state, moved):
        found, expected = (loss_and_gradient(task, later, rows) for task in (kept, held))
        np.testing.assert_equal(found, expected)


def test_marginals_equal_the_unwhitened_formula(x64):
    state, rows = setting("gaussian")
    p, X = parameters(state), rows.X
    K = kernels.gram("matern32", p.inducing, p.inducing, p.lengthscale, p.variance)
    K += JITTER * p.variance * np.eye(4)
    cross = kernels.gram("matern32", p.inducing, X, p.lengthscale, p.variance)
    G, a = np.linalg.cholesky(K), np.linalg.inv(K) @ cross
    S = G @ p.q_factor.T @ p.q_factor @ G.T
    expected = p.mean + a.T @ G @ p.q_mean, p.variance + np.diag(a.T @ (S - K) @ a)
    np.testing.assert_allclose(np.vstack(marginals("matern32", state, X)), expected)
    np.testing.assert_allclose(reference.marginals(p, X, kernel="matern32"), expected)


def test_kl_counts_the_off_diagonal_of_the_factor():
    assert gaussian_kl(np.zeros(2), np.array([[1, 0.5], [0, 1]])) == pytest.approx(0.125)
    p = parameters(setting("gaussian")[0])
    q = stats.multivariate_normal(p.q_mean, p.q_factor.T @ p.q_factor)
    cross_entropy = (4 * np.log(2 * np.pi) + p.q_mean @ p.q_mean + np.trace(q.cov)) / 2
    assert gaussian_kl(p.q_mean, p.q_factor) == pytest.approx(cross_entropy - q.entropy())


@pytest.mark.parametrize("objective", ["dlm", "elbo"])
def test_the_curvature_is_the_hessian_in_the_posterior_mean(x64, objective):
    """A Gaussian loss is quadratic in the mean, so the central difference is exact."""
    state, rows = setting("gaussian", 1500)
    options = {"likelihood": "gaussian", "kernel": "rbf", "objective": objective, "beta": 75}
    p = parameters(state)
    hessian = jax.hessian(lambda m: reference.objective(p._replace(q_mean=m), *rows[:2], **options))
    (root,), _ = curvature_root(objective_of(objective=objective), state, rows)
    np.testing.assert_allclose(root.T @ root @ hessian(p.q_mean), np.eye(4), atol=1e-8)
    assert not np.tril(root, -1).any()
