"""``Estimates``: the arrays that a solver fills, from which a ``Fit`` derives all its figures.

An *entry* is one target of one problem. The first axis of every array runs over the entries:
targets run fastest, then problems, then the candidates of a path or a sweep of learning rates.
A *term* is a column of the design other than the intercept: a feature, or a product of features
in a polynomial. The *parameters* are the intercept, if one is fitted, followed by the terms.

Each array is declared once, as a field of ``Estimates`` that carries a ``Declaration``.
Allocation, ``mark_unsolved``, selection, joining, saving, the checks of a loaded file, and the
optional figures of ``to_frame`` and ``summary`` all follow from these declarations. To add a
figure, declare its field here, fill it in a solver, and give it a property in _result/figures.py.
"""

# ruff: noqa: RUF009  (the calls in the class body return dataclass fields)

import math
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ._core.effects import EffectTable
from ._core.memory import empty_on_huge_pages, keep_freed_memory, require_memory
from ._core.rank import is_undetermined
from ._core.terms import Terms
from ._core.typing import AnyArray, Flags, Floats, Ints
from ._spec import Spec

# NumPy asks Linux for huge pages from 4 MiB on, which is this many items of 8 bytes.
_MIN_ENTRIES_FOR_HUGE_PAGES = 2**19


class NeedsOriginsError(Exception):
    """Raised by a solver that needs a local basis, if the estimates have no room for one.

    Data far from zero need the local basis, because intercept + X @ coef cancels there. Keeping
    the basis in every fit would slow large batches. So the plan first solves without it, and
    starts again with ``Spec.origins`` when it catches this error.
    """


class Declaration(NamedTuple):
    """How one array of ``Estimates`` is allocated, reset, saved and shown."""

    dtype: str
    # The names of the axes that follow the axis of entries. ``axis_lengths`` defines them.
    axes: str = ""
    # Whether ``allocate`` makes the array for a spec. Otherwise a solver may attach it later.
    when: Callable[[Spec], object] = lambda spec: False
    # The value that ``allocate`` writes. None leaves the memory untouched, for a solver to fill.
    initial: float | None = None
    # The value that ``mark_unsolved`` writes. None leaves the array as it is.
    unsolved: float | None = None
    # Where a file holds the values: "array" for a member of the archive, "header", or None.
    # The first readers of format version 2 refuse an array that they do not know, but ignore such
    # a field of the header. So later arrays go there, as lists, unless all their values are 0.
    saved: str | None = "array"
    # The attributes of ``Fit`` that ``to_frame`` and ``summary`` show if the fit has this array.
    shown: str = ""

    def trailing_shape(self, lengths: dict[str, int]) -> tuple[int, ...]:
        """Return the shape of one entry's part of the array."""
        return tuple(lengths[axis] for axis in self.axes.split())


def axis_lengths(terms: Terms, *, intercept: bool, steps: int = 0) -> dict[str, int]:
    """Return the length of each axis that a ``Declaration`` may name.

    The *slots* are a constant followed by the terms, whether or not an intercept is fitted.
    """
    return {
        "params": terms.count + intercept,
        "terms": terms.count,
        "slots": terms.count + 1,
        "features": terms.n_features,
        "pair": 2,
        "steps": steps,
    }


def _optional(dtype: str, axes: str = "", default: Any = None, **handling: Any) -> Any:
    """Declare an array that only some fits have."""
    return field(default=default, metadata={"array": Declaration(dtype, axes, **handling)})


def _always(spec: Spec) -> bool:
    return True


def _has_null_test(spec: Spec) -> bool:
    # Conjugate gradients give no standard errors, whose NaN would tell what is undetermined.
    return spec.full_cov or spec.tests_predictions or (spec.solver == "descent" and not spec.steps)


def _has_local_basis(spec: Spec) -> bool:
    return spec.degree > 1 or spec.origins or _has_null_test(spec)


# An array that every fit has.
_required = partial(_optional, default=MISSING, when=_always)
# Floats that a solver must fill, and that are NaN in an entry without a solution.
_floats = partial(_optional, "f8", unsolved=np.nan)
_required_floats = partial(_required, "f8", unsolved=np.nan)


