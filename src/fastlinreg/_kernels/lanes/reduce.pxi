# From rows to a `Summary` (summary.pxi), for one problem in each lane.
#
# The rows are read once, a block at a time (block.pxi, pack.pxi). Each block is centred on its own
# mean, multiplied out (gram.pxi), and merged into the summary so far. Centring each block is the
# corrected two-pass algorithm of Chan, Golub and LeVeque (1983), "Algorithms for computing the
# sample variance", applied while the block is in the cache. It keeps the products accurate however
# far the data lie from zero.
#
# In double-double, each column of a block is first scaled by a power of two, and a polynomial's
# products are formed from the centred features. `summarize_problems` is the function that the entry
# points call.
#
# A `vec` (../vec.pxi) has a float64 in each SIMD *lane*, and each lane serves one problem. A `mask`
# picks lanes. A `num` (../num.pxi) is a `vec`, or a pair of them in double-double.

cdef enum:
    LONG_ROWS = 4096  # from this many rows, one stream of memory beats one stream for each lane
    SPREAD_COST = 48  # spreading one problem over the lanes costs as much as this many rows

ctypedef struct Reducer:  # the memory that one thread needs to summarise rows
    const ModelView* model
    Block block
    # The block as the products see it, times the root of each row's weight: a column of ones,
    # the terms about the origin, the targets. In float64 it overwrites the block.
    num* slots
    num* spare_slots  # for a polynomial's change of basis
    vec* raw_terms  # one row's terms, for their ranges
    Merger merger
    Summary part  # of one block
    Summary spread  # of one problem that was spread over the lanes


cdef int make_reducer(
    Reducer* reducer, const RowsView* rows, const ModelView* model, Arena arena
) except -1:
    """Allocate the block and the scratch summaries for reducing these rows."""
    if rows.X.n_columns != model.n_features:
        raise ValueError("the model and the rows differ in their features")
    if model.decays != (rows.decay != 0):
        raise ValueError("the model and the rows differ in their decay")
    reducer.model = model
    make_block(&reducer.block, rows, model.tile, arena)
    reducer.slots = <num*>reducer.block.weight
    if DOUBLE_DOUBLE:
        reducer.slots = <num*>arena.take((1 + model.width) * STRIDE * sizeof(num))
    if model.polynomial:
        reducer.spare_slots = <num*>arena.take(model.n_terms * STRIDE * sizeof(num))
    if model.ranges:
        reducer.raw_terms = <vec*>arena.take(model.n_terms * sizeof(vec))
    make_merger(&reducer.merger, model, arena)
    make_summary(&reducer.part, model, arena)
    make_summary(&reducer.spread, model, arena)
    return 0


cdef inline vec* values_of(const Reducer* reducer, Py_ssize_t column) noexcept nogil:
    """The packed values of a summary's column that is a feature or a target."""
    cdef const ModelView* model = reducer.model
    if DOUBLE_DOUBLE and column >= model.n_terms:
        column -= model.n_terms - model.n_features
    return reducer.block.values + column * STRIDE


cdef inline num* slot_of(const Reducer* reducer, Py_ssize_t column) noexcept nogil:
    """The centred and weighted values of a summary's column."""
    return reducer.slots + (1 + column) * STRIDE


cdef inline vec* remainders_of(const Reducer* reducer, Py_ssize_t column) noexcept nogil:
    """The low bits of the packed values of a summary's column (see `pack_remainders`)."""
    return reducer.block.remainders + (values_of(reducer, column) - reducer.block.values)


cdef inline vec scale_of(const vec* values, Py_ssize_t count) noexcept nogil:
    """The power of two that brings the largest of these values near 1."""
    cdef vec most = splat(0)
    cdef Py_ssize_t row
    for row in range(count):
        most = larger(absolute(values[row]), most)
    return unit_scale(most)


cdef inline void multiply_all(vec* values, Py_ssize_t count, vec factor) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(count):
        values[row] *= factor


