"""Clustered errors of one problem, from a classical fit and one pass over its scores.

The solvers can sum the meat of a sandwich while they fit, but only for one key, and they turn each
row into an orthonormal basis first. Two keys then take three fits and two sorts. For one problem
with few targets, this module does less. The classical fit supplies the residuals and the bread. One
pass for each target (_kernels/absorb/scores.pxi) then sums the *scores*, which are the centred rows
times their weighted residuals, by each key and by the pairs of keys. Only those sums change their
basis.

The pass works in float64, and afterwards checks that its rounding was harmless. If it was not,
dependent.py falls back on the solvers, which can use double-double.

A *table* has a row for each cluster. Its first columns hold the summed scores, one for each *slot*
(the constant, and then the features), and the next column counts the cluster's rows.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .. import _parallel
from .._core.data import Sparse
from .._core.grouping import Groups
from .._core.memory import zeros_on_lines
from .._core.terms import terms_of
from .._core.typing import Floats, RowIndex
from .._data.columns import as_targets, pick_columns
from .._data.keys.sorting import compacted, sort_integers
from .._estimates import Estimates
from .._kernels import build_of
from .._kernels.rows import Rows
from .._layouts.periods import KeyedRows
from .._layouts.rows import RowLayout
from .._layouts.tasks import LONGEST_PIECE
from .._linalg import float64_product
from .._linalg.blas_threads import one_blas_thread
from .._spec import Spec
from .rounding import root_of_meat, unless_rounding

_LEAST_PRODUCTS = 5e4  # rows times squared columns, from which the pass repays its Python
_LEAST_FEATURES_IF_LONG = 16  # with fewer, the lanes sum the clusters of a long problem sooner
_MOST_TARGETS = 3  # each takes a pass here, whereas the solvers serve many in one
_LINE = 8  # doubles in a cache line, to which the rows of a table are padded
_SMALL_TABLE = 2**18  # values. A larger table must have few clusters beside the rows:
_MIN_ROWS_PER_CLUSTER = 4
_ROWS_PER_CODE = 32  # with fewer rows for each possible code, unused codes are removed first
# The rows are cut into *shares*, each with its own table. The cut depends on the shape alone, so
# that results do not depend on the number of threads.
_MOST_SHARES, _LEAST_SHARE_VALUES, _SHARE_ROWS_PER_CLUSTER = 16, 2**18, 8
_CLUSTERS_IN_TASK = 2**13

# A sum of squares may be this many times that of the sum it cancels to. The residuals, and the
# scores in the orthonormal basis, then keep twelve digits.
_MAX_CANCELLATION = 1e8
# The pairs' scores are multiplied out before they change their basis, which doubles the digits
# that cancel. The first limit is for the design, and the second for each variance.
_MAX_INFLATION_OF_PAIRS, _MAX_CANCELLATION_OF_PAIRS = 1e4, 1e5
_SAFE_SQUARES = 1e100  # within this range and its inverse, no product of two scores leaves float64


class _Meat(NamedTuple):
    """The sum of the products of the clusters' scores, and the number of clusters.

    ``scores`` lists those scores, if they are no more than the parameters.
    """

    matrix: Floats
    n_clusters: int
    scores: Floats | None = None

    def root(self) -> Floats:
        """Return a square matrix R with R'R equal to the meat, by the cheapest way that serves."""
        if self.scores is not None:
            root = np.zeros_like(self.matrix)
            root[: len(self.scores)] = self.scores
            return root
        return root_of_meat(self.matrix)


