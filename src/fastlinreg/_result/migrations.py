"""From the files of earlier format versions to the present one. Their figures stay as saved."""

from typing import Any

import numpy as np

from .._core.data import EPS
from .._core.typing import AnyArray


def upgrade(version: int, kind: str, meta: dict[str, Any], arrays: dict[str, AnyArray]) -> None:
    """Rewrite a file's header and arrays in place."""
    if version < 2 and kind == "fit":
        _fit_from_1(meta, arrays)
    if version < 2 and kind == "accumulator" and meta["totals"] is not None:
        meta["totals"]["target_rounding"] = EPS


def _fit_from_1(meta: dict[str, Any], arrays: dict[str, AnyArray]) -> None:
    options = meta["options"]
    if isinstance(options["ridge"], list):  # candidates could repeat
        options["ridge"] = list(dict.fromkeys(options["ridge"]))
    if "local" not in arrays:
        return
    # The local basis had no origin for y, and a constant only beside an intercept.
    arrays["target_origin"] = np.zeros(len(arrays["local"]))
    for name in {"local", "root"} & set(arrays):
        if not options["intercept"]:
            arrays[name] = np.insert(arrays[name], 0, 0.0, axis=-1)
