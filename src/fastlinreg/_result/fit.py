"""``Fit``: the public methods of a result, with their docstrings.

The public attributes are inherited from ``Figures``, in figures.py. Each method here hands its work
to another module of this folder.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .._core.checks import read_count
from .._core.typing import Floats
from .._data.plain import is_plain
from . import export, observed, outliers, path_plot, plots, prediction, selection, storage
from .average import average
from .files import FilePath
from .maketables import TableColumn
from .new_data import read_points
from .report import as_summary
from .summary import summarize
from .term import Term
from .wald import WaldTest, wald_test

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS_IN_REPR = 20  # the most parameters that ``repr`` lists
_LEVEL_IN_REPR = 0.95


class Fit(TableColumn):
    """The result of every way of fitting.

    Each array has one entry for each problem, so its shape begins with ``Fit.shape``; for a
    single problem it is a scalar. Below, k is the number of parameters. Figures are derived
    on first use and are read-only. A ``Fit`` keeps no reference to the data.

    ``fit[i]`` is the ``Fit`` of one problem. An index may also hold slices, an integer array
    or a mask, as in ``fit[fit.ok]``.

    See Also
    --------
    compare : Single fits side by side.
    load : Reads what ``save`` wrote.
    """

    def __getitem__(self, index: Any) -> "Fit":
        return selection.select(self, index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Fit of a single problem has no length and cannot be iterated")
        return self.shape[0]

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, key: Any) -> bool:
        """Return whether ``get`` knows this key. Python would otherwise compare it with fits."""
        try:
            self.get(key)
        except KeyError:
            return False
        return True

    def __bool__(self) -> bool:
        return True  # otherwise ``if fit:`` would ask for the length

    def __repr__(self) -> str:
        return summarize(self, _LEVEL_IN_REPR, _ROWS_IN_REPR).text()

    def _repr_html_(self) -> str:
        return summarize(self, _LEVEL_IN_REPR, _ROWS_IN_REPR).html()

    def get(self, key: Any) -> "Fit":
        """Return the fit of one group or target; of a rolling fit, that group's rows, in order.

        Parameters
        ----------
        key
            One of ``keys``; a tuple if the groups have several. If no group has it, the name of
            a target.

        Raises
        ------
        KeyError
            If no group or target has this key.

        Examples
        --------
        >>> flr.fit_groups([1, 2, 1, 2], [1, 2, 1, 4], list("aabb")).get("b").coef
        array([3.])
        """
        return selection.by_key(self, key)

    def last(self) -> "Fit":
        """Return the last window of a rolling fit, with which to predict new rows.

        The last window is that of the latest ``time``, or without times that of the last row.

        Returns
        -------
        Fit
            With ``groups``, a fit by group that holds the last window of each group. Otherwise
            the fit of one window.

        Raises
        ------
        ValueError
            If this is not a rolling fit.

        Examples
        --------
        >>> windows = flr.fit_rolling([1, 1, 2, 2], [1, 1, 2, 4], 2, groups=list("abab"))
        >>> windows.last().predict([3, 3], groups=["a", "b"])
        array([3., 7.])
        """
        return selection.last(self)

    def term(self, name: str) -> Term:
        """Return one parameter's ``estimate``, ``stderr``, ``tvalue`` and ``pvalue``.

        Parameters
        ----------
        name : str
            One of ``names``. Each figure has the fit's shape.

        Raises
        ------
        KeyError
            If no parameter has this name.

        Examples
        --------
        >>> flr.fit([1, 2, 3, 4], [3, 5, 7, 10]).term("x0").estimate
        np.float64(2.3)
        """
        return Term(self, name)

    def best(self) -> "Fit":
        """Keep each problem's best penalty or learning rate, and drop the axis of candidates.

        The best penalty of a path has the least ``cv_error``. The best rate is the one that
        converged to the least cost in the fewest steps; if none converged, the one that ended at
        the lowest cost. A fit without that axis is returned as it is.

        Raises
        ------
        ValueError
            For a path that has no ``cv_error``.

        Examples
        --------
        >>> rates = flr.gradient_descent([1, 2, 3], [2, 4, 6], learning_rate=[0.1, 0.3])
        >>> rates.best().learning_rate
        np.float64(0.3)
        """
        return selection.best(self)

    def test(self, R: Any = None, value: Any = 0) -> WaldTest:
        """Test ``R @ params == value`` in each problem, under the fit's ``cov_type``.

        Parameters
        ----------
        R : str, dict, a list of either, or array-like of shape (k,) or (q, k), optional
            Text holds linear equations in ``names``, such as ``"a = b"`` or ``"a - 2 * b = 0,
            c = 1"``. Without ``=``, the right side is ``value``, so a name alone tests that
            parameter. A dict maps names to weights. By default every slope is tested; columns that
            span a constant are tested against that alone.
        value : float or array-like
            It broadcasts against the result's ``estimate``.

        Returns
        -------
        WaldTest
            With ``fvalue``, ``pvalue`` and ``df``, and for each row of R ``estimate``, ``stderr``
            and ``conf_int()``. ``to_frame()`` lists them. NaN for what the data of a singular
            problem do not determine.

        Raises
        ------
        ValueError
            If text is not linear, the rows of R are dependent, or a batch needs ``full_cov=True``.
            A batch needs it for a test of several parameters. With classical errors, the default
            test does not, and neither do targets that share one design and the same rows.
        KeyError
            For a name that no parameter has.

        Examples
        --------
        >>> fit = flr.fit([[1, 0], [0, 1], [1, 1], [2, 1], [1, 3]], [3, 1, 5, 7, 6])
        >>> fit.test({"x0": 1, "x1": -1})
        <WaldTest: F(1, 2) = 14.8669, p = 0.0612>
        """
        return wald_test(self, R, value)

    def average(self, lags: int = 0) -> "Fit":
        """Return the mean of each parameter over the first axis: the Fama-MacBeth estimate.

        Failed and undetermined entries are left out, for each parameter apart.

        Parameters
        ----------
        lags : int
            Of the Newey-West errors. They count steps along that axis, or for a fit by group in
            the order of time of its keys, which must then be one column of times.

        Returns
        -------
        Fit
            Without that axis. ``n_obs`` counts the fits, and ``r2`` is their mean. It has no
            ``rss`` or ``sigma``.

        Raises
        ------
        ValueError
            For a single fit, an axis of candidates, and rolling windows, which share rows.
        TypeError
            With ``lags``, for keys whose order in time is not clear.

        Examples
        --------
        >>> years = flr.fit_groups([1, 2, 1, 2], [1, 2, 1, 4], [2001, 2001, 2002, 2002])
        >>> mean = years.average()
        >>> mean.coef, mean.stderr[1:]
        (array([2.]), array([1.]))
        """
        return average(self, lags)

    def predict(
        self,
        X: Any = None,
        *,
        groups: Any = None,
        absorb: Any = None,
        unknown: str = "raise",
        data: Any = None,
    ) -> Floats:
        """Return the fitted values at the rows of X.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or column names
            The original features, ``(m, n)``; a 1-D X is one feature. A stack of fits takes
            one design for all, or ``(*batch, m, n)``. A rolling fit applies row i's fit to
            row i. Frames are matched by column name, and may be given as ``data`` alone. A fit of
            a formula takes a frame, and encodes it as the fitted one.
        groups : array-like or column names, optional
            The key of each row, for a fit by group. By default, the frame's columns of the names
            that were fitted.
        absorb : array-like or column names, optional
            The absorbed keys of each row. By default, the frame's columns of the names that were
            fitted.
        unknown : {"raise", "nan"}
            What to do with a missing key, and with a key or level that the fit has not seen.
        data : frame, optional
            The frame that column names refer to.

        Returns
        -------
        ndarray of shape (*batch, m, *targets)
            Shaped like y, after any axis of candidates. NaN for a row with a missing
            value, for a problem without a solution, and for levels that the data do not determine.

        Raises
        ------
        ValueError
            If X does not match the fit's features or axes, or a key is unknown.

        Examples
        --------
        >>> fit = flr.fit([1, 2, 3, 4], [3, 5, 7, 10])
        >>> fit.predict([5])
        array([12.])
        """
        points = read_points(self, X, groups, absorb, unknown, data, only_rows=True)
        return prediction.predict(self, points)

    def residuals(
        self,
        X: Any = None,
        y: Any = None,
        *,
        groups: Any = None,
        absorb: Any = None,
        unknown: str = "raise",
        data: Any = None,
    ) -> Floats:
        """Return ``y - predict(X)``, without weights.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or column names
            The features, as for ``predict``.
        y : array-like, frame or column names, optional
            ``(*batch, m, *targets)``. With one design for all, it may be one y for all. By
            default, the frame's columns of the names that were fitted.
        groups : array-like or column names, optional
            The group of each row, as for ``predict``.
        absorb : array-like or column names, optional
            The absorbed keys of each row, as for ``predict``.
        unknown : {"raise", "nan"}
            What to do with a missing or unseen key or level, as for ``predict``.
        data : frame, optional
            The frame that column names refer to.

        Returns
        -------
        ndarray of shape (*batch, m, *targets)

        Raises
        ------
        ValueError
            As for ``predict``, and if y does not match X.

        Examples
        --------
        >>> fit = flr.fit([1, 2, 3, 4], [3, 5, 7, 10])
        >>> fit.residuals([4], [10])
        array([0.3])
        """
        only_rows = is_plain(y) and y.ndim == 1
        points = read_points(self, X, groups, absorb, unknown, data, only_rows=only_rows)
        return observed.residuals(self, points, y, data)

    def robust_weights(
        self,
        X: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        groups: Any = None,
        unknown: str = "raise",
        data: Any = None,
    ) -> Floats:
        """Return the weight that a robust loss gives each row: 1 in the bulk, near 0 for outliers.

        Parameters
        ----------
        X : array-like, frame or column names
            The features, as for ``predict``.
        y : array-like, frame or column names, optional
            The observed values, as for ``residuals``.
        weights : array-like or column name, optional
            The precision weights of the rows. A weighted fit needs them.
        groups : array-like or column names, optional
            The group of each row, as for ``predict``.
        unknown : {"raise", "nan"}
            What to do with a missing or unseen key or level, as for ``predict``.
        data : frame, optional
            The frame that column names refer to.

        Returns
        -------
        ndarray of shape (*batch, m, *targets)
            NaN for a row with a missing value or a precision weight of 0.

        Raises
        ------
        ValueError
            As for ``residuals``, and if the fit has no robust loss.

        Examples
        --------
        >>> x, y = [1, 2, 3, 4, 5, 6], [2, 4, 60, 8, 10, 12]
        >>> flr.fit(x, y, loss="huber").robust_weights(x, y)
        array([1., 1., 0., 1., 1., 1.])
        """
        points = read_points(self, X, groups, None, unknown, data)
        return outliers.robust_weights(self, points, y, weights, data)

    def predict_interval(
        self,
        X: Any = None,
        level: float = 0.95,
        kind: str = "observation",
        *,
        weights: Any = None,
        groups: Any = None,
        unknown: str = "raise",
        data: Any = None,
    ) -> tuple[Floats, Floats]:
        """Return intervals about ``predict(X)``. A batch needs ``full_cov=True``.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or column names
            The features, as for ``predict``.
        level : float
            The coverage, between 0 and 1.
        kind : {"observation", "mean"}
            Whether to cover a new observation, or the mean of y at that row.
        weights : array-like, optional
            The precision weights of the new observations, shaped as in ``fit``. 1 by default.
        groups : array-like or column names, optional
            The group of each row, as for ``predict``.
        unknown : {"raise", "nan"}
            What to do with a missing or unseen key or level, as for ``predict``.
        data : frame, optional
            The frame that column names refer to.

        Returns
        -------
        lower, upper : ndarray of shape (*batch, m, *targets)
            NaN for a penalised fit, without residual degrees of freedom, and at a row that the
            data of a singular fit do not determine.

        Raises
        ------
        ValueError
            As for ``predict``, and if the fit did not keep its covariance.

        Examples
        --------
        >>> fit = flr.fit([1, 2, 3, 4], [3, 5, 7, 10])
        >>> [round(float(end[0]), 2) for end in fit.predict_interval([5])]
        [9.37, 14.63]
        """
        if self._labels.absorbed:
            raise ValueError(
                "predict_interval needs the covariance of the absorbed effects, which is never "
                "formed; fit the keys as C(key) in a formula"
            )
        points = read_points(self, X, groups, None, unknown, data)
        precision = observed.read_new_weights(self, points, kind, weights, data)
        return prediction.predict_interval(self, points, level, precision)

    def summary(self, level: float = 0.95, *, max_rows: int | None = 100) -> str:
        """Return a coefficient table for one problem, or an overview of many.

        Parameters
        ----------
        level : float
            The coverage of the table's confidence intervals.
        max_rows : int or None
            The most parameters to list.

        Returns
        -------
        str
            Text, which a notebook shows as HTML.

        Examples
        --------
        >>> fit = flr.fit([1, 2, 3, 4], [3, 5, 7, 10])
        >>> fit.summary().splitlines()[0]
        'Fit: OK'
        """
        limit = None if max_rows is None else read_count(max_rows, "max_rows", least=0)
        return as_summary(summarize(self, level, limit))

    def to_frame(
        self,
        *,
        long: bool = False,
        stats: str | Sequence[str] | None = None,
        level: float = 0.95,
        library: str | None = None,
        prefix: str = "",
    ) -> Any:
        """Return a frame with a row for each problem: its keys, parameters and statistics.

        A name that is already taken gets an underscore appended. Keys keep their names
        first, then features.

        Parameters
        ----------
        long : bool
            Give a row for each parameter of each problem instead: a coefficient table.
        stats : sequence of {"stderr", "tvalue", "pvalue", "lower", "upper"}, optional
            What to give for each parameter. By default ``stderr``, or all five if ``long``.
        level : float
            The coverage of ``lower`` and ``upper``.
        library : str, optional
            "pandas", "polars" or "pyarrow". By default the library of the input, or else the first
            of these that is installed.
        prefix : str
            Goes before each parameter's name, so that its columns can stand beside the features.

        Raises
        ------
        ImportError
            If no frame library is installed.

        Examples
        --------
        >>> fit = flr.fit([1, 2, 3, 4], [3, 5, 7, 10])
        >>> fit.to_frame(long=True, library="pandas").shape[0]
        2
        """
        return export.to_frame(
            self, long=long, stats=stats, level=level, library=library, prefix=prefix
        )

    def plot_cost(self, *, log: bool | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw J against the step of a descent, with a labelled curve for each learning rate.

        Parameters
        ----------
        log : bool, optional
            Whether J is on a logarithmic axis, and with it the steps if there are over 200. By
            default the axes are linear, unless the costs span more than a factor of 10,000.
        ax : matplotlib Axes, optional
            Where to draw; by default a new figure. The axes are returned.
        """
        return plots.plot_cost(self, ax, log)

    def plot_path(
        self, names: str | Sequence[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the coefficients and ``cv_error`` of one problem's path against the penalty.

        Parameters
        ----------
        names : str or sequence of str, optional
            Which of ``Fit.names`` to draw; by default all but the intercept.
        ax : matplotlib Axes, optional
            Where to draw; by default a new figure. The coefficients' axes are returned.

        Raises
        ------
        ValueError
            Without ``path=True``, and for a batch: pick one problem, as in ``path[:, 0]``.
        """
        return path_plot.plot_path(self, names, ax)

    def plot_residuals(
        self,
        X: Any = None,
        y: Any = None,
        *,
        groups: Any = None,
        absorb: Any = None,
        unknown: str = "raise",
        data: Any = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw residuals against fitted values. The problems of a batch are pooled.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or column names
            The features, as for ``predict``.
        y : array-like, frame or column names, optional
            The observed values, as for ``residuals``.
        groups : array-like or column names, optional
            The group of each row, as for ``predict``.
        absorb : array-like or column names, optional
            The absorbed keys of each row, as for ``predict``.
        unknown : {"raise", "nan"}
            What to do with a missing or unseen key or level, as for ``predict``.
        data : frame, optional
            The frame that column names refer to.
        ax : matplotlib Axes, optional
            Where to draw; by default a new figure. The axes are returned.
        """
        points = read_points(self, X, groups, absorb, unknown, data)
        residuals = observed.residuals(self, points, y, data)
        return plots.plot_residuals(self, prediction.predict(self, points), residuals, ax)

    def plot_coef(
        self,
        names: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw coefficients: intervals for one fit, paths for windows or dates, else spreads.

        Aliased coefficients are left out, and the title counts them.

        Parameters
        ----------
        names : str or sequence of str, optional
            Which of ``Fit.names`` to draw; by default all but the intercept. The name t of a
            formula's ``i(t, ...)`` draws those coefficients against their levels: an event study.
        level : float
            The coverage of the intervals and bands.
        ax : matplotlib Axes, optional
            Where to draw; by default a new figure. The axes are returned.
        """
        return plots.plot_coef(self, names, level, ax)

    def save(self, path: FilePath) -> None:
        """Write the fit to one file, which ``fastlinreg.load`` reads.

        Parameters
        ----------
        path : str or Path
            Used as given: no suffix is added. If saving fails, an earlier file stays whole.

        Raises
        ------
        OSError
            If the file cannot be written.
        """
        storage.save(self, path)
