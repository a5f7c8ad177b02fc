"""Regressions as Polars expressions, for ``select``, ``with_columns``, ``agg`` and ``over``.

``fit`` gives the coefficients and statistics of each group, and ``rolling`` those of the window
that ends at each row. ``predict`` and ``residuals`` give a number for each row. Many groups are
fitted in one call, in eager and lazy frames alike.
"""

from collections.abc import Sequence
from typing import Any

try:
    import polars as pl
except ImportError as error:
    raise ImportError("fastlinreg.polars needs Polars: pip install polars") from error

from ._api.expressions import Call, GroupBatch, as_struct
from ._api.rolling import fit_rolling
from ._data.buffers import refuse_old_polars

refuse_old_polars("fastlinreg.polars")

__all__ = ["fit", "predict", "residuals", "rolling"]

Column = str | pl.Expr


def fit(
    X: Column | Sequence[Column],
    y: Column,
    *,
    missing: str = "drop",
    stats: str | Sequence[str] | None = None,
    level: float = 0.95,
    prefix: str = "",
    **options: Any,
) -> pl.Expr:
    """Fit one regression to the frame, or to each group of ``group_by().agg`` or ``over``.

    Parameters
    ----------
    X : str, Expr, or a list of them
        The features. A selector leaves out the columns that are grouped by.
    y : str or Expr
        The target.
    missing : {"drop", "raise"}
        Whether a row with a null or a NaN is left out of the fit, or is an error.
    stats : str or list of str, optional
        The statistics of each parameter to include, as for ``Fit.to_frame``.
    level : float
        The confidence level of any intervals among them.
    prefix : str
        Text to put before the names of fields, as for ``Fit.to_frame``.
    **options
        Those of ``fastlinreg.fit``. ``weights``, ``clusters``, ``absorb``, ``time`` and labels for
        ``cv`` are names or expressions.

    Returns
    -------
    Expr
        A struct called "fit", whose fields are the columns of ``Fit.to_frame``. What is undefined
        is null, and so is the struct of a group without rows.

    Raises
    ------
    ValueError, TypeError
        As for ``fastlinreg.fit``. A bad option raises at once, and bad data when the query runs.

    Warns
    -----
    FitWarning
        When the query is run, if any group's status is not ``OK``.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [1, 2, 3], "y": [3, 5, 7]})
    >>> frame.select(fit("x", "y")).unnest("fit").select("intercept", "x").row(0)
    (1.0, 2.0)
    """
    if "by" in options:
        raise TypeError("fit takes no by=; put it in group_by(keys).agg, or call .over(keys) on it")

    def compute(batch: GroupBatch) -> pl.Series:
        return as_struct(batch.fit(), stats, level, prefix, batch.taken)

    return Call.of(X, y, options | {"missing": missing}).for_each_group(compute).alias("fit")


def predict(
    X: Column | Sequence[Column],
    y: Column,
    *,
    by: Column | Sequence[Column] | None = None,
    missing: str = "drop",
    **options: Any,
) -> pl.Expr:
    """Fit as ``fit`` does, and give each row its fitted value.

    A row whose y is null, or whose weight is 0, takes no part in the fit and is still predicted.

    Parameters
    ----------
    X : str, Expr, or a list of them
        The features. A selector leaves out the columns that are grouped by.
    y : str or Expr
        The target.
    by : str, Expr, or a list of them, optional
        Keys. Each group gets its own fit, exactly as with ``.over(by)``.
    missing : {"drop", "raise"}
        Whether a row with a null or a NaN is left out of the fit, or is an error.
    **options
        As for ``fit``.

    Returns
    -------
    Expr
        Floats called "prediction"; null where a feature is, or the group has no fit.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [1, 2, 3], "y": [3, 5, None]})
    >>> frame.select(predict("x", "y"))["prediction"].to_list()
    [3.0, 5.0, 7.0]
    """
    call = Call.of(X, y, options | {"missing": missing})
    return _within(by, call.for_each_row(GroupBatch.predictions, pl.Float64).alias("prediction"))


def residuals(
    X: Column | Sequence[Column],
    y: Column,
    *,
    by: Column | Sequence[Column] | None = None,
    missing: str = "drop",
    **options: Any,
) -> pl.Expr:
    """Fit as ``fit`` does, and give each row its residual: y minus the fitted value.

    Parameters
    ----------
    X : str, Expr, or a list of them
        The features. A selector leaves out the columns that are grouped by.
    y : str or Expr
        The target.
    by : str, Expr, or a list of them, optional
        Keys. Each group gets its own fit, exactly as with ``.over(by)``.
    missing : {"drop", "raise"}
        Whether a row with a null or a NaN is left out of the fit, or is an error.
    **options
        As for ``fit``.

    Returns
    -------
    Expr
        Floats called "residual"; null where y or a feature is, or the group has no fit.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [0, 1, 2], "y": [1, 4, 4]})
    >>> frame.select(residuals("x", "y"))["residual"].to_list()
    [-0.5, 1.0, -0.5]
    """
    call = Call.of(X, y, options | {"missing": missing})
    return _within(by, call.for_each_row(GroupBatch.residuals, pl.Float64).alias("residual"))


def rolling(
    X: Column | Sequence[Column],
    y: Column,
    window: Any,
    *,
    by: Column | Sequence[Column] | None = None,
    missing: str = "drop",
    stats: str | Sequence[str] | None = None,
    level: float = 0.95,
    prefix: str = "",
    **options: Any,
) -> pl.Expr:
    """Fit one regression for each row, on the window that ends there.

    Rows are taken in their order, in that of ``over(order_by=)``, or in that of ``time``.

    Parameters
    ----------
    X : str, Expr, or a list of them
        The features. A selector leaves out the columns that are grouped by.
    y : str or Expr
        The target.
    window : int, span or None
        As for ``fastlinreg.fit_rolling``. A span of time needs ``time``, a name or an expression.
    by : str, Expr, or a list of them, optional
        Keys. Each group gets its own windows, exactly as with ``.over(by)``.
    missing : {"drop", "raise"}
        Whether a row with a null or a NaN is left out of the fit, or is an error.
    stats : str or list of str, optional
        The statistics of each parameter to include, as for ``Fit.to_frame``.
    level : float
        The confidence level of any intervals among them.
    prefix : str
        Text to put before the names of fields, as for ``Fit.to_frame``.
    **options
        Those of ``fastlinreg.fit_rolling``, with columns given as for ``fit``.

    Returns
    -------
    Expr
        A struct called "rolling" for each row, whose fields are the columns of ``Fit.to_frame``.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 2, 4, 8]})
    >>> frame.select(rolling("x", "y", 2).struct.field("x"))["x"].to_list()
    [None, 1.0, 2.0, 4.0]
    """

    def compute(batch: GroupBatch) -> pl.Series:
        result = fit_rolling(batch.X, batch.y, window, **batch.rows, **batch.options)
        return as_struct(result, stats, level, prefix, batch.taken)

    call = Call.of(X, y, options | {"missing": missing})
    return _within(by, call.for_each_row(compute).alias("rolling"))


def _within(by: Any, expression: pl.Expr) -> pl.Expr:
    """Apply ``over``, which hands whole columns to fastlinreg's own grouping where it can."""
    return expression if by is None else expression.over(by)
