"""Converting the state of an ``Accumulator`` to the header and arrays of a file, and back.

The state is a ``Totals`` (see _layouts/totals.py). It holds one or more *shelves*, each with the
sums of some groups. A *record* is the count, means and cross-products of one group's terms and of
one *tile* of its targets, which is a few targets that are summed together. The arrays of shelf i
are stored under ``shelf<i>/``. docs/file-format.md describes the format.
"""

from typing import Any

from .._core.checks import read_count
from .._core.terms import count_terms
from .._core.typing import AnyArray
from .._data.keys.keys import Keys
from .._data.model import spec_for
from .._data.schema import Schema
from .._layouts.summaries import record_size
from .._layouts.totals import Shelf, Totals
from .._spec import Spec
from .storage import labels_from_stored, labels_to_stored, read_names


def to_stored(totals: Totals) -> tuple[dict[str, Any], dict[str, AnyArray]]:
    """Return the header and the arrays that hold these totals."""
    columns, shelves = totals.columns, []
    arrays: dict[str, AnyArray] = {"rounding": totals.rounding}
    # The shelves are not merged, so that a resumed job rounds exactly as an uninterrupted one.
    for at, (keys, records, logs) in enumerate(totals.shelves):
        key_meta, key_arrays = (None, {}) if keys is None else keys.to_stored()
        arrays |= {f"shelf{at}/{name}": a for name, a in {"records": records, **key_arrays}.items()}
        if logs is not None:
            arrays[f"shelf{at}/log_weights"] = logs
        shelves.append(key_meta)
    meta = {
        "n_rows": totals.n_rows,
        "target_shape": columns.target_shape,
        "tile": totals.tile,
        "target_rounding": totals.target_rounding,
        **labels_to_stored(columns.labels, arrays),
        "keys": columns.keys,
        "shelves": shelves,
    }
    return meta, arrays


def from_stored(
    meta: dict[str, Any], arrays: dict[str, AnyArray], spec: Spec, trusted: bool
) -> Totals:
    """Build the totals from a file's contents, and raise if their parts do not agree.

    The kernels that merge records do not check bounds, so a damaged file must fail here.
    """
    rounding = arrays["rounding"]
    labels = labels_from_stored(meta, arrays, trusted)
    spec = spec_for(labels.formula, spec)
    target_shape = tuple(read_count(size, "target_shape", least=0) for size in meta["target_shape"])
    columns = Schema(len(rounding), target_shape, (), labels, read_names(meta["keys"]))
    shelves = []
    for at, key_meta in enumerate(meta["shelves"]):
        own = {name.removeprefix(f"shelf{at}/"): array for name, array in arrays.items()}
        keys = None if key_meta is None else Keys.from_stored(key_meta, own)
        shelves.append(Shelf(keys, own["records"], own.get("log_weights")))
    tile, n_rows = read_count(meta["tile"], "tile"), read_count(meta["n_rows"], "n_rows", least=0)
    target_rounding = float(meta["target_rounding"])
    totals = Totals(
        spec,
        columns,
        tile,
        ranges=True,
        rounding=rounding,
        target_rounding=target_rounding,
        n_rows=n_rows,
        shelves=tuple(shelves),
    )

    size = record_size(count_terms(len(rounding), spec.degree) + tile)
    n_tiles = -(-totals.n_targets // tile)
    agree = (
        rounding.dtype == "f8"
        and rounding.ndim == 1
        and len(labels.features or rounding) == len(rounding)
        and (not labels.targets or len(labels.targets) == totals.n_targets)
        and (len(shelves) == 1 or (len(shelves) > 1 and columns.keys))
    )
    for keys, records, logs in shelves:
        n_key_columns, n_problems = (0, 1) if keys is None else (len(keys.names), len(keys))
        agree = (
            agree
            and n_key_columns == len(columns.keys or ())
            and records.dtype == "f8"
            and records.shape == (n_problems * n_tiles, size)
            and (
                logs is None
                or (logs.dtype == "f8" and logs.shape == (n_problems, totals.n_targets))
            )
        )
    if not agree:
        raise ValueError("the sums do not agree with the header")
    return totals
