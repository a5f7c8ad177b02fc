"""Algorithms on the levels of absorbed keys, for _estimators/absorb/.

The levels form a graph, in which each row is an edge that joins its levels of all keys. A key comes
as *codes*: a 32-bit integer for each row, which numbers that row's level. A level is also called a
*node*. Nothing here reads X or y, and nothing uses SIMD, so one build serves every CPU.

absorb/checks.pxi defines the checks that precede each unchecked loop, and support.pxd defines
`Arena` and `SignalTimer`.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport qsort

from fastlinreg._kernels.support cimport Arena, SignalTimer, check_signals

import numpy as np

include "absorb/checks.pxi"
include "absorb/indicator_rank.pxi"


cdef int require_codes(const int32_t[::1] codes, Py_ssize_t count, Py_ssize_t stop) except -1:
    require(codes.shape[0] == count)
    return require_below(codes, stop)


cdef inline uint32_t next_random(uint64_t* state) noexcept nogil:
    """Step Knuth's 64-bit linear congruential generator, and return its better half."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return <uint32_t>(state[0] >> 32)


def sorted_places(const int32_t[::1] codes, int32_t[::1] cursors):
    """Return each row's index in a stable sort by code: the last pass of a counting sort.

    `cursors` must hold the first index of each code, and is overwritten.
    """
    require_codes(codes, codes.shape[0], cursors.shape[0])
    places = np.empty(codes.shape[0], np.int32)
    cdef int32_t[::1] out = places
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            out[i] = cursors[codes[i]]
            cursors[codes[i]] += 1
    return places


def put(const int32_t[::1] values, int32_t shift, const int32_t[::1] places, int32_t[::1] out):
    """Set out[places] = values + shift."""
    require_codes(places, values.shape[0], out.shape[0])
    cdef Py_ssize_t i
    with nogil:
        for i in range(values.shape[0]):
            out[places[i]] = values[i] + shift


def peel_singletons(const int32_t[:, ::1] codes, Py_ssize_t n_levels):
    """Drop any row that is alone in a level, again and again, until no such row is left.

    `codes` is (keys, rows), and no two keys share a code. Returns the dropped rows in the order of
    their removal, and for each the level in which it was alone, which is called its *pivot*.
    """
    cdef Py_ssize_t n_keys = codes.shape[0], m = codes.shape[1], key, row, level, waiting = 0
    cdef Py_ssize_t count = 0
    for key in range(n_keys):
        require_codes(codes[key], m, n_levels)
    found = np.empty((2, n_levels), np.int32)
    cdef int32_t[::1] rows = found[0], pivots = found[1]
    # A level's count, and the XOR of its rows, which is the last row once the others are gone.
    cdef int32_t[:, ::1] tally = np.zeros((n_levels, 2), np.int32)
    cdef int32_t[::1] stack = np.empty(n_levels, np.int32)
    cdef SignalTimer timer = SignalTimer(0)
    with nogil:
        for key in range(n_keys):
            for row in range(m):
                tally[codes[key, row], 0] += 1
                tally[codes[key, row], 1] ^= <int32_t>row
            check_signals(&timer, 10.0 * m)
        for level in range(n_levels):
            if tally[level, 0] == 1:
                stack[waiting] = level
                waiting += 1
        while waiting:
            waiting -= 1
            if tally[stack[waiting], 0] != 1:
                continue
            row = tally[stack[waiting], 1]
            rows[count], pivots[count] = row, stack[waiting]
            count += 1
            for key in range(n_keys):
                level = codes[key, row]
                tally[level, 0] -= 1
                tally[level, 1] ^= <int32_t>row
                if tally[level, 0] == 1:
                    stack[waiting] = level
                    waiting += 1
            check_signals(&timer, 100)
    return found[0, :count], found[1, :count]


