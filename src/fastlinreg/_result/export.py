"""``Fit.to_frame``: a fit as a pandas, Polars or Arrow frame.

A wide frame has a row for each entry of the fit, which is one target of one problem. A long frame
has a row for each parameter of each entry. From left to right, the columns are:

- the *keys* of the groups, if there are any;
- the *positions*, which say to which candidate, problem and target a row belongs;
- in a wide frame, the *parameters*;
- the *statistics*, of the parameters and of the problem.
"""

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
from .first_stage import first_stage_figures
from .naming import batch_noun, candidate_figures, optional_figures, target_names

_LIBRARIES = ("pandas", "polars", "pyarrow")
_ENDS = ("lower", "upper")
# The figures that each parameter has, and those that every problem has once.
_OF_PARAMETERS = ("stderr", "tvalue", "pvalue", *_ENDS)
_OF_PROBLEMS = ("r2", "adj_r2", "sigma", "rss", "n_obs", "rank", "df_resid", "cond")
# pandas warns of a fragmented frame at 100 separate arrays. This leaves the caller room for more.
_MAX_SEPARATE_COLUMNS = 50

Column = tuple[str, Any]  # a name, and an array or a narwhals series


def to_frame(
    fit: Figures,
    *,
    long: bool,
    stats: str | Sequence[str] | None,
    level: float,
    library: str | None,
    prefix: str,
) -> Any:
    """Build the frame. ``Fit.to_frame`` describes the arguments."""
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
    if long:
        parameters: list[Column] = []
        statistics = [("name", _text_column(names, _along(shape, len(shape) - 1), backend))]
        statistics += [
            (stat, values.reshape(-1)) for stat, values in {"estimate": params, **figures}.items()
        ]
    else:
        parameters = list(zip(names, params.T, strict=True))
        statistics = [
            (f"{name}_{stat}", column)
            for stat, values in figures.items()
            for name, column in zip(names, values.T, strict=True)
        ]
        statistics += _problem_statistics(fit, backend)
    return _assemble(fit, shape, parameters, statistics, backend)


def frame_of_entries(fit: Figures, figures: dict[str, Any], library: str | None) -> Any:
    """Return a frame with the rows of a wide frame, and these figures of the fit's shape."""
    statistics = [(name, np.ravel(values)) for name, values in figures.items()]
    return _assemble(fit, fit.shape, [], statistics, _choose_library(fit, library))


def _assemble(
    fit: Figures,
    shape: tuple[int, ...],
    parameters: list[Column],
    statistics: list[Column],
    backend: Any,
) -> Any:
    """Build a frame from these columns and the labels of its rows, which have this shape."""
    import narwhals.stable.v2 as nw

    keys, positions, index = _row_labels(fit, shape, backend)
    # Where names collide, the keys keep theirs, so that a join works. The parameters come next.
    by_priority = [*keys, *parameters, *positions, *statistics]
    titles = distinct_names(str(name) for name, _ in by_priority)

    def native(column: Column) -> Any:
        values = column[1]
        return (
            _native_copy(values, backend) if isinstance(values, np.ndarray) else values.to_native()
        )

    columns = list(zip(titles, run(native, by_priority, fit._threads), strict=True))
    # In the frame, the positions stand before the parameters.
    first, second, third = np.cumsum([len(keys), len(parameters), len(positions)])
    ordered = [*columns[:first], *columns[second:third], *columns[first:second], *columns[third:]]
    if backend != "pandas":
        return nw.from_dict(dict(ordered), backend=backend).to_native()
    import pandas

    # The columns are copies already. A second copy serves only to join many of them in one block.
    frame = pandas.DataFrame(dict(ordered), copy=len(ordered) > _MAX_SEPARATE_COLUMNS)
    return frame if index is None else frame.set_axis(index)


def _native_copy(values: AnyArray, backend: str) -> Any:
    """Copy an array for the library ``backend``, since a frame may be written to and a fit not.

    An undefined figure becomes null in Polars and Arrow, where NaN is a value that sorts last.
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
    """Return the library asked for, or else that of the input, or else the first installed."""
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


def _problem_statistics(fit: Figures, backend: Any) -> list[Column]:
    """Return the columns of a wide frame that describe each entry as a whole."""
    names = [*_OF_PROBLEMS, *optional_figures(fit)]
    if fit._axes.candidates:  # what tells the candidates apart is among the leading columns
        names = [name for name in names if name not in candidate_figures(fit)]
    status = _text_column(
        [code.name for code in Status], fit._estimates.status.astype(np.int64), backend
    )
    figures = run(lambda name: (name, np.ravel(getattr(fit, name))), names, fit._threads)
    figures += [(name, np.ravel(values)) for name, values in first_stage_figures(fit).items()]
    return [*figures, ("status", status)]


def _row_labels(
    fit: Figures, shape: tuple[int, ...], backend: Any
) -> tuple[list[Column], list[Column], Any]:
    """Return the columns of keys, the columns of positions, and a pandas index or None.

    The frame has a row for each element of an array of this ``shape``, in C order.
    """
    keys: list[Column] = []
    positions: list[Column] = []
    index = None
    if fit._axes.candidates:
        for name in candidate_figures(fit):
            values = getattr(fit, name).reshape(fit.shape + (1,) * (len(shape) - len(fit.shape)))
            positions.append((name, np.broadcast_to(values, shape).ravel()))

    def add_positions(noun: str, first_axis: int, n_axes: int) -> None:
        for at in range(n_axes):
            positions.append(
                (noun if n_axes == 1 else f"{noun}{at}", _along(shape, first_axis + at))
            )

    if fit._axes.keys is not None:
        # Keys are repeated before they become a series: Arrow cannot take rows from every type.
        groups = _along(shape, len(fit._axes.candidates))
        keys = list(fit._axes.keys.take(groups).to_series(backend).items())
    elif fit._axes.index is not None and backend == "pandas":
        one_each = int(np.prod(shape)) == len(fit._axes.index)
        rows = _along(shape, len(fit._axes.candidates))
        index = fit._axes.index if one_each else fit._axes.index.take(rows)
    else:
        add_positions(batch_noun(fit), len(fit._axes.candidates), len(fit._axes.batch))
    first_target = len(fit.shape) - len(fit._axes.targets)
    if names := target_names(fit):
        positions.append(("target", _text_column(names, _along(shape, first_target), backend)))
    else:
        add_positions("target", first_target, len(fit._axes.targets))
    return keys, positions, index


def _along(shape: tuple[int, ...], axis: int) -> AnyArray:
    """Return, for each element of an array in C order, its position along one axis."""
    return np.broadcast_to(np.indices(shape, sparse=True)[axis], shape).ravel()


def _text_column(words: Sequence[str], codes: AnyArray, backend: Any) -> Any:
    """Return the narwhals series ``words[codes]``, without making a Python string for each row."""
    import narwhals.stable.v2 as nw

    series = nw.new_series("", list(map(str, words)), nw.String, backend=backend)
    # pandas would align the columns on the repeated labels that taking leaves.
    return nw.maybe_reset_index(series[codes])
