"""Regressions along named dimensions of xarray's arrays: ``fit``, ``predict`` and ``residuals``.

``fit`` makes one regression for each *series*, which is one place of the dimensions that do not
hold the rows. It returns a plain Dataset, whose variables and attributes are all that ``predict``
needs, so the result may be sliced or go through a netCDF file. If any argument is backed by Dask,
the result is lazy.
"""

import json
from typing import Any

import numpy as np

try:
    import xarray as xr
except ImportError as error:
    raise ImportError("fastlinreg.xarray needs xarray: pip install xarray") from error

from ._api.cubes import effects
from ._api.cubes.arguments import (
    Dims,
    as_list,
    assign_roles,
    common_coords,
    dates_along,
    kind_of_feature,
    read_array,
    read_dims,
    read_features,
    read_y,
    unit_for,
    with_numpy_times,
)
from ._api.cubes.blocks import OWN_DIMS, PENALTIES, Fitting, Predicting
from ._api.row_options import INSTRUMENTS, KEYS, follows_the_problems, labels_the_rows
from ._core.checks import quoted
from ._core.status import Status
from ._core.terms import terms_of
from ._core.time_units import read_time_unit
from ._spec import read_spec

__all__ = ["fit", "predict", "residuals"]

_STATUS_ATTRS = {
    "flag_values": np.array(list(Status), np.int8),
    "flag_meanings": " ".join(status.name for status in Status),
}


def fit(
    X: Any,
    y: xr.DataArray,
    dim: Any,
    *,
    weights: Any = None,
    time_unit: Any = None,
    missing: str = "drop",
    **options: Any,
) -> xr.Dataset:
    """Fit a regression along ``dim`` at each place of the other dimensions.

    Parameters
    ----------
    X : name of a coordinate of y, DataArray, a list or dict of those, or Dataset
        The features. They broadcast against y by dimension name.
    y : DataArray
        The target.
    dim : name of a dimension, or several
        The dimensions that hold the rows.
    weights : DataArray or name of a coordinate, optional
        Precision weights, of any dimensions.
    time_unit : str or timedelta, optional
        As for ``fastlinreg.fit``. With cftime's dates, a year is that of their calendar.
    missing : {"drop", "raise"}
        As for ``fastlinreg.fit``. A series without any data gets NaN, and no warning.
    **options
        The other options of ``fastlinreg.fit``, except instruments. ``absorb``, ``clusters``,
        ``time`` and labels for ``cv`` are given as ``weights`` is. A DataArray as ``ridge`` or
        ``lasso`` holds a penalty for each series.

    Returns
    -------
    Dataset
        With ``params``, ``stderr``, ``tvalue`` and ``pvalue`` along ``term``; ``r2``, ``sigma``,
        ``n_obs``, ``rank`` and ``status``; and ``centred``, with which ``predict`` keeps its
        digits on data far from zero.

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for ``fastlinreg.fit``, for an unknown dimension, and for coordinates that disagree.

    Warns
    -----
    FitWarning
        If the status of any series with data is not ``OK``.

    See Also
    --------
    predict, residuals : The fitted values, and y without them.

    Examples
    --------
    >>> y = xr.DataArray([[1, 0], [3, 3], [5, 6]], {"step": [0, 1, 2], "site": ["a", "b"]})
    >>> fit("step", y, "step").params.sel(term="step").values
    array([2., 3.])
    """
    y = read_y(y)
    rows, features = read_dims(dim, y), read_features(X, y)
    if str(options.get("cov_type")).lower() in ("hac", "ar1") and options.get("time") is None:
        options["time"] = dates_along([y, *features.values()], rows)
    absorb = options.get("absorb")
    slots = _take_arrays(options, weights, y, rows)
    named = [("y", y), *((f"feature {name!r}", one) for name, one in features.items()), *slots]
    coords = common_coords(named, without=rows)
    all_dims = tuple(dict.fromkeys(dim for _, array in named for dim in array.dims))
    varying = [*features.values(), *(array for option, array in slots if option in KEYS)]
    roles = assign_roles(all_dims, rows, {dim for array in varying for dim in array.dims}, y)

    options |= {"time_unit": unit_for(features, time_unit), "missing": missing}
    call = Fitting(roles, tuple(features), tuple(option for option, _ in slots), options)
    arrays = [roles.arrange(y), *(roles.arrange(with_numpy_times(one)) for _, one in named[1:])]
    if all(isinstance(array, np.ndarray) for array in arrays):
        result = call.fit(*arrays)
        figures = call.figures(result)
    else:
        from ._api.cubes import lazy

        result, figures = lazy.fit(call, arrays)

    # Label the figures, and give them the dimensions of the input in their order.
    path = ("candidate",) * result._spec.path
    dims, kept = (*roles.batch, *roles.targets, *path), [dim for dim in all_dims if dim not in rows]
    dims_of = OWN_DIMS | effects.own_dims(result)
    own_dims = {dim for name in figures for dim in dims_of.get(name, ())}
    if taken := {*figures, *own_dims, *path} & {*coords, *kept}:
        raise ValueError(f"the result needs the name {taken.pop()!r}; rename it in the input")
    variables = {
        name: xr.Variable((*dims, *dims_of.get(name, ())), values).transpose(*path, *kept, ...)
        for name, values in figures.items()
    }
    variables["status"].attrs = _STATUS_ATTRS
    attrs = {
        "features": json.dumps(list(features)),
        "degree": result._spec.degree,
        "intercept": int(result._spec.intercept),
        "cov_type": result._spec.cov_type,
    }
    if options["time_unit"]:
        attrs["time_unit"] = read_time_unit(time_unit, "time_unit")
        attrs["feature_kinds"] = json.dumps(list(map(kind_of_feature, features.values())))
    if absorb is not None:
        attrs["absorbed"] = json.dumps(effects.coordinate_names(absorb, y))
    terms = {dim: result.names for dim in ("term", "term2") if dim in own_dims}
    return xr.Dataset(variables, coords, attrs).assign_coords(terms | effects.levels(result))


