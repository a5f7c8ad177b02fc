"""The rows that each target uses. Targets with the same rows and weights are demeaned together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.data import ALL, Data
from ..._core.typing import Flags, Floats, RowIndex
from ..._kernels.rows import Rows
from ..._spec import Spec

_BLOCK_VALUES = 2**16


class Sample(NamedTuple):
    targets: RowIndex
    usable: Flags | None  # None where every row is


def samples_of(spec: Spec, data: Data, keys: list[RowIndex]) -> Iterator[Sample]:
    """``keys`` are all the codes that a row needs."""
    targets = np.arange(data.n_targets, dtype=np.int32)
    if not spec.drop and data.weights is None:
        yield Sample(targets, None)
        return
    common = _complete_rows(spec, data, keys) if spec.drop else np.ones(data.n_rows, np.bool_)
    weights = data.weights
    apart = weights is not None and weights.n_columns > 1
    if weights is not None and not apart:
        common &= _has_weight(spec, weights.read()[0, :, 0])
    alike: dict[tuple[int, bytes], list[int]] = {}
    for some in _parallel.slices(data.n_targets, 16 * _BLOCK_VALUES // (data.n_rows + 1) + 1):
        usable = np.tile(common, (some.stop - some.start, 1))
        if spec.drop:
            usable &= ~np.isnan(data.y.read(ALL, ALL, some)[0].T)
        if weights is not None and apart:
            usable &= _has_weight(spec, weights.read(ALL, ALL, some)[0].T)
        for target, bits in enumerate(np.packbits(usable, axis=1), some.start):
            alike.setdefault((target * apart, bits.tobytes()), []).append(target)
    for (_, packed), own in alike.items():
        flags = np.unpackbits(np.frombuffer(packed, np.uint8), count=data.n_rows).view(np.bool_)
        yield Sample(targets[own], None if flags.all() else flags)


def _has_weight(spec: Spec, weights: Floats) -> Flags:
    has: Flags = weights > 0 if spec.drop else weights != 0
    return has


def _complete_rows(spec: Spec, data: Data, keys: list[RowIndex]) -> Flags:
    complete, source = np.ones(data.n_rows, np.bool_), Rows(data, True)

    def check(part: slice) -> None:
        block = np.empty((data.n_features, part.stop - part.start))
        source.read_features(0, part.start, 0, block.T)
        complete[part] = ~np.isnan(block).any(axis=0)
        for codes in keys:
            complete[part] &= codes[part] >= 0

    parts = _parallel.slices(data.n_rows, _BLOCK_VALUES // (data.n_features + 1) + 1)
    _parallel.run(check, parts, spec.threads)
    return complete
