"""Reading ``cv`` once the rows are known: a number of folds is checked, and labels are encoded.

``_core/penalties.py`` has already checked the option's form. ``_layouts/folds.py`` then uses the
codes to summarise each fold.
"""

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
    """Return the fold of each row, or None unless ``cv`` gives labels.

    The result has shape (1 or problems, rows). It holds the rank of each row's label, and -1 where
    the label is missing. ``frame`` is the caller's ``data=``, in which ``cv`` may name a column.
    ``window`` is the number of rows in a rolling window, if that is fixed.
    """
    if spec.folds != "labels":
        n_rows = window or data.n_rows
        # A path is still useful without the default folds, so too few rows are no error there.
        # Nor are they where an adapter fits empty series on purpose.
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
