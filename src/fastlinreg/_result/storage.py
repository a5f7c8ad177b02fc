"""Converting a ``Fit`` to the header and arrays of a file, and back.

The header, ``meta``, is a dict that can be written as JSON. docs/file-format.md lists its fields
and the arrays. files.py reads and writes the container, and migrations.py has already brought an
old file up to date when ``restore`` sees it.

The kernels index a fit's arrays without checking bounds. So ``restore`` checks every type, shape
and index, and a damaged file fails while it is loaded.
"""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .._core.checks import read_choice, read_count
from .._core.effects import EffectTable
from .._core.status import Status
from .._core.terms import Terms, terms_of
from .._core.typing import AnyArray
from .._data.keys.keys import Keys
from .._data.keys.timeline import Timeline
from .._data.labels import Labels
from .._estimates import DECLARATIONS, Estimates, SharedCovariance, axis_lengths
from .._spec import OPTIONS, restore_spec
from .axes import ProblemAxes
from .figures import Figures
from .files import FilePath, write_file
from .row_index import index_from_stored, index_to_stored

AnyFit = TypeVar("AnyFit", bound=Figures)

KIND = "fit"
_FIRST_STAGE = "first_stage/"  # begins the names of that fit's arrays
_IN_ARRAYS = [name for name, declared in DECLARATIONS.items() if declared.saved == "array"]
_IN_HEADER = [name for name, declared in DECLARATIONS.items() if declared.saved == "header"]


def save(fit: Figures, path: FilePath) -> None:
    """Write the fit to ``path``."""
    write_file(path, KIND, *_to_stored(fit))


def _to_stored(fit: Figures) -> tuple[dict[str, Any], dict[str, AnyArray]]:
    """Return the header and the arrays of a fit. A first stage is stored as a fit within it."""
    axes, labels, estimates = fit._axes, fit._labels, fit._estimates
    arrays = {name: array for name, array in estimates.arrays().items() if name in _IN_ARRAYS}
    meta = {
        "shape": list(map(int, fit.shape)),
        "n_rate_axes": len(axes.candidates),
        "n_target_axes": len(axes.targets),
        "layout": axes.layout,
        "solver": fit.solver,
        "n_features": fit._terms.n_features,
        "options": fit._spec.saved(),
        **labels_to_stored(labels, arrays),
        **({"times": labels.times} if labels.times else {}),
        "ridge": None if "ridge" in arrays else float(estimates.ridge),
        **({} if "lasso" in arrays else {"lasso": float(estimates.lasso)}),
        "keys": None,
        "index": None if axes.index is None else index_to_stored(axes.index, "index", arrays),
    }
    for name in _IN_HEADER:
        if np.any(values := getattr(estimates, name)):
            meta[name] = np.asarray(values).tolist()
    if (shared := estimates.shared) is not None:
        arrays |= {f"shared/{name}": array for name, array in shared._asdict().items()}
    if axes.keys is not None:
        meta["keys"], key_arrays = axes.keys.to_stored()
        arrays |= key_arrays
    if axes.timeline is not None:
        meta["timeline"] = axes.timeline.to_stored(arrays)
    if labels.absorbed:
        meta["absorbed"] = [
            levels.store(f"absorbed{at}/", arrays) for at, levels in enumerate(labels.absorbed)
        ]
    for at, table in enumerate(estimates.effects):
        arrays |= {f"absorbed{at}/{name}": array for name, array in table.arrays().items()}
    if fit.first_stage is not None:
        meta["first_stage"], own = _to_stored(fit.first_stage)
        arrays |= {_FIRST_STAGE + name: array for name, array in own.items()}
    return meta, arrays


def labels_to_stored(labels: Labels, arrays: dict[str, AnyArray]) -> dict[str, Any]:
    """Return the header's names and formula. The formula's arrays are added to ``arrays``."""
    meta = {"features": labels.features, "targets": labels.targets, "library": labels.library}
    if labels.formula is None:
        return meta
    from .._data.formula.stored import to_stored

    return meta | {"formula": to_stored(labels.formula, arrays)}


