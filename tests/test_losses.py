from functools import partial

import numpy as np
import pandas as pd
import pytest
from samples import peak_memory
from sklearn import metrics

from dlm import bounds, losses


def test_losses_equal_scikit_learn():
    rng = np.random.default_rng(0)
    y, guess = rng.normal(size=(2, 50))
    labels, p = rng.integers(3, size=50), rng.dirichlet(np.ones(3), 50)
    pairs = [
        (losses.Squared()(y, guess), metrics.mean_squared_error(y, guess)),
        (losses.Absolute()(y, guess), metrics.mean_absolute_error(y, guess)),
        (losses.Pinball(0.9)(y, guess), metrics.mean_pinball_loss(y, guess, alpha=0.9)),
        (losses.Brier()(labels, p), metrics.brier_score_loss(labels, p, scale_by_half=True)),
        (losses.Log(alpha=0)(np.log(p[np.arange(50), labels])), metrics.log_loss(labels, p)),
        (losses.ZeroOne()(labels, p.argmax(1)), metrics.zero_one_loss(labels, p.argmax(1))),
    ]
    for rows, mean in pairs:
        assert rows.mean() == pytest.approx(mean)


def test_caps_tolerances_and_smoothing():
    assert losses.Squared(cap=4)([0, 0, 0], [1, 3, 1e200]).tolist() == [1, 4, 4]
    assert losses.Pinball(0.25, cap=1)([0, 0], [1, 2]).tolist() == [0.75, 1]
    assert losses.Miss(1)([0, 0, 0], [1, -1.5, np.nan]).tolist() == [0, 1, 1]
    assert losses.Absolute()(np.uint8([1]), np.uint8([3])).tolist() == [2]
    smoothed = losses.Log(alpha=0.1, scale=2)([-np.inf, np.log(0.25)])
    np.testing.assert_allclose(smoothed, -np.log([0.1, 0.55]))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (losses.Log, {"alpha": 1}),
        (losses.Log, {"scale": 0}),
        (losses.Miss, {"tolerance": -1}),
        (losses.Squared, {"cap": np.inf}),
        (losses.Absolute, {"cap": 0}),
        (losses.Pinball, {"quantile": 90}),
    ],
)
def test_a_bad_setting_is_named(kind, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        kind(**settings)


POINTWISE = [
    losses.ZeroOne(),
    losses.Miss(1),
    losses.Squared(9),
    losses.Absolute(),
    losses.Pinball(0.9),
]


@pytest.mark.parametrize("loss", [*POINTWISE, partial(bounds.hit_probability, tolerance=1)])
def test_a_column_meets_its_own_row_only(loss):
    y, guess = np.array([1.0, 2, 5]), np.array([1.0, 4, 2])
    expected = np.array([loss(a, b) for a, b in zip(y, guess, strict=True)])
    for pair in [(y[:, None], guess), (y, guess[:, None]), (pd.DataFrame(y), pd.Series(guess))]:
        np.testing.assert_array_equal(loss(*pair), expected, strict=True)
    np.testing.assert_array_equal(loss(y, [guess, guess]), [expected, expected])
    for wrong in [(y, guess[:2]), (y[:, None], guess[:2]), (y[:, None], guess[None])]:
        with pytest.raises(ValueError, match="do not pair up"):
            loss(*wrong)


def test_brier_takes_positions_in_any_form():
    y, p = np.array([0, 1, 1]), np.array([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
    for column in (y, y[:, None], y > 0, 1.0 * y, pd.Series(y)):
        np.testing.assert_allclose(losses.Brier()(column, p), [0.01, 0.04, 0.25], strict=True)
    np.testing.assert_allclose(losses.Brier()(y, p[0]), [0.01, 0.81, 0.81])  # one guess for all


@pytest.mark.parametrize(
    ("column", "p", "message"),
    [
        ([0, 1, 1], [0.1, 0.8, 0.5], "column_stack"),
        ([0, 1, 1], [0.1, 0.4, 0.5], "column_stack"),
        ([0, 1, 1], [[0.1], [0.8], [0.5]], "column_stack"),
        ([-1, 1], np.eye(2), "position of each true class"),
        ([1, 2], np.eye(2), "position of each true class"),
        (["no", "yes"], np.eye(2), "searchsorted"),
        ([0, 1, 1], np.eye(2), "do not pair up"),
    ],
)
def test_brier_refuses_what_it_would_misread(column, p, message):
    with pytest.raises(ValueError, match=message):
        losses.Brier()(column, p)


def test_brier_needs_no_more_memory_than_its_input():
    p = np.full((10, 5000), 1 / 5000)
    assert peak_memory(lambda: losses.Brier()(np.arange(10), p)) < 5 * p.nbytes
