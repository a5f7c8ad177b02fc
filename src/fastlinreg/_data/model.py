"""X and y, or a formula in their place; and the keys to absorb."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._core.data import Data
from .._core.effects import KeyCodes
from .._spec import Spec
from .arguments import read_data
from .frames import Series, read_frame
from .labels import Labels

if TYPE_CHECKING:
    from .formula.encoding import Encoder, Formula

Model = tuple[Spec, Data, Labels, tuple[KeyCodes, ...]]  # the last is the absorbed keys
CANNOT_ABSORB: Any = object()  # in place of ``absorb``, in a function that has none
_MOST_NAMES = 10  # a longer list of text was meant as the levels of the rows
_DECLARE = (
    "the first piece settles the levels, so declare them all, as in C(column, levels=[...]), "
    "or give the column a categorical type that lists them"
)


def read_model(
    X: Any,
    y: Any,
    weights: Any,
    data: Any,
    spec: Spec,
    absorb: Any = CANNOT_ABSORB,
    sparse: bool = False,
    stack: bool = True,
    keyed: bool = False,
    groups: Any = None,
) -> Model:
    """As ``read_data``, with the spec that a formula or the keys imply.

    ``keyed`` tells that groups, clusters or times order the rows.
    """
    if isinstance(absorb, list | tuple) and not absorb:
        absorb = None
    absorbs = absorb is not None and absorb is not CANNOT_ABSORB
    if not (absorbs or y is None or isinstance(X, str)):
        rows, labels = read_data(X, y, weights, data, spec, sparse=sparse, stack=stack)
        return spec, rows, labels, ()
    from .absorbed import read_absorbed, split_absorbed  # few calls need it, and imports are timed

    frame, keys = read_frame(data), []
    if is_formula(X, y, data):
        encoder = _learn(X, data, spec, weights, absorb, groups, False)
        for at in encoder.values:
            encoder.check_row_order(
                at, keyed=keyed or absorbs or groups is not None or bool(encoder.formula.keys)
            )
        spec, rows, labels = _encoded(encoder, weights)
        keys = encoder.absorbed()
    else:
        rows, labels = read_data(X, y, weights, frame, spec, sparse=sparse, stack=stack)
    lists_text = isinstance(absorb, list | tuple) and isinstance(absorb[0], str)
    if lists_text and frame is None and len(absorb) < min(rows.n_rows, _MOST_NAMES):
        raise TypeError(f"absorb lists {absorb[0]!r}; the names of columns need data=frame")
    if not (keys := split_absorbed(absorb, frame) if absorbs else keys):
        return spec, rows, labels, ()
    codes, levels = read_absorbed(keys, rows, labels, spec)
    return spec.changed(intercept=False, absorb=True), rows, replace(labels, absorbed=levels), codes


def is_formula(X: Any, y: Any, data: Any) -> bool:
    """Whether X is one. Raises if y is missing without one, or given beside it."""
    if not (isinstance(X, str) and "~" in X):
        if y is None:
            raise TypeError("y is missing; it may be left out only after a formula such as 'y ~ x'")
        return False
    frame = read_frame(data)
    if y is not None and frame is not None and frame.has(X):
        return False
    if y is not None:
        raise TypeError(
            f"the formula {X!r} stands for both X and y; pass the other arguments by name, "
            "such as data=, groups= and window="
        )
    if frame is None:
        raise TypeError(f"the formula {X!r} needs data=, the frame that holds its columns")
    return True


def read_piece(
    text: str, weights: Any, data: Any, spec: Spec, earlier: "Formula | None", groups: Any = None
) -> tuple[Spec, Data, Labels]:
    """A piece of a formula's data, encoded as the earlier ones were."""
    from .formula.encoding import Encoder

    frame = read_frame(data)
    assert frame is not None
    if earlier is None or earlier.text != text:  # the schema refuses another formula
        encoder = _learn(text, frame, spec, weights, CANNOT_ABSORB, groups, True)
    else:
        encoder = Encoder(earlier, frame, spec, _DECLARE)
    for at, factor in enumerate(encoder.formula.factors):
        values = encoder.evaluated(at)
        if factor.follows_row_order(frame, spec, values) or factor.reads_other_rows(
            frame, spec, values
        ):
            raise ValueError(
                f"the formula's {factor.text!r} depends on other rows, and so on where the pieces "
                "are cut; use center() or another transform that remembers, or make it a column"
            )
    return _encoded(encoder, weights)


def spec_for(formula: "Formula | None", spec: Spec) -> Spec:
    if formula is None:
        return spec
    return spec.changed(intercept=formula.intercept, has_categories=formula.has_categories)


def _learn(
    text: str, data: Any, spec: Spec, weights: Any, absorb: Any, groups: Any, more_to_come: bool
) -> "Encoder":
    from .formula.learning import learn
    from .keys.groups import split_keys

    frame, absorbs = read_frame(data), absorb is not None and absorb is not CANNOT_ABSORB
    assert frame is not None
    given = [keys for keys in (absorb if absorbs else None, groups) if keys is not None]
    columns = (
        [column for keys in given for column in split_keys(keys, frame)] if "." in text else []
    )
    key_names = {str(column.name) for column in columns if isinstance(column, Series)}
    encoder = learn(
        text, frame, spec, weights, key_names, absorbs=absorbs, more_to_come=more_to_come
    )
    if encoder.formula.keys and absorbs:
        raise ValueError("keys are given both after | in the formula and as absorb; list them once")
    if encoder.formula.keys and absorb is CANNOT_ABSORB:
        raise ValueError(
            "only fit and fit_groups absorb the keys after |, since that takes all of a problem's "
            "rows at once and a solver of its own; here, write them as C(key) before it"
        )
    return encoder


def _encoded(encoder: "Encoder", weights: Any) -> tuple[Spec, Data, Labels]:
    from .formula.rounding import with_inherited_rounding

    X, spec = encoder.features(), spec_for(encoder.formula, encoder.spec)
    reading = spec.changed(time_unit=None) if encoder.has_counted_all_times else spec
    y = encoder.targets(encoder.unmarked())
    rows, labels = read_data(X, y, weights, encoder.frame, reading, stack=False)
    rows.X = with_inherited_rounding(rows.X, encoder)
    return spec, rows, replace(labels, formula=encoder.formula)
