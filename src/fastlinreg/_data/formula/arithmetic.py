"""The binary operators of a formula's Python code, where NumPy's would give a surprising result.

``Expression.evaluate`` sends each operator in ``CHECKED`` through ``operate``:

- A product or power of integer columns is computed in floats, since it would overflow silently.
- A sum or difference of booleans counts them. NumPy's sum is their logical or.
- ``^`` is refused on numbers, since its writer means a power and Python computes exclusive or.
- ``&`` and ``|`` take whole floats, which is how an integer column with nulls arrives.
- A power or shift of Python's own integers cannot grow without bound, as ``9**9**9`` would.
"""

import operator
from typing import Any

import numpy as np

from ..._core.data import EXACT_INTEGERS

# By the name of the operator's class in the module ``ast``.
_BITWISE = {
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "LShift": operator.lshift,
}
_SUMS = {"Add": operator.add, "Sub": operator.sub}
_PRODUCTS = {"Mult": operator.mul, "Pow": operator.pow}
CHECKED = _BITWISE | _SUMS | _PRODUCTS
_INTEGER_BITS = 63


def operate(name: str, left: Any, right: Any, *, keeps_integers: bool) -> Any:
    """Apply the operator of this name.

    ``keeps_integers`` is for the inside of ``C(...)``, where the values become names of levels.
    """
    kinds = {_kind(left), _kind(right)}
    are_python_integers = isinstance(left, int) and isinstance(right, int)
    if name == "BitXor" and kinds != {"b"}:
        raise ValueError("^ is exclusive or in Python; write ** for a power, or np.bitwise_xor")
    if are_python_integers:
        if name == "Pow" and abs(float(left) ** right) >= 2**_INTEGER_BITS:
            left = float(left)
        if name == "LShift" and right > _INTEGER_BITS:
            raise OverflowError(f"a shift may be of at most {_INTEGER_BITS} bits")
    elif name in _BITWISE:
        left, right = _as_integers(left), _as_integers(right)
    elif name in _SUMS and kinds == {"b"}:
        left = left * 1
    elif name in _PRODUCTS and kinds <= {"i", "u"} and not keeps_integers:
        left = left * 1.0
    return CHECKED[name](left, right)


def _kind(value: Any) -> str:
    """Return NumPy's letter for the kind of a column or a number, and "O" for anything else."""
    dtype = np.dtype(type(value)) if isinstance(value, int | float) else getattr(value, "dtype", "")
    return str(getattr(dtype, "kind", "O"))


def _as_integers(value: Any) -> Any:
    """Convert a column of whole floats. A NaN becomes 0, since its row is marked as missing."""
    if _kind(value) != "f" or not hasattr(value, "fillna"):
        return value
    filled = value.fillna(0)
    is_whole = ((filled % 1 == 0) & (filled.abs() < EXACT_INTEGERS)).all()
    return filled.astype(np.int64) if is_whole else value
