"""Sandwich errors of one problem, from a classical fit and one pass over its scores.

The solvers can sum the meat of a sandwich while they fit, but only for one key, and they turn each
row into an orthonormal basis first. Two keys then take three fits and two sorts. For one problem
with few targets, this module does less. The classical fit supplies the residuals and the bread. One
pass (score_pass.py) then sums the *scores*, which are the centred rows times their weighted
residuals, by each key and by the pairs of keys. Only those sums change their basis.

The pass works in float64, and afterwards checks that its rounding was harmless. If it was not, the
caller falls back on the solvers, which can use double-double.

The *slots* of a row are the constant, and then the centred features. A *way* is one grouping of the
rows: by a key, by the pairs of two keys, or each row by itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _parallel
from .._core.data import Data, Sparse
from .._core.grouping import Groups
from .._core.terms import terms_of
from .._core.typing import Floats, Ints, RowIndex
from .._estimates import Estimates
from .._layouts.periods import KeyedRows
from .._layouts.rows import RowLayout
from .._layouts.tasks import LONGEST_PIECE
from .._linalg import float64_product
from .._linalg.blas_threads import one_blas_thread
from .._spec import Spec
from .factors import ratio, scale_covariance
from .rounding import root_of_meat, unless_rounding
from .score_pass import Key, Products, Residuals, ScorePass, numbered_keys

# Fits a layout with the given lags, one for all entries or one for each. It applies no factor.
SolveWithLags = Callable[[Spec, RowLayout, Ints | int], Estimates]

# For HC errors, the pass beats the solvers with so many features, and so many rows for each.
_FEATURES_FOR_HC, _LEAST_ROWS_PER_FEATURE = range(48, 257), 40
_LEAST_PRODUCTS = 5e4  # rows times squared columns, from which the pass repays its Python
_LEAST_FEATURES_IF_LONG = 16  # with fewer, the lanes sum the clusters of a long problem sooner
_MOST_TARGETS = 3  # each has columns of its own in the tables, whereas the solvers need no table
_CLUSTERS_IN_TASK = 2**12

# The squares of a sum's terms may add up to this many times the square of the sum. The residuals,
# and the scores in the orthonormal basis, then keep twelve digits.
_MAX_CANCELLATION = 1e8
# The scores of rows and of pairs are multiplied out before they change their basis, which doubles
# the digits that cancel. The first limit is for the design, and the second for each variance.
_MAX_INFLATION_OF_PRODUCTS, _MAX_CANCELLATION_OF_PRODUCTS = 1e4, 1e5
_SAFE_SQUARES = 1e100  # within this range and its inverse, no product of two scores leaves float64


class _Meat(NamedTuple):
    """For one way, the summed products of the clusters' scores, in an orthonormal basis."""

    matrices: Floats  # (residuals, parameters, parameters)
    n_clusters: int
    # If the clusters are no more than the parameters: (residuals, clusters, parameters).
    scores: Floats | None = None
    # If the products were summed in the slots: the roots of their diagonal, (residuals, slots).
    sizes: Floats | None = None

    def root(self, residual: int, basis: Floats) -> Floats:
        """Return a square matrix R such that R'R is one residual's meat along ``basis``."""
        if self.scores is None or self.n_clusters > basis.shape[1]:
            return root_of_meat(basis.T @ self.matrices[residual] @ basis)
        root = np.zeros((basis.shape[1], basis.shape[1]))
        root[: self.n_clusters] = self.scores[residual] @ basis
        return root


def one_way_fits(spec: Spec, rows: KeyedRows, solve: SolveWithLags) -> list[Estimates] | None:
    """Return the fit clustered by each key and, for two keys, by their pairs, without any factor.

    The result is None if the call does not suit this method, or needs more precision.
    """
    data, n_rows = rows.data, len(rows.clusters[0])
    is_long = n_rows * (data.n_features + 2) ** 2 >= _LEAST_PRODUCTS
    # With one key, few features and many rows, the lanes sum the scores without a sort, and sooner.
    lanes_win = len(rows.clusters) == 1 and rows.scatter and n_rows > LONGEST_PIECE
    lanes_win &= data.n_features < _LEAST_FEATURES_IF_LONG and data.n_targets == 1
    if lanes_win or not (rows.shared and is_long and _suits(spec, data)):
        return None
    if (keys := numbered_keys(rows.clusters, data, spec.threads)) is None:
        return None
    return _fits(spec, data, rows.rows, keys, solve)


