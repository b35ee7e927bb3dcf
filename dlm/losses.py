"""Losses. One family serves both training and certification.

Wherever a loss is asked for, the names ``"log"``, ``"zero_one"``, ``"brier"``, ``"squared"``
and ``"absolute"`` may stand for these objects. ``"log"`` means ``Log(alpha=0)`` in training
and ``Log(alpha=0.01)`` in a certificate, which needs a bounded loss.

A loss compares row with row, and reads a single column as a vector. A missing or masked y has the
loss NaN. So has a missing prediction, except that ``ZeroOne`` and ``Miss`` count it as wrong.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dlm import _arguments, _arrays
from dlm._public import public

__all__ = ["Absolute", "Brier", "Log", "Miss", "Pinball", "Squared", "ZeroOne"]


def _store(loss: object, name: str, value: float) -> None:
    object.__setattr__(loss, name, value)


def _check_optional(loss: object, name: str) -> None:
    if getattr(loss, name) is not None:
        _store(loss, name, _arguments.positive(name, getattr(loss, name)))


def _numbers(y: ArrayLike, prediction: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    return _arrays.paired(y=_arrays.floats(y), prediction=_arrays.floats(prediction))


def _labels(labels: ArrayLike) -> np.ndarray:
    """With NaN for what is missing, as pandas' NA cannot be compared."""
    values = np.asarray(_arrays.unmasked(labels), dtype=object)
    return np.where(pd.isna(values), np.nan, values)


def _positions(column: ArrayLike, n_classes: int) -> np.ndarray:
    labels = _labels(column)
    if wrong := set(labels[~pd.isna(labels)]) - set(range(n_classes)):
        raise ValueError(
            f"column must hold the position of each true class, from 0 to {n_classes - 1}; got "
            f"{wrong.pop()!r}. For labels, pass np.searchsorted(model.classes_, y)."
        )
    return labels.astype(float)


@public("dlm.losses")
@dataclass(frozen=True)
class Log:
    r"""The smoothed log loss :math:`-\log((1-\alpha)\,s\,p + \alpha)` of a probability or density.

    Parameters
    ----------
    alpha
        The smoothing, in [0, 1). The loss is at most :math:`\log(1/\alpha)`; zero gives the
        ordinary log loss.
    scale
        For a density only: the width :math:`s`, in the units of y, that makes it a pure
        number. Training and certification default to the standard deviation of the training
        targets.
    """

    alpha: float = 0.01
    scale: float | None = None

    def __post_init__(self) -> None:
        _store(self, "alpha", _arguments.number("alpha", self.alpha, 0, 1, "[)"))
        _check_optional(self, "scale")

    def __call__(self, log_p: ArrayLike) -> np.ndarray:
        """The loss of each outcome, from the logarithm of its probability or density."""
        kept = _arrays.floats(log_p) + np.log((1 - self.alpha) * (self.scale or 1))
        return -np.logaddexp(kept, np.log(self.alpha)) if self.alpha else -kept


@public("dlm.losses")
@dataclass(frozen=True)
class ZeroOne:
    """One for a wrong class and zero for the right one. Its mean is the error rate."""

    def __call__(self, y: ArrayLike, prediction: ArrayLike) -> np.ndarray:
        """The loss of each row."""
        y, prediction = _arrays.paired(y=_labels(y), prediction=_labels(prediction))
        return np.where(pd.isna(y), np.nan, y != prediction)[()]


@public("dlm.losses")
@dataclass(frozen=True)
class Brier:
    """Half the squared distance from the predicted probabilities to the truth, in [0, 1]."""

    def __call__(self, column: ArrayLike, probabilities: ArrayLike) -> np.ndarray:
        """The loss of each row of probabilities, given the column of its true class.

        There must be a column for every class, also if there are only two.
        """
        p = np.atleast_1d(_arrays.floats(probabilities))
        n_classes = p.shape[-1]
        one_number_a_row = p.ndim == 1 and np.size(column) == n_classes > 1
        if one_number_a_row or (np.abs(p.sum(axis=-1) - 1) > 0.05).any():
            raise ValueError(
                "probabilities must have a row for each outcome and a column for each class, and "
                f"each row must sum to 1; got the shape {p.shape}. Pass all of predict_proba(X), "
                "or for two classes np.column_stack([1 - p, p])."
            )
        column = _positions(column, n_classes)
        column, _ = _arrays.paired(column=column, probabilities=p[..., 0])
        squares = np.sum((p - (column[..., None] == np.arange(n_classes))) ** 2, axis=-1)
        return np.where(np.isnan(column), np.nan, squares / 2)[()]


