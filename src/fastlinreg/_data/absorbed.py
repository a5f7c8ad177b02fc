"""Reading the keys whose fixed effects a fit absorbs, from ``absorb=`` or a formula.

A key is one column, or a combination of several such as region and year. Its distinct values are
its *levels*. The solver in ``_solvers/absorb`` needs only each row's *code*, which is the number of
its level. The levels themselves are kept to label the effects, and to find them for new rows.
"""

from typing import Any

import numpy as np

from .._core.data import Data
from .._core.effects import KeyCodes
from .._spec import Spec
from .frames import Frame
from .keys.codes import encode_keys
from .keys.groups import RowContext, names_of_keys, split_keys
from .keys.keys import Keys
from .labels import Labels

KeyColumns = dict[str, Any]  # the columns of one key by name: several, if it combines them
ABSORBED_KEY = "the absorbed key"


def split_absorbed(absorb: Any, frame: Frame | None) -> list[KeyColumns]:
    """Return the keys that the argument ``absorb`` stands for, each as one named column."""
    if isinstance(absorb, np.ndarray) and absorb.ndim == 2:
        absorb = tuple(absorb.T)  # a column for each key
    columns = split_keys(absorb, frame, "absorb")
    return [{name: one} for name, one in zip(names_of_keys(columns), columns, strict=True)]


def read_absorbed(
    keys: list[KeyColumns], data: Data, labels: Labels, spec: Spec
) -> tuple[tuple[KeyCodes, ...], tuple[Keys, ...]]:
    """Return the rows' codes for each key, and the levels of each key."""
    if data.batch_shape:
        raise ValueError(
            "absorb is not for a stack, whose problems would each need keys; "
            "put the rows in one table, and use fit_groups"
        )
    rows = RowContext(data.n_rows, labels.index, spec.drop, spec.threads)
    found = [encode_keys(columns, ABSORBED_KEY, rows) for columns in keys]
    return tuple(KeyCodes(c, len(levels)) for c, levels in found), tuple(own for _, own in found)
