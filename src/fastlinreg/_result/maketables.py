"""The plug-in protocol of the library maketables, by which ``maketables.ETable`` takes a ``Fit``.

That library reads attributes whose names begin with ``__maketables_``, and does all the labelling
and formatting. It is never imported here. A table has one column for each single fit.
"""

from typing import Any

import numpy as np

from .comparison import kind_of_errors
from .effects import name_of_key
from .figures import Figures
from .selection import select

# The attribute of a fit for each of maketables' names of statistics.
_STATISTICS = {
    "N": "n_obs",
    "ll": "loglik",
    **{
        name: name for name in ("r2", "adj_r2", "r2_within", "aic", "bic", "df_resid", "n_clusters")
    },
}


class TableColumn(Figures):
    """The attributes through which maketables reads a fit."""

    @property
    def _is_batch(self) -> bool:
        """False for a single fit, even if its y was a frame of one column."""
        return bool(self.shape) and not self.shape == self._axes.targets == (1,)

    def _as_single_fit(self) -> Figures:
        if self._is_batch:
            raise ValueError(
                f"a column of a table is one fit, but this Fit has shape {self.shape}; "
                "pass list(fit), or pick one by fit[i] or fit.get(key)"
            )
        return select(self, 0) if self.shape else self

    @property
    def __maketables_coef_table__(self) -> Any:
        """A pandas frame with a row for each parameter. An undetermined parameter is NaN."""
        import pandas

        if self._is_batch:  # maketables would hide an error here, so the next attribute raises it
            return pandas.DataFrame()
        fit = self._as_single_fit()
        names = fit.names
        if fit._spec.intercept and "Intercept" not in names:
            names[0] = "Intercept"  # as other libraries have it, so that their columns share a row
        estimates = np.where(fit._undetermined[0], np.nan, fit.params)
        lower, upper = fit.conf_int(0.95).T
        columns = {"b": estimates, "se": fit.stderr, "t": fit.tvalue, "p": fit.pvalue}
        return pandas.DataFrame(columns | {"ci95l": lower, "ci95u": upper}, index=names)

    def __maketables_stat__(self, key: str) -> Any:
        """Return a statistic by maketables' name for it, or None if the fit has no such figure."""
        fit = self._as_single_fit()
        if key == "se_type":
            return kind_of_errors(fit)
        if key == "fstat_1st" and (values := fit.first_stage_f) is not None:
            return values.item() if len(values) == 1 else "; ".join(f"{one:.3f}" for one in values)
        value = getattr(fit, _STATISTICS[key]) if key in _STATISTICS else None
        return None if value is None else value.item()

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        """The statistics that a table shows unless the caller lists others."""
        keys = ["N", "se_type", "r2", "r2_within", "fstat_1st"]
        return [key for key in keys if self.__maketables_stat__(key) is not None]

    @property
    def __maketables_depvar__(self) -> str:
        targets = self._as_single_fit()._labels.targets
        return str(targets[0]) if targets else "y"

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(map(name_of_key, self._labels.absorbed)) or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        return {"vcov_type": kind_of_errors(self._as_single_fit()), "clustervar": None}
