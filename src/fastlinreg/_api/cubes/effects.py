"""Absorbed effects in a Dataset, and their sum at the keys of new rows.

The absorbed key number i has the variable ``effects{i}`` along the dimension ``level{i}``. A
prediction is that of the centred fit plus one effect of each key. With several keys, the data
determine that sum only for levels that they connect, and ``probes{i}`` tells which those are: see
``_core/effects.py``.
"""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from ..._core.effects import PROBE_TOLERANCE
from ..._core.typing import AnyArray
from ..._data.keys.groups import RowContext, group_rows
from ..._data.keys.keys import Keys
from ..._result.fit import Fit
from .arguments import as_list, read_array, with_numpy_times


def effect_figures(result: Fit) -> dict[str, AnyArray]:
    """The effects and probes of a fit as dense arrays, with NaN where a series lacks a level."""
    figures, tables = {}, result._estimates.effects
    for at, table in enumerate(tables):
        parts = {"effects": table.values} | ({"probes": table.probes} if len(tables) > 1 else {})
        for name, values in parts.items():
            figures[f"{name}{at}"] = dense = np.full((*result.shape, table.n_levels), np.nan)
            dense.flat[table.cells] = values
    return figures


def own_dims(result: Fit) -> dict[str, tuple[str, ...]]:
    """The last dimension of each variable of ``effect_figures``."""
    keys = range(len(result._labels.absorbed))
    return {f"{name}{at}": (f"level{at}",) for at in keys for name in ("effects", "probes")}


def levels(result: Fit) -> dict[str, AnyArray]:
    """The coordinates of those dimensions."""
    return {f"level{at}": keys.values for at, keys in enumerate(result._labels.absorbed)}


def coordinate_names(absorb: Any, y: xr.DataArray) -> list[str | None]:
    """For each absorbed key, the name under which y has it, such as "time.month", or None."""

    def name_of(key: Any) -> str | None:
        if isinstance(key, str):
            return key
        # A name alone proves nothing, since arithmetic on a coordinate keeps its name.
        for name in (str(key.name), *(f"{dim}.{key.name}" for dim in key.dims)):
            with suppress(ValueError):
                if read_array(name, y, "absorb").variable.equals(key.variable):  # type: ignore[no-untyped-call]
                    return name
        return None

    return list(map(name_of, as_list(absorb)))


def keys_of_rows(
    fit: xr.Dataset, absorb: Any, like: Any, features: dict[str, xr.DataArray]
) -> list[xr.DataArray]:
    """The absorbed keys of new rows: as given, or else the coordinates that the fit absorbed."""
    if "absorbed" not in fit.attrs:
        if absorb is not None:
            raise ValueError("absorb= is for fits with absorbed keys, and this one has none")
        return []
    if "effects0" not in fit:
        raise ValueError("this Dataset lacks the effects of its absorbed keys; fit it again")
    names = json.loads(fit.attrs["absorbed"])
    given = names if absorb is None else as_list(absorb)
    if len(given) != len(names):
        raise ValueError(f"the fit absorbed {len(names)} keys, but absorb has {len(given)}")
    if any(key is None for key in given):
        raise ValueError("the fit absorbed a key that is no coordinate of y; pass it as absorb=")
    if like is None:
        like = xr.Dataset(features)
    return [read_array(key, like, "absorb") for key in given]


def total_at(fit: xr.Dataset, keys: list[xr.DataArray]) -> xr.Variable:
    """The sum of the effects at these keys, with NaN where the fit does not determine it."""
    sums: dict[str, Any] = {"effects": 0.0, "probes": 0.0}
    for at, key in enumerate(keys):
        dim = f"level{at}"
        # The user may have selected or reordered the levels, so they are sorted for the search.
        groups, known = group_rows([fit[dim].to_numpy()], RowContext())
        found = Keys(known).locate(with_numpy_times(key).to_numpy().ravel(), None)
        places = found if groups.order is None else groups.order[found]
        picked = xr.Variable(key.dims, places.reshape(key.shape))
        is_known = xr.Variable(key.dims, found.reshape(key.shape) >= 0)
        for name in sums if len(keys) > 1 else ["effects"]:
            of_levels: Any = fit[f"{name}{at}"].variable
            sums[name] = sums[name] + of_levels[{dim: picked}].where(is_known)
    total: xr.Variable = sums["effects"].where(abs(sums["probes"]) < PROBE_TOLERANCE)
    return total
