"""The rows that each target uses. Targets with the same rows and weights are demeaned together."""

from collections.abc import Iterator

import numpy as np

from ..._core.data import Data
from ..._core.typing import RowIndex
from ..._data.source.selection import Reader, Selection, target_families
from ..._data.source.selection import TargetFamily as Sample
from ..._kernels.rows import Rows
from ..._spec import Spec

__all__ = ["Sample", "samples_of"]


def samples_of(spec: Spec, data: Data, keys: list[RowIndex]) -> Iterator[Sample]:
    """``keys`` holds all the codes that a row needs. A missing key has a negative code."""
    rows = Selection(0, range(data.n_rows), spec.threads, Reader(data.X, Rows(data, False)))
    has_keys = np.all([codes >= 0 for codes in keys], axis=0) if spec.drop else True
    return target_families(data, rows, drop=spec.drop, eligible=has_keys)
