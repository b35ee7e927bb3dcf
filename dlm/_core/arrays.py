"""The one way in for arrays. NumPy's own conversions drop a mask, and expose what it hides."""

import copy
from typing import Any

import numpy as np
import pandas as pd

_PLAIN = {bool, int, float, str, type(None), np.float64, np.int64}


def unmasked(value: Any) -> Any:
    """The value with NaN wherever it is masked, at any depth. With no mask, the value itself."""
    if np.ma.isMaskedArray(value):
        if not np.ma.is_masked(value):
            return np.asarray(value)
        kind = value.dtype.kind
        data = value.astype(value.dtype if kind == "f" else float if kind in "biu" else object)
        return np.asarray(np.ma.filled(data, np.nan))
    if isinstance(value, list | tuple):
        if _PLAIN.issuperset(map(type, value)):
            return value
        parts = [unmasked(part) for part in value]
        if all(new is old for new, old in zip(parts, value, strict=True)):
            return value
        parts = [part[()] if _is_scalar_array(part) else part for part in parts]
        return getattr(value, "_make", tuple if isinstance(value, tuple) else list)(parts)
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return _each_object_column(value, _unmasked_cells)
    if hasattr(value, "__array__") and not hasattr(value, "__array_namespace__"):
        array = np.asanyarray(value)  # a variable of a netCDF file is masked only once it is read
        return unmasked(array) if np.ma.isMaskedArray(array) else value
    return value


def floats(value: Any) -> np.ndarray:
    """A float64 array, with NaN for whatever is masked or missing."""
    array = np.asarray(unmasked(value))
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
    return np.asarray(array, dtype=float)


def paired(**named: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays that meet row by row. A column is read as a vector, not against every row."""
    (first_name, first), (second_name, second) = named.items()
    column_and_vector = {first.shape[1:], second.shape[1:]} == {(), (1,)}
    if column_and_vector and first.ndim and second.ndim:
        first = first.ravel()
        second = second.ravel()
    crossed = first.ndim == 2 and first.shape == second.shape[::-1] != second.shape
    sizes = zip(first.shape[::-1], second.shape[::-1], strict=False)
    if crossed or any(a != b and 1 not in (a, b) for a, b in sizes):
        raise ValueError(
            f"{first_name} has the shape {first.shape} and {second_name} has {second.shape}, so "
            "they do not pair up. Give each of them one value for every row."
        )
    return first, second


def copied(value: Any) -> Any:
    """A copy that shares nothing with the value, not even a list in a cell of a table."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return _each_object_column(value.copy(), copy.deepcopy)
    if isinstance(value, list):
        return [copy.deepcopy(row) for row in value]
    return copy.deepcopy(value)


def _is_scalar_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0


def _unmasked_cells(cells: np.ndarray) -> np.ndarray:
    given = cells.ravel().tolist()
    found = unmasked(given)
    return cells if found is given else np.fromiter(found, object).reshape(cells.shape)


def _each_object_column(table: Any, change: Any) -> Any:
    """Apply `change` to the arrays of Python objects in a table. Copy it only if they change."""
    if isinstance(table, pd.DataFrame):
        result = table
        for j in np.flatnonzero(table.dtypes == np.dtype(object)):
            column = table.iloc[:, j]
            if (new := _each_object_column(column, change)) is not column:
                result = result.copy(deep=False)
                result.isetitem(j, new)
        return result
    if table.dtype != np.dtype(object):
        return table
    cells = np.asarray(table)
    if (new := change(cells)) is cells:
        return table
    if isinstance(table, pd.Series):
        return pd.Series(new, table.index, dtype=object, name=table.name)
    return new
