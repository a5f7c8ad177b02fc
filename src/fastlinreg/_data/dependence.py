"""Reading the arguments ``clusters`` and ``time``, which say which rows' errors are correlated.

Clustered and HAC errors need only to know which rows share a key, and the order of the times. So
each column becomes integer *codes* that ascend with its values, and ``_layouts/periods.py`` later
sorts the rows by them.
"""

from typing import Any

import numpy as np

from .._core.data import Chunk, Data
from .._core.effects import KeyCodes
from .._core.grouping import Dependence, Groups
from .._core.typing import RowIndex
from .._spec import Spec
from .frames import read_frame, resolve
from .keys.columns import KeyColumn
from .keys.groups import RowContext, split_keys
from .keys.order import check_dated_features, order_in_time
from .labels import Labels

_LAGS_ALWAYS_ALLOWED = 1000  # more lags than rows are harmless, until they take much memory


def read_dependence(
    clusters: Any,
    time: Any,
    frame: Any,
    data: Data,
    labels: Labels,
    spec: Spec,
    groups: Groups | None = None,
    absorbed: tuple[KeyCodes, ...] = (),
) -> Dependence | None:
    """Return the codes of the keys and times, or None for errors that take rows as independent.

    ``frame`` is the caller's ``data=``. ``groups`` are the series within which HAC errors without
    ``time`` count their lags. ``absorbed`` has the codes of the absorbed keys, which a cluster of
    the same column shares.
    """
    if clusters is None and time is None and not spec.has_dependent_rows:
        return None
    check_kind(clusters is not None, time is not None, spec)
    if (spec.lags or 0) > max(data.n_rows, _LAGS_ALWAYS_ALLOWED):
        raise ValueError(f"lags is {spec.lags:,}, but there are only {data.n_rows:,} rows")
    frame = read_frame(frame)
    if isinstance(clusters, np.ndarray) and clusters.shape[:-1] == (data.n_rows,):
        clusters = clusters if data.batch_shape else tuple(clusters.T)  # a column for each key
    columns = [] if clusters is None else split_keys(clusters, frame, "clusters")
    if time is not None and len(split_keys(time, frame, "time")) > 1:
        raise ValueError("time must be one column, but has several")
    most = 2 if spec.cov_type == "cluster" else 1
    if len(columns) > most:
        raise ValueError(
            f"clusters has {len(columns)} keys, but {spec.describe('cov_type')} allows {most}"
        )
    rows = RowContext(data.n_rows, labels.index, spec.drop, spec.threads)
    if spec.follows_time and time is None:
        order_in_time(None, rows, groups=groups, for_lags=True)
        check_dated_features(data, labels, groups)
    known = _absorbed_codes(clusters, labels, absorbed)
    return Dependence(
        tuple(
            known[at] if at in known else codes_of(column, "clusters", data, rows)
            for at, column in enumerate(columns)
        ),
        None if time is None else codes_of(resolve(time, frame, "time"), "time", data, rows),
    )


def _absorbed_codes(
    clusters: Any, labels: Labels, absorbed: tuple[KeyCodes, ...]
) -> dict[int, RowIndex]:
    """Return the codes of the clusters that name a column after a formula's ``|``, by place."""
    names = [clusters] if isinstance(clusters, str) else clusters
    are_names = isinstance(names, list | tuple) and all(type(name) is str for name in names)
    if labels.formula is None or not are_names:
        return {}
    factors = labels.formula.factors
    return {
        names.index(factors[first].text): key.codes[None]
        for (first, *others), key in zip(labels.formula.keys, absorbed, strict=False)
        if factors[first].is_column and not others and factors[first].text in names
    }


def check_kind(has_clusters: bool, has_time: bool, spec: Spec) -> None:
    """Raise ValueError if ``cov_type`` lacks a column that it needs, or would ignore one."""
    kind = spec.describe("cov_type")
    if has_clusters and not spec.has_dependent_rows:
        raise ValueError(f"{kind} would ignore clusters; pass cov_type='cluster'")
    if spec.absorb and spec.cov_type == "ar1":
        raise ValueError(
            f"{kind} is not for absorb: it needs the effects as columns, to correlate their rows; "
            "add the key's indicators to X, for all levels but one, as C(key) does in a formula. "
            "For a panel of many series, pass cov_type='cluster' or 'hac'"
        )
    if has_clusters and spec.cov_type == "ar1":
        raise ValueError(
            f"{kind} is for a single series, and would ignore clusters; pass cov_type='hac' or "
            "'cluster', or fit each series by itself with fit_groups"
        )
    if has_time and not spec.follows_time:
        raise ValueError(f"{kind} would ignore time; pass cov_type='hac' or 'ar1', or leave it out")
    if spec.cov_type == "cluster" and not has_clusters:
        raise ValueError(f"{kind} needs clusters=, the key of each row")
    if spec.cov_type == "hac" and has_clusters and not has_time:
        raise ValueError(f"{kind} with clusters needs time=, to order the rows of each")


def codes_of(value: Any, what: str, data: Data, rows: RowContext) -> RowIndex:
    """Read the argument ``what`` as codes that ascend with its values, with -1 where missing.

    The result has shape (1, rows), or (problems, rows) if the problems of a stack have keys of
    their own. Some codes may be unused.
    """
    n_problems = 1
    if data.batch_shape and getattr(value, "ndim", 1) > 1:
        shape, n_problems = (*data.batch_shape, data.n_rows), data.n_problems
        try:
            places = np.broadcast_to(np.arange(value.size).reshape(value.shape), shape)
        except ValueError:
            raise ValueError(
                f"{what} has shape {value.shape}, which must broadcast to {shape}"
            ) from None
        value = np.asanyarray(value).ravel()[places.ravel()]
        rows = rows._replace(n_rows=len(value), pandas_index=None)
    if what == "time" and (clock := order_in_time(value, rows._replace(drop=True))):
        codes = KeyColumn([Chunk(clock.ticks)]).codes(rows.threads)
        if clock.missing is not None:
            codes[clock.missing] = -1
    else:
        codes = rows.read(value, what)[0].codes(rows.threads)
    if codes.min(initial=0) < 0:
        rows.refuse_missing(codes.reshape(n_problems, -1).min(axis=0) < 0, what)
    return codes.reshape(n_problems, data.n_rows)
