"""Totals as the header and arrays of a file, and back. docs/pieces.md lists them."""

from typing import Any

from .._core.checks import read_choice, read_count
from .._core.terms import count_terms
from .._core.typing import AnyArray
from .._data.keys.keys import Keys
from .._data.labels import Labels
from .._data.model import spec_for
from .._data.schema import Names, Schema
from .._layouts.summaries import record_size
from .._layouts.totals import Shelf, Totals
from .._spec import Spec
from .storage import store_formula, with_formula


def to_stored(totals: Totals) -> tuple[dict[str, Any], dict[str, AnyArray]]:
    columns, shelves = totals.columns, []
    arrays: dict[str, AnyArray] = {"rounding": totals.rounding}
    # Shelves stay apart, so that a resumed job gives the bits of one that never stopped.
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
        "features": columns.labels.features,
        "targets": columns.labels.targets,
        "library": columns.labels.library,
        "keys": columns.keys,
        "shelves": shelves,
    }
    return meta | store_formula(columns.labels, arrays), arrays


def from_stored(
    meta: dict[str, Any], arrays: dict[str, AnyArray], spec: Spec, trusted: bool
) -> Totals:
    """Build the totals, checking that their parts agree, so that a bad file fails here and now."""
    rounding = arrays["rounding"]
    library = read_choice(meta["library"], "library", (None, "pandas", "polars", "pyarrow"))
    labels = Labels(_names(meta["features"]), _names(meta["targets"]), library)
    labels = with_formula(labels, meta, arrays, trusted)
    spec = spec_for(labels.formula, spec)
    target_shape = tuple(read_count(size, "target_shape", least=0) for size in meta["target_shape"])
    columns = Schema(len(rounding), target_shape, (), labels, _names(meta["keys"]))
    shelves = []
    for at, key_meta in enumerate(meta["shelves"]):
        own = {name.removeprefix(f"shelf{at}/"): array for name, array in arrays.items()}
        keys = None if key_meta is None else Keys.from_stored(key_meta, own)
        shelves.append(Shelf(keys, own["records"], own.get("log_weights")))
    tile, n_rows = read_count(meta["tile"], "tile"), read_count(meta["n_rows"], "n_rows", least=0)
    target_rounding = float(meta["target_rounding"])
    totals = Totals(spec, columns, tile, True, rounding, target_rounding, n_rows, (*shelves,))

    size = record_size(count_terms(len(rounding), spec.degree) + tile)
    n_tiles = -(-totals.n_targets // tile)
    agree = (
        rounding.dtype == "f8"
        and rounding.ndim == 1
        and len(labels.features or rounding) == len(rounding)
        and (not labels.targets or len(labels.targets) == totals.n_targets)
        and (len(shelves) == 1 or (len(shelves) > 1 and columns.keys))
        and all(
            (0 if keys is None else len(keys.names)) == len(columns.keys or ())
            and records.dtype == "f8"
            and records.shape == ((1 if keys is None else len(keys)) * n_tiles, size)
            and (logs is None or logs.dtype == "f8")
            and (logs is None or logs.shape == (1 if keys is None else len(keys), totals.n_targets))
            for keys, records, logs in shelves
        )
    )
    if not agree:
        raise ValueError("the sums do not agree with the header")
    return totals


def _names(names: Any) -> Names:
    return None if names is None else tuple(map(str, names))
