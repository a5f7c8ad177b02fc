"""Reading array-like arguments as NumPy arrays of real numbers.

An array that already holds numbers is viewed in its own type, with its mask if it has one. An array
of Python objects is converted. Anything else is refused, with a message that says what it holds and
what to do. Frames and series are read by ``buffers.py`` instead.

``what`` is the argument to blame in a message, such as "X".
"""

import datetime as dt
import reprlib
import sys
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._core.typing import AnyArray, Flags

REAL_KINDS = "fiub"  # NumPy's letters for floats, signed and unsigned integers, and booleans
# For messages: what an array holds, by its letter or by the class of an item, and what to do then.
_CONTENTS = {
    **dict.fromkeys("UST", "text"),
    "M": "dates",
    "m": "spans of time",
    "c": "complex numbers",
    "V": "records",
}
_OBJECTS = {
    "text": (str, bytes),
    "dates": (dt.date, np.datetime64),
    "spans of time": (dt.timedelta, np.timedelta64),
}
_REMEDIES = {
    "text": "parse it, or encode it as indicator columns",
    "categories": "encode them as indicator columns, or pass them as groups to fit_groups",
    "dates": "convert them to numbers, such as days since a start",
    "spans of time": "divide them by a unit of time",
    "complex numbers": "pass the real and imaginary parts as columns of their own",
    "records": "pass a data frame, or a plain array of the fields",
}


class NotNumbersError(TypeError):
    """An argument holds something other than real numbers.

    ``contents`` says what, such as "text" or "dates". ``fault`` is the message without its advice,
    so that a caller with better advice can raise it again.
    """

    fault = contents = ""


def not_numbers(what: str, contents: str, dtype: object) -> NotNumbersError:
    """Return the error for such contents, with the usual advice. ``dtype`` is shown as detail."""
    fault = f"{what} must hold real numbers, but holds {contents} ({dtype})"
    error = NotNumbersError(fault + (f"; {_REMEDIES[contents]}" if contents in _REMEDIES else ""))
    error.fault, error.contents = fault, contents
    return error


def null_types() -> set[type]:
    """Return the classes whose instances mean a missing value, such as that of ``pandas.NA``."""
    nulls: set[type] = {type(None), type(np.ma.masked)}
    if pandas := sys.modules.get("pandas"):
        nulls |= {type(pandas.NA), type(pandas.NaT)}
    return nulls


def is_sparse(value: Any) -> bool:
    """Return True for a SciPy sparse matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def refuse_dask(value: Any, what: str) -> None:
    """Raise for a Dask collection, which NumPy would silently compute as a whole."""
    # xarray has Dask's methods even on an array in memory.
    dask = sys.modules.get("dask")
    if dask and hasattr(value, "__dask_graph__") and dask.is_dask_collection(value):
        raise TypeError(
            f"{what} is a Dask collection; compute() it first, or pass it as it is to "
            "fastlinreg.dask.fit, fit_groups, predict or residuals, as in "
            "fastlinreg.dask.predict(fit, X)"
        )


def refuse_expression(value: Any, what: str) -> None:
    """Raise for a Polars expression, which only ``fastlinreg.polars`` takes."""
    if isinstance(value, getattr(sys.modules.get("polars"), "Expr", ())):
        raise TypeError(
            f"{what} holds a Polars expression, {value}; those are for fastlinreg.polars, as in "
            "frame.select(fastlinreg.polars.fit(X, y)). Here, pass names of columns with data=frame"
        )


def as_array(value: Any, what: str) -> tuple[AnyArray, Flags | None]:
    """Return any array-like as a plain array of any type, and its mask or None."""
    refuse_dask(value, what)
    try:
        # np.asarray would drop the masks of a list's items.
        if isinstance(value, list | tuple) and any(
            issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))
        ):
            value = np.ma.stack(value)
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{what} must be rectangular, with rows of one length: {error}") from None
    if isinstance(value, np.ma.MaskedArray) and value.mask is not np.ma.nomask:
        return array, np.asarray(value.mask)
    return array, None


def real_array(value: Any, what: str) -> tuple[AnyArray, Flags | None]:
    """Return an array of real numbers, and its mask or None. Raise for other contents."""
    array, mask = as_array(value, what)
    if array.dtype.kind in REAL_KINDS:
        return array, mask
    if array.dtype.kind != "O":
        raise not_numbers(what, _CONTENTS.get(array.dtype.kind, "other values"), array.dtype)
    return _from_objects(array if mask is None else np.where(mask, np.array(None), array), what)


def _is_real(kind: type) -> bool:
    return kind is not np.timedelta64 and issubclass(kind, Real | Decimal | np.bool_)


def holds_only_numbers(objects: AnyArray) -> bool:
    """Return True if every item of an array of objects is a real number or a null."""
    return all(map(_is_real, set(map(type, objects.flat)) - null_types()))


def _from_objects(array: AnyArray, what: str) -> tuple[AnyArray, Flags | None]:
    """Convert an array of Python objects to integers if all are whole, and else to float64.

    The items are checked first, because NumPy's own cast would parse text such as "1.5".
    """
    kinds, nulls = set(map(type, array.flat)), null_types()
    if wrong := {kind for kind in kinds - nulls if not _is_real(kind)}:
        at, item = next(pair for pair in enumerate(array.flat) if type(pair[1]) in wrong)
        refuse_expression(item, what)
        if array.ndim == 0:
            raise TypeError(f"{what} must be an array of real numbers, got {type(item).__name__}")
        place = ", ".join(map(str, np.unravel_index(at, array.shape)))
        known = (words for words, kinds in _OBJECTS.items() if isinstance(item, kinds))
        name = type(item).__name__
        contents = next(known, "dates" if name == "Period" else f"{name} objects")
        raise not_numbers(what, contents, f"{reprlib.repr(item)} at [{place}]")
    if all(issubclass(kind, Integral | Decimal) for kind in kinds - nulls) and (
        integers := _as_integers(array, nulls)
    ):
        return integers
    items = (np.nan if type(item) in nulls else item for item in array.flat)
    try:
        return np.fromiter(items, np.float64, array.size).reshape(array.shape), None
    except OverflowError:
        raise ValueError(f"{what} holds a number too large for float64; rescale it") from None


def _as_integers(array: AnyArray, nulls: set[type]) -> tuple[AnyArray, Flags | None] | None:
    """Convert integers and whole decimals to 64 bits, with a mask for nulls; or return None.

    float64 would round those above 2**53, such as timestamps in nanoseconds.
    """
    if any(isinstance(item, Decimal) and item.as_tuple().exponent != 0 for item in array.flat):
        return None
    mask = np.array([type(item) in nulls for item in array.flat], np.bool_).reshape(array.shape)
    items = [0 if type(item) in nulls else int(item) for item in array.flat]
    for dtype in np.int64, np.uint64:
        with suppress(OverflowError):
            return np.array(items, dtype).reshape(array.shape), mask if mask.any() else None
    return None
