"""Writing keys back into a frame library, and into a file and out of it.

A fit holds each column of keys as a NumPy array, with an ``Origin`` that records the column's type
in the caller's library. ``to_series`` restores that type, so that a table of results joins to the
caller's table. ``to_stored`` and ``from_stored`` keep both in a file, without pickle.

In a file, a type is a *description*: a JSON list that begins with the type's name, or for Arrow
with its serialised schema. A loaded ``Origin`` keeps the description in place of the library's own
type, so loading imports no frame library unless the keys are its objects. Descriptions and the tags
of ``_to_json`` belong to the file format, and existing ones must not change.
"""

import datetime as dt
import json
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from ..._core.typing import AnyArray
from .columns import Origin, without_views
from .groups import Key
from .objects import narrow, object_array


def common_origin(ours: Origin | None, theirs: Origin | None) -> Origin | None:
    """The type for the union of two sets of keys, or None if their types differ."""
    if ours is None or theirs is None or ours.library != theirs.library:
        return None
    if ours.library != "pandas":
        return ours if _describe(ours) == _describe(theirs) else None
    names = [
        one.dtype[0] if isinstance(one.dtype, list) else str(one.dtype) for one in (ours, theirs)
    ]
    if names[0] != names[1] or _stored_dictionary(ours) != _stored_dictionary(theirs):
        return None
    if names[0] == "category" and not _same_categories(ours, theirs):
        return Origin("pandas", ["category"])  # each piece has its own
    return ours


def _same_categories(ours: Origin, theirs: Origin) -> bool:
    if isinstance(ours.dtype, list) or isinstance(theirs.dtype, list):
        return _describe(ours) == _describe(theirs)
    return bool(ours.dtype == theirs.dtype)


def to_series(key: Key, library: str) -> Any:
    """Return the keys as a narwhals series of this library.

    Keys that came from the same library get the type that they came in.
    """
    import narwhals.stable.v2 as nw

    origin = key.origin if key.origin and key.origin.library == library else None
    dtype, dictionary = (
        (_native_dtype(origin), _native_dictionary(origin)) if origin else (None, None)
    )
    values = key.values
    if values.dtype.kind in "US":
        values = values.astype(object)
    elif values.dtype.kind in "mM":
        values = _in_frame_unit(values)
    if library == "polars":
        native = _to_polars(values, key.aware, dtype)
    else:
        build = _to_pandas if library == "pandas" else _to_arrow
        native = build(values, key.aware, dtype, dictionary)
    return nw.from_native(native, series_only=True).alias(str(key.name))


def _in_frame_unit(values: AnyArray) -> AnyArray:
    """Convert NumPy's times to a unit that every frame library has, without losing anything."""
    kind, (unit, _) = values.dtype.kind, np.datetime_data(values.dtype)
    if kind == "M" and unit in "YMWD":
        return values.astype("M8[D]")
    if unit in ("ps", "fs", "as"):
        if not np.array_equal(values.astype(f"{kind}8[ns]"), values):
            raise ValueError(f"no frame can hold keys of {values.dtype}; pass them as integers")
        unit = "ns"
    return values.astype(f"{kind}8[{unit if unit in ('us', 'ns') else 'ms'}]")


def _to_pandas(values: AnyArray, aware: bool, dtype: Any, dictionary: Any) -> Any:
    """A pandas series. ``aware`` times are in UTC, and a ``dtype`` of None is inferred."""
    import pandas

    if isinstance(dtype, pandas.ArrowDtype):
        arrow = _to_arrow(values, aware, dtype.pyarrow_dtype, dictionary)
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

    if hasattr(dtype, "ext_storage"):
        return _to_polars(values, aware, dtype.ext_storage()).ext.to(dtype)
    if values.dtype.kind == "O" or dtype == polars.Object:
        return polars.Series(values.tolist(), dtype=dtype)
    if values.dtype.kind == "m" and dtype == polars.Time:
        values = values.astype("m8[ns]").view(np.int64)
    series = polars.Series(values.copy())
    if aware:
        zone = getattr(dtype, "time_zone", None) or "UTC"
        series = series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return series if dtype is None else series.cast(dtype)


def _to_arrow(values: AnyArray, aware: bool, dtype: Any, dictionary: Any) -> Any:
    import pyarrow

    return pyarrow.chunked_array([_arrow_array(values, aware, dtype, dictionary)])


