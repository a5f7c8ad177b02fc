"""Errors for missing values, infinities and negative weights, which name the value and its place.

A kernel only reports that a fit met a value that is not finite, by the status NONFINITE. Under
``missing="raise"``, this module then searches the data block by block for the first such value. So
clean data never pays for a separate check.

A block has shape (problems, rows, columns), where the problems are those of a stack.
"""

from collections.abc import Iterator

import numpy as np

from .._core.data import Array, Data, Dense, Sparse
from .._core.status import Status
from .._core.typing import AnyArray, Flags, Floats
from .._estimates import Estimates
from .._parallel import slices
from .labels import Labels

_BLOCK_VALUES = 2**17  # are searched at a time, so that the search needs little memory
_NONFINITE = bytes([Status.NONFINITE])


def refuse_missing(data: Data, labels: Labels, estimates: Estimates | None = None) -> None:
    """Raise ``ValueError`` for the first NaN, null or infinity in a row that has weight.

    If ``estimates`` are given, the search starts at the first problem whose status is NONFINITE,
    and is skipped if there is none.
    """
    first_problem = 0
    if estimates is not None:
        status = estimates.status
        # Searching bytes is the quickest way for a few fits, but it copies a long array.
        is_clear = len(status) > _BLOCK_VALUES and status.max() < Status.NONFINITE
        entry = -1 if is_clear else status.tobytes().find(_NONFINITE)
        if entry < 0:
            return
        first_problem = entry // data.n_targets % data.n_problems
    if isinstance(data.X, Sparse):
        _refuse_in_sparse(data, data.X, labels)
    dense = [("y", data.y)] if isinstance(data.X, Sparse) else [("X", data.X), ("y", data.y)]
    width = sum(operand.n_columns for _, operand in dense)
    for problems, rows in _blocks(data, width, first_problem):
        weights = None if data.weights is None else data.weights.read(problems, rows)
        for what, operand in [*dense, *([("weights", data.weights)] if data.weights else [])]:
            block = operand.read(problems, rows)
            bad = ~np.isfinite(block)
            if weights is not None and what != "weights":
                present = weights != 0
                bad &= present if what == "y" else present.any(axis=-1, keepdims=True)
            if bad.any():
                value, place = _first(bad, block, what, problems, rows, data, labels)
                if what == "X":
                    what = labels.argument_of(int(bad.argmax()) % operand.n_columns)
                raise _not_finite(what, value, place)


def refuse_negative_weights(data: Data, labels: Labels) -> None:
    """Raise ``ValueError`` for the first negative weight. A quick scan comes before the search."""
    weights = data.weights
    if weights is None or not any(map(_has_negative, _buffers(weights))):
        return
    # A negative number may still lie under a mask.
    for problems, rows in _blocks(data, weights.n_columns):
        block = weights.read(problems, rows)
        if (bad := block < 0).any():
            value, place = _first(bad, block, "weights", problems, rows, data, labels)
            raise ValueError(
                f"weights must not be negative, got {value:g} at {place}; "
                "a weight of 0 leaves a row out"
            )


def _buffers(operand: Dense) -> list[AnyArray]:
    """Return the raw arrays behind an operand, including the values under its nulls."""
    if isinstance(operand, Array):
        values = operand.values  # a broadcast axis need be read only once
        return [values[tuple(slice(None if stride else 1) for stride in values.strides)]]
    return [chunk.values for column in operand.columns for chunk in column]


def _has_negative(values: AnyArray) -> bool:
    return bool(values.size and np.fmin.reduce(values, axis=None) < 0)


def _blocks(data: Data, width: int, first_problem: int = 0) -> Iterator[tuple[slice, slice]]:
    """Yield slices of problems and of rows that cut data of ``width`` columns into blocks."""
    rows = max(_BLOCK_VALUES // max(width, 1), 1)
    step = max(rows // max(data.n_rows, 1), 1)
    for start in range(first_problem, data.n_problems, step):
        for part in slices(data.n_rows, rows):
            yield slice(start, min(start + step, data.n_problems)), part


def _refuse_in_sparse(data: Data, X: Sparse, labels: Labels) -> None:
    """As ``refuse_missing``, for the stored values of a sparse X."""
    matrix = X.matrix
    for part in slices(matrix.nnz, _BLOCK_VALUES):
        bad = part.start + np.flatnonzero(~np.isfinite(matrix.data[part]))
        rows = np.searchsorted(matrix.indptr, bad, side="right") - 1
        if len(bad) and data.weights is not None:
            present = (data.weights.read(rows=rows)[0] != 0).any(axis=-1)
            bad, rows = bad[present], rows[present]
        if len(bad):
            place = _place("X", 0, rows[0], matrix.indices[bad[0]], data, labels)
            raise _not_finite("X", matrix.data[bad[0]], place)


def _first(
    bad: Flags, block: Floats, what: str, problems: slice, rows: slice, data: Data, labels: Labels
) -> tuple[float, str]:
    """Return the first flagged value of a block, and its place in words."""
    problem, row, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
    place = _place(what, problems.start + problem, rows.start + row, column, data, labels)
    return block[problem, row, column], place


def _place(what: str, problem: int, row: int, column: int, data: Data, labels: Labels) -> str:
    """Describe a value's place, such as "problem 3, row 7, column 'price'"."""
    parts = [f"problem {_position(problem, data.batch_shape)}"] if data.batch_shape else []
    parts.append(describe_row(row, None if data.batch_shape else labels.index))
    if what == "X":
        names = (labels.features or ()) + labels.instruments
        parts.append(f"column {names[column] if names else int(column)!r}")
    elif what == "y" or (data.weights and data.weights.n_columns > 1):
        if labels.targets:
            parts.append(f"column {labels.targets[column]!r}")
        elif data.target_shape:
            parts.append(f"target {_position(column, data.target_shape)}")
    return ", ".join(parts)


def describe_row(row: int, index: object) -> str:
    """Describe a row by its position, and by its pandas label if that is different."""
    label = row if index is None else index[row]  # type: ignore[index]
    return f"row {row}" + (f" (index {label})" if str(label) != str(row) else "")


def _position(flat: int, shape: tuple[int, ...]) -> str:
    """Write a flat position as an index into an array of this shape."""
    return str(flat if len(shape) == 1 else tuple(map(int, np.unravel_index(flat, shape))))


def _not_finite(what: str, value: float, place: str) -> ValueError:
    if np.isnan(value):
        return ValueError(
            f"{what} has a missing value (NaN, null or masked) at {place}; "
            'pass missing="drop" to leave such rows out'
        )
    return ValueError(
        f"{what} has an infinite value ({value}) at {place}; remove it, or pass "
        'missing="drop" to give its problem the status NONFINITE and fit the others'
    )
