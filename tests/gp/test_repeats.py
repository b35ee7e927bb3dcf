"""Pooling rows with equal inputs must leave the objective and its gradient as they were."""

import numpy as np
import pytest
from gp_states import LIKELIHOODS, objective_of, setting

from dlm._core.rows import Rows
from dlm.gp.sparse.objective import loss_and_gradient

COPIES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33]


def repeated(name, seed=0, times=1):
    """Inputs that occur from 1 to 33 times, in a random order, with weights and offsets."""
    (state, rows), rng = setting(name, times * sum(COPIES)), np.random.default_rng(seed)
    X = rng.permutation(np.repeat(rows.X[: 12 * times], times * COPIES, axis=0))
    return state, Rows(X, rows.y, rng.uniform(0, 2, len(X)), rng.normal(0, 0.2, len(X)))


def assert_same_objective(objective, state, rows):
    assert len(rows.pooled().X) < len(rows.X) / 2
    value, gradient = loss_and_gradient(objective, state, rows)
    found, of_pools = loss_and_gradient(objective, state, rows.pooled())
    assert found == pytest.approx(value, abs=1e-10)
    for name, ours, theirs in zip(state._fields, of_pools, gradient, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9, rtol=0, err_msg=name)


@pytest.mark.parametrize("objective", ["dlm", "elbo"])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_pools_have_the_objective_and_gradient_of_their_rows(name, objective):
    assert_same_objective(objective_of("matern32", objective), *repeated(name))


def test_many_blocks_of_pools_serve_an_objective_that_is_not_a_sum():
    objective = objective_of()._replace(combine=lambda loss, kl: (loss * kl, kl, loss))
    assert_same_objective(objective, *repeated("gaussian", times=120))


@pytest.mark.parametrize("seed", range(5))
def test_every_row_keeps_its_own_input_even_if_they_differ_in_the_last_bit(seed):
    X = repeated("gaussian", seed)[1].X
    X[::9, 1] = np.nextafter(X[::9, 1], np.inf)
    pooled = Rows.of(X, np.arange(len(X))).pooled()
    assert sorted(pooled.y) == list(range(len(X)))
    for some in (pooled, pooled.thinned(7), pooled.take(slice(3, 9))):
        np.testing.assert_array_equal(some.X[some.pool], X[some.y])


def test_rows_that_seldom_repeat_are_left_as_they_are():
    X = np.random.default_rng(0).normal(size=(50, 3))
    X[:5] = X[5]
    rows = Rows.of(X, np.zeros(50))
    assert rows.pooled() is rows