def _arrow_array(values: AnyArray, aware: bool, dtype: Any, dictionary: Any = None) -> Any:
    """An Arrow array of type ``dtype``, or of an inferred type if that is None.

    An ordered dictionary type needs its entries too, as ``dictionary``.
    """
    import pyarrow
    from pyarrow import compute, types

    if dtype is None and len(values) and type(values[0]).__name__ in ("Period", "Interval"):
        return pyarrow.array(_to_pandas(values, aware, None, None).infer_objects())
    if dtype is None or not len(values):
        array = pyarrow.array(values) if dtype is None else pyarrow.nulls(0, dtype)
        in_utc = aware and dtype is None
        return array.cast(pyarrow.timestamp(array.type.unit, "UTC")) if in_utc else array
    if types.is_dictionary(dtype):
        plain = without_views(_arrow_array(values, aware, dtype.value_type))
        if dictionary is None:
            encoded = plain.dictionary_encode()
            codes, dictionary = encoded.indices, encoded.dictionary.cast(dtype.value_type)
        else:
            codes = compute.index_in(plain, without_views(dictionary))
        # The pieces of an Accumulator can have more keys together than their index type holds.
        with suppress(pyarrow.ArrowInvalid):
            codes = codes.cast(dtype.index_type)
        return pyarrow.DictionaryArray.from_arrays(codes, dictionary, ordered=dtype.ordered)
    if types.is_run_end_encoded(dtype):
        plain = _arrow_array(values, aware, dtype.value_type)
        return compute.run_end_encode(plain, run_end_type=dtype.run_end_type)
    if isinstance(dtype, pyarrow.BaseExtensionType):
        if dtype.extension_name == "pandas.interval":
            return pyarrow.array(_to_pandas(values, aware, dtype.to_pandas_dtype(), None))
        if values.dtype.kind == "O" and isinstance(values[0], UUID):
            values = object_array([item.bytes for item in values])
        return dtype.wrap_array(_arrow_array(values, aware, dtype.storage_type))
    if values.dtype.kind == "O":
        return pyarrow.array(values, dtype)
    if values.dtype.kind == "m" and types.is_time(dtype):
        ticks = values.astype(f"m8[{dtype.unit}]").astype(f"i{dtype.byte_width}")
        return pyarrow.array(ticks).view(dtype)
    if types.is_date64(dtype):  # a cast would drop any hours
        return pyarrow.array(values.astype("M8[ms]")).view(dtype)
    return _arrow_array(values, aware, None).cast(dtype)


def _describe(origin: Origin) -> list[Any]:
    """The description of a type: a list that JSON can hold, and that ``_native_dtype`` reads."""
    library, dtype, _ = origin
    if isinstance(dtype, list):
        return dtype
    if library == "pandas":
        return [str(dtype), *_beyond_its_name(origin)]
    if library == "pyarrow":
        import pyarrow

        schema = pyarrow.schema([("key", dtype)]).serialize().to_pybytes().hex()
        return [schema, *_stored_dictionary(origin)]
    name = dtype.base_type().__name__
    if name == "Enum":
        return [name, dtype.categories.to_list()]
    if name == "Categorical" and not dtype.categories.is_global():  # only like ones can be joined
        own = dtype.categories
        return [name, own.name(), own.namespace(), str(own.physical())]
    if hasattr(dtype, "ext_storage"):
        return _describe(Origin(library, dtype.ext_storage()))
    parts = ("time_unit", "time_zone", "precision", "scale")
    return [name, *(getattr(dtype, part) for part in parts if hasattr(dtype, part))]


def _beyond_its_name(origin: Origin) -> list[Any]:
    """The rest of a pandas type's description: a tag, and what the type's name leaves out."""
    import pandas

    dtype = origin.dtype
    if isinstance(dtype, pandas.ArrowDtype):
        return ["arrow", *_describe(Origin("pyarrow", dtype.pyarrow_dtype, origin.dictionary))]
    if isinstance(dtype, pandas.StringDtype):
        return ["storage", dtype.storage]
    if isinstance(dtype, pandas.CategoricalDtype):
        with suppress(TypeError):  # a category that cannot be saved need not be among the keys
            items = [_to_json(item) for item in dtype.categories]
            held = _describe(Origin("pandas", dtype.categories.dtype))
            return ["categories", items, held, bool(dtype.ordered)]
    return []


