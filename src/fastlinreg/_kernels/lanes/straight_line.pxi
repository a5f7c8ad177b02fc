# One feature and an intercept, in closed form. For so little arithmetic, the guards and the special
# cases of small.pxi take most of its time. This has none: it answers only summaries that are far
# inside every limit of guards.pxi, and with the same bits.

cdef extern from *:
    """
    /* is_accurate_after() wants cancellation^2 * depth under 256 * MAX_INFLATION^2. */
    #define CLEAR_CANCELLATION (MAX_INFLATION / 15)
    #define CLEAR_DEPTH (200 * 256.0)
    #define CLEAR_RSS (4 * MIN_FLOAT64_RSS * CLEAR_CANCELLATION) /* as a share of TSS */
    /* A centred sum of squares over the uncentred one. The guard for dates, the strictest of those
       on a distance from zero, wants 1e-8. */
    #define CLEAR_SHARE 1e-7
    #define CLEAR_NOISE 1e-12 /* the most noise_share, which lets float32 pass */
    """
    const double CLEAR_CANCELLATION, CLEAR_DEPTH, CLEAR_RSS, CLEAR_SHARE, CLEAR_NOISE


cdef inline bint may_be_clear(const ModelView* model, vec depth) noexcept nogil:
    """For a model that is_small(), and summaries of this depth."""
    return (
        model.n_terms == 1 and max(model.noise_share[0], model.noise_share[1]) < CLEAR_NOISE
        and not lane_bits(~less(depth, splat(CLEAR_DEPTH)))
    )


cdef inline mask answer_line(const Summary* s, vec least_rows, vec* cells) noexcept nogil:
    """Fill the cells, with the errors and the residual norm still squared. Return the clear lanes.

    `least_rows` is 3 or more.
    """
    cdef vec xx = centred_squares(s, 0), xy = rounded(s.gram[1]), yy = centred_squares(s, 1)
    cdef vec weight = rounded(s.weight[0]), x_mean = rounded(s.mean[0])
    cdef vec reciprocal = splat(1) / xx
    cdef vec slope = xy * reciprocal + splat(0)  # never a negative zero
    cdef vec rss = fmadd(-slope, xy, yy), centre = s.origin[0] + x_mean
    cdef vec noise = rss / (s.count[0] - splat(2))
    cdef mask clear = at_most(least_rows, s.count[0]) & within(weight, 1e-50, 1e50)
    cdef int j
    cells[CELL_PARAMS] = (
        fmadd(-s.origin[0], slope, rounded(s.mean[1]) - x_mean * slope) + s.origin[1]
    )
    cells[CELL_PARAMS + 1] = slope
    cells[CELL_PARAMS + 2] = fmadd(centre * centre, reciprocal, splat(1) / weight) * noise
    cells[CELL_PARAMS + 3] = reciprocal * noise
    cells[CELL_RESID_NORM], cells[CELL_UNEXPLAINED] = rss, rss / yy
    cells[CELL_INFLATION], cells[CELL_COUNT] = reciprocal * xx, s.count[0]
    cells[CELL_RANK], cells[CELL_STATUS] = splat(2), splat(0)
    for j in range(2):
        clear &= less(
            fmadd(total_squares(s, j), splat(CLEAR_SHARE), splat(1e-150)), centred_squares(s, j)
        )
    return clear & less(xx + yy, splat(1e150)) & less(yy * splat(CLEAR_RSS), rss)


cdef bint answer_lines(
    const Answer* answer, const ModelView* shared, const vec* summaries, const vec* cancellation,
    Py_ssize_t count, vec wanted,
) noexcept nogil:
    """As answer_small() for a batch. Tell whether the first `wanted` of each lane are all clear."""
    cdef ModelView model = shared[0]
    cdef vec memory[32]
    cdef vec least_rows = splat(max(model.min_rows, 3))
    cdef mask clear, unclear = no_lanes()
    cdef Summary given, own
    cdef Py_ssize_t at
    fix_constants(&model, 1, False)
    for at in range(count):
        given = summary_at(&model, <vec*>summaries + at * summary_size(&model))
        own = summary_at(&model, memory)
        copy_moments(&model, &own, &given)  # which no store of a cell can touch
        clear = answer_line(&own, least_rows, answer.cells + at * answer.n_cells)
        clear &= less(cancellation[at], splat(CLEAR_CANCELLATION))
        unclear |= ~clear & less(splat(0), wanted)
        wanted -= splat(1)
    return not lane_bits(unclear)
