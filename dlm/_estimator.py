"""What the estimators of the package share: tags, all-or-nothing fits, and their threads."""

import copy
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import joblib
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from threadpoolctl import ThreadpoolController

from dlm import _arguments, _arrays

E = TypeVar("E")


class Classifier(ClassifierMixin):
    """scikit-learn's mixin, with a score that heeds masks."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that are classified correctly."""
        return super().score(X, *_arrays.unmasked((y, sample_weight)))


class Regressor(RegressorMixin):
    """Likewise."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share R² of the variance of y that the predictions explain."""
        return super().score(X, *_arrays.unmasked((y, sample_weight)))


class TwoClassMixin(Classifier):
    """A classifier that tells scikit-learn that it takes two classes only."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _inside(model: Any) -> Any:
    """The estimator that a pipeline or a parameter search ends in, or None for any other."""
    if isinstance(model, Pipeline):
        return model[-1]
    if hasattr(model, "refit") and hasattr(model, "estimator"):
        return getattr(model, "best_estimator_", model.estimator)
    return None


def last_step(model: Any) -> Any:
    """The estimator at the end of any nesting of pipelines and searches."""
    return model if (inner := _inside(model)) is None else last_step(inner)


def earlier_steps(model: Any) -> list[Any]:
    """The transformers that the rows pass on their way to the last step, in order."""
    found = []
    for _, step in model.steps[:-1] if isinstance(model, Pipeline) else []:
        found += [*earlier_steps(step), last_step(step)] if isinstance(step, Pipeline) else [step]
    if (inner := _inside(model)) is not None:
        found += earlier_steps(inner)
    return [step for step in found if step not in (None, "passthrough")]


def through_steps(model: Any, X: Any) -> Any:
    """X as the last step of a fitted model receives it."""
    for step in earlier_steps(model):
        X = step.transform(X)
    return X


@contextmanager
def draft_of(estimator: E) -> Iterator[E]:
    """An unfitted copy to fit. The estimator takes its state only if the block succeeds."""
    draft = copy.copy(estimator)
    stale = [name for name in vars(draft) if name.endswith("_") and not name.startswith("_")]
    for name in stale:
        delattr(draft, name)
    yield draft
    for name in stale:
        delattr(estimator, name)
    vars(estimator).update(vars(draft))


@cache
def _thread_pools(user_api: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=user_api)


class _SharedLimit:
    """BLAS has one setting for the whole process: the first fit in sets it, the last restores."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.limit = _thread_pools("blas").limit(limits=1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.restore_original_limits()


_BLAS = _SharedLimit()


@contextmanager
def one_thread() -> Iterator[None]:
    """Run BLAS and OpenMP on one thread for a while.

    On cache-sized blocks more threads only wait for each other, and one thread makes a seeded
    result independent of the number of cores.
    """
    with _BLAS, _thread_pools("openmp").limit(limits=1):
        yield


@contextmanager
def thread_map(n_jobs: Any) -> Iterator[Callable[..., Iterator]]:
    """A `map` on so many threads. As in scikit-learn, None is one and -1 is one for each core."""
    count = _arguments.jobs(n_jobs) or 1
    count = count if count > 0 else joblib.cpu_count() + 1 + count
    if count <= 1:
        yield map
        return
    pool = ThreadPoolExecutor(count)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C waits for no queued block