cdef inline vec weighted_sum(const vec* values, const vec* weight, Py_ssize_t count) noexcept nogil:
    """The dot product of `values` and `weight`, or the sum of `values` if `weight` is NULL."""
    cdef vec sums[4]  # independent, so that no addition waits for the last
    cdef Py_ssize_t row = 0
    cdef int i
    for i in range(4):
        sums[i] = splat(0)
    while row + 4 <= count:
        for i in range(4):
            sums[i] = (
                fmadd(values[row + i], weight[row + i], sums[i])
                if weight else sums[i] + values[row + i]
            )
        row += 4
    while row < count:
        sums[0] += values[row] * weight[row] if weight else values[row]
        row += 1
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void widen_ranges(
    const Reducer* reducer, const Summary* s, Py_ssize_t row, mask present
) noexcept nogil:
    """Take a row into each term's least and greatest value, which are in the caller's units."""
    cdef const ModelView* model = reducer.model
    cdef vec* terms = reducer.raw_terms
    cdef Py_ssize_t j
    for j in range(model.n_terms):
        if is_product(model, j):
            terms[j] = terms[product_of(model, j).earlier] * terms[product_of(model, j).feature]
        else:
            terms[j] = values_of(reducer, j)[row]
        s.low[j] = blend(present, smaller(terms[j], s.low[j]), s.low[j])
        s.high[j] = blend(present, larger(terms[j], s.high[j]), s.high[j])


cdef inline void clear_ranges(const ModelView* model, const Summary* s) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(model.n_terms):
        s.low[j] = splat(INFINITY)
        s.high[j] = splat(-INFINITY)


cdef inline mask is_present(const Block* block, Py_ssize_t row) noexcept nogil:
    """The lanes in which this row of the block counts."""
    return ~no_lanes() if block.uniform else ~equal(block.weight[row], splat(0))


cdef void apply_scales(Reducer* reducer, const Summary* s) noexcept nogil:
    """Multiply the block's weights and columns by the powers of two of the summary `s`."""
    cdef Block* block = &reducer.block
    cdef Py_ssize_t j
    if not block.uniform:
        multiply_all(block.weight, block.count, s.weight_scale[0])
    for j in range(reducer.model.width):
        if not is_product(reducer.model, j):
            multiply_all(values_of(reducer, j), block.count, s.scale[j])
            if block.has_remainders:
                multiply_all(remainders_of(reducer, j), block.count, s.scale[j])


cdef inline num centre_value(
    num* out, const vec* values, vec origin, const num* roots, Py_ssize_t row, bint weighted,
    num total,
) noexcept nogil:
    """One row of `centre_column`. It returns `total` with that row added."""
    cdef num value = difference(values[row], origin) if values else out[row]
    if weighted:
        value = mul(value, roots[row])
    out[row] = value
    return accumulate(value, roots[row], total) if weighted else add(value, total)


cdef inline num centre_column(
    num* out, const vec* values, vec origin, const num* roots, Py_ssize_t count, bint weighted,
    Ahead* ahead,
) noexcept nogil:
    """Write (values - origin) * roots to `out`, and return the weighted sum of values - origin.

    `roots` are the square roots of the weights, and are read only if `weighted`. If `values` is
    NULL, `out` is centred already and is only weighted.
    """
    cdef num sums[4]
    cdef Py_ssize_t row = 0
    cdef int i
    for i in range(4):
        sums[i] = constant(0)
    while row + 4 <= count:
        if row & 4:  # once in eight rows
            look_ahead(ahead)
        for i in range(4):
            sums[i] = centre_value(out, values, origin, roots, row + i, weighted, sums[i])
        row += 4
    while row < count:
        sums[0] = centre_value(out, values, origin, roots, row, weighted, sums[0])
        row += 1
    return add(add(settle(sums[0]), settle(sums[1])), add(settle(sums[2]), settle(sums[3])))


