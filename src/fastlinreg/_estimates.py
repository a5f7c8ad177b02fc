"""What a solver hands to ``Fit``: the least from which the rest can be derived."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ._core.effects import EffectTable
from ._core.memory import empty_on_huge_pages, keep_freed_memory, require_memory
from ._core.rank import is_undetermined
from ._core.terms import Terms
from ._core.typing import AnyArray, Flags, Floats, Ints
from ._spec import Spec

_LEAST_HUGE = 2**19  # items of 8 bytes, from which NumPy asks Linux for huge pages


class NeedsOriginsError(Exception):
    """A solver needs the local basis, in estimates that have no room for it.

    Data far from zero need it, since there intercept + X @ coef cancels. Keeping it always would
    slow every large batch, so the plan starts again when it hears of this.
    """


class SharedCovariance(NamedTuple):
    """Of designs whose targets use the same rows: as in ``Estimates``, for a sigma of 1."""

    root: Floats
    origin: Floats
    null_test: Floats


@dataclass(slots=True)
class Estimates:
    """Flat arrays with one *entry* for each problem and target, targets running fastest.

    Below, k is the number of parameters: the terms, after the intercept if one is fitted.
    Entries without a solution hold NaN in every float array, and rank 0.
    """

    params: Floats  # (entries, k)
    stderr: Floats  # (entries, k); NaN where undefined
    resid_norm: Floats  # sqrt(RSS), which stays in range where RSS would not
    unexplained: Floats  # RSS / TSS; NaN where y has no spread
    inflation: Floats  # the sum of the terms' variance inflation factors; inf if singular
    n_obs: Ints
    rank: AnyArray  # int32
    status: AnyArray  # int8
    aliased: Flags  # (entries, terms)
    ridge: Floats | float = 0.0  # arrays where they were given or chosen for each entry
    lasso: Floats | float = 0.0

    # (entries, k): in a perfect fit, the parameters that are 0 but for rounding.
    negligible: Flags | None = None
    # Without an intercept: whether the terms span the constant, so that TSS is centred.
    spans_constant: Flags | None = None

    # With a penalty or a half-life, in place of n_obs - rank.
    df_resid: Floats | None = None
    # With a half-life, whose decay d weighs the rows:
    effective_rows: Floats | None = None  # sum(d)**2 / sum(d**2)
    rss_divisor: Floats | None = None  # RSS over this estimates sigma**2 without bias

    # The fit in the local basis (see terms.py): for polynomials, with the covariance, and for
    # data far from zero. It has a constant even where the caller's basis has none.
    origin: Floats | None = None  # (entries, features)
    target_origin: Floats | None = None  # the local fit is of y less this
    local: Floats | None = None  # (entries, 1 + terms)
    # (entries, k, 1 + terms). The covariance of ``local`` is root.T @ root; a root keeps twice the
    # digits. In a singular problem it is right for whatever the data determine, and for degree 1 is
    # that of the smallest solution. NaN with a penalty or without residual degrees of freedom.
    root: Floats | None = None

    # In place of ``root``: each entry's is its sigma times that of its design.
    shared: SharedCovariance | None = None
    design: Ints | None = None

    # With the covariance, or singular="nan": (entries, 2, 1 + terms), as rank.null_test makes it.
    null_test: Floats | None = None

    # With clustered and HAC errors. A solver reads ``lags``, and counts its cells as clusters.
    lags: Ints | None = None
    n_clusters: Ints | None = None
    df_test: Ints | None = None
    clipped: Flags | None = None  # two-way: a negative eigenvalue was set to 0
    df_params: Ints | None = None  # (entries, k): of an average, whose parameters each have theirs

    log_weights: Floats | None = None  # with weights: the sum of their logarithms

    # With absorbed keys, whose levels ``rank`` and ``unexplained`` count.
    effects: tuple[EffectTable, ...] = ()
    absorbed_rank: Ints | None = None
    unexplained_within: Floats | None = None
    n_singletons: Ints | None = None
    # As ``null_test``, for a row's terms less what its levels explain of them.
    absorbed_test: Floats | None = None

    # Gradient descent only.
    n_iter: Ints | None = None
    learning_rate: Floats | None = None
    cost_history: Floats | None = None  # (entries, steps + 1)

    safe_rate: float = math.inf  # at which no run that diverged would

    # Where ridge was chosen: its weighted norm of leave-one-out errors; not finite if undefined.
    loo_norm: Floats | None = None
    cv_root: Floats | None = None  # with folds: the root of their mean error; NaN if undefined

    @classmethod
    def allocate(cls, entries: int, terms: Terms, spec: Spec) -> "Estimates":
        """Make room that a solver must fill. ``status`` and the flags start as zeros."""
        k, slots = terms.count + spec.intercept, terms.count + 1
        full_cov, tests_nulls = spec.full_cov, spec.full_cov or spec.tests_predictions
        tests_nulls |= spec.solver == "descent" and not spec.steps  # no errors tell what is aliased
        keep_local = terms.degree > 1 or spec.origins or tests_nulls
        floats = 2 * k + 8 + keep_local * (terms.n_features + slots + 1) + full_cov * k * slots
        if spec.path:
            what = f"a path of {spec.n_candidates:,} penalties"
            require_memory(8 * entries * (floats + 4), what, "use fewer, or leave out path=True")
        require_memory(8 * entries * floats, "the result")
        keep_freed_memory(8 * entries * floats)
        empty: Any = np.empty if entries < _LEAST_HUGE else empty_on_huge_pages
        made = cls(
            empty((entries, k)),
            empty((entries, k)),
            empty((entries,)),
            empty((entries,)),
            empty((entries,)),
            empty((entries,), np.int64),
            empty((entries,), np.int32),
            np.zeros(entries, np.int8),
            np.zeros((entries, terms.count), np.bool_),
            negligible=np.zeros((entries, k), np.bool_),
        )
        if spec.has_candidates or spec.has_each:
            made.ridge, made.lasso = np.full((2, entries), np.nan)
            if spec.path or not spec.has_candidates:
                given = spec.penalties(np.arange(entries // spec.n_kept))
                made.ridge, made.lasso = given.reshape(2, entries)
            elif spec.leaves_one_out:
                made.ridge[:] = spec.largest_ridge
            made.lasso = made.lasso if spec.lasso else 0.0
            made.loo_norm = np.full(entries, np.nan) if spec.leaves_one_out else None
            made.cv_root = np.full(entries, np.nan) if spec.folds else None
        else:
            made.ridge, made.lasso = spec.ridge, spec.lasso  # type: ignore[assignment]
        if tests_nulls:
            made.null_test = np.zeros((entries, 2, slots))
        if spec.has_dependent_rows:
            made.lags, made.n_clusters = np.zeros((2, entries), np.int64)
        if spec.solver == "descent":
            made.n_iter = np.zeros(entries, np.int64)
        if (steps := spec.steps) and not steps.conjugate:
            made.learning_rate = np.repeat(steps.rates or np.nan, entries // steps.n_rates)
        if not spec.intercept:
            made.spans_constant = np.zeros(entries, np.bool_)
        if spec.ridge or spec.halflife or spec.is_constrained:
            made.df_resid = empty((entries,))
        if spec.halflife:
            made.effective_rows, made.rss_divisor = empty((entries,)), empty((entries,))
        if keep_local:
            made.origin = empty((entries, terms.n_features))
            made.target_origin = empty((entries,))
            made.local = empty((entries, slots))
        if full_cov:
            made.root = empty((entries, k, slots))
        return made

    def arrays(self) -> dict[str, AnyArray]:
        found = {name: getattr(self, name) for name in self.__slots__}
        return {name: array for name, array in found.items() if isinstance(array, np.ndarray)}

    def take(self, entries: AnyArray | slice) -> "Estimates":
        """Copies of some entries; or, for a slice, views without the effects."""
        taken: dict[str, Any] = {
            name: array[entries] if isinstance(entries, slice) else array.take(entries, axis=0)
            for name, array in self.arrays().items()
        }
        effects = () if isinstance(entries, slice) else [one.take(entries) for one in self.effects]
        return replace(self, effects=tuple(effects), **taken)

    def of_candidate(self, number: int, spec: Spec) -> "Estimates":
        """Views of one candidate's entries on a path, or else of all."""
        if spec.n_kept == 1:
            return self
        entries = len(self.status) // spec.n_kept
        return self.take(slice(number * entries, (number + 1) * entries))

    def put(self, entries: AnyArray | slice, others: "Estimates") -> None:
        """Copy in the arrays for which there is room."""
        for name, array in others.arrays().items():
            if (own := getattr(self, name)) is not None:
                own[entries] = array

    def with_origins(self, n_features: int) -> "Estimates":
        """The same fit with a local basis: about zero, if it has none yet."""
        if self.local is not None:
            return self
        entries, n_terms = self.aliased.shape
        local = np.zeros((entries, n_terms + 1))
        local[:, n_terms + 1 - self.params.shape[1] :] = self.params
        origin = np.zeros((entries, n_features))
        return replace(self, origin=origin, target_origin=np.zeros(entries), local=local)

    def is_intercept_undetermined(self, entries: AnyArray, terms: Terms) -> Flags:
        """By the null test: the intercept is the prediction at zero."""
        assert self.origin is not None
        assert self.null_test is not None
        with np.errstate(all="ignore"):
            return is_undetermined(terms.expand(-self.origin[entries]), self.null_test[entries])

    def sigma_of_classical(self) -> Floats:
        df = self.n_obs - self.rank
        return self.resid_norm / np.sqrt(np.where(df > 0, df, np.nan))

    def unshared(self, terms: Terms) -> "Estimates":
        """The same fit with a ``root`` for each entry, if they share one."""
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
        return replace(own, root=root, null_test=test, shared=None, design=None)

    def mark_unsolved(self, entries: AnyArray | slice | int, status: int) -> None:
        """Leave these entries without a solution. Their ``n_obs`` is left to the caller."""
        for values in (
            *(self.params, self.stderr, self.resid_norm, self.unexplained, self.inflation),
            *(self.df_resid, self.effective_rows, self.rss_divisor, self.loo_norm, self.cv_root),
            *(self.origin, self.target_origin, self.local, self.root),
        ):
            if values is not None:
                values[entries] = np.nan
        self.rank[entries] = 0
        self.aliased[entries] = False
        self.status[entries] = status


class Packing:
    """The arrays of a few entries as one record, since a dozen small ones take long to make."""

    def __init__(self, like: Estimates) -> None:
        fields = [(name, array.dtype, array.shape) for name, array in like.arrays().items()]
        self.dtype, self.n_params = np.dtype(fields, align=True), like.params.size
        self._values = [getattr(like, name) for name in like.__slots__]
        self._places = [(like.__slots__.index(name), name) for name, _, _ in fields]

    def unpack(self, record: bytearray) -> Estimates:
        """Views of the record."""
        fields, values = np.ndarray((), self.dtype, record), self._values.copy()
        for at, name in self._places:
            values[at] = fields[name]
        return Estimates(*values)

    def with_log_weights(self, record: bytes, total: np.float64) -> bytes:
        at = self.dtype.fields["log_weights"][1]  # type: ignore[index]
        return record[:at] + total.tobytes() + record[at + 8 :]

    def params_in(self, record: bytes) -> Floats:
        return np.frombuffer(record, np.float64, self.n_params)  # they come first
