"""Pooling rows with equal inputs must leave the objective and its gradient as they were."""

import numpy as np
import pytest

from dlm import losses
from dlm.gp import bernoulli, likelihoods, objectives, poisson, sparse
from dlm.gp.gradient import Problem, loss_and_gradient
from dlm.gp.repeats import pooled

LIKELIHOODS = {"gaussian": likelihoods.Gaussian(), **bernoulli.LINKS, **poisson.LINKS}


def repeated(likelihood, seed=0):
    """Twelve inputs, which occur from 1 to 33 times, in a random order."""
    rng = np.random.default_rng(seed)
    X = rng.permutation(
        np.repeat(rng.normal(size=(12, 2)), [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33], axis=0)
    )
    C = np.triu(rng.normal(0, 0.2, (4, 4))) + 0.6 * np.eye(4)
    p = sparse.Parameters(rng.normal(size=4), C, rng.normal(size=(4, 2)), np.ones(2), 0.8, 0.3, 0.4)
    values = [-1.0, 1.0] if likelihood in bernoulli.LINKS else [0.0, 1, 2, 5]
    return p, X, rng.choice(values, len(X))


def assert_same_objective(problem, p, X, y):
    small, inputs, targets = pooled(problem, X, y)
    assert len(inputs) < len(X) / 2
    value, gradient = loss_and_gradient(problem, p, X, y)
    found, of_pools = loss_and_gradient(small, p, inputs, targets)
    assert found == pytest.approx(value, abs=1e-10)
    for name, ours, theirs in zip(p._fields, of_pools, gradient, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9, rtol=0, err_msg=name)


@pytest.mark.parametrize("objective", ["dlm", "elbo"])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_pools_have_the_objective_and_gradient_of_their_rows(likelihood, objective):
    chosen = LIKELIHOODS[likelihood]
    direct = objectives.direct_loss(chosen, losses.Log(alpha=0.01 * (likelihood != "gaussian")))
    loss = direct if objective == "dlm" else objectives.gibbs_loss(chosen)
    assert_same_objective(Problem("matern32", loss, 0.05), *repeated(likelihood))


def test_pools_serve_an_objective_that_is_not_a_sum():
    def combine(loss, kl):
        return loss * kl, kl, loss

    loss = objectives.gibbs_loss(likelihoods.Gaussian())
    assert_same_objective(Problem("rbf", loss, 0.05, combine=combine), *repeated("gaussian"))


@pytest.mark.parametrize("seed", range(5))
def test_every_row_keeps_its_own_input_even_if_they_differ_in_the_last_bit(seed):
    _, X, _ = repeated("gaussian", seed)
    X[::9, 1] = np.nextafter(X[::9, 1], np.inf)
    _, inputs, targets = pooled(Problem("rbf", None, 0.05), X, np.arange(len(X), dtype=float))
    pool, column = np.nonzero(~np.isnan(targets))
    rows = targets[pool, column].astype(int)
    assert sorted(rows) == list(range(len(X)))
    np.testing.assert_array_equal(inputs[pool], X[rows])


def test_rows_that_seldom_repeat_are_left_as_they_are():
    X = np.random.default_rng(0).normal(size=(50, 3))
    X[:5] = X[5]
    given = Problem("rbf", None, 0.05), X, np.zeros(50)
    assert all(after is before for after, before in zip(pooled(*given), given, strict=True))