def back_substitute(
    const int32_t[:, ::1] codes, const int32_t[::1] pivots, const double[:, ::1] totals,
    double[:, ::1] table,
):
    """Set `table` at each row's pivot, so that its sum over the row's levels is the row's total.

    The rows are those of `peel_singletons`, and `codes` is (keys, rows). A row's other levels can
    only be the pivots of later rows, so one backward pass solves all the equations.
    """
    cdef Py_ssize_t m = totals.shape[0], key, row, column
    require(totals.shape[1] == table.shape[1])
    require_codes(pivots, m, table.shape[0])
    for key in range(codes.shape[0]):
        require_codes(codes[key], m, table.shape[0])
    cdef double rest
    with nogil:
        for row in range(m - 1, -1, -1):
            for column in range(table.shape[1]):
                rest = totals[row, column]
                for key in range(codes.shape[0]):
                    if codes[key, row] != pivots[row]:
                        rest -= table[codes[key, row], column]
                table[pivots[row], column] = rest


cdef inline int32_t root_of(int32_t* parents, int32_t node) noexcept nogil:
    """Return the root of a node's tree, and halve the path to it on the way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def connected_sets(const int32_t[::1] first, const int32_t[::1] second, Py_ssize_t n_nodes):
    """Return, for each node, the least node of its connected set, by union-find.

    The edges join first[i] and second[i].
    """
    require_codes(first, first.shape[0], n_nodes)
    require_codes(second, first.shape[0], n_nodes)
    roots = np.arange(n_nodes, dtype=np.int32)
    cdef int32_t[::1] parents = roots
    cdef int32_t a, b
    cdef Py_ssize_t i
    cdef SignalTimer timer = SignalTimer(0)
    with nogil:
        for i in range(first.shape[0]):
            if parents[first[i]] != parents[second[i]]:
                a, b = root_of(&parents[0], first[i]), root_of(&parents[0], second[i])
                parents[max(a, b)] = min(a, b)
                check_signals(&timer, 100)
        for i in range(n_nodes):
            parents[i] = parents[parents[i]]
    return roots


def crossing(const int32_t[::1] codes, const int32_t[::1] clusters, Py_ssize_t n_levels):
    """Flag the levels that have rows in more than one cluster. No cluster may be negative."""
    require_codes(codes, clusters.shape[0], n_levels)
    flags = np.zeros(n_levels, np.bool_)
    cdef uint8_t[::1] out = flags.view(np.uint8)
    cdef int32_t[::1] last = np.full(n_levels, -1, np.int32)
    cdef Py_ssize_t i
    cdef int32_t level
    with nogil:
        for i in range(codes.shape[0]):
            level = codes[i]
            if not out[level]:
                out[level] = (last[level] >= 0) & (last[level] != clusters[i])
                last[level] = clusters[i]
    return flags


def cross_table(
    const int64_t[::1] offsets, const int32_t[::1] codes, const double[::1] weights,
    Py_ssize_t n_levels,
):
    """Return the total weight of each code in each run of rows, as SciPy's CSR arrays.

    Run r has the rows from offsets[r] to offsets[r + 1]. Without weights, each row counts 1.
    """
    cdef Py_ssize_t m = codes.shape[0], run, i, count = 0, first
    require_codes(codes, m if weights is None else weights.shape[0], n_levels)
    require_offsets(offsets, m)
    # The arrays have room for the worst case, since pages that stay untouched cost nothing.
    # homes[code] is where a code was last listed.
    found = np.empty(m), np.empty(m, np.int32), np.zeros(offsets.shape[0], np.int32)
    cdef double[::1] totals = found[0]
    cdef int32_t[::1] levels = found[1], ends = found[2], homes = np.full(n_levels, -1, np.int32)
    with nogil:
        for run in range(offsets.shape[0] - 1):
            first = count
            for i in range(offsets[run], offsets[run + 1]):
                if homes[codes[i]] < first:
                    homes[codes[i]], levels[count], totals[count] = count, codes[i], 0
                    count += 1
                totals[homes[codes[i]]] += 1 if weights is None else weights[i]
            ends[run + 1] = count
    return found[0][:count], found[1][:count], found[2]


ctypedef struct Edge:  # listed at its end that is eliminated first
    double weight
    int32_t end
    int32_t link  # in a list, the next edge; among neighbours, the edge that it came from


cdef int by_weight(const void* left, const void* right) noexcept nogil:
    """Order edges by weight, and then by end, for qsort."""
    cdef const Edge* a = <const Edge*>left
    cdef const Edge* b = <const Edge*>right
    return (a.weight > b.weight) - (a.weight < b.weight) or a.end - b.end


cdef inline void enlist(
    Edge* edges, int32_t* heads, int32_t at, int32_t a, int32_t b, double weight
) noexcept nogil:
    """Store an edge at index `at`, in the list of its lesser end. Loops are left out."""
    if a != b and weight > 0:
        edges[at] = Edge(weight, max(a, b), heads[min(a, b)])
        heads[min(a, b)] = at


def approximate_cholesky(
    const int32_t[::1] first, const int32_t[::1] second, const double[::1] weights, Py_ssize_t n
):
    """Factor a graph's Laplacian as about U' diag(pivots) U, eliminating the nodes in order.

    Eliminating a node exactly would join all its neighbours in a clique. A random tree on them,
    with the same expectation, takes the place of that clique. So the graph never gains edges, and
    stays connected (Gao, Kyng and Spielman, 2023, "Robust and practical solution of Laplacian
    equations by approximate elimination").

    The edges join first[i] and second[i]. Returns the pivots, and then the offsets, columns and
    entries of the identity less U, in compressed rows.
    """
    cdef Py_ssize_t m = weights.shape[0], node, degree, i, low, high, middle, size = 0
    require_codes(first, m, n)
    require_codes(second, m, n)
    require(m < 2**31)
    cdef Arena arena = Arena()
    cdef Edge* edges = <Edge*>arena.take(m * sizeof(Edge))
    cdef Edge* near = <Edge*>arena.take(n * sizeof(Edge))
    cdef double* sums = <double*>arena.take(n * sizeof(double))
    cdef int32_t[::1] heads = np.full(n, -1, np.int32), homes = np.zeros(n, np.int32)
    cdef int32_t[::1] columns = np.empty(m, np.int32)
    cdef double[::1] entries = np.empty(m), pivots = np.zeros(n)
    cdef int64_t[::1] offsets = np.zeros(n + 1, np.int64)
    cdef int32_t at, end
    cdef double total, rest, drawn
    cdef uint64_t state = 1
    cdef SignalTimer timer = SignalTimer(0)
    with nogil:
        for i in range(m):
            enlist(edges, &heads[0], i, first[i], second[i], weights[i])
        for node in range(n):
            at, degree, total = heads[node], 0, 0
            while at >= 0:  # collect the neighbours in `near`, and merge parallel edges
                end = edges[at].end
                if homes[end] < degree and near[homes[end]].end == end:
                    near[homes[end]].weight += edges[at].weight
                else:
                    homes[end], near[degree] = degree, Edge(edges[at].weight, end, at)
                    degree += 1
                at = edges[at].link
            qsort(near, degree, sizeof(Edge), by_weight)
            if size + degree > columns.shape[0]:
                with gil:
                    columns = np.pad(columns, (0, size // 2 + degree), "empty")
                    entries = np.pad(entries, (0, size // 2 + degree), "empty")
            for i in range(degree):
                total += near[i].weight
                sums[i] = total
            for i in range(degree):
                columns[size + i], entries[size + i] = near[i].end, near[i].weight / total
            for i in range(degree - 1):  # join each neighbour to a heavier one, drawn by weight
                rest, low, high = total - sums[i], i + 1, degree - 1
                drawn = sums[i] + rest * next_random(&state) / 2.0**32
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if sums[middle] < drawn else (low, middle)
                enlist(
                    edges, &heads[0], near[i].link, near[i].end, near[low].end,
                    near[i].weight * (rest / total),
                )
            size += degree
            pivots[node], offsets[node + 1] = total, size
            check_signals(&timer, 200.0 * degree)
    return (
        np.asarray(pivots), np.asarray(offsets), np.asarray(columns[:size]),
        np.asarray(entries[:size]),
    )
