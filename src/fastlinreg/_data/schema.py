"""What the pieces of one data set must have in common."""

from dataclasses import dataclass
from typing import Any

from .._core.data import Data
from .frames import Frame, read_frame, resolve
from .keys.groups import default_names
from .keys.keys import Keys
from .labels import Labels

Names = tuple[str, ...] | None


@dataclass(slots=True, frozen=True)
class Schema:
    """The shape of a piece apart from its rows, and the names that it brought."""

    n_features: int
    target_shape: tuple[int, ...]
    batch_shape: tuple[int, ...]
    labels: Labels
    keys: Names  # None without groups

    @classmethod
    def of(cls, data: Data, labels: Labels, keys: Keys | None) -> "Schema":
        names = None if keys is None else keys.names
        return cls(
            data.n_features, data.target_shape, data.batch_shape, labels.without_index(), names
        )

    def arrange(self, X: Any, y: Any, data: Any) -> tuple[Any, Any]:
        """Put the columns of a piece's frames in the order that the first piece had."""
        frame = read_frame(data)
        X = _arranged(resolve(X, frame, "X"), self.labels.features, "X")
        return X, _arranged(resolve(y, frame, "y"), self.labels.targets, "y")

    def joined(self, other: "Schema") -> "Schema":
        """Raise unless the other's rows can follow ours. Unnamed columns pair by position."""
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
    if isinstance(value, Frame) and names and set(value.names(what)) == set(names):
        return value.select(names, what, what)
    return value


def _if_named(keys: Names) -> Names:
    return None if keys is None or list(keys) == default_names(len(keys)) else keys


def _common_formula(ours: Any, theirs: Any) -> Any:
    if ours is theirs:
        return ours
    from .formula.stored import first_difference

    earlier, later = ("no formula" if one is None else repr(one.text) for one in (ours, theirs))
    if earlier != later:
        raise _differs(f"the columns come from {later}", earlier)
    if text := first_difference(ours, theirs):
        raise ValueError(
            f"the pieces do not match: they encode {text!r} differently, since each learned it "
            "from its own first rows; declare levels, as in C(column, levels=[...]), and give "
            "transforms their centres, scales and knots"
        )
    return ours


def _common(ours: Names, theirs: Names, what: str) -> Names:
    if ours and theirs and ours != theirs:
        raise _differs(f"{what} has the columns {list(theirs)}", list(ours))
    return ours or theirs


def _differs(came: str, wanted: object) -> ValueError:
    return ValueError(f"the pieces do not match: {came} here, but earlier pieces had {wanted}")
