"""A formula as what JSON can hold and arrays, and back. Reading one evaluates nothing."""

import json
import math
from typing import Any

import numpy as np

from ..._core.typing import AnyArray
from ..keys.keys import Keys
from .encoding import Block, Formula
from .factors import Factor
from .values import is_literal


def to_stored(formula: Formula, arrays: dict[str, AnyArray]) -> dict[str, Any]:
    """Return the header, and add the rest to ``arrays``. The caller's functions are left out."""
    factors = []
    for at, factor in enumerate(formula.factors):
        if not is_literal(factor.state):
            raise TypeError(f"what the formula's {factor.text!r} has learned cannot be saved")
        if names := factor.unsavable:
            raise TypeError(
                f"the formula's variable {names[0]!r} cannot be saved; write its value into the "
                "formula, a date as text, or make the expression a column"
            )
        levels = None if factor.levels is None else factor.levels.store(f"factor{at}/", arrays)
        factors.append(
            {
                **{name: getattr(factor, name) for name in ("text", "is_column", "columns")},
                **{"variables": _packed(factor.constants), "state": _packed(factor.state)},
                **{"levels": levels, "n_coded": factor.n_coded, "checksum": factor.checksum},
                **({"replaced": factor.replaced} if factor.replaced else {}),
            }
        )
    targets, features = (
        [block._replace(codings=_packed(block.codings))._asdict() for block in side]
        for side in (formula.targets, formula.features)
    )
    return {
        **{"text": formula.text, "intercept": formula.intercept, "factors": factors},
        **{"targets": targets, "features": features, "keys": formula.keys},
    }


def from_stored(meta: dict[str, Any], arrays: dict[str, AnyArray], trusted: bool) -> Formula:
    factors = tuple(
        Factor(
            str(own["text"]),
            bool(own["is_column"]),
            tuple(map(str, own["columns"])),
            dict(_unpacked(own["variables"])),
            dict(_unpacked(own["state"])),
            own["levels"] and Keys.from_stored(own["levels"], arrays, f"factor{at}/"),
            int(own["n_coded"]),
            own["checksum"] and int(own["checksum"]),
            tuple(map(str, own.get("replaced", ()))),
        )
        for at, own in enumerate(meta["factors"])
    )
    targets, features = (
        tuple(
            Block(
                tuple(map(range(len(factors)).index, own["factors"])),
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
    keys = tuple(tuple(map(range(len(factors)).index, key)) for key in meta["keys"])
    return Formula(
        str(meta["text"]), bool(meta["intercept"]), factors, targets, features, keys, trusted
    )


def first_difference(ours: Formula, theirs: Formula) -> str | None:
    """The text of a factor that two formulas encode differently, if there is one."""
    if len(ours.factors) != len(theirs.factors) or ours.intercept != theirs.intercept:
        return ours.text
    for a, b in zip(ours.factors, theirs.factors, strict=True):
        if _fingerprint(a) != _fingerprint(b):
            return a.text
        if a.levels and b.levels and (a.levels.match(b.levels) != np.arange(a.n_coded)).any():
            return a.text
    return None


def _fingerprint(factor: Factor) -> str:
    return json.dumps(
        [factor.text, factor.n_coded, _packed([factor.state, factor.constants])], default=repr
    )


def _packed(value: Any) -> Any:
    """JSON has no arrays or tuples, and only text as keys."""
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