class SharedCovariance(NamedTuple):
    """The covariances of designs whose targets all use the same rows, for a sigma of 1.

    The arrays mean what their namesakes in ``Estimates`` do, with a row for each design.
    """

    root: Floats
    origin: Floats
    null_test: Floats


@dataclass(slots=True)
class Estimates:
    """The results of all entries of a call, as flat arrays. An absent array is None."""

    # ``params`` must stay first: see ``Packing.params_in``.
    params: Floats = _required_floats("params")
    stderr: Floats = _required_floats("params")  # NaN where undefined
    resid_norm: Floats = _required_floats()  # sqrt(RSS), which stays in range where RSS would not
    unexplained: Floats = _required_floats()  # RSS / TSS; NaN where y has no spread
    # The sum of the terms' variance inflation factors; infinite for a singular design.
    inflation: Floats = _required_floats()
    n_obs: Ints = _required("i8")
    rank: AnyArray = _required("i4", unsolved=0)
    status: AnyArray = _required("i1", initial=0)
    aliased: Flags = _required("?", "terms", initial=0, unsolved=0)

    # In a perfect fit: the parameters that are 0 but for rounding. Old files lack this array.
    negligible: Flags | None = _optional("?", "params", when=_always, initial=0)
    # The features that might be rounding noise, as codes of ``rank.Suspicion``. A solver marks
    # its suspects here. In a finished fit, only the features that were dropped are still marked.
    noise: AnyArray | None = _optional("i1", "features", when=_always, initial=0, saved="header")
    # Without an intercept: whether the terms span the constant, so that TSS is centred.
    spans_constant: Flags | None = _optional("?", when=lambda spec: not spec.intercept, initial=0)
    # With weights: the sum of their logarithms, for the likelihood.
    log_weights: Floats | None = _optional("f8")

    # With missing="drop": the rows that each entry was given, and the rows of all groups together
    # (see _result/dropped_rows.py).
    given_rows: Ints | int | None = _optional("i8", saved="header")
    given_rows_in_all: int | None = _optional("i8", saved="header")

    # With a penalty, a constraint or a half-life, this takes the place of n_obs - rank.
    df_resid: Floats | None = _floats(
        when=lambda spec: spec.ridge or spec.halflife or spec.is_constrained
    )
    # With a half-life, whose decay d weighs the rows: sum(d)**2 / sum(d**2).
    effective_rows: Floats | None = _floats(when=lambda spec: spec.halflife)
    # With a half-life: RSS over this divisor estimates sigma**2 without bias.
    rss_divisor: Floats | None = _floats(when=lambda spec: spec.halflife)

    # The *local basis* states the same fit about a point near the data (see _core/terms.py):
    # y - target_origin = local @ (1, terms of x - origin). It always has a constant.
    origin: Floats | None = _floats("features", when=_has_local_basis)
    target_origin: Floats | None = _floats(when=_has_local_basis)
    local: Floats | None = _floats("slots", when=_has_local_basis)
    # The covariance of ``local`` is root.T @ root; a root keeps twice the digits of its square.
    # In a singular problem it is right for whatever the data determine, and for degree 1 it is
    # that of the smallest solution. NaN with a penalty or without residual degrees of freedom.
    root: Floats | None = _floats("params slots", when=lambda spec: spec.full_cov)
    # With two keys of clusters, the square of this array is subtracted from that of ``root``.
    negative_root: Floats | None = _floats("params slots")
    # Two vectors with which ``rank.is_undetermined`` tells whether the data determine the
    # prediction at a row.
    null_test: Floats | None = _optional("f8", "pair slots", when=_has_null_test, initial=0)

    # In place of ``root``: an entry's root is its sigma times ``shared.root[design[entry]]``.
    shared: SharedCovariance | None = None
    design: Ints | None = _optional("i8")

    # With absorbed keys. ``rank`` and ``unexplained`` then count the levels of the keys too.
    effects: tuple[EffectTable, ...] = ()
    absorbed_rank: Ints | None = _optional("i8")
    unexplained_within: Floats | None = _optional("f8", shown="r2_within")
    n_singletons: Ints | None = _optional("i8", shown="n_singletons")
    # As ``null_test``, for a row's terms less the part that its levels explain.
    absorbed_test: Floats | None = _optional("f8", "pair slots")

    # With instruments: the fit of the first stage. For each entry here, it has one entry for each
    # endogenous feature.
    first_stage: "Estimates | None" = None
    # In such a first stage: the Wald F of the excluded instruments.
    excluded_f: Floats | None = _floats()

    # The penalties: one number for all entries, or arrays if each was given or chose its own.
    ridge: Floats | float = _optional("f8", default=0.0, shown="ridge")
    lasso: Floats | float = _optional("f8", default=0.0, shown="lasso")

    # With clustered and HAC errors. A solver reads ``lags``, and writes the number of periods
    # or clusters that it met to ``n_clusters``.
    n_clusters: Ints | None = _optional(
        "i8", when=lambda spec: spec.has_dependent_rows, initial=0, shown="n_clusters"
    )
    lags: Ints | None = _optional(
        "i8", when=lambda spec: spec.has_dependent_rows, initial=0, shown="lags"
    )
    df_test: Ints | None = _optional("i8", shown="df_test")
    rho: Floats | None = _floats(shown="rho")  # with AR(1) errors: the noise's autocorrelation
    clipped: Flags | None = _optional("?")  # two-way: a negative eigenvalue was set to 0
    # In an average of fits, each parameter has its own degrees of freedom.
    df_params: Ints | None = _optional("i8", "params")

    # Where a ridge was chosen by leave-one-out errors: their weighted norm, if it is defined.
    loo_norm: Floats | None = _floats(
        when=lambda spec: spec.leaves_one_out, initial=np.nan, shown="loo_error cv_error"
    )
    # Where a penalty was chosen by folds: the square root of their mean error, if it is defined.
    cv_root: Floats | None = _floats(when=lambda spec: spec.folds, initial=np.nan, shown="cv_error")

    # With a robust loss: the scale, which takes the place of sigma. A scale of 0 means that over
    # half of the rows lie on the line, and ``exact_limit`` is then the largest residual of those.
    robust_scale: Floats | None = _floats()
    exact_limit: Floats | None = _floats()

    # With a descent. A robust loss has ``n_iter`` too.
    n_iter: Ints | None = _optional(
        "i8", when=lambda spec: spec.solver == "descent", initial=0, shown="cost n_iter"
    )
    learning_rate: Floats | None = _optional("f8", shown="learning_rate")
    cost_history: Floats | None = _optional("f8", "steps")
    # From ``gradient_descent``: the fit in the units of its steps, which are those of the design
    # (terms - feature_offset) / feature_scale.
    scaled_params: Floats | None = _floats("params", when=lambda spec: spec.steps, initial=np.nan)
    feature_offset: Floats | None = _floats("terms", when=lambda spec: spec.steps, initial=np.nan)
    feature_scale: Floats | None = _floats("terms", when=lambda spec: spec.steps, initial=np.nan)
    params_history: Floats | None = _optional("f8", "steps params")
    # A learning rate at which none of the runs that diverged would have. The warning names it.
    safe_rate: float = math.inf

    @classmethod
    def allocate(cls, entries: int, terms: Terms, spec: Spec) -> "Estimates":
        """Make the arrays that ``spec`` calls for, and fill in the penalties and learning rates."""
        if (plan := spec.allocations.get(terms.n_features)) is None:
            plan = spec.allocations[terms.n_features] = _plan_allocation(terms, spec)
        arrays, entry_bytes = plan
        if spec.path:
            what = f"a path of {spec.n_candidates:,} penalties"
            require_memory(entries * entry_bytes, what, "use fewer, or leave out path=True")
        require_memory(entries * entry_bytes, "the result")
        keep_freed_memory(entries * entry_bytes)
        empty: Any = np.empty if entries < _MIN_ENTRIES_FOR_HUGE_PAGES else empty_on_huge_pages
        made = cls(
            **{
                name: (filled or empty)((entries, *shape), dtype)
                for name, shape, dtype, filled in arrays
            }
        )
        if spec.has_candidates or spec.has_each:
            made.ridge, made.lasso = np.full((2, entries), np.nan)
            if spec.path or not spec.has_candidates:
                given = spec.penalties(np.arange(entries // spec.n_kept))
                made.ridge, made.lasso = given.reshape(2, entries)
            elif spec.leaves_one_out:
                made.ridge[:] = spec.largest_ridge
            made.lasso = made.lasso if spec.lasso else 0.0
        else:
            made.ridge, made.lasso = spec.ridge, spec.lasso  # type: ignore[assignment]
        if (steps := spec.steps) and not steps.conjugate:
            made.learning_rate = np.repeat(steps.rates or np.nan, entries // steps.n_rates)
        return made

    def changed(self, **changes: Any) -> "Estimates":
        """Return a shallow copy with other values in some fields. ``replace`` is far slower."""
        copy = Estimates(*_get_fields(self))
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy

    def arrays(self) -> dict[str, AnyArray]:
        """Return the declared arrays that are present, by name."""
        found = zip(DECLARATIONS, _get_declared(self), strict=True)
        return {name: array for name, array in found if isinstance(array, np.ndarray)}

    @property
    def predicting_params(self) -> Floats:
        """The parameters to predict with: those of the local basis, if there is one."""
        return self.params if self.local is None else self.local

    def shown_figures(self) -> list[str]:
        """Return the names of the optional attributes of ``Fit`` that these estimates provide."""
        present = [one for name, one in DECLARATIONS.items() if getattr(self, name) is not None]
        return [figure for one in present for figure in one.shown.split()]

    def take(self, entries: AnyArray | slice) -> "Estimates":
        """Return copies of some entries. A slice gives views instead, and no absorbed effects."""
        taken: dict[str, Any] = {
            name: array[entries] if isinstance(entries, slice) else array.take(entries, axis=0)
            for name, array in self.arrays().items()
        }
        effects = () if isinstance(entries, slice) else [one.take(entries) for one in self.effects]
        if self.first_stage is not None:
            taken["first_stage"] = self.first_stage.take(self._in_first_stage(entries))
        return self.changed(effects=tuple(effects), given_rows_in_all=None, **taken)

    def _in_first_stage(self, entries: AnyArray | slice) -> Ints:
        """Return the entries of ``first_stage`` that belong to these entries."""
        assert self.first_stage is not None
        numbers = np.arange(len(self.first_stage.status))
        return numbers.reshape(len(self.status), -1)[entries].ravel() if len(numbers) else numbers

    def of_candidate(self, number: int, spec: Spec) -> "Estimates":
        """Return views of the entries of one candidate, or all entries if there are no others."""
        if spec.n_kept == 1:
            return self
        entries = len(self.status) // spec.n_kept
        return self.take(slice(number * entries, (number + 1) * entries))

    def put(self, entries: AnyArray | slice, others: "Estimates") -> None:
        """Copy ``others`` into these entries. Arrays that ``self`` lacks are skipped."""
        for name, array in others.arrays().items():
            if (own := getattr(self, name)) is not None and name not in _HISTORIES:
                own[entries] = array
        if self.first_stage is not None and others.first_stage is not None:
            self.first_stage.put(self._in_first_stage(entries), others.first_stage)
        for name in _HISTORIES:
            own, new, whole = getattr(self, name), getattr(others, name), None
            if own is not None and new is not None and self.n_iter is not None:
                # A history is as long as the longest run, which may have changed.
                width = self.n_iter.max(initial=0) + 1
                whole = np.full((len(own), width, *own.shape[2:]), np.nan)
                whole[:, : own.shape[1]] = own[:, :width]
                whole[entries] = np.nan
                whole[entries, : new.shape[1]] = new[:, :width]
            setattr(self, name, whole)

    def with_origins(self, n_features: int) -> "Estimates":
        """Return the same fit with a local basis. If it has none yet, the origin is zero."""
        if self.local is not None:
            return self
        entries, n_terms = self.aliased.shape
        local = np.zeros((entries, n_terms + 1))
        local[:, n_terms + 1 - self.params.shape[1] :] = self.params
        origin = np.zeros((entries, n_features))
        return self.changed(origin=origin, target_origin=np.zeros(entries), local=local)

    def is_intercept_undetermined(self, entries: AnyArray, terms: Terms) -> Flags:
        """Apply the null test to the intercept, which is the prediction at x = 0."""
        assert self.origin is not None
        assert self.null_test is not None
        with np.errstate(all="ignore"):
            return is_undetermined(terms.expand(-self.origin[entries]), self.null_test[entries])

    def sigma_of_classical(self) -> Floats:
        """Return sqrt(RSS / (n_obs - rank)), which scales a shared covariance."""
        df = self.n_obs - self.rank
        return self.resid_norm / np.sqrt(np.where(df > 0, df, np.nan))

    def unshared(self, terms: Terms) -> "Estimates":
        """Return the same fit with a ``root`` for each entry in place of a shared covariance."""
        if self.shared is None or self.design is None:
            return self
        require_memory(3 * len(self.design) * self.shared.root[:1].nbytes, "the covariances")
        own = self.with_origins(terms.n_features)
        assert own.origin is not None
        root, origin, test = (array[self.design] for array in self.shared)
        with np.errstate(all="ignore"):
            move = origin - own.origin
            root = terms.shift(root, move[:, None]) * self.sigma_of_classical()[:, None, None]
            test[:, 0] = terms.shift(test[:, 0], move)
        test = test if own.null_test is None else own.null_test
        return own.changed(root=root, null_test=test, shared=None, design=None)

    def mark_unsolved(self, entries: AnyArray | slice | int, status: int) -> None:
        """Leave these entries without a solution. Their ``n_obs`` is left to the caller."""
        for name, value in _UNSOLVED_VALUES.items():
            if (array := getattr(self, name)) is not None:
                array[entries] = value
        self.status[entries] = status


DECLARATIONS: dict[str, Declaration] = {
    one.name: one.metadata["array"] for one in fields(Estimates) if one.metadata
}
_get_fields, _get_declared = attrgetter(*Estimates.__slots__), attrgetter(*DECLARATIONS)
_HISTORIES = ("cost_history", "params_history")
_UNSOLVED_VALUES = {
    name: one.unsolved for name, one in DECLARATIONS.items() if one.unsolved is not None
}


def _plan_allocation(terms: Terms, spec: Spec) -> tuple[list[tuple[Any, ...]], int]:
    """Return the arrays to allocate, and the bytes that they take for each entry.

    An array is (name, trailing shape, dtype, function that makes it filled, or None). The spec
    remembers this plan, because reading the declarations takes longer than a small fit does.
    """
    lengths = axis_lengths(terms, intercept=spec.intercept)
    arrays = []
    entry_bytes = 16 if spec.has_candidates or spec.has_each else 0  # for two penalties
    for name, declared in DECLARATIONS.items():
        if declared.when(spec):
            shape, dtype = declared.trailing_shape(lengths), np.dtype(declared.dtype)
            arrays.append((name, shape, dtype, _filled_with(declared.initial)))
            entry_bytes += math.prod(shape) * dtype.itemsize
    return arrays, entry_bytes


def _filled_with(initial: float | None) -> Callable[..., AnyArray] | None:
    if initial:
        return lambda shape, dtype: np.full(shape, initial, dtype)
    return None if initial is None else np.zeros  # which touches no page until it is written


class Packing:
    """The layout of the arrays of a few entries within one *record* of bytes.

    A small fit is returned as such a record, because making a dozen small arrays would take
    longer than the fit itself. ``like`` gives the arrays' shapes, and every value that is no array.
    """

    def __init__(self, like: Estimates) -> None:
        arrays = [(name, array.dtype, array.shape) for name, array in like.arrays().items()]
        self.dtype, self.n_params = np.dtype(arrays, align=True), like.params.size
        self._values = list(_get_fields(like))
        self._places = [(like.__slots__.index(name), name) for name, _, _ in arrays]

    def unpack(self, record: bytearray) -> Estimates:
        """Return estimates whose arrays are views of the record."""
        arrays, values = np.ndarray((), self.dtype, record), self._values.copy()
        for at, name in self._places:
            values[at] = arrays[name]
        return Estimates(*values)

    def with_log_weights(self, record: bytes, total: np.float64) -> bytes:
        """Return the record of a single entry with ``log_weights`` set to ``total``."""
        at = self.dtype.fields["log_weights"][1]  # type: ignore[index]
        return record[:at] + total.tobytes() + record[at + total.nbytes :]

    def params_in(self, record: bytes) -> Floats:
        """Return a flat view of ``params``, which is the first array of the record."""
        return np.frombuffer(record, np.float64, self.n_params)
