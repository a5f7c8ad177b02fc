"""The labelled arguments of ``fastlinreg.xarray``: found by name, checked, and given common axes.

``fastlinreg.fit`` knows axes by position, and xarray knows them by name. So each dimension gets one
of three *roles*: it holds the rows, or it runs over problems with designs of their own (the batch),
or over targets that share a design. Every array is then viewed with its axes in that order, without
a copy. This module also converts dates that NumPy lacks, such as cftime's.
"""

from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas
import xarray as xr

from ..._core.checks import quoted
from ..._core.terms import distinct_names
from ..._core.time_units import JULIAN_YEAR, in_calendar, read_time_unit
from ..._data.dates import has_time_objects, numpy_times
from ..._data.keys.columns import read_key_column
from ..._data.keys.order import clock_of_dates

Dims = tuple[Hashable, ...]
Labelled = xr.DataArray | xr.Dataset
_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366}
_GREGORIAN = (None, "standard", "gregorian", "proleptic_gregorian")  # None stands for NumPy's


class DimRoles(NamedTuple):
    """The names of the dimensions in each role, in the order of the axes that ``fit`` gets."""

    batch: Dims  # along which the design differs
    rows: Dims
    targets: Dims

    @property
    def order(self) -> Dims:
        return (*self.batch, *self.rows, *self.targets)

    def arrange(self, array: xr.DataArray, *last: Hashable) -> Any:
        """View an array with an axis for each of these dimensions, followed by those in ``last``.

        A dimension that the array lacks gets length 1. The result is a NumPy or a Dask array.
        """
        order = (*self.order, *last)
        values = array.variable.to_numpy() if array.chunks is None else array.data
        axes = [array.dims.index(dim) for dim in order if dim in array.dims]
        widened = tuple(slice(None) if dim in array.dims else None for dim in order)
        return values.transpose(axes)[(*widened, ...)]


def read_y(y: Any) -> xr.DataArray:
    if not isinstance(y, xr.DataArray):
        remedy = "; pick one variable, as in ds['sst']" * isinstance(y, xr.Dataset)
        raise TypeError(f"y must be a DataArray, got {type(y).__name__}{remedy}")
    return y


def read_dims(dim: Any, y: xr.DataArray) -> Dims:
    """The argument ``dim`` as a tuple of y's dimensions. An ellipsis stands for all of them."""
    is_one = isinstance(dim, str) or not isinstance(dim, Iterable)
    dims = y.dims if dim is ... else (dim,) if is_one else tuple(dict.fromkeys(dim))
    if not dims:
        raise ValueError(f"dim must name at least one of y's dimensions, {y.dims}")
    for one in dims:
        if one not in y.dims:
            raise ValueError(f"dim names {quoted(one)}, which y lacks; its dimensions are {y.dims}")
    return dims


def read_array(value: Any, source: Labelled | None, what: str) -> xr.DataArray:
    """Return a DataArray as it is, or look a name up among the coordinates of ``source``."""
    if isinstance(value, xr.DataArray):
        return value
    if not isinstance(value, str):
        raise TypeError(
            f"{what} must be a DataArray or the name of a coordinate, got {type(value).__name__}, "
            "whose dimensions have no names"
        )
    if source is None:
        raise TypeError(
            f"{what} is the name {quoted(value)}; pass the array that has this coordinate as "
            "like=, or the coordinate itself"
        )
    try:
        return source[value]
    except (KeyError, AttributeError):
        known = list(dict.fromkeys([*source.dims, *source.coords]))
        raise ValueError(
            f"{what} names {quoted(value)}, which is none of the coordinates {quoted(known)}"
        ) from None


def as_list(value: Any) -> list[Any]:
    """The items of an argument that may be one array or several."""
    return list(value) if isinstance(value, list | tuple) else [value]


def read_features(X: Any, source: Labelled | None) -> dict[str, xr.DataArray]:
    """The features by name. One without a name is called x0, x1 and so on, by its place."""
    if isinstance(X, Mapping):
        pairs = [(str(name), read_array(X[name], source, f"X[{name!r}]")) for name in X]
    else:
        arrays = [read_array(item, source, "X") for item in as_list(X)]
        pairs = [(f"x{at}" if a.name is None else str(a.name), a) for at, a in enumerate(arrays)]
    if not pairs:
        raise ValueError("X must have at least one feature")
    names = distinct_names(name for name, _ in pairs)
    return {name: array for name, (_, array) in zip(names, pairs, strict=True)}


def common_coords(arrays: Iterable[tuple[str, Labelled]], without: Dims = ()) -> xr.Coordinates:
    """Merge the coordinates of several arrays, leaving out those along the dimensions ``without``.

    Each array comes with its name for messages. Raises ValueError if sizes or coordinates disagree.
    Scalar coordinates may differ, since they only tell from which level or time an array was taken.
    """
    sizes: dict[Hashable, tuple[str, int]] = {}
    seen: dict[Hashable, tuple[str, Any]] = {}
    merged: xr.Dataset | None = None
    for what, array in arrays:
        for dim, size in array.sizes.items():
            if (first := sizes.setdefault(dim, (what, size)))[1] != size:
                raise _disagree(f"dimension {dim!r} has {size} entries in {what}", *first)
        for name, coord in array.coords.variables.items():
            if not coord.ndim:
                continue
            owner, known = seen.setdefault(name, (what, coord))
            is_lazy = coord.chunks is not None or known.chunks is not None
            if not (known is coord or is_lazy or known.broadcast_equals(coord)):
                raise _disagree(f"coordinate {name!r} has other values in {what}", owner)
        own = array.coords.to_dataset().drop_dims(without, errors="ignore")
        if merged is None:
            merged = own
        elif new := [name for name in own.coords if name not in merged.coords and own[name].ndim]:
            merged = merged.assign_coords(own.drop_vars(set(own.coords) - set(new)).coords)
    assert merged is not None
    return merged.coords