def labels_from_stored(meta: dict[str, Any], arrays: dict[str, AnyArray], trusted: bool) -> Labels:
    """Read what ``labels_to_stored`` wrote. ``trusted`` is the argument of ``load``."""
    features, formula = read_names(meta["features"]), None
    library = read_choice(meta["library"], "library", (None, "pandas", "polars", "pyarrow"))
    if "formula" in meta:
        from .._data.formula.stored import from_stored

        formula = from_stored(meta["formula"], arrays, trusted)
        names = tuple(name for block in formula.features for name in block.names)
        _require(names == (features or ()), "the formula")
    return Labels(features, read_names(meta["targets"]), library, formula=formula)


def read_names(names: Any) -> tuple[str, ...] | None:
    return None if names is None else tuple(map(str, names))


def restore(
    cls: type[AnyFit], meta: dict[str, Any], arrays: dict[str, AnyArray], trusted: bool
) -> AnyFit:
    """Build a fit of class ``cls`` from a file's contents. Raise if its parts do not agree.

    The caller reports any error as damage to the file.
    """
    _require(set(meta["options"]) <= set(OPTIONS) and meta["solver"] != "auto", "an option")
    spec = restore_spec(meta["options"] | {"solver": meta["solver"]})
    shape = tuple(read_count(length, "shape", least=0) for length in meta["shape"])
    n_features = read_count(meta["n_features"], "n_features", least=0)
    # Check the width before listing terms: a damaged degree could ask for astronomically many.
    width = arrays["params"].shape[1]
    _require(n_features == 0 or max(n_features, spec.degree) <= width, "the number of terms")
    terms = terms_of(n_features, spec.degree)
    estimates = _restore_estimates(meta, arrays, math.prod(shape), terms, spec.intercept)
    if meta["ridge"] is not None:
        estimates.ridge = float(meta["ridge"])
    if "lasso" in meta:
        estimates.lasso = float(meta["lasso"])

    labels = labels_from_stored(meta, arrays, trusted)
    features, targets = labels.features, labels.targets
    index = None if meta["index"] is None else index_from_stored(meta["index"], "index", arrays)
    keys = None if meta["keys"] is None else Keys.from_stored(meta["keys"], arrays)
    timeline = Timeline.from_stored(meta["timeline"], arrays) if "timeline" in meta else None
    n_candidate_axes = read_count(meta["n_rate_axes"], "n_rate_axes", least=0)
    first_target = len(shape) - read_count(meta["n_target_axes"], "n_target_axes", least=0)
    _require(n_candidate_axes <= first_target, "the number of axes")
    batch = shape[n_candidate_axes:first_target]
    layout = read_choice(meta["layout"], "layout", ("stack", "groups", "rolling"))
    axes = ProblemAxes(
        shape[:n_candidate_axes], batch, shape[first_target:], layout, keys, index, timeline
    )
    _require(features is None or len(features) == n_features, "the names of the features")
    _require(not targets or len(targets) == math.prod(axes.targets), "the names of targets")
    _require(layout == "stack" or len(batch) == 1, "the layout")
    _require((keys is not None) == (layout == "groups"), "the layout")
    _require(keys is None or (len(keys),) == batch, "the number of keys")
    _require(index is None or (len(index),) == batch, "the length of the index")
    _require(timeline is None or timeline.owners.shape == batch, "array 'owners'")
    absorbed = tuple(
        Keys.from_stored(own, arrays, f"absorbed{at}/")
        for at, own in enumerate(meta.get("absorbed", ()))
    )
    if estimates.absorbed_rank is not None:
        estimates.effects = _restore_effects(arrays, absorbed, estimates)
    times = str(meta.get("times", ""))
    _require(len(times) in (0, terms.n_features) and set(times) <= set("Mmf"), "'times'")
    labels = replace(labels, times=times, absorbed=absorbed)
    if labels.formula is not None:
        spec = spec.changed(has_categories=labels.formula.has_categories)
    if "first_stage" in meta:
        first = restore(cls, meta["first_stage"], _FirstStageArrays(arrays), trusted)
        estimates.first_stage, labels = first._estimates, replace(labels, first_stage=first._labels)
        count = len(labels.endogenous)
        _require(
            first.shape == (*shape, count)
            and first._spec.saved() == spec.saved()
            and (features or ())[-count:] == labels.endogenous
            and len(labels.instruments) >= count > 0
            and first._estimates.excluded_f is not None,
            "the first stage",
        )
    return cls(estimates, axes, spec, terms, labels)


