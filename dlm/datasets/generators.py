"""Synthetic problems. Rows are independent draws, so a large sample measures a true risk."""

from typing import Any

import numpy as np

from dlm._core import arguments

_INPUTS = 20
_SHIFT = 2 / np.sqrt(_INPUTS)


def _noise_and_labels(n: int, random_state: Any) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(arguments.seed(random_state))
    return rng.standard_normal((arguments.integer("n", n), _INPUTS)), rng.integers(2, size=n)


def make_twonorm(n: int, *, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
    r"""Classes 0 and 1 are :math:`N(\mp a, I)` in 20 dimensions, with :math:`a_j = 2/\sqrt{20}`.

    The best possible error rate is :math:`\Phi(-2)`, about 2.3%.
    """
    noise, y = _noise_and_labels(n, random_state)
    return noise + _SHIFT * (2 * y[:, None] - 1), y


def make_ringnorm(n: int, *, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
    r"""Class 0 is :math:`N(0, 4I)` and class 1 is :math:`N(a, I)`, with twonorm's :math:`a`."""
    noise, y = _noise_and_labels(n, random_state)
    return np.where(y[:, None] == 1, noise + _SHIFT, 2 * noise), y


def make_robot_arm(n: int, *, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
    r"""One coordinate of the hand of a two-jointed arm, from its two angles.

    :math:`y = 2 \cos x_1 + 1.3 \cos(x_1 + x_2)` plus normal noise of standard deviation 0.05.
    The angles are uniform, with :math:`|x_1|` in [0.453, 1.932] and :math:`x_2` in [0.534, 3.142].
    """
    n = arguments.integer("n", n)
    rng = np.random.default_rng(arguments.seed(random_state))
    shoulder = rng.choice([-1, 1], n) * rng.uniform(0.453, 1.932, n)
    elbow = rng.uniform(0.534, 3.142, n)
    reach = 2 * np.cos(shoulder) + 1.3 * np.cos(shoulder + elbow)
    return np.column_stack([shoulder, elbow]), reach + 0.05 * rng.standard_normal(n)
