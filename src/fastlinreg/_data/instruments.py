"""Reading the arguments ``endogenous`` and ``instruments``, and naming the two stages.

The estimator in _estimators/instruments/ takes one design: the columns of X, then the endogenous
columns, then the instruments. This module joins the three arguments into that design. A formula
computes the same design by itself, and needs only ``label_stages``.
"""

from dataclasses import replace
from typing import Any

from .._core.checks import quoted
from .._core.data import Array, Data
from .._core.terms import distinct_names
from .._spec import Spec
from .arguments import read_columns, read_data
from .columns import join_columns
from .frames import check_index
from .labels import Labels

_PREFIXES = {"X": "x", "endogenous": "d", "instruments": "z"}  # of columns that have no names


def read_instrumented(
    X: Any, y: Any, endogenous: Any, instruments: Any, weights: Any, frame: Any, spec: Spec
) -> tuple[Data, Labels]:
    """As ``read_data``, with the design [X, endogenous, instruments]. X may be None."""
    if endogenous is None or instruments is None:
        raise TypeError(
            "endogenous and instruments go together: the first holds the features that may be "
            "correlated with the noise, and the second the columns that stand in for them"
        )
    given = {"X": X, "endogenous": endogenous, "instruments": instruments}
    if X is None or (isinstance(X, list | tuple) and not X):
        del given["X"]
    parts = {what: read_columns(one, frame, what, spec.time_unit) for what, one in given.items()}
    leader, first = next(iter(parts.items()))
    index, rows = first.index, first.shape[:-1]
    for what, part in parts.items():
        if len(rows) > 1 and part.shape == rows and isinstance(part.operand, Array):
            own = part.operand  # one column of a stack, without its last axis
            mask = None if own.mask is None else own.mask[..., None]
            column = Array(own.values[..., None], len(rows) - 1, mask, own.rate)
            parts[what] = part._replace(operand=column, names=None)
        elif part.shape[:-1] != rows:
            raise ValueError(
                f"{what} has shape {part.shape}, but {leader} has shape {first.shape}, so the "
                f"shape of {what} must begin with {rows}: one value for each row"
            )
        index = check_index(index, part.index, what, leader)
    counts = [parts[what].operand.n_columns for what in ("endogenous", "instruments")]
    require_enough_instruments(*counts)

    given_names = [name for part in parts.values() for name in part.names or ()]
    refuse_shared_columns(given_names)
    # A name that is made up gives way to the caller's own names.
    made_up = [
        f"{_PREFIXES[what]}{at}"
        for what, part in parts.items()
        for at in range(0 if part.names else part.operand.n_columns)
    ]
    spare = iter(distinct_names(given_names + made_up)[len(given_names) :])
    names = tuple(
        name
        for part in parts.values()
        for name in part.names or [next(spare) for _ in range(part.operand.n_columns)]
    )
    design = first._replace(
        operand=join_columns([part.operand for part in parts.values()]),
        shape=(*rows, len(names)),
        names=names,
        library=next(filter(None, (part.library for part in parts.values())), None),
        index=index,
    )
    data, labels = read_data(design, y, weights, frame, spec)
    return data, label_stages(labels, *counts)


def require_enough_instruments(n_endogenous: int, n_instruments: int) -> None:
    """Raise ``ValueError`` unless there is an instrument for each of some endogenous columns."""
    if not n_endogenous:
        raise ValueError("there is no endogenous column; for least squares, leave out instruments")
    if n_instruments < n_endogenous:
        raise ValueError(
            f"too few instruments: there are {n_instruments}, and each of the {n_endogenous} "
            "endogenous columns needs one of its own. The other features do not count"
        )


def refuse_shared_columns(names: list[str]) -> None:
    """Raise ``ValueError`` if a name occurs twice among the columns of the design."""
    if len(set(names)) < len(names):
        name = next(name for at, name in enumerate(names) if name in names[:at])
        raise ValueError(
            f"{quoted(name)} is in more than one of the features, the endogenous columns and the "
            "instruments; list it once. An exogenous feature is its own instrument already"
        )


def label_stages(labels: Labels, n_endogenous: int, n_instruments: int) -> Labels:
    """Turn the labels of the joined design into those of the model, with its first stage."""
    assert labels.features is not None
    names, times = labels.features, labels.times
    stop = len(names) - n_instruments
    start = stop - n_endogenous
    first_stage = Labels(
        names[:start] + names[stop:],
        names[start:stop],
        labels.library,
        times=times[:start] + times[stop:],
        formula=labels.formula and labels.formula.first_stage,
    )
    return replace(labels, features=names[:stop], times=times[:stop], first_stage=first_stage)
