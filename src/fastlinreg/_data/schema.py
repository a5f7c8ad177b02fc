"""What all pieces of one data set must have in common.

An ``Accumulator`` or a Dask fit receives its rows in *pieces*, and adds up their summaries. That is
right only if every piece has the same features, targets and keys, in the same order. A ``Schema``
records those for one piece, and ``Schema.joined`` compares two.
"""

from dataclasses import dataclass
from typing import Any

from .._core.checks import quoted
from .._core.data import Data
from .frames import Frame, read_frame, resolve
from .keys.groups import default_names
from .keys.keys import Keys
from .labels import Labels

Names = tuple[str, ...] | None


@dataclass(slots=True, frozen=True)
class Schema:
    """The shape of a piece, apart from its number of rows, and the names that came with it."""

    n_features: int
    target_shape: tuple[int, ...]
    batch_shape: tuple[int, ...]
    labels: Labels
    keys: Names  # the names of the columns of ``groups``, or None without groups

    @classmethod
    def of(cls, data: Data, labels: Labels, keys: Keys | None) -> "Schema":
        names = None if keys is None else keys.names
        return cls(
            data.n_features, data.target_shape, data.batch_shape, labels.without_index(), names
        )

    def arrange(self, X: Any, y: Any, data: Any) -> tuple[Any, Any]:
        """Return a piece's X and y, with their columns in the order of the first piece."""
        frame = read_frame(data)
        X = _arranged(resolve(X, frame, "X"), self.labels.features, "X")
        return X, _arranged(resolve(y, frame, "y"), self.labels.targets, "y")

    def joined(self, other: "Schema") -> "Schema":
        """Return the schema of both pieces together, or raise if they do not match.

        Columns without names pair by position, and take their names from the other piece.
        """
        ours, theirs = self.labels, other.labels
        formula = _common_formula(ours.formula, theirs.formula)
        features = _common(ours.features, theirs.features, "X")
        targets = _common(ours.targets, theirs.targets, "y")
        if other.n_features != self.n_features:
            raise _differs(f"X has {other.n_features} feature(s)", self.n_features)
        if (other.batch_shape, other.target_shape) != (self.batch_shape, self.target_shape):
            raise _differs(f"y has shape {other._y_shape()}", self._y_shape())
        if (self.keys is None) != (other.keys is None):
            raise _differs(*(("there are groups", "none") if other.keys else ("no groups", "them")))
        if len(self.keys or ()) != len(other.keys or ()):
            raise _differs(f"groups has the columns {other.keys}", self.keys)
        keys = _common(_if_named(self.keys), _if_named(other.keys), "groups") or self.keys
        labels = Labels(features, targets, ours.library or theirs.library, formula=formula)
        return Schema(self.n_features, self.target_shape, self.batch_shape, labels, keys)

    def _y_shape(self) -> str:
        return str((*self.batch_shape, "rows", *self.target_shape)).replace("'", "")


def _arranged(value: Any, names: Names, what: str) -> Any:
    """Reorder a frame that has exactly these columns. Return any other value as it is."""
    if isinstance(value, Frame) and names and set(value.names(what)) == set(names):
        return value.select(names, what, what)
    return value


def _if_named(keys: Names) -> Names:
    """Return the names of keys, or None if they are only the defaults given to arrays."""
    return None if keys is None or list(keys) == default_names(len(keys)) else keys


def _common_formula(ours: Any, theirs: Any) -> Any:
    """Return the formula of two pieces, or raise unless both encode their rows alike."""
    if ours is theirs:
        return ours
    from .formula.stored import first_difference

    earlier, later = ("no formula" if one is None else quoted(one.text) for one in (ours, theirs))
    if earlier != later:
        raise _differs(f"the columns come from {later}", earlier)
    if text := first_difference(ours, theirs):
        raise ValueError(
            f"the pieces do not match: they encode {quoted(text)} differently, since each "
            "learned it from its own first rows; declare levels, as in C(column, levels=[...]), "
            "and give transforms their centres, scales and knots"
        )
    return ours


def _common(ours: Names, theirs: Names, what: str) -> Names:
    """Return the names that either piece has, or raise if both have names and they differ."""
    if ours and theirs and ours != theirs:
        raise _differs(f"{what} has the columns {quoted(list(theirs))}", quoted(list(ours)))
    return ours or theirs


def _differs(found: str, earlier: object) -> ValueError:
    return ValueError(f"the pieces do not match: {found} here, but earlier pieces had {earlier}")
