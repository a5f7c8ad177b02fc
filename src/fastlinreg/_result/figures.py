"""The numerical attributes of a ``Fit``, derived on first use from its ``Estimates``.

A solver stores as little as it can, in flat arrays with one *entry* for each target of each problem
(see _estimates.py). Each property here computes one public figure from those arrays, gives it the
fit's shape, and caches it. Below, k is the number of parameters: the intercept, if one is fitted,
and the terms.

``Fit`` adds the methods, in fit.py. The other modules of this folder take a ``Figures`` and read
its private attributes, so none of them has to import ``Fit``.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._core.caching import cached_property
from .._core.effects import EffectTable
from .._core.memory import require_memory
from .._core.status import Status
from .._core.terms import Terms, terms_of
from .._core.typing import AnyArray, Flags, Floats
from .._cov import inference
from .._data.labels import Labels
from .._estimates import Estimates, Packing
from .._spec import Spec
from .axes import ProblemAxes
from .effects import Effects, name_of_key, spread_out

# With fewer entries, waking threads takes longer than the passes that they would share.
_MIN_ENTRIES_FOR_THREADS = 2**15


class Figures:
    """The state of a ``Fit``, and the arrays that are derived from that state."""

    _axes: ProblemAxes
    _spec: Spec
    _terms: Terms
    _labels: Labels
    # A repeated small call (see _api/small.py) sets these three in place of ``_estimates``. Its
    # arrays stay packed in one record until a figure other than ``params`` is read.
    _packed: bytes = b""
    _packing: Packing
    _n_rows: int | None = None  # the rows that the small fit was given

    def __init__(
        self, estimates: Estimates, axes: ProblemAxes, spec: Spec, terms: Terms, labels: Labels
    ) -> None:
        self.__dict__.update(
            _estimates=estimates, _axes=axes, _spec=spec, _terms=terms, _labels=labels
        )

    def __setattr__(self, name: str, value: object) -> None:
        # An assigned coef would reach neither predict nor the figures derived from it.
        raise AttributeError(f"cannot set {name!r}: a Fit is read-only")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the state alone, without the cached figures."""
        names = ("_estimates", "_axes", "_spec", "_terms", "_labels")
        return {name: getattr(self, name) for name in names}

    @cached_property
    def _estimates(self) -> Estimates:
        """Unpack the record of a small call. Any other fit has this attribute from the start."""
        estimates = self._packing.unpack(bytearray(self._packed))
        if self._spec.drop:
            estimates.given_rows = self._n_rows
        return estimates

    def _shaped(self, flat: AnyArray | None) -> Any:
        """Return a read-only view of ``flat``, with the fit's shape in place of its first axis.

        A single number is returned as a scalar. An absent array, None, stays None.
        """
        if flat is None:
            return None
        view = flat.reshape(self._axes.shape + flat.shape[1:])
        view.setflags(write=False)
        return view if view.ndim else view[()]

    @cached_property
    def _solved(self) -> Flags:
        """For each entry, whether it has parameters. One that did not converge has them."""
        status = self._estimates.status
        solved: Flags = (status <= Status.RANK_DEFICIENT.value) | (
            status == Status.NOT_CONVERGED.value
        )
        return solved

    @cached_property
    def _takes_plain_rows(self) -> bool:
        """True for a single fit that predicts from new columns without encoding them first."""
        formula = self._labels.formula
        is_encoded = self._spec.time_unit or (formula and not formula.only_names_columns)
        return not (self._axes.shape or self._labels.absorbed or is_encoded)

    @cached_property
    def _df(self) -> AnyArray:
        """The residual degrees of freedom of each entry."""
        estimates = self._estimates
        return (
            estimates.n_obs - estimates.rank if estimates.df_resid is None else estimates.df_resid
        )

    @cached_property
    def _uncentred(self) -> Flags:
        """For each entry, whether its total sum of squares is taken about 0 instead of the mean."""
        spans = self._estimates.spans_constant
        return np.full(len(self._df), not self._spec.intercept) if spans is None else ~spans

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return self._terms.parameter_names(self._labels.features, self._spec.intercept)

    @cached_property
    def _df_test(self) -> AnyArray:
        """The degrees of freedom of each entry's tests and intervals."""
        return self._df if self._estimates.df_test is None else self._estimates.df_test

    @property
    def _threads(self) -> int | None:
        """The ``threads`` option for a set of tasks that each pass over all entries."""
        return self._spec.threads if len(self._estimates.status) >= _MIN_ENTRIES_FOR_THREADS else 1

    @property
    def _is_average(self) -> bool:
        """True for a result of ``Fit.average``."""
        return self._estimates.df_params is not None

    @property
    def _df_params(self) -> AnyArray:
        """The degrees of freedom of t tests: (entries, 1), or (entries, k) for an average."""
        df = self._estimates.df_params
        return self._df_test[:, None] if df is None else df

    @cached_property
    def _undetermined(self) -> Flags:
        """Flags (entries, k) of the parameters that the data do not determine.

        This extends ``aliased``, which covers the terms, to the intercept.
        """
        estimates = self._estimates
        if not self._spec.intercept:
            return estimates.aliased
        intercept = estimates.aliased.any(axis=1) & np.isnan(estimates.stderr[:, 0])
        if estimates.null_test is not None:  # a fit may have no errors at all
            intercept[intercept] = estimates.is_intercept_undetermined(intercept, self._terms)
        return np.column_stack([intercept, estimates.aliased])

    def _require_covariance(self, wanted: str) -> None:
        """Raise ``ValueError`` unless the fit kept its covariance, which ``wanted`` needs."""
        if self._estimates.root is not None or self._estimates.shared is not None:
            return
        remedy = "fit again with full_cov=True"
        if self._spec.ridge or self._spec.is_constrained:
            remedy += ", and without penalties and constraints, under which it is NaN"
        if self.solver == "descent":
            remedy += " (in fit, with solver='normal' too)"
        raise ValueError(
            f"{wanted} needs the whole covariance matrix, which this fit did not keep; {remedy}"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """``(*candidates, *batch, *targets)``: an entry for each fit, ``()`` for a single one."""
        return self._axes.shape

    @property
    def names(self) -> list[str]:
        """The k names of ``params``. Features without names are ``x0``, ``x1``, ..."""
        return list(self._names)

    @property
    def keys(self) -> Any:
        """The key of each group, aligned with the first axis; None without groups.

        A rolling fit has rows along that axis, and lists each key that occurs in them once.
        """
        keys, timeline = self._axes.keys, self._axes.timeline
        if timeline is not None and timeline.keys is not None:
            keys = timeline.keys.take(timeline.present())
        if keys is None:
            return None
        view = keys.values.view()
        view.setflags(write=False)
        return view

    @property
    def solver(self) -> str:
        """The solver that ran: ``"normal"``, ``"lapack"`` or ``"descent"``."""
        return self._spec.solver

    @cached_property
    def params(self) -> Any:
        """``(*shape, k)``: the intercept, where there is one, then ``coef``."""
        if self._packed:
            flat, axes = self._packing.params_in(self._packed), self._axes
            return flat.reshape(*axes.shape, -1) if axes.batch or axes.targets else flat
        return self._shaped(self._estimates.params)

    @cached_property
    def coef(self) -> Any:
        """``(*shape, terms)``: the coefficient of each feature, or of each polynomial term."""
        return self.params[..., int(self._spec.intercept) :]

    @cached_property
    def intercept(self) -> Any:
        """The constant term, or 0 where none is fitted."""
        if self._spec.intercept:
            return self.params[..., 0][()]
        return self._shaped(np.zeros(len(self._estimates.status)))

    @cached_property
    def stderr(self) -> Any:
        """``(*shape, k)``: standard errors, of the kind that ``cov_type`` asked for.

        NaN for an aliased column, without residual degrees of freedom, with a penalty or a
        constraint, and for a descent that has not converged or ran on wide or sparse data.
        """
        return self._shaped(self._estimates.stderr)

    @cached_property
    def tvalue(self) -> Any:
        """``(*shape, k)``: ``params / stderr``.

        NaN where a perfect fit leaves a parameter at 0 but for rounding.
        """
        return self._shaped(self._tvalue_of(slice(None)))

    def _tvalue_of(self, entries: slice) -> Floats:
        """Return the t values of some entries, so that ``pvalue`` can work block by block."""
        estimates = self._estimates
        with np.errstate(all="ignore"):
            tvalue = estimates.params[entries] / estimates.stderr[entries]
        if estimates.negligible is not None and estimates.negligible[entries].any():
            np.copyto(tvalue, np.nan, where=estimates.negligible[entries])
        return tvalue

    @cached_property
    def pvalue(self) -> Any:
        """``(*shape, k)``: two-sided p-values, from the t distribution with ``df_test``."""
        df = self._df_params
        k = self._estimates.params.shape[1]
        return self._shaped(inference.two_sided_p(self._tvalue_of, k, df, self._spec.threads))

    def conf_int(self, level: float = 0.95) -> Floats:
        """Return confidence intervals for ``params``, from the t distribution.

        Parameters
        ----------
        level : float
            The coverage, between 0 and 1.

        Returns
        -------
        ndarray of shape (*shape, k, 2)
            Lower and upper ends. NaN where ``stderr`` is.
        """
        params, stderr = self._estimates.params, self._estimates.stderr
        ends = inference.interval(params, stderr, level, self._df_params)
        return ends.reshape(self._axes.shape + ends.shape[1:])

    @cached_property
    def cov(self) -> Any:
        """``(*shape, k, k)``: the covariance of ``params``. A batch needs ``full_cov=True``.

        NaN in the rows and columns whose ``stderr`` is NaN.
        """
        self._require_covariance("cov")
        estimates = self._estimates.unshared(self._terms)
        root, origin = estimates.root, estimates.origin
        assert root is not None
        require_memory(2 * root.nbytes, "cov", "take it from a slice of the fit")
        assert origin is not None
        cov = inference.covariance(
            root, origin, estimates.stderr, self._terms, estimates.negative_root
        )
        return self._shaped(cov)

    @cached_property
    def rss(self) -> Any:
        """The weighted sum of squared residuals, without any penalty."""
        with np.errstate(all="ignore"):
            return self._shaped(self._estimates.resid_norm**2)

    @cached_property
    def cost(self) -> Any:
        """The cost J of gradient descent, ``rss / (2 * n_obs)``."""
        norm = self._estimates.resid_norm
        with np.errstate(all="ignore"):
            return self._shaped(norm * (norm / (2 * self._estimates.n_obs)))

    @cached_property
    def sigma(self) -> Any:
        """The residual standard deviation, ``sqrt(rss / df_resid)``.

        With a half-life, the divisor is the one that makes its square unbiased. With a robust
        loss, it is the scale: the median absolute residual over 0.6745.
        """
        if self._estimates.robust_scale is not None:
            return self._shaped(self._estimates.robust_scale)
        divisor = self._estimates.rss_divisor
        divisor = self._df if divisor is None else np.where(self._df > 0, divisor, 0)
        reciprocal = inference.per_degree_of_freedom(divisor)
        return self._shaped(self._estimates.resid_norm * np.sqrt(reciprocal))

    @cached_property
    def r2(self) -> Any:
        """The share of y's variance explained. NaN where y has no spread.

        It is uncentred if there is no intercept and the columns do not span a constant, or have a
        lasso or a constraint. Under a constraint, and with instruments, it may be negative.
        """
        return self._shaped(1 - self._estimates.unexplained)

    @cached_property
    def r2_within(self) -> Any:
        """``r2`` of the variation that the absorbed effects leave. None without absorbed keys."""
        unexplained = self._estimates.unexplained_within
        return None if unexplained is None else self._shaped(1 - unexplained)

    @cached_property
    def effects(self) -> Mapping[str, Effects] | None:
        """Each absorbed key's ``levels``, and their ``values`` of shape ``(*shape, levels)``.

        A value is NaN where a problem lacks the level. In each connected set, the least level of
        every key after the first is 0. None without absorbed keys.
        """
        if not (tables := self._estimates.effects):
            return None
        found = [
            spread_out(table, levels, self.shape, len(self._solved))
            for table, levels in zip(
                self._effects_about_zero(tables), self._labels.absorbed, strict=True
            )
        ]
        return dict(zip(map(name_of_key, self._labels.absorbed), found, strict=True))

    def _effects_about_zero(self, tables: tuple[EffectTable, ...]) -> list[EffectTable]:
        """Restate the effects for the caller's features, so that y = effects + X @ coef.

        The stored effects are relative to the local basis, which has an origin and a constant of
        its own. The effects of the first key take up the difference.
        """
        estimates, first = self._estimates, tables[0]
        assert estimates.local is not None
        assert estimates.origin is not None
        assert estimates.target_origin is not None
        with np.errstate(all="ignore"):
            constant = (
                self._terms.shift(estimates.local, estimates.origin)[:, 0] + estimates.target_origin
            )
        values = first.values + constant[first.cells // max(first.n_levels, 1)]
        return [first._replace(values=values), *tables[1:]]

    @cached_property
    def n_singletons(self) -> Any:
        """The rows dropped for being alone in an absorbed level. None without absorbed keys."""
        return self._shaped(self._estimates.n_singletons)

    @cached_property
    def first_stage(self) -> Self | None:
        """The ``Fit`` of the endogenous columns on the other features and the instruments.

        Its shape is ``(*shape, endogenous columns)``. None without instruments.
        """
        estimates, labels = self._estimates.first_stage, self._labels.first_stage
        if estimates is None or labels is None:
            return None
        axes = self._axes._replace(targets=(*self._axes.targets, len(self._labels.endogenous)))
        terms = terms_of(len(labels.features or ()), 1)
        labels = replace(labels, absorbed=self._labels.absorbed)
        return type(self)(estimates, axes, self._spec, terms, labels)

    @cached_property
    def first_stage_f(self) -> Any:
        """``(*shape, endogenous columns)``: the Wald F of the instruments in each first stage.

        It has the fit's own ``cov_type``. An F under 10 is weak. None without instruments.
        """
        first = self._estimates.first_stage
        if first is None or first.excluded_f is None:
            return None
        return self._shaped(first.excluded_f.reshape(-1, len(self._labels.endogenous)))

    @property
    def formula(self) -> str | None:
        """The formula that was fitted, if any."""
        return None if self._labels.formula is None else str(self._labels.formula.text)

    @cached_property
    def adj_r2(self) -> Any:
        """``r2``, adjusted for the degrees of freedom used."""
        rows = self._estimates.effective_rows
        df_total = (self._estimates.n_obs if rows is None else rows) - ~self._uncentred
        reciprocal = inference.per_degree_of_freedom(self._df)
        return self._shaped(1 - self._estimates.unexplained * (df_total * reciprocal))

    @cached_property
    def n_obs(self) -> Any:
        """The number of rows used. Dropped rows and rows of weight 0 do not count."""
        return self._shaped(self._estimates.n_obs)

    @cached_property
    def rank(self) -> Any:
        """The rank of the design, with the intercept or absorbed levels; 0 without a solution.

        With a lasso or a constraint, it counts only the coefficients that are free to move.
        """
        return self._shaped(self._estimates.rank)

    @cached_property
    def df_resid(self) -> Any:
        """The residual degrees of freedom, ``n_obs - rank``.

        With a penalty, the trace of the hat matrix stands for the rank. With a half-life, whose
        decay is d, ``sum(d)**2 / sum(d**2)`` stands for the rows. Both give floats.
        It is NaN for a ridge solved by descent on the rows, and so are ``sigma`` and ``cond``.
        """
        return self._shaped(self._df)

    @cached_property
    def df_test(self) -> Any:
        """The degrees of freedom of tests and intervals.

        They are ``df_resid`` by default. With clustered errors they are the number of clusters less
        one. HAC errors with ``time`` limit them to the number of times less one. With
        ``cov_type="ar1"`` they follow the effective number of rows, which falls as ``rho`` rises.
        """
        return self._shaped(self._df_test)

    @cached_property
    def n_clusters(self) -> Any:
        """The clusters in use; of two keys, the fewer. None unless ``cov_type="cluster"``."""
        return self._shaped(self._estimates.n_clusters)

    @cached_property
    def lags(self) -> Any:
        """The lags of Newey-West errors, given or by default. None for other errors."""
        return self._shaped(self._estimates.lags)

    @cached_property
    def rho(self) -> Any:
        """The estimated autocorrelation of the noise, from 0 to 0.99, with ``cov_type="ar1"``.

        NaN for a perfect fit, and if no two rows in use are neighbours. None for other errors.
        """
        return self._shaped(self._estimates.rho)

    @cached_property
    def loglik(self) -> Any:
        """The Gaussian log-likelihood, with the variance ``rss / n_obs``.

        NaN with a half-life, a robust loss or instruments.
        """
        estimates = self._estimates
        is_gaussian = estimates.effective_rows is None and estimates.robust_scale is None
        n = np.where(is_gaussian and estimates.first_stage is None, estimates.n_obs, np.nan)
        with np.errstate(all="ignore"):
            loglik = -n * (np.log(estimates.resid_norm) + (np.log(2 * np.pi / n) + 1) / 2)
        logs = estimates.log_weights
        if logs is not None and np.isnan(logs).any():
            raise ValueError(
                "the likelihood needs the logarithms of the weights, which this fit did not keep; "
                "fit again with full_cov=True"
            )
        return self._shaped(loglik if logs is None else loglik + logs / 2)

    @cached_property
    def aic(self) -> Any:
        """``2 * K - 2 * loglik``. K is the rank; with a penalty, the trace of the hat matrix."""
        return self._criterion(2.0)

    @cached_property
    def bic(self) -> Any:
        """``log(n_obs) * K - 2 * loglik``."""
        return self._criterion(np.log(np.maximum(self._estimates.n_obs, 1)))

    def _criterion(self, cost_per_parameter: Floats | float) -> Any:
        """Return an information criterion: the cost of all parameters, less twice ``loglik``."""
        return self._shaped(
            cost_per_parameter * (self._estimates.n_obs - self._df) - 2 * np.ravel(self.loglik)
        )

    @cached_property
    def cond(self) -> Any:
        """An upper bound on the condition number of the centred, scaled design.

        It is 1 for orthogonal columns, exact for two columns, and infinite if singular.
        With ``degree`` above 1, that design holds the powers of x less its mean, which are what
        the solver factors. The plain powers of a feature far from zero have a far larger one.
        With a lasso or a constraint, it covers only the columns whose coefficients are free.
        """
        return self._shaped(inference.condition_bound(self._estimates.inflation, self._terms.count))

    @cached_property
    def status(self) -> Any:
        """The code of each problem's ``Status``; the ``Status`` itself for a single one."""
        status = self._shaped(self._estimates.status)
        return status if self._axes.shape else Status(int(status))

    @cached_property
    def ok(self) -> Any:
        """``status == Status.OK``."""
        return self._shaped(self._estimates.status == Status.OK.value)

    @cached_property
    def aliased(self) -> Any:
        """``(*shape, terms)``: the columns that take part in a linear dependence."""
        return self._shaped(self._estimates.aliased)

    @cached_property
    def ridge(self) -> Any:
        """The ridge penalty of each problem: the one given, or the one chosen from a list."""
        return self._for_each(self._estimates.ridge)

    @cached_property
    def lasso(self) -> Any:
        """The lasso penalty of each problem: the one given, or the one chosen from a list."""
        return self._for_each(self._estimates.lasso)

    def _for_each(self, values: Floats | float) -> Any:
        """Shape a figure that is stored either once for all entries or once for each."""
        return self._shaped(np.broadcast_to(np.asarray(values, float), len(self._estimates.status)))

    @cached_property
    def cv_error(self) -> Any:
        """The mean of the folds' weighted mean squared errors, or else ``loo_error``.

        None unless candidates were judged. NaN where there are too few rows for the folds.
        """
        root = self._estimates.cv_root
        with np.errstate(all="ignore"):
            return self.loo_error if root is None else self._shaped(root**2)

    @cached_property
    def loo_error(self) -> Any:
        """The mean weighted squared leave-one-out error of ``ridge``. None unless it was chosen.

        NaN where some row cannot be predicted from the others.
        """
        norm = self._estimates.loo_norm
        if norm is None:
            return None
        with np.errstate(all="ignore"):
            error = norm * (norm / self._estimates.n_obs)
        return self._shaped(np.where(np.isfinite(norm), error, np.nan))

    @cached_property
    def n_iter(self) -> Any:
        """The number of steps of a descent or a robust loss. None for other fits."""
        return self._shaped(self._estimates.n_iter)

    @cached_property
    def learning_rate(self) -> Any:
        """The rate that a descent used. None for the normal equation."""
        return self._shaped(self._estimates.learning_rate)

    @cached_property
    def cost_history(self) -> Any:
        """``(*shape, steps + 1)``: J after each step, NaN once stopped. None unless kept."""
        return self._shaped(self._estimates.cost_history)

    @cached_property
    def scaled_params(self) -> Any:
        """``(*shape, k)``: the parameters of the scaled design, on which a descent takes its steps.

        That design is ``(X - feature_offset) / feature_scale``. None unless the fit is from
        ``gradient_descent``.
        """
        return self._shaped(self._estimates.scaled_params)

    @cached_property
    def feature_offset(self) -> Any:
        """``(*shape, terms)``: what ``gradient_descent`` subtracted from each term, else None."""
        return self._shaped(self._estimates.feature_offset)

    @cached_property
    def feature_scale(self) -> Any:
        """``(*shape, terms)``: what ``gradient_descent`` divided each term by, else None."""
        return self._shaped(self._estimates.feature_scale)

    @cached_property
    def params_history(self) -> Any:
        """``(*shape, steps + 1, k)``: ``scaled_params`` at the start and after each step.

        NaN once a run has stopped. None unless ``history="params"``.
        """
        return self._shaped(self._estimates.params_history)