cdef inline void centre_columns(
    Reducer* reducer, vec* origin, num* sums, const num* reciprocal, bint weighted
) noexcept nogil:
    """The body of `centre_block`, inlined once with weights and once without."""
    cdef const ModelView* model = reducer.model
    cdef Block* block = &reducer.block
    cdef Py_ssize_t row, j, count = block.count
    # Products and remainders need the unweighted columns, so the weights then come second.
    cdef bint in_two_steps = DOUBLE_DOUBLE and (model.polynomial or block.has_remainders)
    cdef num roots[BLOCK_ROWS]
    cdef const num* earlier
    cdef const num* feature
    cdef const vec* values
    cdef num* out
    cdef Ahead ahead = block.ahead
    if weighted:
        for row in range(count):
            roots[row] = root_of(widen(block.weight[row]))
    for j in range(model.width):
        out = slot_of(reducer, j)
        if is_product(model, j):
            if reciprocal:
                origin[j] = splat(0)
            earlier = slot_of(reducer, product_of(model, j).earlier)
            feature = slot_of(reducer, product_of(model, j).feature)
            for row in range(count):
                out[row] = mul(earlier[row], feature[row])
            continue
        values = values_of(reducer, j)
        if reciprocal:  # here, while the column is in the first cache
            origin[j] = rounded(reciprocal[0]) * weighted_sum(
                values, block.weight if weighted else NULL, count
            )
        if in_two_steps:
            centre_column(out, values, origin[j], NULL, count, weighted=False, ahead=&ahead)
            for row in range(count if block.has_remainders else 0):
                out[row] = add(out[row], widen(remainders_of(reducer, j)[row]))
        else:
            sums[j] = centre_column(out, values, origin[j], roots, count, weighted, &ahead)
    for j in range(model.width if in_two_steps else 0):
        sums[j] = centre_column(
            slot_of(reducer, j), NULL, origin[j], roots, count, weighted, &ahead
        )
    block.ahead = ahead
    if not reciprocal:
        for row in range(count):
            reducer.slots[row] = roots[row] if weighted else constant(1)


cdef void centre_block(
    Reducer* reducer, vec* origin, num* sums, const num* reciprocal
) noexcept nogil:
    """Fill the slots from a scaled block, and write each column's weighted sum to `sums`.

    Given the `reciprocal` of the block's weight, the block's own mean is written to `origin` and
    used. Given NULL, as in a second pass, `origin` is read, and the column of ones is filled too.
    """
    if reducer.block.uniform:
        centre_columns(reducer, origin, sums, reciprocal, weighted=False)
    else:
        centre_columns(reducer, origin, sums, reciprocal, weighted=True)


cdef inline void take_means(Py_ssize_t width, num* sums, num* gram, num reciprocal) noexcept nogil:
    """Turn the sums about the origin into means, and centre the products exactly on those means."""
    cdef num total
    cdef Py_ssize_t j
    for j in range(width):
        total = sums[j]
        sums[j] = mul(total, reciprocal)
        add_multiple(gram + triangle(j), negated(total), sums, j + 1)


cdef void summarize_block(Reducer* reducer, const Summary* s) noexcept nogil:
    """Write the summary of the packed block to `s`."""
    cdef const ModelView* model = reducer.model
    cdef Block* block = &reducer.block
    cdef Py_ssize_t row, j, count = block.count
    cdef num weight = constant(count), reciprocal
    cdef Centring centring
    cdef vec present = splat(count)
    if model.ranges:
        clear_ranges(model, s)
        for row in range(count):
            widen_ranges(reducer, s, row, is_present(block, row))
    if not block.uniform:
        present = splat(0)
        for row in range(count):
            present += masked(is_present(block, row), splat(1))
    if DOUBLE_DOUBLE:
        s.weight_scale[0] = splat(1) if block.uniform else scale_of(block.weight, count)
        for j in range(model.width):
            if not is_product(model, j):
                s.scale[j] = scale_of(values_of(reducer, j), count)
        apply_scales(reducer, s)
    if not block.uniform:
        weight = constant(0)
        for row in range(count):
            weight = add(weight, widen(block.weight[row]))
    reciprocal = inverse_or_zero(weight)
    s.count[0] = present
    if model.decays:
        s.decayed_count[0] = weighted_sum(block.decay, NULL, count) if block.rows.decay else present
    s.depth[0] = splat(0)
    s.weight[0] = weight

    if DOUBLE_DOUBLE or not block.uniform:
        centre_block(reducer, s.origin, s.mean, &reciprocal)
        cross_products(slot_of(reducer, 0), model.width, count, s.gram, NULL, block.ahead)
    else:
        centring = Centring(s.origin, s.mean, rounded(reciprocal))
        cross_products(slot_of(reducer, 0), model.width, count, s.gram, &centring, block.ahead)
    if DOUBLE_DOUBLE or model.width > 12:
        take_means(model.width, s.mean, s.gram, reciprocal)
    else:
        with_up_to_12(<int>model.width, take_means, s.mean, s.gram, reciprocal)


