"""Keys on their way out: back into a frame library, or into a file and out of it."""

import datetime as dt
import json
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from .._core.typing import AnyArray
from .groups import Key
from .key_columns import Origin
from .objects import narrow, object_array


def common_origin(ours: Origin | None, theirs: Origin | None) -> Origin | None:
    """The type that can hold the keys of both, where that is plain."""
    if ours is None or theirs is None or ours.library != theirs.library:
        return None
    described = _describe(ours)
    if described != _describe(theirs):
        return None
    if described == ["category"] and ours != theirs:  # each piece has its own categories
        return Origin("pandas", described)
    return ours


def to_series(key: Key, library: str) -> Any:
    """A narwhals series; of the type that the key came in, if it came from this library."""
    import narwhals as nw

    dtype = _native_dtype(key.origin) if key.origin and key.origin.library == library else None
    build = {"pandas": _to_pandas, "polars": _to_polars, "pyarrow": _to_arrow}[library]
    values = key.values
    if values.dtype.kind in "US":
        values = values.astype(object)
    elif values.dtype.kind in "mM":
        values = _in_frame_unit(values)
    return nw.from_native(build(values, key.aware, dtype), series_only=True).alias(key.name)


def _in_frame_unit(values: AnyArray) -> AnyArray:
    """Times in a unit that every frame library has."""
    kind, (unit, _) = values.dtype.kind, np.datetime_data(values.dtype)
    if kind == "M" and unit in "YMWD":
        return values.astype("M8[D]")
    return values.astype(f"{kind}8[{unit if unit in ('us', 'ns') else 'ms'}]")


def _to_pandas(values: AnyArray, aware: bool, dtype: Any) -> Any:
    import pandas

    if isinstance(dtype, pandas.ArrowDtype):
        arrow = _to_arrow(values, aware, dtype.pyarrow_dtype)
        return pandas.Series(pandas.arrays.ArrowExtensionArray(arrow))
    if values.dtype == "M8[D]" and dtype is not None:
        values = values.astype(object)  # pandas has dates only as objects
    series = pandas.Series(values, copy=True)
    if aware:
        series = series.dt.tz_localize("UTC")
    if isinstance(dtype, pandas.CategoricalDtype) and dtype.categories is not None:
        series = series.astype(dtype.categories.dtype)
    return series if dtype is None else series.astype(dtype)


def _to_polars(values: AnyArray, aware: bool, dtype: Any) -> Any:
    import polars

    if values.dtype.kind == "O":
        return polars.Series(values.tolist(), dtype=dtype)
    series = polars.Series(values.copy())
    if aware:
        zone = getattr(dtype, "time_zone", None) or "UTC"
        series = series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return series if dtype is None else series.cast(dtype)


def _to_arrow(values: AnyArray, aware: bool, dtype: Any) -> Any:
    import pyarrow

    if dtype is not None and pyarrow.types.is_dictionary(dtype):
        plain = _to_arrow(values, aware, dtype.value_type)
        # The pieces of an Accumulator can have more keys together than their index type holds.
        fits = len(values) < 2 ** (dtype.index_type.bit_width - 1)
        return plain.dictionary_encode().cast(dtype) if fits else plain.dictionary_encode()
    array = pyarrow.array(values, dtype if values.dtype.kind == "O" else None)
    if aware:
        array = array.cast(pyarrow.timestamp(array.type.unit, "UTC"))
    return pyarrow.chunked_array([array if dtype is None else array.cast(dtype)])


def _describe(origin: Origin) -> list[Any]:
    """A type as JSON can hold it."""
    library, dtype = origin
    if isinstance(dtype, list):
        return dtype
    if library == "pandas":
        return [str(dtype)]
    if library == "pyarrow":
        import pyarrow

        return [pyarrow.schema([("key", dtype)]).serialize().to_pybytes().hex()]
    name = dtype.base_type().__name__
    if name == "Enum":
        return [name, dtype.categories.to_list()]
    parts = ("time_unit", "time_zone", "precision", "scale")
    return [name, *(getattr(dtype, part) for part in parts if hasattr(dtype, part))]


def _native_dtype(origin: Origin) -> Any:
    if not isinstance(origin.dtype, list):
        return origin.dtype
    name, *arguments = origin.dtype
    if origin.library == "pyarrow":
        import pyarrow

        return pyarrow.ipc.read_schema(pyarrow.py_buffer(bytes.fromhex(name))).types[0]
    if origin.library == "polars":
        import polars

        return {kind.__name__: kind for kind in _subclasses(polars.DataType)}[name](*arguments)
    import pandas

    # pandas cannot parse every name that it prints. Its joins do not need equal types.
    with suppress(TypeError, NotImplementedError):
        return pandas.api.types.pandas_dtype(name)
    return None


def _subclasses(base: Any) -> list[Any]:
    return [kind for child in base.__subclasses__() for kind in (child, *_subclasses(child))]


def to_stored(key: Key) -> tuple[dict[str, Any], AnyArray]:
    """Objects are kept as the bytes of a JSON list."""
    meta = {
        "name": key.name,
        "aware": key.aware,
        "origin": key.origin and [key.origin.library, _describe(key.origin)],
        "objects": key.values.dtype.kind == "O",
    }
    if not meta["objects"]:
        return meta, key.values
    text = json.dumps([_to_json(item) for item in key.values])
    return meta, np.frombuffer(text.encode(), np.uint8)


def from_stored(meta: dict[str, Any], array: AnyArray) -> Key:
    if meta["objects"]:
        array = object_array([_from_json(item) for item in json.loads(array.tobytes())])
    origin = meta["origin"] and Origin(str(meta["origin"][0]), list(meta["origin"][1]))
    return Key(str(meta["name"]), array, bool(meta["aware"]), origin)


_AS_TEXT: dict[str, tuple[type, Any, Any]] = {  # a tag's type, writer and reader
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "datetime": (dt.datetime, lambda item: item.isoformat(), dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "datetime64": (np.datetime64, str, np.datetime64),
    "uuid": (UUID, str, UUID),
}


def _to_json(item: Any) -> Any:
    """Text and numbers stand for themselves, and anything else is a list that starts with a tag."""
    if isinstance(item, str | int | float):
        return item
    if isinstance(item, tuple):
        return ["tuple", *map(_to_json, item)]
    if isinstance(item, dt.timedelta | np.timedelta64):
        span = narrow(object_array([item]))[0]
        return ["span", int(span.view(np.int64)[0]), span.dtype.str]
    if isinstance(item, np.integer | np.floating | np.bool_):
        return item.item()
    for tag, (kind, write, _) in _AS_TEXT.items():
        if isinstance(item, kind):
            return [tag, write(item)]
    if type(item).__module__.startswith("pandas"):
        if type(item).__name__ == "Period":
            return ["period", item.ordinal, item.freqstr]
        if type(item).__name__ == "Interval":
            return ["interval", _to_json(item.left), _to_json(item.right), item.closed]
    raise TypeError(
        f"keys of type {type(item).__name__} cannot be saved; use text or numbers, or pickle"
    )


def _from_json(item: Any) -> Any:
    if not isinstance(item, list):
        return item
    tag, *parts = item
    if tag == "tuple":
        return tuple(map(_from_json, parts))
    if tag == "span":
        return np.array(parts[0], np.int64).view(parts[1])[()]
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][2](parts[0])
    import pandas

    if tag == "period":
        return pandas.Period(ordinal=parts[0], freq=parts[1])
    left, right = pandas.Index([_from_json(end) for end in parts[:2]])
    return pandas.Interval(left, right, parts[2])