def predict(
    fit: xr.Dataset, X: Any, like: xr.DataArray | xr.Dataset | None = None, *, absorb: Any = None
) -> xr.DataArray:
    """Return the fitted values at these features.

    Parameters
    ----------
    fit : Dataset
        What ``fit`` returned, or some of its places. It may have been through a file.
    X : str, DataArray, list, dict or Dataset
        Matched by name. It may have other times, or other dimensions, than those fitted.
    like : DataArray or Dataset, optional
        Where to find the coordinates that X names.
    absorb : str, DataArray or a list of them, optional
        The keys of the new rows, for a fit with absorbed keys. By default they are the
        coordinates that the fit absorbed, taken from ``like`` or else from X.

    Returns
    -------
    DataArray
        With the dimensions of X and those of the fit. NaN where a feature is missing, the
        series has no fit, or the fit has no effect for an absorbed level.

    Raises
    ------
    ValueError, TypeError
        If X does not have the fit's features, holds another kind of time or another calendar
        than was fitted, or has coordinates that disagree with the fit's.

    Examples
    --------
    >>> y = xr.DataArray([1, 3, 5], {"step": [0, 1, 2]})
    >>> predict(fit("step", y, "step"), xr.DataArray([10], dims="step")).values
    array([21.])
    """
    return _evaluate(fit, X, like, None, absorb)


def residuals(fit: xr.Dataset, X: Any, y: xr.DataArray, *, absorb: Any = None) -> xr.DataArray:
    """Return ``y - predict(fit, X, y)``, with y's name, attributes and order of dimensions.

    Parameters
    ----------
    fit : Dataset
        As for ``predict``.
    X : str, DataArray, list, dict or Dataset
        As for ``predict``. Names are those of y's coordinates.
    y : DataArray
        The observed values.
    absorb : str, DataArray or a list of them, optional
        As for ``predict``.

    Raises
    ------
    ValueError, TypeError
        As for ``predict``.

    Examples
    --------
    >>> y = xr.DataArray([1, 4, 4], {"step": [0, 1, 2]})
    >>> residuals(fit("step", y, "step"), "step", y).values
    array([-0.5,  1. , -0.5])
    """
    return _evaluate(fit, X, y, read_y(y), absorb)


def _take_arrays(
    options: dict[str, Any], weights: Any, y: xr.DataArray, rows: Dims
) -> list[tuple[str, xr.DataArray]]:
    """Remove the labelled arrays from ``options``, and return each with the name of its option.

    The weights come first. An option with several keys, such as two clusters, appears once for
    each.
    """
    if "data" in options:
        raise TypeError("data= is for frames; here, names are those of y's coordinates")
    if any(options.get(option) is not None for option in INSTRUMENTS):
        raise TypeError(
            "fastlinreg.xarray takes no instruments, since its result has no first stage; pass "
            "the arrays to fastlinreg.fit, or a Dataset's to_dataframe() to fit_groups"
        )
    slots = [] if weights is None else [("weights", read_array(weights, y, "weights"))]
    for option in KEYS:
        if labels_the_rows(option, value := options.get(option)):
            del options[option]
            slots += [(option, read_array(item, y, option)) for item in as_list(value)]
    for option in PENALTIES:
        if follows_the_problems(value := options.get(option)):
            raise TypeError(f"each(...) has no names for its axes; pass a DataArray as {option}")
        if isinstance(value, xr.DataArray):
            if not set(value.dims) <= set(y.dims) - set(rows):
                raise ValueError(
                    f"{option} has the dimensions {value.dims}, but a penalty for each series may "
                    "have only y's, without dim; pass candidates as a list"
                )
            slots.append((option, options.pop(option)))
    return slots


