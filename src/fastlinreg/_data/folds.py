"""The argument ``cv``, checked against the rows."""

from typing import Any

from .._core import empty_series
from .._core.data import Data
from .._core.typing import RowIndex
from .._spec import Spec
from .dependence import codes_of
from .frames import read_frame
from .keys.groups import RowContext, split_keys
from .labels import Labels


def read_folds(
    cv: Any, frame: Any, data: Data, labels: Labels, spec: Spec, window: int | None = None
) -> RowIndex | None:
    """The codes of the folds' labels, as ``codes_of`` gives them; None without labels."""
    if spec.folds != "labels":
        n_rows = window or data.n_rows
        # A path keeps its fits where the folds that nobody asked for cannot judge them.
        is_needed = (spec.cv or not spec.path) and not empty_series.ARE_EXPECTED.get()
        if isinstance(spec.folds, int) and spec.folds > n_rows > 0 and is_needed:
            raise ValueError(
                f"cv has {spec.folds} folds{' by default' * (not spec.cv)}, but "
                f"{'a window has' if window else 'there are'} only {n_rows} rows"
            )
        return None
    if spec.halflife:
        raise ValueError("cv takes no labels under a halflife; pass a number of folds")
    columns = split_keys(cv, read_frame(frame), "cv")
    if len(columns) > 1:
        raise ValueError("cv must be a number of folds, or one column with the label of each row")
    rows = RowContext(data.n_rows, labels.index, spec.drop, spec.threads)
    codes = codes_of(columns[0], "cv", data, rows)
    if data.n_rows and codes.max(initial=0) < 1:
        raise ValueError("cv needs at least two folds, but all rows have the same label")
    return codes
