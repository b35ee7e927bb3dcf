"""Counted rows that reach the model through one of its settings."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dlm._core import arrays, overlap
from dlm._core.pipelines import earlier_steps, last_step
from dlm.certification import parts, rows

Found = dict[str, str]  # for each setting that could hold rows, what it shares with them, if any


def in_settings(model: Any, shuffled: rows.Part, n_free: int, y: np.ndarray) -> Found:
    """Compare the settings with the rows, of which the first `n_free` are not counted.

    y holds the targets in their given order. A function may name the table only for its shape or
    its columns, so that is never refused.
    """
    found = _compare(_tables(_settings(model, n_free)), shuffled, n_free, refuse=True)
    named = _compare(_tables(parts.captured(model)), shuffled, n_free, refuse=False)
    found = {name: shared for name, shared in named.items() if shared} | found
    for name, part in (*_settings(model, n_free), *parts.captured(model)):
        is_vector = getattr(part, "shape", None) == y.shape
        if is_vector and len(y) >= 10 and np.array_equal(part, y):
            found[name] = "it equals y"
    return found


def in_later_steps(model: Any, shuffled: rows.Part, n_free: int) -> Found:
    """The same for each step of a fitted pipeline, with the rows as they reach that step."""
    steps = [*earlier_steps(model), last_step(model)]
    found: Found = {}
    tables = [_tables(_settings(step, n_free)) for step in steps]
    for k, step in enumerate(steps[:-1], 1):
        if any(table.ndim == 2 for later in tables[k:] for _, table in later):
            shuffled = shuffled._replace(X=step.transform(shuffled.fresh().X))
            found |= _compare(tables[k], shuffled, n_free, refuse=True)
    return found


def assumptions(*findings: Found) -> tuple[str, ...]:
    """Warn of each suspect setting, and say for the certificate what would void it."""
    said = []
    for name in dict.fromkeys(name for found in findings for name in found):
        shared = max(found.get(name, "") for found in findings)
        said.append(f"{name} was fixed without these rows, or else this certificate is void")
        if shared:
            said[-1] += f" ({shared})"
            message = (
                f"The certificate is void if {name} was taken from this table: {shared}. If it "
                "was fixed beforehand, as a grid of discrete inputs is, the certificate holds."
            )
            warnings.warn(message, stacklevel=3)
    return tuple(said)


def _settings(model: Any, n_free: int) -> Iterator[parts.Named]:
    """With no rows set aside, some settings belong to the posterior, which may see any row."""
    last = last_step(model)
    free = [getattr(last, name) for name in getattr(last, "_of_the_posterior", ()) if not n_free]
    exempt = {id(part): part for _, part in parts.settings(free)}
    return ((name, part) for name, part in parts.settings(model) if id(part) not in exempt)


def _numbers(value: Any) -> Any:
    """A vector or a matrix of the numbers in a value, or None if it is not one."""
    if sparse.issparse(value):
        return value.tocsr()
    if isinstance(value, pd.DataFrame):
        value = value.select_dtypes(["number", "bool"])
    if not (isinstance(value, list | tuple) or getattr(value, "ndim", 0) in (1, 2)):
        return None
    try:
        is_single = np.asarray(value).dtype == np.float32
        array = arrays.floats(value).astype(np.float32 if is_single else float, copy=False)
    except (TypeError, ValueError):
        return None
    return array if array.ndim in (1, 2) and array.size else None


def _tables(named: Iterator[parts.Named]) -> list[parts.Named]:
    """The settings that are numbers. The rows of a nested list are not listed again."""
    found = []
    inner = set()
    for name, part in named:
        if id(part) not in inner and (table := _numbers(part)) is not None:
            found.append((name, table))
            inner |= set(map(id, part)) if isinstance(part, list | tuple) else set()
    return found


def _compare(tables: list[parts.Named], part: rows.Part, n_free: int, *, refuse: bool) -> Found:
    X = _numbers(part.X) if tables else None
    X = X[:, None] if X is not None and X.ndim == 1 else X
    columns = [a for a in (X, _numbers(part.y)) if isinstance(a, np.ndarray)] if tables else []
    found: Found = {}
    for name, table in tables:
        shared = ""
        certain = False
        if X is not None and table.shape[1:] == X.shape[1:]:
            count, certain = overlap.shared_rows(table, X, n_free)
            shared = f"{count} of its rows equal counted rows" if count else ""
            found.setdefault(name, "")
        if isinstance(table, np.ndarray):
            if isinstance(X, np.ndarray) and _is_range_of(table, X):
                shared = "it holds the least and greatest values of X"
            if any(overlap.copies_numbers(table, column, n_free) for column in columns):
                shared = shared or "its numbers occur in counted rows"
                certain = True
        if certain and refuse:
            raise ValueError(
                f"{name} was taken from this table ({shared}), so the bound would count rows that "
                "the model has seen, and could be false. Leave that setting to the estimator, "
                "which then learns it on the rows set aside, or take it from other data."
            )
        if shared:
            found[name] = shared
    return found


def _is_range_of(table: np.ndarray, X: np.ndarray) -> bool:
    """Whether it is the pair of X's extremes, and not of limits that many rows reach."""
    if table.shape not in ((2,), (2, X.shape[1])) or np.isin(table, (-1, 0, 1)).all():
        return False
    axis = 0 if table.ndim == 2 else None
    ends = np.array([np.fmin.reduce(X, axis), np.fmax.reduce(X, axis)])
    reached_once = any((np.sum(end == X, axis) == 1).any() for end in ends)
    return np.array_equal(table, ends) and reached_once
