"""Upgrading the contents of an old file to the present format version.

``files.read_file`` calls ``upgrade``, so the rest of the library knows only the present format. An
upgrade adds what a newer version requires, and never changes a figure that was saved.

Version 1 did not record the logarithms of the weights, nor whether there were weights. They are set
to NaN, which makes ``Fit.loglik`` refuse instead of giving a wrong value.
"""

import math
from typing import Any

import numpy as np

from .._core.data import EPS
from .._core.typing import AnyArray


def upgrade(version: int, kind: str, meta: dict[str, Any], arrays: dict[str, AnyArray]) -> None:
    """Rewrite a file's header and arrays in place. ``kind`` is "fit" or "accumulator"."""
    if version < 2 and kind == "fit":
        _fit_from_1(meta, arrays)
    if version < 2 and kind == "accumulator" and meta["totals"] is not None:
        _totals_from_1(meta["totals"], arrays)


def _totals_from_1(meta: dict[str, Any], arrays: dict[str, AnyArray]) -> None:
    """Upgrade the sums of an accumulator, whose layout totals_file.py describes.

    The sums lie in *shelves*. A shelf has one record for each problem and each *tile*, which is a
    run of ``meta["tile"]`` targets.
    """
    meta["target_rounding"] = EPS
    n_targets = math.prod(meta["target_shape"])
    for at in range(len(meta["shelves"])):
        n_tiles = max(-(-n_targets // meta["tile"]), 1)
        n_problems = len(arrays[f"shelf{at}/records"]) // n_tiles
        # An accumulator without keys has one problem, even if it has no record.
        arrays[f"shelf{at}/log_weights"] = np.full(
            (max(n_problems, not meta["keys"]), n_targets), np.nan
        )


def _fit_from_1(meta: dict[str, Any], arrays: dict[str, AnyArray]) -> None:
    """Upgrade a fit, whose layout storage.py describes."""
    options = meta["options"]
    arrays["log_weights"] = np.full(len(arrays["status"]), np.nan)
    if isinstance(options["ridge"], list):  # version 1 let a list repeat a candidate
        options["ridge"] = list(dict.fromkeys(options["ridge"]))
    if "local" not in arrays:
        return
    # In version 1 the local basis (see _estimates.py) had no origin for y, and it had a constant
    # only if an intercept was fitted. Zeros in those places leave the predictions as they were.
    arrays["target_origin"] = np.zeros(len(arrays["local"]))
    for name in {"local", "root"} & set(arrays):
        if not options["intercept"]:
            arrays[name] = np.insert(arrays[name], 0, 0.0, axis=-1)
