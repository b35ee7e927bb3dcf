"""A user's JAX function, compiled once for as long as it computes the same thing.

JAX caches by the function alone, and would miss a change in a global variable that it reads.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True, eq=False)
class Stamped:
    """A function with a digest of what it computes. It returns float arrays."""

    function: Callable[..., Any]
    stamp: bytes

    def __eq__(self, other: Any) -> bool:
        """By identity, since a callable object may hold arrays and have no usable equality."""
        same = isinstance(other, Stamped) and self.function is other.function
        return same and self.stamp == other.stamp

    def __hash__(self) -> int:
        return hash(self.stamp)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return jnp.asarray(self.function(*arguments, **keywords), dtype=float)


def trace(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """The program that the function runs now, on arguments of these shapes."""
    with jax.enable_x64(True):
        unseen = jax.make_jaxpr(lambda *a, **k: jnp.asarray(function(*a, **k)))
        return unseen(*arguments, **keywords)


def stamped(function: Callable[..., Any], traced: Any) -> Stamped:
    digest = hashlib.sha256(str(traced).encode())
    for constant in constants(traced):
        digest.update(np.asarray(constant).tobytes())
    return Stamped(function, digest.digest())


def constants(program: Any) -> Iterator[Any]:
    """The arrays that a program holds, and those of the programs inside it."""
    yield from getattr(program, "consts", ())
    for step in getattr(program, "eqns", ()):
        for inner in jax.tree.leaves(step.params):
            yield from constants(inner)