cdef inline double block_cost(const ModelView* model) noexcept nogil:
    """About how many operations a block takes, for pacing the polls for Ctrl-C."""
    return BLOCK_ROWS * (10 + triangle(model.width)) * (DD_COST if DOUBLE_DOUBLE else 1)


cdef inline int add_block(
    Reducer* reducer, const Lanes* lanes, Py_ssize_t offset, Py_ssize_t count, bint is_first,
    const Summary* out, SignalTimer* timer,
) except -1 nogil:
    """Pack `count` rows from `offset` on, and add them to the summary `out`, or start it with them.
    """
    pack(&reducer.block, lanes, offset, count)
    if is_first:
        summarize_block(reducer, out)
    else:
        summarize_block(reducer, &reducer.part)
        merge(&reducer.merger, out, out, &reducer.part)
    return check_signals(timer, block_cost(reducer.model))


cdef inline Py_ssize_t next_block(Py_ssize_t left, Py_ssize_t capacity) noexcept nogil:
    """How many of the rows that are `left` to take next.

    The last two blocks share their rows evenly, since a block of a few rows would cost a whole
    merge.
    """
    return left if left <= capacity else min(capacity, (left + 1) >> 1)


cdef int summarize_lanes(
    Reducer* reducer, const Lanes* lanes, const Summary* out, SignalTimer* timer
) except -1 nogil:
    """Summarise each lane's own rows."""
    cdef Py_ssize_t done = 0, length = longest(lanes), count
    if length == 0:
        clear_summary(reducer.model, out)
    while done < length:
        count = next_block(length - done, BLOCK_ROWS)
        add_block(reducer, lanes, done, count, done == 0, out, timer)
        done += count
    return 0


cdef int summarize_spread(
    Reducer* reducer, const Lanes* lanes, int lane, SignalTimer* timer
) except -1 nogil:
    """Summarise one lane's rows, in all lanes, into the first lane of `spread`.

    The lanes take neighbouring blocks, so that together they read memory from top to bottom.
    """
    cdef Lanes parts
    cdef Py_ssize_t done = 0, length = lanes.length[lane], count
    if length == 0:
        clear_summary(reducer.model, &reducer.spread)
    while done < length:
        count = next_block(length - done, LANES * BLOCK_ROWS)
        spread_over_lanes(&parts, lanes, lane, done, count)
        add_block(reducer, &parts, 0, parts.length[0], done == 0, &reducer.spread, timer)
        done += count
    fold_lanes(&reducer.merger, &reducer.spread, &reducer.part)
    return 0


cdef int summarize_problems(
    Reducer* reducer, const Lanes* lanes, int used, const Summary* out, SignalTimer* timer
) except -1 nogil:
    """Summarise one problem in each of the first lanes; the other lanes repeat the first.

    Few or uneven problems would leave lanes idle, so each is then spread over all lanes in turn.
    """
    cdef Py_ssize_t total = 0
    cdef int lane
    for lane in range(used):
        total += lanes.length[lane]
    if longest(lanes) <= total // LANES + used * SPREAD_COST and total < used * LONG_ROWS:
        return summarize_lanes(reducer, lanes, out, timer)
    for lane in range(used):
        summarize_spread(reducer, lanes, lane, timer)
        copy_lane(reducer.model, out, lane, &reducer.spread, 0)
    for lane in range(used, LANES):
        copy_lane(reducer.model, out, lane, out, 0)
    return 0
