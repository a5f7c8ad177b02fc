# Costs from summaries, and the history of a descent's costs.

def residual_moments(
    const double[:, :, :] gram,
    const double[:, :, :] mean,
    const double[:, :] origin,
    const int64_t[::1] problems,
    const double[:, ::1] vectors,
    const double[::1] constants,
):
    """The centred sum of squares and the mean of constant + vector . columns, for each vector.

    The first three arrays are those of `Summaries`. Doubled precision keeps a near-perfect fit
    from cancelling.
    """
    cdef Py_ssize_t count = vectors.shape[0], width = vectors.shape[1], first = 0, i, j, at
    check_lengths(count, (problems.shape[0], constants.shape[0]))
    check_lengths(gram.shape[0], (mean.shape[0], origin.shape[0]))
    check_lengths(2, (gram.shape[1], mean.shape[1]))
    check_lengths(width, (mean.shape[2], origin.shape[1]))
    check_lengths(triangle(width), (gram.shape[2],))
    for i in range(count):
        if not 0 <= problems[i] < gram.shape[0]:
            raise ValueError("a vector belongs to no summary")
    found = np.empty((2, count))
    cdef double[:, ::1] out = found
    cdef Arena arena = Arena()
    cdef num* vector = <num*>arena.take(2 * width * sizeof(num))
    cdef num* row = vector + width
    cdef Py_ssize_t members[LANES]
    cdef Py_ssize_t owners[LANES]
    cdef num squares, level, centre, half
    cdef vec gathered = splat(0)
    cdef int lane
    cdef Pulse pulse = Pulse(0)
    memset(vector, 0, 2 * width * sizeof(num))
    with nogil:
        while first < count:
            for lane in range(LANES):
                members[lane] = min(first + lane, count - 1)
                owners[lane] = problems[members[lane]]
                lanes_of(&gathered)[lane] = constants[members[lane]]
            squares, level = constant(0), widen(gathered)
            for i in range(width):
                at = triangle(i)
                for lane in range(LANES):
                    lanes_of(&vector[i].hi)[lane] = vectors[members[lane], i]
                    lanes_of(&centre.hi)[lane] = mean[owners[lane], 0, i]
                    lanes_of(&centre.lo)[lane] = mean[owners[lane], 1, i]
                    lanes_of(&gathered)[lane] = origin[owners[lane], i]
                    for j in range(i + 1):
                        lanes_of(&row[j].hi)[lane] = gram[owners[lane], 0, at + j]
                        lanes_of(&row[j].lo)[lane] = gram[owners[lane], 1, at + j]
                level = mul_add(add(centre, widen(gathered)), vector[i], level)
                half = mul_add(scaled(row[i], splat(0.5)), vector[i], dot(row, vector, i))
                squares = mul_add(scaled(half, splat(2)), vector[i], squares)
            for lane in range(min(<Py_ssize_t>LANES, count - first)):
                out[0, first + lane] = lanes_of(&squares.hi)[lane]
                out[1, first + lane] = lanes_of(&level.hi)[lane]
            first += LANES
            beat(&pulse, 20.0 * width * width)
    return np.maximum(found[0], 0), found[1]


def falls_to_costs(
    double[:, ::1] history,
    const Run[::1] runs,
    const double[::1] first,
    const double[::1] last,
    const double[::1] unit,
):
    """Turn each run's falls into costs, in its ``unit``, given its first and last cost.

    Summing from the end keeps the digits of a cost near 0. A run whose last cost is NaN has
    diverged, and is summed from the start.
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
