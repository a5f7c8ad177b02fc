# `Prepared`: a solver for small calls, whose memory and checks are made ready once.
#
# Allocating and checking would take ten times as long as fitting a hundred rows. So _api/small.py
# keeps a `Prepared` for each kind of call that recurs. Each call only points the kernel's view of
# the rows (rows.pxd) at the new arrays, runs the same code as `fit_units` (units.pxi), and returns
# all results as one string of bytes. Anything unusual returns None, and Python then takes the
# general way. A call keeps the GIL, so threads can share the memory.

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer

from fastlinreg._kernels.rows cimport read_axes


cdef enum:
    MOST_PREPARED_ROWS = 1 << 17  # a call holds the GIL, and Ctrl-C has to wait for it


cdef Py_ssize_t point_at(
    const RowsView* rows, Source* source, Py_ssize_t column, array, int row_axis
) except -1:
    """Point a source, or one column of a table, at `array`.

    Return the array's number of rows, or 0 if its shape differs.

    The caller keeps the array alive and has checked its type, which the buffer does not tell
    cheaply.
    """
    cdef Py_buffer buffer
    cdef Stretch* stretch = source.stretches + column
    cdef Py_ssize_t n_columns = 1 if source.first_stretch else source.n_columns
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    cdef bint fits = (
        row_axis < buffer.ndim and buffer.itemsize == stretch.size
        and read_axes(&source.batch, &buffer, 0, row_axis) == rows.n_batch
        and read_axes(&source.columns, &buffer, row_axis + 1, buffer.ndim) == n_columns
    )
    if fits:
        stretch.values, stretch.stride = <const char*>buffer.buf, buffer.strides[row_axis]
        stretch.stop = buffer.shape[row_axis]
    PyBuffer_Release(&buffer)
    return stretch.stop if fits else 0


cdef bint is_plain_source(const Source* source) noexcept:
    """Whether the source is an array or a table of unchunked columns, without nulls."""
    cdef Py_ssize_t j, count = source.n_columns if source.first_stretch else 1
    if source.batch_of or (source.first_stretch and source.first_stretch[count] != count):
        return False
    for j in range(count):
        if source.stretches[j].mask or source.stretches[j].validity:
            return False
    return True


@cython.final
cdef class Prepared:
    """Fits data of the same types, problems and columns as `rows`, whose pointers it overwrites.

    All arrays of `output` lie in `record`. `is_wide` selects dual.pxi, for fewer rows than terms.
    """

    cdef Rows rows
    cdef Model model
    cdef Output output
    cdef Arena arena
    cdef const uint8_t[::1] record
    cdef int row_axis
    cdef bint is_wide
    cdef UnitLanes units
    cdef RowPass row_pass
    cdef Finisher finisher
    cdef Summary summary
    cdef Dual dual

    def __cinit__(
        self, Rows rows not None, Model model not None, Output output not None,
        const uint8_t[::1] record not None, int row_axis, bint is_wide,
    ):
        cdef const RowsView* view = &rows.view
        cdef Py_ssize_t n_targets = view.y.n_columns, tile = model.view.tile
        cdef Py_ssize_t count = view.n_batch * ((n_targets + tile - 1) // tile)
        if (
            not is_plain_source(&view.X) or view.y.first_stretch or not is_plain_source(&view.y)
            or view.order or view.codes or model.view.errors == HAC or (is_wide and count != 1)
            or row_axis < 0
            or view.weighted and (view.weights.first_stretch or not is_plain_source(&view.weights))
        ):
            raise ValueError("expected plain arrays")
        self.rows, self.model, self.output, self.record = rows, model, output, record
        self.arena, self.row_axis, self.is_wide = Arena(), row_axis, is_wide
        make_units(
            &self.units, (range(count), None, None, None), &model.view, view, n_targets,
            &output.view,
        )
        if is_wide:
            make_dual(&self.dual, view, &model.view, &output.view, self.arena)
            return
        make_summary(&self.summary, &model.view, self.arena)
        make_reducer(&self.row_pass.reducer, view, &model.view, self.arena)
        make_finisher(&self.finisher, &model.view, &output.view, self.arena)
        self.row_pass.units = &self.units

    def fit(self, X, y, weights):
        """Return a copy of the record, or None if some fit is not accurate or not as usual.

        X is an array, or for a table a list of its columns.
        """
        cdef RowsView* view = &self.rows.view
        cdef Py_ssize_t j, m = point_at(view, &view.y, 0, y, self.row_axis)
        if not 0 < m <= MOST_PREPARED_ROWS:
            return None
        if view.weighted and point_at(view, &view.weights, 0, weights, self.row_axis) != m:
            return None
        if view.X.first_stretch:
            for j in range(view.X.n_columns):
                if point_at(view, &view.X, j, X[j], 0) != m:
                    return None
        elif point_at(view, &view.X, 0, X, self.row_axis) != m:
            return None
        view.n_rows = view.n_positions = m
        if self.solve():
            return (<const char*>&self.record[0])[:self.record.shape[0]]

    cdef bint solve(self) except -1:
        cdef Finisher* f = &self.finisher
        cdef const OutputView* output = &self.output.view
        cdef Parts whole = Parts(&self.summary, NULL, splat(1))
        cdef uint8_t needs[LANES]
        cdef Py_ssize_t at, first = 0
        cdef mask safe
        if not DOUBLE_DOUBLE and self.is_wide:
            take_units(&self.units, &self.rows.view, 0)
            safe = solve_dual(&self.dual, &self.units.lanes)
            write_dual(&self.dual, &self.units, safe)
            return lane_bits(safe) & 1
        # A poll for signals would run Python, and so let another thread in.
        self.row_pass.timer.work = f.solver.timer.work = -INFINITY
        if f.solver.constrained:
            f.solver.constrained.active.timer.work = -INFINITY
            if f.solver.constrained.active.among_ties:
                f.solver.constrained.active.among_ties.timer.work = -INFINITY
        memset(output.negligible, 0, output.n_entries * output.n_params)
        memset(output.aliased, 0, output.n_entries * output.n_terms)
        memset(output.noise, 0, output.n_entries * output.n_features)
        memset(needs, NOTHING, LANES)
        while first < self.units.spans.count:
            take_units(&self.units, &self.rows.view, first)
            summarize_problems(
                &self.row_pass.reducer, &self.units.lanes, self.units.used, &self.summary,
                &self.row_pass.timer,
            )
            finish(f, &whole, NULL, splat(output.ridge), pass_over_rows, &self.row_pass)
            write_units(f, &self.units, needs)
            for at in range(LANES):
                if needs[at] != NOTHING:
                    return False
            first += LANES
        for at in range(output.n_entries):
            if output.status[at]:
                return False
        for at in range(output.n_entries * output.n_features):
            if output.noise[at]:
                return False
        return True
