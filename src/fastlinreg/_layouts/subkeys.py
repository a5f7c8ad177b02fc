"""Summaries by sub-key: one for the rows of each fold, cluster or level within each problem."""

from typing import NamedTuple

import numpy as np

from .._core.grouping import Groups
from .._core.typing import Flags, Ints
from .._kernels import build_of
from .._spec import Spec
from .job import Job
from .rows import RowLayout, summarize
from .summaries import Summaries
from .tasks import merge_by_owner


class Cells(NamedTuple):
    """A *cell* is the rows of one entry that share a sub-key. An entry's cells are consecutive."""

    job: Job
    summaries: Summaries
    entries: Ints
    subkeys: Ints

    def merged(self, wanted: Flags) -> tuple[Ints, Summaries]:
        """The entries that have any of these cells, and each one's summary of those."""
        records, entries = merge_by_owner(
            self.job,
            self.summaries.records[wanted],
            self.entries[wanted],
            build_of("double_double"),
        )
        return entries, Summaries.of(self.job, records)


def summarize_cells(spec: Spec, layout: RowLayout, subkeys: Ints) -> Cells:
    """For one problem or groups, given a code for each row."""
    data, groups = layout.data, layout.groups or Groups(np.array([0, layout.data.n_rows]))
    rows = np.arange(groups.offsets[-1]) if groups.order is None else groups.order
    owners = np.repeat(np.arange(len(groups.offsets) - 1), np.diff(groups.offsets))
    rows = rows[np.lexsort((subkeys[rows], owners))].astype(np.int32)
    starts = np.flatnonzero(np.diff(owners, prepend=-1) | np.diff(subkeys[rows], prepend=-1))
    job = Job(data, spec, Groups(np.append(starts, len(rows)), rows), tile=1)
    summaries = summarize(job, job.spans())
    entries = (owners[starts, None] * data.n_targets + np.arange(data.n_targets)).ravel()
    order = np.argsort(entries, kind="stable")
    return Cells(
        job, summaries.take(order), entries[order], subkeys[rows[starts]][order // data.n_targets]
    )
