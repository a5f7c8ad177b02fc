# Finishing the cost history of a batch of descents.
#
# While it steps, steps.pxi records only the *fall* of each step: how much it lowered the cost. This
# file adds the falls up into the cost after each step. runs.pxi defines `Run`.

def falls_to_costs(
    double[:, ::1] history,
    const Run[::1] runs,
    const double[::1] first,
    const double[::1] last,
    const double[::1] unit,
):
    """Replace each run's falls in ``history`` by its costs, multiplied by the run's ``unit``.

    ``first`` and ``last`` are the costs before the first step and after the last. Summing back
    from the last keeps the digits of a cost near 0. A run whose last cost is NaN has diverged, and
    is summed forward from the first.
    """
    cdef Py_ssize_t i, step
    cdef double* row
    cdef double cost, fall
    if not runs.shape[0] == first.shape[0] == last.shape[0] == unit.shape[0]:
        raise ValueError("the costs do not match the runs")
    for i in range(runs.shape[0]):
        if not (
            0 <= runs[i].history_row < history.shape[0] and 0 <= runs[i].steps < history.shape[1]
        ):
            raise ValueError("a run lies outside its history")
    with nogil:
        for i in range(runs.shape[0]):
            row = &history[runs[i].history_row, 0]
            row[0] = first[i] * unit[i]
            if last[i] == last[i]:
                cost = last[i]
                for step in range(runs[i].steps, 0, -1):
                    fall = row[step]
                    row[step] = min(cost, first[i]) * unit[i]
                    cost += max(fall, 0.0)
            else:
                cost = first[i]
                for step in range(1, runs[i].steps + 1):
                    cost -= row[step]
                    row[step] = cost * unit[i] if cost == cost else INFINITY