def one_way_fits(
    spec: Spec, rows: KeyedRows, solve: Callable[[Spec, RowLayout, int], Estimates]
) -> list[Estimates] | None:
    """Return the fit clustered by each key and, for two keys, by their pairs, without any factor.

    The result is None if the call does not suit this method, or needs more precision.
    """
    data, n_rows = rows.data, len(rows.clusters[0])
    is_plain = spec.degree == 1 and not (spec.ridge or spec.is_constrained or spec.path)
    is_plain &= spec.solver == "normal" and not isinstance(data.X, Sparse)
    is_lone = rows.shared and spec.full_cov and not (data.batch_shape or data.target_shape[1:])
    has_one_weight = data.weights is None or data.weights.n_columns == 1
    is_lone &= 0 < data.n_targets <= _MOST_TARGETS and has_one_weight
    is_long = n_rows * (data.n_features + 2) ** 2 >= _LEAST_PRODUCTS
    # With one key, few features and many rows, the lanes sum the scores without a sort, and sooner.
    lanes_win = len(rows.clusters) == 1 and rows.scatter and n_rows > LONGEST_PIECE
    lanes_win &= data.n_features < _LEAST_FEATURES_IF_LONG and data.n_targets == 1
    if lanes_win or not (is_plain and is_lone and is_long and data.X.exact_below):
        return None
    keys = [_numbered(codes, spec.threads) for codes in rows.clusters]
    most = max(_SMALL_TABLE // _table_width(data.n_features), n_rows // _MIN_ROWS_PER_CLUSTER)
    if max(count for _, count in keys) > most:
        return None
    groups = None if rows.rows is None else Groups(np.array([0, n_rows]), rows.rows, shared=True)
    fit = solve(spec.changed(cov_type="classical"), RowLayout(data, groups), 0)
    fit, found = fit.unshared(terms_of(data.n_features, 1)), []
    for at, norm in enumerate(fit.resid_norm):
        if not (fit.n_obs[at] > fit.rank[at] and 1 / _SAFE_SQUARES < norm < np.inf):
            return None
        with np.errstate(all="ignore"), one_blas_thread():
            scores = _Scores(spec, rows, fit, at)
            meats = scores.by_one_key(*keys[0]) if len(keys) == 1 else scores.by_two_keys(keys)
            if meats is None:
                return None
            found.append(scores.covariances(meats))
    stacked = (np.stack(of_targets, axis=1) for of_targets in zip(*found, strict=True))
    return [
        replace(fit, stderr=errors, root=roots, n_clusters=counts)
        for errors, roots, counts in zip(*stacked, strict=True)
    ]


def _table_width(n_features: int) -> int:
    return -(-(n_features + 2) // _LINE) * _LINE


def _numbered(codes: RowIndex, threads: int | None) -> tuple[RowIndex, int]:
    """Return codes for the rows of a table, and the number of those rows."""
    count = int(codes.max()) + 1
    if _ROWS_PER_CODE * count > len(codes):
        return compacted([codes], range(count), threads)
    return np.ascontiguousarray(codes), count


class _Scores:
    """Sums the scores of the target ``at`` of a classical fit.

    ``bread`` (parameters, slots) turns a score into an orthonormal basis of the design: its square
    is the inverse of X'WX. ``squares`` collects each share's weighted sums of squares, of the slots
    and then of the residuals.
    """

    def __init__(self, spec: Spec, rows: KeyedRows, fit: Estimates, at: int) -> None:
        assert fit.root is not None
        assert fit.origin is not None
        assert fit.local is not None
        assert fit.target_origin is not None
        self.data, self.order, self.threads = rows.data, rows.rows, spec.threads
        if rows.data.target_shape:
            y = as_targets(pick_columns(rows.data.y, range(at, at + 1)))
            self.data = replace(rows.data, y=y, target_shape=())
        self.kernels, self.source = build_of("absorb"), Rows(self.data, spec.drop)
        self.slots, self.width = rows.data.n_features + 1, _table_width(rows.data.n_features)
        self.sigma, self.target_origin = fit.sigma_of_classical()[at], float(fit.target_origin[at])
        self.bread, self.origin = fit.root[at] / self.sigma, fit.origin[at]
        self.unit_variances = np.square(fit.stderr[at] / self.sigma)
        self.padded = zeros_on_lines((2, self.width))  # the origin, and the parameters about it
        self.padded[0, 1 : self.slots], self.padded[1, : self.slots] = self.origin, fit.local[at]
        self.squares = zeros_on_lines((_MOST_SHARES, self.width))

    def by_one_key(self, codes: RowIndex, count: int) -> list[_Meat] | None:
        """Return the meat of one key. Its rows need no sorting."""
        cuts = self._cuts(len(codes), count)

        def of_share(at: int) -> Floats:
            table, own = zeros_on_lines((count, self.width)), codes[cuts[at] : cuts[at + 1]]
            fit = self.padded, self.target_origin, self.squares[at]
            self.kernels.sum_scores(self.source, self.order, *fit, cuts[at], own, table)
            return table

        tables = _parallel.run(of_share, range(len(cuts) - 1), self.threads)
        return [self._meat_of(tables)] if self._is_accurate(_MAX_CANCELLATION) else None

    def by_two_keys(self, keys: list[tuple[RowIndex, int]]) -> list[_Meat] | None:
        """Return the meats of both keys, in either order, and then that of their pairs.

        The rows are read in order of the *outer* key: one that is sorted already, or else the one
        with more clusters. Each of its runs of rows is summed by the *inner* key.
        """
        (outer, _), (inner, count) = sorted(
            keys, key=lambda key: (not (key[0][1:] >= key[0][:-1]).all(), -key[1])
        )
        runs, order = sort_integers([outer], self.threads)[0], self.order
        if runs.order is not None:
            inner = inner.take(runs.order)
            order = runs.order if order is None else order.take(runs.order)
        by_outer = zeros_on_lines((len(runs.offsets) - 1, self.width))
        shares = list(pairwise(runs.offsets.searchsorted(self._cuts(len(inner), count))))
        meats = zeros_on_lines((len(shares), self.width, self.width))

        def of_share(at: int) -> tuple[Floats, int]:
            (first, last), table = shares[at], zeros_on_lines((count, self.width))
            offsets = runs.offsets[first : last + 1]
            fit = self.padded, self.target_origin, self.squares[at]
            own, sums = inner[offsets[0] : offsets[-1]], (by_outer[first:last], table, meats[at])
            n_pairs = self.kernels.sum_scores_by_pairs(
                self.source, order, *fit, offsets, own, *sums
            )
            return table, n_pairs

        tables, n_pairs = zip(
            *_parallel.run(of_share, range(len(shares)), self.threads), strict=True
        )
        lower = np.tril(meats.sum(axis=0)[: self.slots, : self.slots])
        centred = lower + np.tril(lower, -1).T
        # Each parameter's variance must keep its digits, among the terms that it is summed from.
        influence = self._in_parameters(self.bread.T @ self.bread)
        variances = (influence * (centred @ influence)).sum(axis=0)
        sizes = np.sqrt(centred.diagonal()) @ np.abs(influence)
        has_cancelled = (sizes**2 > _MAX_CANCELLATION_OF_PAIRS * variances).any()
        if has_cancelled or not self._is_accurate(_MAX_INFLATION_OF_PAIRS):
            return None
        pairs = _Meat(self.bread @ centred @ self.bread.T, sum(n_pairs))
        return [self._meat_of([by_outer]), self._meat_of(list(tables)), pairs]

    def covariances(self, meats: list[_Meat]) -> tuple[Floats, Floats, list[int]]:
        """Return each meat's standard errors, root of the covariance, and number of clusters."""
        meat_roots = np.array([meat.root() for meat in meats])
        roots = meat_roots @ self.bread
        variances = np.square(self._in_parameters(roots)).sum(axis=1)
        sigmas = self.sigma.repeat(len(meats))
        errors = np.sqrt(unless_rounding(variances, self.unit_variances, sigmas**2, meat_roots))
        errors[:, np.isnan(self.unit_variances)] = np.nan
        return errors, roots, [meat.n_clusters for meat in meats]

    def _in_parameters(self, of_slots: Floats) -> Floats:
        """Turn the last axis from the slots into the parameters that the caller sees."""
        shifted = terms_of(self.slots - 1, 1).shift(of_slots, self.origin)
        return shifted[..., self.slots - len(self.bread) :]

    def _cuts(self, n_rows: int, n_clusters: int) -> list[int]:
        """Return the positions at which the shares start, and the end of the last."""
        for_tables = max(n_rows // (_SHARE_ROWS_PER_CLUSTER * n_clusters), 2)
        most = min(for_tables, n_rows * self.width // _LEAST_SHARE_VALUES + 1, _MOST_SHARES)
        count = 2 ** most.bit_length() // 2  # a power of two divides evenly among threads
        return [at * n_rows // count for at in range(count + 1)]

    def _meat_of(self, tables: list[Floats]) -> _Meat:
        """Add up the shares' tables of one key, and return their meat in the orthonormal basis."""

        @np.errstate(all="ignore")
        def of_part(part: slice) -> _Meat:
            table = tables[0][part]
            for other in tables[1:]:
                table += other[part]
            scores = float64_product(table[:, : self.slots], self.bread.T)
            count = int(np.count_nonzero(table[:, self.slots]))
            is_few = count <= len(self.bread)
            return _Meat(
                float64_product(scores.T, scores),
                count,
                scores[table[:, self.slots] > 0] if is_few else None,
            )

        parts = _parallel.slices(len(tables[0]), _CLUSTERS_IN_TASK)
        meats = _parallel.run(of_part, parts, self.threads)
        if len(meats) == 1:
            return meats[0]
        matrices, counts, _ = zip(*meats, strict=True)
        return _Meat(np.sum(matrices, axis=0), sum(counts))

    def _is_accurate(self, max_inflation: float) -> bool:
        """Tell whether float64 was enough for the pass, from the sums of squares that it took."""
        totals, data = self.squares.sum(axis=0), self.data
        squares, rss = totals[: self.slots], totals[self.slots]
        in_use = totals[totals != 0]
        is_in_range = (in_use < _SAFE_SQUARES).all() and (in_use > 1 / _SAFE_SQUARES).all()
        # A long integer is rounded when it is read, which matters only if it is near its origin.
        is_rounded = any(
            operand.has_long_integers and (2 * np.abs(origin) > operand.exact_below).any()
            for operand, origin in ((data.X, self.origin), (data.y, self.target_origin))
        )
        # This is the sum of the variance inflation factors, in a problem of full rank.
        inflation = np.square(self.bread).sum(axis=0) @ squares
        explained = np.square(self.padded[1, : self.slots]) @ squares
        is_stable = inflation < max_inflation and explained < _MAX_CANCELLATION * rss
        return bool(is_in_range and is_stable and not is_rounded)