def robust_fit(spec: Spec, layout: RowLayout, solve: SolveWithLags) -> Estimates | None:
    """Return the fit with HC0 or HC1 errors, or None if the solvers should find those."""
    data = layout.data
    is_tall = data.n_rows >= _LEAST_ROWS_PER_FEATURE * data.n_features
    if data.n_features in _FEATURES_FOR_HC and is_tall and not layout.groups and _suits(spec, data):
        fits = _fits(spec, data, None, [], solve)
        return fits[0] if fits else None
    return None


def _suits(spec: Spec, data: Data) -> bool:
    """Tell whether the call is plain least squares on one dense design, with few targets."""
    is_plain = spec.degree == 1 and not (spec.ridge or spec.is_constrained or spec.path)
    is_plain &= spec.solver == "normal" and not isinstance(data.X, Sparse)
    is_lone = spec.full_cov and not (data.batch_shape or data.target_shape[1:])
    has_one_weight = data.weights is None or data.weights.n_columns == 1
    # Targets with missing values may differ in their rows.
    are_few = 0 < data.n_targets <= (1 if spec.drop else _MOST_TARGETS)
    return bool(is_plain and is_lone and has_one_weight and are_few and data.X.exact_below)


def _fits(
    spec: Spec, data: Data, order: RowIndex | None, keys: list[Key], solve: SolveWithLags
) -> list[Estimates] | None:
    """Fit the rows that ``order`` lists, and return the fit with the errors of each way."""
    groups = None if order is None else Groups(np.array([0, len(order)]), order, shared=True)
    fit = solve(spec.changed(cov_type="classical"), RowLayout(data, groups), 0)
    fit = about_one_origin(fit)
    if not can_score(fit):
        return None
    with np.errstate(all="ignore"), one_blas_thread():
        scores = Scores(spec, data, order, keys, fit, residuals_of(fit))
        return scores.sandwiches(fit) if scores.is_accurate() else None


def about_one_origin(fit: Estimates) -> Estimates:
    """Return a fit of one design with a covariance for each target, all in one local basis."""
    terms = terms_of(fit.aliased.shape[1], 1)
    fit = fit.unshared(terms)
    assert fit.origin is not None
    assert fit.local is not None
    assert fit.root is not None
    with np.errstate(all="ignore"):
        if (move := fit.origin - fit.origin[0]).any():  # the targets' means of X differ by rounding
            fit.local, fit.root = terms.shift(fit.local, move), terms.shift(fit.root, move[:, None])
            fit.origin[:] = fit.origin[0]
    return fit


def can_score(fit: Estimates) -> bool:
    """Tell whether all targets of a classical fit have residuals, and the same dependences."""
    has_residuals = (fit.n_obs > fit.rank) & (fit.resid_norm > 1 / _SAFE_SQUARES)
    is_usable = has_residuals & (fit.resid_norm < np.inf)
    return bool(is_usable.all() and (fit.aliased == fit.aliased[0]).all())


def residuals_of(fit: Estimates) -> Residuals:
    """Return the least-squares residuals of each target of a fit."""
    assert fit.origin is not None
    assert fit.target_origin is not None
    assert fit.local is not None
    return Residuals(fit.origin[0], fit.target_origin, fit.local, np.eye(len(fit.local)))


def bread_of(fit: Estimates) -> Floats:
    """Return a root (parameters, slots) of the inverse of X'WX, from a classical fit.

    The root turns a score into an orthonormal basis of the design.
    """
    assert fit.root is not None
    return np.asarray(fit.root[0] / fit.sigma_of_classical()[0])