@public("dlm.losses")
@dataclass(frozen=True)
class Miss:
    """One when the prediction is more than `tolerance` from y, in the units of y; else zero."""

    tolerance: float

    def __post_init__(self) -> None:
        _store(self, "tolerance", _arguments.non_negative("tolerance", self.tolerance))

    def __call__(self, y: ArrayLike, prediction: ArrayLike) -> np.ndarray:
        """The loss of each row."""
        y, prediction = _numbers(y, prediction)
        return np.where(np.isnan(y), np.nan, ~(np.abs(y - prediction) <= self.tolerance))[()]


class _Capped:
    """A function of the residual y - prediction, limited to `cap` if there is one."""

    cap: float | None

    def __post_init__(self) -> None:
        _check_optional(self, "cap")

    def _uncapped(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss and its slope in the residual."""
        raise NotImplementedError

    def _with_slope(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            value, slope = self._uncapped(residual)
        cap = self.cap or np.inf
        return np.minimum(value, cap), np.where(value < cap, slope, 0)

    def __call__(self, y: ArrayLike, prediction: ArrayLike) -> np.ndarray:
        """The loss of each row."""
        return self._with_slope(np.subtract(*_numbers(y, prediction)))[0]


@public("dlm.losses")
@dataclass(frozen=True)
class Squared(_Capped):
    """The squared error. `cap` limits the loss itself, so it is in the units of y squared."""

    cap: float | None = None

    def _uncapped(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return residual**2, 2 * residual


@public("dlm.losses")
@dataclass(frozen=True)
class Absolute(_Capped):
    """The absolute error, limited to `cap`."""

    cap: float | None = None

    def _uncapped(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.abs(residual), np.sign(residual)


@public("dlm.losses")
@dataclass(frozen=True)
class Pinball(_Capped):
    """`quantile` for each unit of shortfall, 1 - `quantile` for each of excess; limited to `cap`.

    Without a cap, the best prediction is that quantile of y.
    """

    quantile: float
    cap: float | None = None

    def __post_init__(self) -> None:
        _store(self, "quantile", _arguments.number("quantile", self.quantile, 0, 1))
        super().__post_init__()

    def _uncapped(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope = self.quantile - (residual < 0)
        return slope * residual, slope


_Loss = Log | ZeroOne | Brier | Miss | Squared | Absolute | Pinball


def _resolve(loss: Any, *, log: Log) -> _Loss:
    """The loss that a name stands for, given what "log" means to the caller."""
    named: dict[str, _Loss] = {
        "log": log,
        "zero_one": ZeroOne(),
        "brier": Brier(),
        "squared": Squared(),
        "absolute": Absolute(),
    }
    if isinstance(loss := _arguments.scalar(loss), str) and loss in named:
        return named[loss]
    if isinstance(loss, _Loss):
        return loss
    raise ValueError(
        f"loss must be one of {', '.join(map(repr, named))}, or an object from dlm.losses such "
        f"as Miss(tolerance=1.0) or Pinball(quantile=0.9); got {loss!r}."
    )


def _bounded(loss: Any) -> _Loss:
    """The loss to certify, or a refusal that names its bounded form."""
    loss = _resolve(loss, log=Log(alpha=0.01))
    if isinstance(loss, Log) and loss.alpha == 0:
        bounded = "Log(alpha=0.01)"
    elif isinstance(loss, _Capped) and loss.cap is None:
        bounded = repr(loss).replace("cap=None", "cap=...")
    else:
        return loss
    raise ValueError(
        f"{loss!r} is unbounded, so one rare row could outweigh any sample and no certificate "
        f"exists. Use the bounded form dlm.losses.{bounded}, chosen before you look at the data."
    )


def _refuse_scale(loss: _Loss) -> None:
    """For a model that gives probabilities."""
    if isinstance(loss, Log) and loss.scale is not None:
        raise ValueError("Log(scale=...) is for a density. A probability has no units: omit it.")