def _disagree(fault: str, other: str, size: int | None = None) -> ValueError:
    where = f"than in {other}" if size is None else f"but {size} in {other}"
    return ValueError(f"{fault} {where}; align them first, as with xarray.align or sel")


def assign_roles(dims: Iterable[Hashable], rows: Dims, batch: set[Hashable], y: Any) -> DimRoles:
    """Give each dimension its role. Those in neither ``rows`` nor ``batch`` run over targets.

    Within a role the dimensions follow y's memory, so that the kernels read y in order.
    """
    dims = list(dict.fromkeys(dims))
    if y is not None and isinstance(values := y.data, np.ndarray):
        strides = dict(zip(y.dims, map(abs, values.strides), strict=True))
        dims.sort(key=lambda dim: -strides.get(dim, np.inf))
    return DimRoles(
        tuple(dim for dim in dims if dim in batch and dim not in rows),
        tuple(dim for dim in dims if dim in rows),
        tuple(dim for dim in dims if dim not in batch and dim not in rows),
    )


def calendar_of(array: xr.DataArray) -> str | None:
    """The name of the calendar of an array of cftime's dates, and None for any other array."""
    if array.dtype != np.object_:
        return None
    dates = (item for item in array.to_numpy().flat if type(item).__module__.startswith("cftime"))
    return next((str(date.calendar) for date in dates), None)


def kind_of_feature(array: xr.DataArray) -> str:
    """What a feature holds, in words. A prediction needs the kind that was fitted."""
    if (calendar := calendar_of(array)) not in _GREGORIAN:
        return f"dates of the calendar {calendar}"
    kind = "M" if calendar else with_numpy_times(array).dtype.kind
    return {"M": "dates", "m": "durations"}.get(kind, "numbers")


def dates_along(arrays: list[xr.DataArray], dims: Dims) -> xr.DataArray | None:
    """The dates that order the rows for HAC and AR(1) errors, or None if the rows are in order.

    A dated index of the dimension decides. Failing that, any dated coordinates along the
    dimension do, provided that they agree.
    """
    if len(dims) > 1:
        raise ValueError(f"cov_type along {dims} needs time=, to say which rows are near")
    (dim,), coords = dims, {name: one[name] for one in arrays for name in one.coords}
    orders = {}
    for name, coord in coords.items():
        if dim in coord.dims and coord.dtype.kind not in "iufbc":
            coord = with_numpy_times(coord)
            if clock := clock_of_dates(pandas.Index(coord.to_numpy().ravel())):
                ranks = np.unique(clock.ticks, return_inverse=True)[1].reshape(coord.shape)
                is_complete = clock.missing is None
                orders[name] = xr.DataArray(ranks, dims=coord.dims), is_complete
    if not orders:
        return None
    chosen = dim if dim in orders else min(orders, key=lambda name: coords[name].ndim)
    order, is_complete = orders[chosen]
    if chosen != dim and not all(order.broadcast_equals(other) for other, _ in orders.values()):
        raise ValueError(
            f"cov_type follows the dates along {dim!r}, but the coordinates {list(orders)} "
            "order the rows differently; name one as time="
        )
    ascends = is_complete and (np.diff(order, axis=order.get_axis_num(dim)) > 0).all()
    return None if ascends else coords[chosen]


def with_numpy_times(array: xr.DataArray) -> xr.DataArray:
    """The array with NumPy's times in place of objects. Any other array is returned as it is.

    cftime's dates become the time since the first of January 1970 in their own calendar.
    """
    if (calendar := calendar_of(array)) is None:
        if array.dtype.kind != "O" or not has_time_objects(values := array.to_numpy()):
            return array
        (chunk,) = numpy_times(read_key_column(values.ravel(), str(array.name), 1))
        return xr.DataArray(chunk.values.reshape(array.shape), dims=array.dims)
    import cftime

    dates = array.to_numpy()
    known = ~array.isnull().to_numpy()
    since = np.full(dates.shape, np.timedelta64("NaT", "us"))
    since[known] = cftime.date2num(dates[known], "microseconds since 1970-01-01", calendar)
    return xr.DataArray(since, dims=array.dims)


def unit_for(features: Mapping[str, xr.DataArray], time_unit: Any) -> str | None:
    """The ``time_unit`` to fit with, in which a year is as long as in the features' calendar."""
    unit = read_time_unit(time_unit, "time_unit")
    years = {}
    for name, array in features.items():
        if (calendar := calendar_of(array)) and unit is None:
            raise TypeError(
                f"feature {name!r} of X holds dates (calendar {calendar}); "
                "fit with time_unit='day', 'year' or another unit to count them in"
            )
        if calendar or array.dtype.kind == "M":
            years[Fraction(_DAYS_IN_YEAR.get(calendar or "", JULIAN_YEAR))] = name
    if len(years) > 1:
        raise ValueError(
            f"the features {list(years.values())} have calendars with years of different lengths; "
            "convert one with convert_calendar"
        )
    return unit and in_calendar(unit, next(iter(years), JULIAN_YEAR))
