"""Whole months, for series that have at most one time in each month of the calendar.

Monthly rows are dated at month ends, at last weekdays or on other days that drift. Counting 36
months back from such a day would sometimes pass the day of a 37th row. So windows and half-lives
in months look only at the month of each row of such a *monthly* series, and ignore the day.
"""

from typing import NamedTuple

import numpy as np

from .._core.grouping import Groups
from .._core.typing import AnyArray, Flags, Ints


class MonthlyRows(NamedTuple):
    """The rows of all monthly series, in order of series and time."""

    rows: AnyArray
    series: AnyArray  # the number of each row's group
    months: Ints  # counted from January 1970

    def spans(self, ticks: Ints, n_months: int) -> AnyArray:
        """For each of these rows, the ticks back to the first row of its last ``n_months`` months.

        ``ticks`` has the times of all rows of the call. The months include the row's own.
        """
        months = self.months - self.months.min()
        extent = int(months.max()) + 1
        # One ascending number for series and month, with room to count back within each series.
        stamps = self.series.astype(np.int64) * (2 * extent) + months
        first = stamps.searchsorted(stamps - min(n_months, extent), side="right")
        times = ticks[self.rows].view(np.uint64)  # unsigned, so that any two have a difference
        return np.asarray(times - times[first])


def monthly_rows(groups: Groups, ticks: Ints, months: Ints) -> MonthlyRows:
    """Find the monthly series among sorted ``groups``, given each row's time and month."""
    rows = np.arange(groups.offsets[-1]) if groups.order is None else groups.order
    series, ticks, months = groups.group_of_positions(), ticks[rows], months[rows]
    shares_month = (months[1:] <= months[:-1]) & (ticks[1:] != ticks[:-1])
    is_monthly: Flags = np.ones(len(groups.offsets) - 1, np.bool_)
    is_monthly[series[1:][shares_month & (series[1:] == series[:-1])]] = False
    kept = np.repeat(is_monthly, np.diff(groups.offsets))
    return MonthlyRows(rows[kept], series[kept], months[kept])
