"""The type stubs of the kernel modules in ``builds/``.

Each *family* of kernels is compiled once for every instruction set, with the same interface. One
protocol here describes all builds of a family, so that mypy can check the calls that go through
``build_of``. Nothing in this file runs. Each function is documented where it is defined, in the
folder that its protocol names. Most functions write into arrays that the caller has allocated.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from .._core.typing import AnyArray, Floats, Ints, RowIndex
from .model import Model, Output
from .rows import Rows
from .runs import Runs

Needs: TypeAlias = bytearray  # a byte for each unit: 0, or a need from _layouts/precision.py
Spans: TypeAlias = tuple[range | Ints, Ints | None, Ints | None, Ints | None]  # _layouts/job.py


class LaneKernels(Protocol):
    """The kernels of ``lanes/``, which solve one problem in each SIMD lane, in either precision.

    A *unit* is a problem with some of its targets, and ``Spans`` give units their ranges of rows. A
    *record* is the summary of a unit's rows, as a flat array.
    """

    n_lanes: int
    table_step: int
    cells_in_sums: int
    Prepared: Callable[[Rows, Model, Output, bytearray, int, bool], Any]

    def fit_units(self, rows: Rows, model: Model, output: Output, spans: Spans) -> Needs: ...
    def choose_ridges(
        self,
        rows: Rows,
        model: Model,
        spans: Spans,
        ridges: Floats,
        chosen_ridge: Floats,
        norm: Floats,
    ) -> Needs: ...
    def summarize_units(
        self, rows: Rows, model: Model, spans: Spans, records: Floats, check: bool = False
    ) -> Needs: ...
    def solve_records(
        self,
        model: Model,
        output: Output,
        records: Floats,
        spans: Spans,
        n_targets: int,
        sums: Floats | None = None,
    ) -> Needs: ...
    def residual_sums(
        self,
        rows: Rows,
        model: Model,
        output: Output,
        record: Floats,
        span: Spans,
        cells: Floats | None = None,
        lags: int = 0,
        stop: int = 0,
    ) -> list[float]: ...
    def merge_records(self, model: Model, a: Floats, b: Floats, out: Floats) -> None: ...
    def move_to_zero(self, model: Model, records: Floats) -> None: ...
    def check_mergeable(self, model: Model, records: Floats) -> Needs: ...
    def fit_runs(
        self,
        rows: Rows,
        model: Model,
        output: Output,
        runs: Runs,
        spans: Spans,
        cores: Floats,
        core_of: Ints,
        nearly_perfect: bool = False,
    ) -> Needs: ...
    def merge_ranges(
        self,
        rows: Rows,
        model: Model,
        segments: Floats,
        times: Ints,
        lows: Ints,
        highs: Ints,
        out: Floats,
        n_tiles: int,
    ) -> None: ...
    def project_targets(
        self, rows: Rows, model: Model, output: Output, problem: int, targets: range, basis: Any
    ) -> Needs: ...
    def fit_target_summaries(
        self,
        rows: Rows,
        model: Model,
        output: Output,
        problem: int,
        targets: range,
        table: Floats,
        weights: Floats,
        origin: Floats,
        products: Floats | None,
        design: tuple[int, Floats] | None = None,
    ) -> Needs: ...
    def fit_wide_units(self, rows: Rows, model: Model, output: Output, spans: Spans) -> Needs: ...
    def summarize_by_key(
        self,
        rows: Rows,
        model: Model,
        first_row: int,
        keys: AnyArray,
        low: int,
        group_of: AnyArray,
        records: Floats,
    ) -> None: ...
    def largest_lassos(self, model: Model, records: Floats, out: Floats) -> None: ...
    def fit_path(
        self,
        model: Model,
        output: Output,
        records: Floats,
        penalties: Floats,
        order: Ints,
        entries: Ints,
    ) -> Needs: ...
    def score_path(
        self,
        model: Model,
        records: Floats,
        penalties: Floats,
        order: Ints,
        held_out: Floats,
        errors: Floats,
    ) -> Needs: ...
    def locate_rows(self, rows: Rows, model: Model, spans: Spans, ranks: Ints) -> None: ...
    def orthonormalise(
        self,
        rows: Rows,
        model: Model,
        span: Spans,
        ridge: float,
        columns: Floats,
        maps: Floats,
        origin: Floats,
        aliased: AnyArray,
    ) -> tuple[Any, ...]: ...


class Quadratic(Protocol):
    """One lasso or constrained problem, given by its Gram matrix."""

    def minimise(
        self,
        ridge: Floats,
        lasso: Floats,
        noise: Floats,
        penalised: bool,
        coef: Floats,
        tie: Floats,
    ) -> tuple[bool, float, float, float, float, float]: ...


class LoneKernels(Protocol):
    """The kernels of ``active_set/``, built for one large problem in either precision."""

    n_lanes: int
    Quadratic: Callable[
        [Floats, Floats, float, Floats, Floats, Floats, Floats, float | None, float, float, float],
        Quadratic,
    ]


class Quadratics(Protocol):
    """The objectives of some descents, which only a ``Descent`` reads."""


class Descent(Protocol):
    """The state of some descents, with a method for each way to advance them."""

    def plain(self) -> None: ...
    def conjugate(self) -> None: ...
    def curvatures(self) -> None: ...


class GradientBlock(Protocol):
    """A block of rows that can add its part of a gradient."""

    def gradient_pass(
        self, targets: Floats, centre: Floats | None, coef: Floats, found: Floats, /
    ) -> None: ...


class DescentKernels(Protocol):
    """The kernels of ``descent/``: gradient descent on summaries and on rows."""

    n_lanes: int
    RUN: Any  # the dtype of a run
    MatrixQuadratics: Callable[[Floats, Floats, Floats | None, Floats | None], Quadratics]
    RowQuadratic: Callable[
        [int, Callable[[Floats], Floats], Callable[[Floats], tuple[Floats, float]]], Quadratics
    ]
    Descent: Callable[
        [Quadratics, Floats, Floats, AnyArray, Floats, Floats | None, int, Callable[[int], object]],
        Descent,
    ]
    PairedSteps: Callable[[Floats, Floats, Floats, Floats, Floats, int], Any]
    ColumnBlock: Callable[[Rows, int, int, Floats], GradientBlock]

    def dense_gradient(
        self,
        block: AnyArray,
        weights: Floats,
        targets: Floats,
        centre: Floats | None,
        coef: Floats,
        sums: Floats,
    ) -> None: ...
    def sparse_gradient(
        self,
        values: AnyArray,
        columns: AnyArray,
        starts: Ints,
        weights: Floats,
        targets: Floats,
        shift: float,
        centre: Floats | None,
        coef: Floats,
        sums: Floats,
    ) -> None: ...
    def residual_moments(
        self,
        gram: Floats,
        mean: Floats,
        origin: Floats,
        problems: Ints,
        vectors: Floats,
        constants: Floats,
    ) -> tuple[Floats, Floats]: ...
    def falls_to_costs(
        self, history: Floats, runs: AnyArray, first: Floats, last: Floats, unit: Floats
    ) -> None: ...


class ResultKernels(Protocol):
    """The kernels of ``results/``: predictions, costs and p-values, which follow a fit."""

    most_with_margins: int
    pieces_in_octave: int
    coefficients_in_piece: int
    ar1_stages: tuple[int, int, int]
    n_lag_sums: int

    def ar1_errors(
        self,
        rows: Rows,
        terms: Any,
        fit: Any,
        ranges: Ints,
        start: int,
        stop: int,
        stages: int,
        sums: Any,
    ) -> None: ...
    def sum_logs(
        self, weights: Floats, order: AnyArray | None, starts: Ints, stops: Ints, out: Floats
    ) -> None: ...
    def predict(
        self,
        x: Floats,
        y: Floats | None,
        owners: Ints | None,
        params: Floats,
        solved: AnyArray,
        origin: Floats | None,
        level: Floats | None,
        out: Floats,
        spread: tuple[Floats, ...] | None,
    ) -> None: ...
    def squared_residuals(self, x: Floats, y: Floats, params: Floats, out: Floats) -> None: ...
    def piecewise(self, tables: Floats, which: Ints, t: Floats, out: Floats) -> None: ...


class Elimination(Protocol):
    """A pivoted elimination in double-double, which advances by one panel of pivots at a time."""

    step: int
    rank: int

    def fill_panel(self) -> int: ...


class SparseRows(Protocol):
    """A checked view of a CSR matrix."""


class MatrixKernels(Protocol):
    """The kernels of ``matrix/``: passes, products and elimination within one large problem."""

    n_lanes: int
    SparseRows: Callable[[Any], SparseRows]
    Elimination: Callable[
        [Floats, Floats, Floats, Floats, Ints, AnyArray, Floats, int, Floats | None], Elimination
    ]

    def multiply_add(self, a: Floats, b: Floats, total: Floats) -> None: ...
    def add_extent(self, values: Floats, shares: Floats, out: Floats) -> None: ...
    def add_combinations(
        self, values: Floats, scale: Floats, origin: Floats, left: Floats, out: Floats
    ) -> None: ...
    def add_moments(
        self, values: Floats, scale: Floats, about: Floats, weights: Floats, out: Floats
    ) -> None: ...
    def centre(
        self, hi: Floats, lo: Floats, scale: Floats, origin: Floats, roots: Floats, out: Floats
    ) -> None: ...
    def add_product(
        self, a_hi: Floats, a_lo: Floats, b_hi: Floats, b_lo: Floats, out: Floats, reach: int
    ) -> None: ...
    def add_sparse_product(self, a: Any, top: int, b: Floats, out: Floats) -> None: ...
    def add_transposed_product(self, a: Any, b: Floats, out: Floats) -> None: ...
    def add_sparse_gram(self, a: Any, top: int, bottom: int, out: Floats) -> None: ...
    def add_picked_gram(
        self,
        values: Floats,
        columns: AnyArray,
        starts: AnyArray,
        places: AnyArray,
        roots: Floats,
        y: Floats,
        out: Floats,
    ) -> None: ...
    def add_sparse_figures(
        self,
        values: Floats,
        columns: AnyArray,
        starts: AnyArray,
        weights: Floats,
        about: Floats | None,
        out: Floats,
    ) -> None: ...
    def centre_sparse(
        self,
        hi: Floats,
        lo: Floats | None,
        columns: AnyArray,
        starts: AnyArray,
        scale: Floats,
        origin: Floats,
        roots: Floats,
        constant: int,
        out: Floats,
        out_columns: Ints,
    ) -> None: ...
    def add_gram(
        self,
        x: Floats,
        scale: Floats,
        origin: Floats,
        roots: Floats,
        extra: Floats,
        out: Floats,
        share: int,
        shares: int,
        factors: Floats | None = None,
    ) -> None: ...


class Indicators(Protocol):
    """The indicator columns of absorbed keys, as an operator on ranges of rows."""

    def product(self, start: int, stop: int, table: Floats, out: Floats) -> None: ...
    def demean(
        self,
        start: int,
        stop: int,
        values: Floats,
        step: Floats | None,
        origin: Floats,
        means: Floats,
        gradient: Floats,
        squares: Floats,
        largest: Floats,
    ) -> None: ...


class RowMatrix(Protocol):
    """A sparse matrix, of which threads multiply ranges of rows."""

    def product(self, start: int, stop: int, table: Floats, out: Floats) -> None: ...


class Preconditioner(Protocol):
    """An approximate inverse for the conjugate gradients of absorbed effects."""

    def add_solution(self, first: int, count: int, residual: Floats, out: Floats) -> None: ...


class Scorer(Protocol):
    """Sums the scores of a range of one problem's rows, for a sandwich covariance."""

    def sum_by_row(self, start: int, stop: int, meats: Floats | None) -> None: ...
    def sum_by_key(self, start: int, codes: RowIndex, table: Floats) -> None: ...
    def sum_by_pairs(
        self, offsets: Ints, codes: RowIndex, by_run: Floats, table: Floats, meats: Floats
    ) -> int: ...


class AbsorbKernels(Protocol):
    """The kernels of ``absorb/``: demeaning by keys."""

    n_lanes: int
    Indicators: Callable[[Ints, Floats, RowIndex, int, RowIndex, int, Floats | None], Indicators]
    Scorer: Callable[[Rows, RowIndex | None, Floats, Floats, Floats, Floats, Floats], Scorer]
    CompressedRows: Callable[[Ints, RowIndex, Floats], RowMatrix]
    GraphFactor: Callable[
        [RowMatrix, Floats, RowIndex, RowIndex, Floats, RowIndex, Floats], Preconditioner
    ]

    def copy_rows(
        self, source: Rows, rows: RowIndex, targets: RowIndex, places: RowIndex, out: Floats
    ) -> None: ...
    def add_dots(
        self, a: Floats, b: Floats | None, weights: Floats | None, owners: RowIndex, out: Floats
    ) -> None: ...
    def add_scaled(
        self, a: Floats, factors: Floats, b: Floats | None, owners: RowIndex, out: Floats
    ) -> None: ...


class RobustKernels(Protocol):
    """robust/."""

    Reweighter: Callable[[int, RowIndex, bool, Floats, float, float, Floats], Any]