def _refuse_other_kinds(fit: xr.Dataset, features: dict[str, xr.DataArray]) -> None:
    """A duration, or a date of another calendar, would be counted as if it were a fitted date."""
    fitted = json.loads(fit.attrs.get("feature_kinds", "[]"))
    for was, (name, feature) in zip(fitted, features.items(), strict=False):
        if (found := kind_of_feature(feature)) != was and not feature.isnull().all():
            both_dates = was.startswith("dates") and found.startswith("dates")
            remedy = "; convert them with convert_calendar" * both_dates
            raise TypeError(
                f"feature {name!r} was fitted as {was}, but X holds {found} there{remedy}"
            )


def _evaluate(
    fit: xr.Dataset, X: Any, like: Any, y: xr.DataArray | None, absorb: Any
) -> xr.DataArray:
    """Return the predictions, or the residuals if y is given."""
    names, options = _read_fit(fit)
    given = read_features(X, like)
    # Features without names are matched by position.
    if list(given) == [f"x{at}" for at in range(len(names))] and not set(names) <= set(given):
        given = dict(zip(names, given.values(), strict=True))
    if not set(names) <= set(given):
        raise ValueError(
            f"X has the features {quoted(list(given))}, but the fit needs {quoted(list(names))}"
        )
    features = {name: given[name] for name in names}
    _refuse_other_kinds(fit, features)
    keys = effects.keys_of_rows(fit, absorb, like, features)
    named: list[tuple[str, Any]] = [] if y is None else [("y", y)]
    named += [(f"feature {name!r}", one) for name, one in features.items()]
    named += [("absorb", key) for key in keys]
    named.append(("the fit", fit["r2"] if "r2" in fit else fit["params"].isel(term=0, drop=True)))
    if y is not None and (lacking := [dim for dim in named[-1][1].dims if dim not in y.dims]):
        raise ValueError(f"the fit has the dimensions {lacking}, but y has not; select both alike")
    coords = common_coords(named[-1:] + named[:-1] if y is None else named)
    all_dims = tuple(dict.fromkeys(dim for _, array in named for dim in array.dims))
    rows = tuple(dim for dim in all_dims if dim not in fit["params"].dims)
    roles = assign_roles(all_dims, rows, {dim for one in features.values() for dim in one.dims}, y)

    options["time_unit"] = unit_for(features, options["time_unit"])
    call = Predicting(roles, names, read_spec(options), has_effects=bool(keys))
    fitted = [roles.arrange(fit["params"], "term"), roles.arrange(fit["centred"], "part")]
    arrays = [roles.arrange(with_numpy_times(one)) for one in features.values()]
    arrays += [] if y is None else [roles.arrange(y)]
    if all(isinstance(array, np.ndarray) for array in fitted + arrays):
        values = call(*fitted, *arrays)
    else:
        from ._api.cubes import lazy

        values = lazy.predict(call, fitted, arrays)
    if keys:
        linear, total = xr.Variable(roles.order, values), effects.total_at(fit, keys)
        values = (linear + total if y is None else linear - total).transpose(*roles.order).data
    first = [dim for dim in getattr(like, "dims", ()) if dim in all_dims]
    result = xr.DataArray(values, coords, roles.order).transpose(
        *dict.fromkeys([*first, *all_dims])
    )
    return result if y is None else result.rename(y.name).assign_attrs(y.attrs)


def _read_fit(fit: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Check a Dataset from ``fit``. Return its features' names, and the options for predicting."""
    if not (
        isinstance(fit, xr.Dataset)
        and {"params", "centred"} <= set(fit.data_vars)
        and {"features", "degree", "intercept"} <= set(fit.attrs)
    ):
        raise TypeError(
            "fit must be a Dataset from fastlinreg.xarray.fit, with its attributes and its "
            "variables params and centred"
        )
    names, degree = tuple(json.loads(fit.attrs["features"])), int(fit.attrs["degree"])
    intercept = bool(fit.attrs["intercept"])
    terms = terms_of(len(names), degree)
    wanted, n_parts = list(terms.parameter_names(names, intercept)), len(names) + terms.count + 2
    if fit["term"].to_numpy().tolist() != wanted or fit.sizes.get("part") != n_parts:
        raise ValueError(
            f"fit must have all of its terms, {quoted(wanted)}, in that order; "
            "to leave one out, set its params to 0"
        )
    return names, {
        "degree": degree,
        "intercept": intercept,
        "time_unit": fit.attrs.get("time_unit"),
    }
