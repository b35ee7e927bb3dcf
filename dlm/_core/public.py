"""Public names for classes, so that pickles survive a change of the inner layout."""

import copyreg
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=type)


def _restore(module: str, name: str, *arguments: Any) -> Any:
    """A blank instance of a public class. Stored files call this as ``dlm._restore``."""
    cls = getattr(importlib.import_module(module), name)
    return cls.__new__(cls, *arguments)


_restore.__module__ = "dlm"


def public(module: str) -> Callable[[T], T]:
    """Make the instances of a class pickle as ``module.ClassName``, whichever file defines it.

    The class keeps its own ``__module__``, by which ``inspect`` and IPython find its source.
    """

    def register(cls: T) -> T:
        def reduce(instance: Any) -> tuple[Any, ...]:
            _, (_, *arguments), *rest = instance.__reduce_ex__(2)
            return _restore, (module, cls.__name__, *arguments), *rest

        copyreg.pickle(cls, reduce)
        return cls

    return register