class Scores:
    """Makes the pass over the rows on construction, for the kind of errors in ``spec``.

    ``fit`` is a classical fit of ``data``, of the rows that ``order`` lists. ``keys`` are those of
    clustered errors. ``rss`` gets the weighted sum of squares of each of the ``residuals``.
    """

    def __init__(
        self,
        spec: Spec,
        data: Data,
        order: RowIndex | None,
        keys: list[Key],
        fit: Estimates,
        residuals: Residuals,
    ) -> None:
        self.data, self.residuals, self.threads = data, residuals, spec.threads
        self.cov_type = spec.cov_type
        self.bread, sums = bread_of(fit), ScorePass(data, order, residuals, spec.threads)
        self.meats: list[_Meat] = []
        if len(keys) == 2:
            *tables, pairs = sums.by_two_keys(keys)
            self.meats = [*map(self._meat_of_tables, tables), self._meat_of_products(pairs)]
        elif keys:
            self.meats = [self._meat_of_tables(sums.by_one_key(keys[0]))]
        elif spec.cov_type != "classical":
            self.meats = [self._meat_of_products(sums.by_row())]
        else:
            sums.squares_alone()
        self.slot_squares, self.rss = sums.slot_squares, sums.rss

    def is_accurate(self) -> bool:
        """Tell whether float64 was enough for the pass, from the sums of squares that it took."""
        data, squares = self.data, self.slot_squares
        origin, target_origin, local, _ = self.residuals
        in_use = np.append(squares[squares != 0], self.rss)
        is_in_range = (in_use < _SAFE_SQUARES).all() and (in_use > 1 / _SAFE_SQUARES).all()
        # A long integer is rounded when it is read, which matters only if it is near its origin.
        is_rounded = any(
            operand.has_long_integers and (2 * np.abs(centre) >= operand.exact_below).any()
            for operand, centre in ((data.X, origin), (data.y, target_origin))
        )
        # This is the sum of the variance inflation factors, in a problem of full rank.
        inflation = np.square(self.bread).sum(axis=0) @ squares
        has_products = any(meat.sizes is not None for meat in self.meats)
        is_stable = inflation < (_MAX_INFLATION_OF_PRODUCTS if has_products else _MAX_CANCELLATION)
        is_stable &= (np.square(local) @ squares < _MAX_CANCELLATION * self.rss).all()
        return bool(is_in_range and is_stable and not is_rounded)

    def sandwiches(
        self, fit: Estimates, first_residual: int = 0, basis: Floats | None = None
    ) -> list[Estimates] | None:
        """Give a classical fit the errors of each way. Clustered ones still lack their factor.

        The entries of ``fit`` have the residuals from ``first_residual`` on. The design of ``fit``
        is that of the pass, unless ``basis`` is given. The orthonormal columns of ``basis`` then
        span that design, in the coordinates of the bread. The result is None if some variance has
        lost too many digits.
        """
        assert fit.origin is not None
        n_entries, n_params = fit.params.shape
        entries = range(first_residual, first_residual + n_entries)
        basis = np.eye(n_params) if basis is None else basis
        sigmas, unit_root = fit.sigma_of_classical(), bread_of(fit)
        unit_variances = np.square(fit.stderr[0] / sigmas[0])
        # From the orthonormal basis to the parameters that the caller sees.
        to_params = terms_of(fit.origin.shape[1], 1).shift(unit_root, fit.origin[0])[:, -n_params:]
        # These arrays have a row for each way and entry.
        roots = np.array([meat.root(entry, basis) for meat in self.meats for entry in entries])
        variances = np.square(roots @ to_params).sum(axis=1)
        if (sizes := self.meats[-1].sizes) is not None:  # only the last way can have them
            summands = sizes[entries] @ np.abs(self.bread.T @ basis @ to_params)
            if (summands**2 > _MAX_CANCELLATION_OF_PRODUCTS * variances[-len(entries) :]).any():
                return None
        noise = np.concatenate([sigmas**2] * len(self.meats))
        errors = np.sqrt(unless_rounding(variances, unit_variances, noise, roots))
        errors[:, np.isnan(unit_variances)] = np.nan
        roots = roots @ unit_root
        if self.cov_type != "cluster":
            robust = fit.changed(stderr=errors, root=roots)
            if self.cov_type == "hc1":
                scale_covariance(robust, ratio(fit.n_obs, fit.n_obs - fit.rank))
            return [robust]
        return [
            fit.changed(
                stderr=errors[own],
                root=roots[own],
                n_clusters=np.full(len(entries), meat.n_clusters),
            )
            for meat, own in zip(
                self.meats, _parallel.slices(len(roots), len(entries)), strict=True
            )
        ]

    def _meat_of_products(self, products: Products) -> _Meat:
        sizes = np.sqrt(products.matrices.diagonal(axis1=1, axis2=2))
        return _Meat(self.bread @ products.matrices @ self.bread.T, products.n_cells, sizes=sizes)

    def _meat_of_tables(self, tables: list[Floats]) -> _Meat:
        """Add up the shares' tables of one key, and return their meat."""
        n_params, slots = self.bread.shape

        @np.errstate(all="ignore")
        def of_part(part: slice) -> _Meat:
            table = tables[0][part]
            for other in tables[1:]:
                table += other[part]
            scores = [float64_product(own[:, :slots], self.bread.T) for own in table.swapaxes(0, 1)]
            matrices = np.array([float64_product(own.T, own) for own in scores])
            has_rows = table[:, 0, slots] > 0
            count = int(np.count_nonzero(has_rows))
            few_scores = np.array(scores)[:, has_rows] if count <= n_params else None
            return _Meat(matrices, count, few_scores)

        parts = _parallel.slices(len(tables[0]), _CLUSTERS_IN_TASK)
        meats = _parallel.run(of_part, parts, self.threads)
        if len(meats) == 1:
            return meats[0]
        matrices = np.sum([meat.matrices for meat in meats], axis=0)
        return _Meat(matrices, sum(meat.n_clusters for meat in meats))
