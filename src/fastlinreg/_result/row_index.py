"""Saving and loading the pandas index of a rolling fit, without pickle.

A rolling fit keeps its input's index, so that ``to_frame`` lines up with the input. A range is
stored as three numbers. A MultiIndex and a categorical index are stored through their parts. The
labels of any other index are stored as keys are, by ``_data/keys/export.py``; labels that are
Python objects are stored once each, with a code for each row.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from .._core.typing import AnyArray
from .._data.keys import export as key_export
from .._data.keys.columns import Origin
from .._data.keys.groups import Key
from .._data.keys.objects import has_zones, object_array


def index_to_stored(index: Any, prefix: str, arrays: dict[str, AnyArray]) -> dict[str, Any]:
    """Return the index's metadata for JSON, and add its arrays to ``arrays`` under this prefix."""
    import pandas

    names = [name if isinstance(name, str | int | None) else str(name) for name in index.names]
    meta: dict[str, Any] = {"names": names}
    if isinstance(index, pandas.RangeIndex):
        return meta | {"range": [int(index.start), int(index.stop), int(index.step)]}
    if isinstance(index, pandas.MultiIndex):
        levels = enumerate(map(index.get_level_values, range(index.nlevels)))
        stored = [index_to_stored(level, f"{prefix}_{at}", arrays) for at, level in levels]
        return meta | {"levels": stored}
    if isinstance(index, pandas.CategoricalIndex):
        arrays[f"{prefix}_codes"] = index.codes
        categories = index_to_stored(index.categories, f"{prefix}_categories", arrays)
        return meta | {"categories": categories, "ordered": bool(index.ordered)}

    aware = isinstance(index.dtype, pandas.DatetimeTZDtype)
    if aware or (isinstance(index.dtype, np.dtype) and index.dtype.kind != "O"):
        values = (index.tz_convert(None) if aware else index).to_numpy()
        # Not every frequency has a name, and a calendar with holidays is more than its name.
        with suppress(ValueError):
            freq = getattr(index, "freq", None)
            if freq is not None and pandas.tseries.frequencies.to_offset(freq.freqstr) == freq:
                meta["freq"] = freq.freqstr
    elif index.dtype == object and has_zones(index):  # pandas would merge the hour that repeats
        present = ~index.isna()
        arrays[f"{prefix}_codes"] = np.where(present, present.cumsum() - 1, -1)
        values = object_array(index[present])
    else:
        arrays[f"{prefix}_codes"], distinct = index.factorize()
        values = object_array(distinct)
    key = Key("", values, aware, Origin("pandas", index.dtype))
    meta["labels"], arrays[prefix] = key_export.to_stored(key)
    return meta


def index_from_stored(meta: dict[str, Any], prefix: str, arrays: dict[str, AnyArray]) -> Any:
    """Rebuild the index that ``index_to_stored`` stored under this prefix."""
    import pandas

    index: Any
    if "range" in meta:
        index = pandas.RangeIndex(*meta["range"])
    elif "levels" in meta:
        levels = enumerate(meta["levels"])
        index = pandas.MultiIndex.from_arrays(
            [index_from_stored(level, f"{prefix}_{at}", arrays) for at, level in levels]
        )
    elif "categories" in meta:
        categories = index_from_stored(meta["categories"], f"{prefix}_categories", arrays)
        codes = arrays[f"{prefix}_codes"]
        index = pandas.Index(pandas.Categorical.from_codes(codes, categories, meta["ordered"]))
    else:
        key = key_export.from_stored(meta["labels"], arrays[prefix])
        labels = key_export.to_series(key, "pandas").to_native()
        values = labels.array
        if f"{prefix}_codes" in arrays:
            values = values.take(arrays[f"{prefix}_codes"], allow_fill=True)
        index = pandas.Index(values, dtype=labels.dtype, tupleize_cols=False)
        if "freq" in meta:
            index = type(index)(index, freq=meta["freq"])
    return index.set_names(meta["names"])
