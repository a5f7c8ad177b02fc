# One small problem, with all of its memory and checks made ready beforehand. A call then costs
# little more than its arithmetic. It keeps the GIL, so threads can share the memory.

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer


cdef inline void point_stretch(Stretch* stretch, const Py_buffer* array) noexcept:
    stretch.values = <const char*>array.buf
    stretch.stride, stretch.stop = array.strides[0], array.shape[0]


@cython.final
cdef class Prepared:
    """Fits arrays of the type and the columns of `rows`, whose pointers it overwrites.

    `output` has one entry, whose arrays all lie in `record`.
    """

    cdef Rows rows
    cdef Model model
    cdef Output output
    cdef Arena arena
    cdef const uint8_t[::1] record
    cdef bint is_wide
    cdef UnitLanes units
    cdef RowPass row_pass
    cdef Finisher finisher
    cdef Summary summary
    cdef Dual dual

    def __cinit__(
        self, Rows rows not None, Model model not None, Output output not None,
        const uint8_t[::1] record not None, bint is_wide,
    ):
        cdef const RowsView* view = &rows.view
        if (
            view.X.first_stretch or view.y.first_stretch or view.y.n_columns != 1 or view.stacked
            or view.order or view.codes or view.X.columns.count > 1
            or view.X.stretches.mask or view.y.stretches.mask or model.view.errors == HAC
            or view.weighted and (
                view.weights.first_stretch or view.weights.n_columns != 1
                or view.weights.stretches.mask
            )
        ):
            raise ValueError("expected one problem in plain arrays")
        self.rows, self.model, self.output, self.record = rows, model, output, record
        self.arena, self.is_wide = Arena(), is_wide
        make_units(&self.units, (range(1), None, None, None), &model.view, view, 1, &output.view)
        if is_wide:
            make_dual(&self.dual, view, &model.view, &output.view, self.arena)
            return
        make_summary(&self.summary, &model.view, self.arena)
        make_reducer(&self.row_pass.reducer, view, &model.view, self.arena)
        make_finisher(&self.finisher, &model.view, &output.view, self.arena)
        self.row_pass.lanes = &self.units.lanes

    def fit(self, X, y, weights):
        """Return a copy of the record, or None if the fit is not accurate or not as usual.

        The caller has checked the arrays' types, which the buffers do not tell cheaply.
        """
        cdef Py_buffer buffers[3]
        cdef int at, held = 0
        try:
            while held < 2 + self.rows.view.weighted:
                PyObject_GetBuffer(
                    X if held == 0 else y if held == 1 else weights, buffers + held, PyBUF_STRIDES
                )
                held += 1
            if self.point_at(buffers, buffers + 1, buffers + 2) and self.solve():
                return (<const char*>&self.record[0])[:self.record.shape[0]]
        finally:
            for at in range(held):
                PyBuffer_Release(buffers + at)

    cdef bint point_at(self, const Py_buffer* X, const Py_buffer* y, const Py_buffer* w) noexcept:
        cdef RowsView* view = &self.rows.view
        if not (
            y.ndim == 1 and 1 <= X.ndim <= 2 and 0 < X.shape[0] == y.shape[0] <= LONG_ROWS
            and (X.shape[1] if X.ndim == 2 else 1) == view.X.n_columns
            and X.itemsize == view.X.stretches.size and y.itemsize == view.y.stretches.size
        ):
            return False
        if view.weighted:
            if w.ndim != 1 or w.shape[0] != y.shape[0] or w.itemsize != view.weights.stretches.size:
                return False
            point_stretch(view.weights.stretches, w)
        view.n_rows = view.n_positions = y.shape[0]
        point_stretch(view.X.stretches, X)
        point_stretch(view.y.stretches, y)
        view.X.columns.strides[0] = X.strides[1] if X.ndim == 2 else X.itemsize
        return True

    cdef bint solve(self) except -1:
        cdef Finisher* f = &self.finisher
        cdef Parts whole = Parts(&self.summary, NULL, splat(1))
        cdef uint8_t needs = NOTHING
        cdef mask safe
        take_units(&self.units, &self.rows.view, 0)
        if not DOUBLE_DOUBLE and self.is_wide:
            safe = solve_dual(&self.dual, &self.units.lanes)
            write_dual(&self.dual, &self.units, safe)
            return lane_bits(safe) & 1
        # A poll for signals would run Python, and so let another thread in.
        self.row_pass.timer.work = f.solver.timer.work = -INFINITY
        if f.solver.constrained:
            f.solver.constrained.active.timer.work = -INFINITY
            if f.solver.constrained.active.among_ties:
                f.solver.constrained.active.among_ties.timer.work = -INFINITY
        memset(self.output.view.negligible, 0, self.output.view.n_params)
        memset(self.output.view.aliased, 0, self.output.view.n_terms)
        summarize_problems(
            &self.row_pass.reducer, &self.units.lanes, 1, &self.summary, &self.row_pass.timer
        )
        finish(f, &whole, NULL, splat(self.output.view.ridge), pass_over_rows, &self.row_pass)
        write_units(f, &self.units, &needs)
        return needs == NOTHING and self.output.view.status[0] == 0
