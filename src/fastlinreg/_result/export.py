"""A fit as a data frame."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from .._core.checks import quoted, read_choice, read_flag
from .._core.memory import require_memory
from .._core.status import Status
from .._core.terms import distinct_names
from .._core.typing import AnyArray
from .._parallel import run
from .figures import Figures
from .naming import batch_noun, candidate_figures, optional_figures, target_names

_LIBRARIES = ("pandas", "polars", "pyarrow")
_ENDS = ("lower", "upper")
_OF_PARAMETERS = ("stderr", "tvalue", "pvalue", *_ENDS)
_OF_PROBLEMS = ("r2", "adj_r2", "sigma", "rss", "n_obs", "rank", "df_resid", "cond")
_MOST_FRAGMENTS = 50

Column = tuple[str, Any]  # a name, and an array or a narwhals series


def to_frame(
    fit: Figures,
    long: bool,
    stats: str | Sequence[str] | None,
    level: float,
    library: str | None,
    prefix: str,
) -> Any:
    import narwhals.stable.v2 as nw

    long = read_flag(long, "long")
    if stats is None:
        stats = _OF_PARAMETERS if long else ["stderr"]
    stats = [stats] if isinstance(stats, str) else list(stats)
    for stat in stats:
        read_choice(stat, "each of stats", _OF_PARAMETERS)
    backend = _choose_library(fit, library)
    if not isinstance(prefix, str):
        raise TypeError(f"prefix must be text, got {quoted(prefix)}")
    params, names = fit._estimates.params, [prefix + name for name in fit._names]
    require_memory(2 * params.nbytes * (len(stats) + 1 + 2 * long), "the frame")
    figures = {stat: getattr(fit, stat) for stat in stats if stat not in _ENDS}
    if len(figures) < len(set(stats)):
        figures |= zip(_ENDS, np.moveaxis(fit.conf_int(level), -1, 0), strict=True)
    figures = {stat: figures[stat].reshape(params.shape) for stat in stats}

    shape = (*fit.shape, len(names)) if long else fit.shape
    keys, places, index = _places(fit, shape, backend)
    if long:
        named: list[Column] = []
        ours = [("name", _text(names, _along(shape, len(shape) - 1), backend))]
        ours += [
            (stat, values.reshape(-1)) for stat, values in {"estimate": params, **figures}.items()
        ]
    else:
        named = list(zip(names, params.T, strict=True))
        ours = [
            (f"{name}_{stat}", column)
            for stat, values in figures.items()
            for name, column in zip(names, values.T, strict=True)
        ]
        ours += _of_problems(fit, backend)

    # Where names collide, the keys keep theirs for the join, and then the features.
    by_priority = [*keys, *named, *places, *ours]
    titles = distinct_names(str(name) for name, _ in by_priority)

    def native(column: Column) -> Any:
        values = column[1]
        return _own(values, backend) if isinstance(values, np.ndarray) else values.to_native()

    columns = list(zip(titles, run(native, by_priority, fit._threads), strict=True))
    first, second, third = np.cumsum([len(keys), len(named), len(places)])
    ordered = [*columns[:first], *columns[second:third], *columns[first:second], *columns[third:]]
    if backend != "pandas":
        return nw.from_dict(dict(ordered), backend=backend).to_native()
    import pandas

    # The columns are copies already. Another joins them, or pandas would warn of fragments.
    frame = pandas.DataFrame(dict(ordered), copy=len(ordered) > _MOST_FRAGMENTS)
    return frame if index is None else frame.set_axis(index)


def _own(values: AnyArray, backend: str) -> Any:
    """A copy, since a frame may be written to and the fit may not.

    An undefined figure is null in Polars and Arrow, where NaN is a value and ranks above all.
    """
    values = np.array(values)
    if backend == "polars":
        import polars

        return polars.Series(values, nan_to_null=True)
    if backend == "pyarrow":
        import pyarrow

        return pyarrow.chunked_array([pyarrow.array(values, from_pandas=True)])
    return values


def _choose_library(fit: Figures, library: str | None) -> Any:
    read_choice(library, "library", (None, *_LIBRARIES))
    library = (
        library
        or fit._labels.library
        or (None if fit._axes.keys is None else fit._axes.keys.library)
    )
    wanted = [library] if library else _LIBRARIES
    for name in wanted:
        if find_spec(name):
            return name
    raise ImportError(f"to_frame needs {' or '.join(wanted)}: pip install {wanted[0]}")


def _of_problems(fit: Figures, backend: Any) -> list[Column]:
    names = [*_OF_PROBLEMS, *optional_figures(fit)]
    if fit._axes.candidates:  # what tells the candidates apart is among the leading columns
        names = [name for name in names if name not in candidate_figures(fit)]
    status = _text([code.name for code in Status], fit._estimates.status.astype(np.int64), backend)
    figures = run(lambda name: (name, np.ravel(getattr(fit, name))), names, fit._threads)
    return [*figures, ("status", status)]


def _places(
    fit: Figures, shape: tuple[int, ...], backend: Any
) -> tuple[list[Column], list[Column], Any]:
    """What says whose each row is: the keys, other columns, and a pandas index or None."""
    keys: list[Column] = []
    places: list[Column] = []
    index = None
    if fit._axes.candidates:
        for name in candidate_figures(fit):
            values = getattr(fit, name).reshape(fit.shape + (1,) * (len(shape) - len(fit.shape)))
            places.append((name, np.broadcast_to(values, shape).ravel()))

    def number(noun: str, first_axis: int, n_axes: int) -> None:
        for at in range(n_axes):
            places.append((noun if n_axes == 1 else f"{noun}{at}", _along(shape, first_axis + at)))

    if fit._axes.keys is not None:
        # Repeated here, since Arrow cannot take rows from every type.
        groups = _along(shape, len(fit._axes.candidates))
        keys = list(fit._axes.keys.take(groups).to_series(backend).items())
    elif fit._axes.index is not None and backend == "pandas":
        one_each = int(np.prod(shape)) == len(fit._axes.index)
        rows = _along(shape, len(fit._axes.candidates))
        index = fit._axes.index if one_each else fit._axes.index.take(rows)
    else:
        number(batch_noun(fit), len(fit._axes.candidates), len(fit._axes.batch))
    first_target = len(fit.shape) - len(fit._axes.targets)
    if names := target_names(fit):
        places.append(("target", _text(names, _along(shape, first_target), backend)))
    else:
        number("target", first_target, len(fit._axes.targets))
    return keys, places, index


def _along(shape: tuple[int, ...], axis: int) -> AnyArray:
    """Each element's position along one axis, in C order."""
    return np.broadcast_to(np.indices(shape, sparse=True)[axis], shape).ravel()


def _text(words: Sequence[str], codes: AnyArray, backend: Any) -> Any:
    import narwhals.stable.v2 as nw

    return _take(nw.new_series("", list(map(str, words)), nw.String, backend=backend), codes)


def _take(series: Any, positions: AnyArray) -> Any:
    import narwhals.stable.v2 as nw

    # pandas would align the columns on the repeated labels that taking leaves.
    return nw.maybe_reset_index(series[positions])