def _stored_dictionary(origin: Origin) -> list[str]:
    """A list of the serialised entries of an ordered Arrow dictionary; empty for other types."""
    if isinstance(origin.dtype, list):
        if origin.library == "pandas":
            return origin.dtype[3:] if origin.dtype[1:2] == ["arrow"] else []
        return origin.dtype[1:] if origin.library == "pyarrow" else []
    if origin.dictionary is None:
        return []
    import pyarrow

    return [pyarrow.record_batch([origin.dictionary], ["key"]).serialize().to_pybytes().hex()]


def _native_dictionary(origin: Origin) -> Any:
    """The entries of an ordered Arrow dictionary as an Arrow array, or None for other types."""
    if not (isinstance(origin.dtype, list) and (stored := _stored_dictionary(origin))):
        return origin.dictionary
    import pyarrow

    dtype = _native_dtype(origin)
    schema = pyarrow.schema([("key", getattr(dtype, "pyarrow_dtype", dtype).value_type)])
    entries = pyarrow.ipc.read_record_batch(pyarrow.py_buffer(bytes.fromhex(stored[0])), schema)[0]
    entries.validate(full=True)
    return entries


def _native_dtype(origin: Origin) -> Any:
    """The library's own type, rebuilt from its description if the keys were loaded."""
    if not isinstance(origin.dtype, list):
        return origin.dtype
    name, *arguments = origin.dtype
    if origin.library == "pyarrow":
        import pyarrow

        return pyarrow.ipc.read_schema(pyarrow.py_buffer(bytes.fromhex(name))).types[0]
    if origin.library == "polars":
        import polars

        kinds = {kind.__name__: kind for kind in _subclasses(polars.DataType)}
        if name == "Categorical" and arguments:
            arguments = [polars.Categories(arguments[0], arguments[1], kinds[arguments[2]])]
        return kinds[name](*arguments)
    return _pandas_dtype(name, *arguments)


def _pandas_dtype(name: str, tag: str | None = None, *parts: Any) -> Any:
    """Rebuild a pandas type from its description. None lets pandas infer the type."""
    import pandas

    if tag == "arrow":
        return pandas.ArrowDtype(_native_dtype(Origin("pyarrow", list(parts))))
    if tag == "categories":
        items, held, ordered = parts
        values = [_from_json(item) for item in items]
        categories = pandas.Index(values, _pandas_dtype(*held), tupleize_cols=False)
        return pandas.CategoricalDtype(categories, ordered)
    # pandas cannot parse every name that it prints. Its joins do not need equal types.
    with suppress(TypeError, NotImplementedError, ImportError):
        return pandas.api.types.pandas_dtype(
            f"{name}[{parts[0]}]" if name == "string" and tag else name
        )
    return None


def _subclasses(base: Any) -> list[Any]:
    return [kind for child in base.__subclasses__() for kind in (child, *_subclasses(child))]


def to_stored(key: Key) -> tuple[dict[str, Any], AnyArray]:
    """Return a column of keys as metadata for JSON and one array without objects.

    Keys that are Python objects are stored as the bytes of a JSON list.
    """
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
    """The reverse of ``to_stored``."""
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
    """One key for JSON. Text and numbers stay, and the rest become lists that begin with a tag."""
    if isinstance(item, str | int | float):
        return item
    if isinstance(item, tuple):
        return ["tuple", *map(_to_json, item)]
    if isinstance(item, dt.timedelta | np.timedelta64):
        span = narrow(object_array([item]))[0]
        return ["span", int(span.view(np.int64)[0]), span.dtype.str]
    if isinstance(item, np.integer | np.floating | np.bool_):
        return item.item()
    if isinstance(item, dt.datetime):
        zone = getattr(item.tzinfo, "key", None)
        if zone or getattr(item, "nanosecond", 0):
            return ["timestamp" if hasattr(item, "nanosecond") else "zoned", item.isoformat(), zone]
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
    """The reverse of ``_to_json``. Only pandas' own objects import pandas."""
    if not isinstance(item, list):
        return item
    tag, *parts = item
    if tag == "tuple":
        return tuple(map(_from_json, parts))
    if tag == "span":
        return np.array(parts[0], np.int64).view(parts[1])[()]
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][2](parts[0])
    if tag == "zoned":
        return dt.datetime.fromisoformat(parts[0]).astimezone(ZoneInfo(parts[1]))
    import pandas

    if tag == "timestamp":
        instant = pandas.Timestamp(parts[0])
        return instant.tz_convert(parts[1]) if parts[1] else instant
    if tag == "period":
        return pandas.Period(ordinal=parts[0], freq=parts[1])
    left, right = pandas.Index([_from_json(end) for end in parts[:2]])
    return pandas.Interval(left, right, parts[2])
