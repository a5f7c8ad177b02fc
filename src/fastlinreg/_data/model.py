"""The first step of every fit: reading X and y, or a formula in their place, and absorbed keys.

``read_model`` decides which form a call has. Arrays and frames go straight to ``read_data``. A
formula is first encoded into frames by the package ``formula``, and then goes the same way. The
result includes the spec, because a formula or absorbed keys decide whether there is an intercept.

Formulas and keys are imported on first use, to keep ``import fastlinreg`` quick.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.checks import quoted
from .._core.data import Array, Data
from .._core.effects import KeyCodes
from .._spec import Spec
from .arguments import EncodedColumns, read_data
from .frames import Frame, Series, read_frame, resolve
from .labels import Labels

if TYPE_CHECKING:
    from .formula.encoding import Encoder, Formula

Model = tuple[Spec, Data, Labels, tuple[KeyCodes, ...]]  # the last item is the absorbed keys
CANNOT_ABSORB: Any = object()  # the value of ``absorb`` for a function without that parameter
_MOST_NAMES = 10  # a longer list of text in ``absorb`` holds a level for each row, and not names
_DECLARE_LEVELS = (
    "the first piece settles the levels, so declare them all, as in C(column, levels=[...]), "
    "or give the column a categorical type that lists them"
)


def read_model(
    X: Any,
    y: Any,
    weights: Any,
    data: Any,
    spec: Spec,
    *,
    absorb: Any = CANNOT_ABSORB,
    sparse: bool = False,
    stack: bool = True,
    keyed: bool = False,
    groups: Any = None,
    endogenous: Any = None,
    instruments: Any = None,
) -> Model:
    """Read the caller's arguments, and return the spec, the rows, their labels and absorbed keys.

    ``sparse`` and ``stack`` are as for ``read_data``. ``groups`` is the caller's argument, and
    ``keyed`` means that the call has clusters or times. Only a formula needs to know of those two:
    its dot leaves out the groups, and its lags must not cross any key.

    With instruments, the design of the rows ends with the endogenous columns and the instruments.
    """
    if isinstance(absorb, list | tuple) and not absorb:
        absorb = None
    can_absorb = absorb is not CANNOT_ABSORB
    absorb = absorb if can_absorb else None
    keys = []
    is_instrumented = endogenous is not None or instruments is not None
    if is_formula(X, y, data):
        if is_instrumented:
            raise TypeError(
                "a formula holds its own endogenous columns and instruments, as in "
                "'y ~ x | d ~ z'; leave out those arguments"
            )
        encoder = _learn(X, y, data, spec, weights, absorb, groups, can_absorb=can_absorb)
        keys = encoder.absorbed()
        keyed = keyed or bool(keys) or absorb is not None or groups is not None
        for at in encoder.values:
            encoder.check_row_order(at, keyed=keyed)
        spec, rows, labels = _read_encoded(encoder, y, weights)
    elif is_instrumented:
        from .instruments import read_instrumented

        rows, labels = read_instrumented(X, y, endogenous, instruments, weights, data, spec)
        if rows.batch_shape and not stack:
            raise ValueError("X must have shape (rows, features) here; only fit takes a stack")
    else:
        rows, labels = read_data(X, y, weights, data, spec, sparse=sparse, stack=stack)
    if absorb is None and not keys:
        return spec, rows, labels, ()
    from .absorbed import read_absorbed, split_absorbed

    lists_text = isinstance(absorb, list | tuple) and isinstance(absorb[0], str)
    if lists_text and data is None and len(absorb) < min(rows.n_rows, _MOST_NAMES):
        raise TypeError(f"absorb lists {quoted(absorb[0])}; the names of columns need data=frame")
    keys = keys or split_absorbed(absorb, read_frame(data))
    codes, levels = read_absorbed(keys, rows, labels, spec)
    return spec.changed(intercept=False, absorb=True), rows, replace(labels, absorbed=levels), codes


def is_formula(X: Any, y: Any, data: Any) -> bool:
    """Return True if X is a formula. Raise unless either y or a left side gives the targets."""
    if not (isinstance(X, str) and "~" in X):
        if y is None:
            raise TypeError("y is missing; it may be left out only after a formula such as 'y ~ x'")
        return False
    frame = read_frame(data)
    has_left_side = not X.lstrip().startswith("~")
    if y is not None and frame is not None and frame.has(X):  # a column with ~ in its name
        return False
    if y is None and not has_left_side:
        raise ValueError(
            f"the formula {quoted(X)} has no target; write one before the ~, or pass y"
        )
    if y is not None and has_left_side:
        raise TypeError(
            f"the formula {quoted(X)} stands for both X and y; pass the other arguments by name, "
            "such as data=, groups= and window="
        )
    if frame is None:
        raise TypeError(f"the formula {quoted(X)} needs data=, the frame that holds its columns")
    return True


def read_piece(
    text: str,
    weights: Any,
    data: Any,
    spec: Spec,
    earlier: "Formula | None",
    *,
    groups: Any,
    y: Any = None,
) -> tuple[Spec, Data, Labels]:
    """Read one piece of an accumulator's rows by a formula.

    The first piece learns the formula. Later pieces are encoded by that ``earlier`` one. ``y``
    is for a formula without a left side.
    """
    from .formula.encoding import Encoder

    if earlier is None or earlier.text != text:  # ``Schema.joined`` refuses a different text
        encoder = _learn(text, y, data, spec, weights, None, groups, more_to_come=True)
    else:
        encoder = Encoder(earlier, _frame(data), spec, _DECLARE_LEVELS)
    for at, factor in enumerate(encoder.formula.factors):
        piece = encoder.frame, spec, encoder.evaluated(at)
        if factor.follows_row_order(*piece) or factor.reads_other_rows(*piece):
            raise ValueError(
                f"the formula's {quoted(factor.text)} depends on other rows, and so on where the "
                "pieces are cut; use center() or another transform that remembers, or make it a "
                "column"
            )
    return _read_encoded(encoder, y, weights)


def spec_for(formula: "Formula | None", spec: Spec) -> Spec:
    """Return the spec with the settings that a formula decides."""
    if formula is None:
        return spec
    return spec.changed(intercept=formula.intercept, has_categories=formula.has_categories)


def _frame(data: Any) -> Frame:
    frame = read_frame(data)
    assert frame is not None  # ``is_formula`` has checked this
    return frame


def _learn(
    text: str,
    y: Any,
    data: Any,
    spec: Spec,
    weights: Any,
    absorb: Any,
    groups: Any,
    *,
    can_absorb: bool = False,
    more_to_come: bool = False,
) -> "Encoder":
    """Learn a formula, and check that the calling function can take what follows its ``|``.

    The functions that ``can_absorb`` keys are also the ones that take instruments.
    """
    from .formula.learning import learn
    from .keys.groups import split_keys

    frame, absorbs = _frame(data), absorb is not None
    key_names = {
        str(column.name)
        for what, keys in (("absorb", absorb), ("groups", groups))
        if keys is not None and "." in text
        for column in split_keys(keys, frame, what)
        if isinstance(column, Series)
    }
    if y is not None and "." in text:
        given = resolve(y, frame, "y")
        columns = given.columns() if isinstance(given, Frame) else [given]
        key_names |= {str(column.name) for column in columns if isinstance(column, Series)}
    encoder = learn(
        text, frame, spec, y, weights, key_names, absorbs=absorbs, more_to_come=more_to_come
    )
    if encoder.formula.first_stage and not can_absorb:
        raise ValueError(
            "only fit and fit_groups take instruments, since the second stage must read all of a "
            "problem's rows again once the first stage is known"
        )
    if encoder.formula.keys and absorbs:
        raise ValueError("keys are given both after | in the formula and as absorb; list them once")
    if encoder.formula.keys and not can_absorb:
        raise ValueError(
            "only fit and fit_groups absorb the keys after |, since absorbing needs all of a "
            "problem's rows at once; here, write each one as C(key) among the features"
        )
    return encoder


def _read_encoded(encoder: "Encoder", y: Any, weights: Any) -> tuple[Spec, Data, Labels]:
    """Compute a formula's X and y, and read them as if the caller had passed those frames.

    ``y`` is the caller's argument, which is None unless the formula has no left side.
    """
    from .formula.encoding import count_columns
    from .formula.rounding import with_inherited_rounding

    formula = encoder.formula
    X = EncodedColumns(encoder.columns_of_x(formula.design), encoder.frame)
    spec = spec_for(formula, encoder.spec)
    reading = spec.changed(time_unit=None) if encoder.has_counted_all_times else spec
    absent = encoder.unmarked(formula.design)
    y = encoder.targets(absent) if formula.targets else y
    rows, labels = read_data(X, y, weights, encoder.frame, reading, stack=False)
    rows.X = with_inherited_rounding(rows.X, encoder)
    if absent is not None and not formula.targets:
        values = np.where(absent[:, None], np.nan, rows.y.read()[0])
        rows.y = Array(values.reshape(rows.n_rows, *rows.target_shape), 0)
    labels = replace(labels, formula=formula)
    if formula.first_stage is None:
        return spec, rows, labels
    from .instruments import label_stages

    if spec.time_unit and not labels.times:  # one stage may lack the times that the other counted
        labels = replace(labels, times="f" * rows.n_features)
    n_endogenous, n_features = map(count_columns, (formula.first_stage.targets, formula.features))
    return spec, rows, label_stages(labels, n_endogenous, rows.n_features - n_features)
