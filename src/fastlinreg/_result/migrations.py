"""From the files of earlier format versions to the present one. Their figures stay as saved."""

import math
from typing import Any

import numpy as np

from .._core.data import EPS
from .._core.typing import AnyArray


def upgrade(version: int, kind: str, meta: dict[str, Any], arrays: dict[str, AnyArray]) -> None:
    """Rewrite a file's header and arrays in place."""
    if version < 2 and kind == "fit":
        _fit_from_1(meta, arrays)
    if version < 2 and kind == "accumulator" and meta["totals"] is not None:
        _totals_from_1(meta["totals"], arrays)


def _totals_from_1(meta: dict[str, Any], arrays: dict[str, AnyArray]) -> None:
    meta["target_rounding"] = EPS
    n_targets = math.prod(meta["target_shape"])
    for at in range(len(meta["shelves"])):  # whether it had weights is not known
        n_problems = len(arrays[f"shelf{at}/records"]) // max(-(-n_targets // meta["tile"]), 1)
        arrays[f"shelf{at}/log_weights"] = np.full(
            (max(n_problems, not meta["keys"]), n_targets), np.nan
        )


def _fit_from_1(meta: dict[str, Any], arrays: dict[str, AnyArray]) -> None:
    options = meta["options"]
    arrays["log_weights"] = np.full(len(arrays["status"]), np.nan)  # it may have had weights
    if isinstance(options["ridge"], list):  # candidates could repeat
        options["ridge"] = list(dict.fromkeys(options["ridge"]))
    if "local" not in arrays:
        return
    # The local basis had no origin for y, and a constant only beside an intercept.
    arrays["target_origin"] = np.zeros(len(arrays["local"]))
    for name in {"local", "root"} & set(arrays):
        if not options["intercept"]:
            arrays[name] = np.insert(arrays[name], 0, 0.0, axis=-1)
