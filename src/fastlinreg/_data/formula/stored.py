"""Saving and loading a ``Formula``, and comparing the formulas of two accumulators.

A saved fit has a JSON header and named arrays (see ``_result/storage.py``). The levels of each
category go among the arrays, and everything else into the header. Loading evaluates no expression:
``untrusted.py`` decides later whether one may run.
"""

import json
import math
from typing import Any

import numpy as np

from ..._core.checks import quoted
from ..._core.typing import AnyArray
from ..keys.keys import Keys
from .encoding import Block, Formula
from .factors import FormulaFactor
from .values import is_literal

_PLAIN_FIELDS = ("text", "is_column", "columns", "n_coded", "checksum", "replaced")  # of a factor


def to_stored(formula: Formula, arrays: dict[str, AnyArray]) -> dict[str, Any]:
    """Return a formula's part of the header, and add its levels to ``arrays``.

    The caller's functions and modules are left out. They are looked up by name when the loaded
    formula is used.
    """
    factors = []
    for at, factor in enumerate(formula.factors):
        if not is_literal(factor.state):
            raise TypeError(f"what the formula's {quoted(factor.text)} has learned cannot be saved")
        if names := factor.unsavable:
            raise TypeError(
                f"the formula's variable {names[0]!r} cannot be saved; write its value into the "
                "formula, a date as text, or make the expression a column"
            )
        levels = None if factor.levels is None else factor.levels.store(f"factor{at}/", arrays)
        stored = {name: getattr(factor, name) for name in _PLAIN_FIELDS}
        stored |= {"variables": _packed(factor.constants), "state": _packed(factor.state)}
        factors.append(stored | {"levels": levels})
    targets, features = (
        [block._replace(codings=_packed(block.codings))._asdict() for block in side]
        for side in (formula.targets, formula.features)
    )
    return {
        **{"text": formula.text, "intercept": formula.intercept, "factors": factors},
        **{"targets": targets, "features": features, "keys": formula.keys},
    }


def from_stored(meta: dict[str, Any], arrays: dict[str, AnyArray], trusted: bool) -> Formula:
    """Rebuild a formula from a file, and check that its blocks agree with its factors."""
    factors = tuple(
        FormulaFactor(
            str(own["text"]),
            bool(own["is_column"]),
            tuple(map(str, own["columns"])),
            dict(_unpacked(own["variables"])),
            dict(_unpacked(own["state"])),
            own["levels"] and Keys.from_stored(own["levels"], arrays, f"factor{at}/"),
            int(own["n_coded"]),
            own["checksum"] and int(own["checksum"]),
            tuple(map(str, own.get("replaced", ()))),  # older files lack it
        )
        for at, own in enumerate(meta["factors"])
    )
    checked_place = range(len(factors)).index  # raises ValueError for any other number
    targets, features = (
        tuple(
            Block(
                tuple(map(checked_place, own["factors"])),
                tuple(_unpacked(own["codings"])),
                float(own["scale"]),
                tuple(map(str, own["names"])),
            )
            for own in meta[side]
        )
        for side in ("targets", "features")
    )
    for block in (*targets, *features):
        pairs = list(zip(block.factors, block.codings, strict=True))
        if len(block.names) != math.prod(coding.shape[-1] for coding in block.codings) or any(
            coding.ndim != 1 and coding.shape[:-1] != (factors[at].n_coded,) for at, coding in pairs
        ):
            raise ValueError("the formula's columns do not agree with its factors")
    keys = tuple(tuple(map(checked_place, key)) for key in meta["keys"])
    return Formula(
        str(meta["text"]), bool(meta["intercept"]), factors, targets, features, keys, trusted
    )


def first_difference(ours: Formula, theirs: Formula) -> str | None:
    """Return the text of the first factor that two formulas encode differently, or None."""
    if len(ours.factors) != len(theirs.factors) or ours.intercept != theirs.intercept:
        return ours.text
    for a, b in zip(ours.factors, theirs.factors, strict=True):
        if _fingerprint(a) != _fingerprint(b):
            return a.text
        if a.levels and b.levels and (a.levels.match(b.levels) != np.arange(a.n_coded)).any():
            return a.text
    return None


def _fingerprint(factor: FormulaFactor) -> str:
    """Return text that is equal for two factors if they have learned the same, levels apart."""
    return json.dumps(
        [factor.text, factor.n_coded, _packed([factor.state, factor.constants])], default=repr
    )


def _packed(value: Any) -> Any:
    """Return a value in a form that JSON keeps. JSON lacks arrays, tuples and numeric keys."""
    if isinstance(value, dict):
        return {"pairs": [[_packed(key), _packed(one)] for key, one in value.items()]}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"array": value.ravel().tolist(), "type": value.dtype.name, "shape": value.shape}
    if isinstance(value, np.ndarray | np.generic):
        return _packed(value.tolist())
    if isinstance(value, tuple):
        return {"tuple": list(map(_packed, value))}
    return list(map(_packed, value)) if isinstance(value, list | range) else value


def _unpacked(value: Any) -> Any:
    """Undo ``_packed``. Arrays may only hold numbers, since the file may come from anyone."""
    if isinstance(value, list):
        return list(map(_unpacked, value))
    if not isinstance(value, dict):
        return value
    if "pairs" in value:
        return {_unpacked(key): _unpacked(one) for key, one in value["pairs"]}
    if "tuple" in value:
        return tuple(map(_unpacked, value["tuple"]))
    if (dtype := np.dtype(str(value["type"]))).kind not in "biuf":
        raise ValueError(f"the formula holds an array of {dtype}")
    return np.array(value["array"], dtype).reshape(value["shape"])[()]