class _FirstStageArrays(dict[str, AnyArray]):
    """The arrays of a first stage, without their prefix.

    Each is looked up in the whole file's arrays, so that ``load`` knows which ones were used.
    """

    def __init__(self, whole: dict[str, AnyArray]) -> None:
        own = [name for name in whole if name.startswith(_FIRST_STAGE)]
        super().__init__({name.removeprefix(_FIRST_STAGE): np.empty(0) for name in own})
        self._whole = whole

    def __getitem__(self, name: str) -> AnyArray:
        return self._whole[_FIRST_STAGE + name]


def _restore_effects(
    arrays: dict[str, AnyArray], absorbed: tuple[Keys, ...], estimates: Estimates
) -> tuple[EffectTable, ...]:
    """Read the table of effects of each absorbed key. ``absorbed`` holds the keys' levels."""
    _require(bool(absorbed) and estimates.local is not None, "array 'absorbed_rank'")
    names = ["values", *["probes"] * (len(absorbed) > 1)]
    names += ["drifts"] * (estimates.absorbed_test is not None)
    tables = []
    for at, levels in enumerate(absorbed):
        cells = arrays[f"absorbed{at}/cells"]
        figures = {name: arrays[f"absorbed{at}/{name}"] for name in names}
        # With these two sentinels, one comparison checks both the order and the range of cells.
        ends = np.r_[-1, cells, len(levels) * len(estimates.status)]
        _require(
            cells.dtype == "i8"
            and bool((np.diff(ends) > 0).all())
            and all(one.dtype == "f8" and one.shape == cells.shape for one in figures.values()),
            "the table of effects",
        )
        tables.append(EffectTable(len(levels), cells, **figures))
    return tuple(tables)


def _restore_estimates(
    meta: dict[str, Any], arrays: dict[str, AnyArray], entries: int, terms: Terms, intercept: bool
) -> Estimates:
    """Read the arrays that _estimates.py declares, and check them against their declarations."""
    found: dict[str, Any] = {name: arrays[name] for name in _IN_ARRAYS if name in arrays}
    found |= {
        name: np.array(meta[name], DECLARATIONS[name].dtype) for name in _IN_HEADER if name in meta
    }
    steps = found["cost_history"].shape[-1] if "cost_history" in found else 0
    lengths = axis_lengths(terms, intercept=intercept, steps=steps)

    def check(array: AnyArray, name: str, n_rows: int, prefix: str = "") -> None:
        declared = DECLARATIONS[name]
        expected = np.dtype(declared.dtype), (n_rows, *declared.trailing_shape(lengths))
        _require((array.dtype, array.shape) == expected, f"array {prefix + name!r}")

    for name, array in found.items():
        if name in _IN_HEADER and not array.ndim:  # one number for all entries
            found[name] = array.item()
        else:
            check(array, name, entries)
    _require(bool(np.isin(found["status"], list(Status)).all()), "array 'status'")
    # The arrays of the local basis come all together, and the covariance is stated in that basis.
    basis = {name in found for name in ("local", "origin", "target_origin")}
    _require(
        basis == {True} or (basis == {False} and not {"root", "null_test"} & set(found)),
        "the local basis",
    )
    if "design" in found:
        shared = SharedCovariance(*(arrays[f"shared/{name}"] for name in SharedCovariance._fields))
        for name, array in shared._asdict().items():
            check(array, name, len(shared.root), prefix="shared/")
        _require(bool(np.isin(found["design"], range(len(shared.root))).all()), "array 'design'")
        found["shared"] = shared
    return Estimates(**found)


def _require(agrees: bool, what: str) -> None:
    if not agrees:
        raise ValueError(f"{what} does not agree with the rest")
