"""The linear system for the effects, once one key is eliminated: a Schur complement.

The system's matrix is S = D'WMD. D holds the indicators of the keys that are not eliminated, W the
weights, and M removes the eliminated key's weighted means. S has a row for each *node*, which is
one level of one key in one problem (see panel.py). It acts on *tables* of shape (nodes, columns).

S passes through up to three stages, each dearer to prepare and quicker to converge:

1. A product with S is a pass over the rows, and the preconditioner is diagonal. That is the
   quickest for well connected levels.
2. S is formed as a sparse matrix, if it is small enough. Its products then skip the rows.
3. The preconditioner becomes a sum of approximate inverses of graph Laplacians (laplacian.py).

conjugate.py calls ``strengthen`` when its steps are too slow.
"""

from collections.abc import Callable
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from ... import _parallel
from ..._core.memory import zeros_on_lines
from ..._core.typing import Floats
from ..._kernels import build_of, levels
from ..._kernels.families import Preconditioner
from .laplacian import factor_graph
from .panel import MIN_THREADED_ROWS, Panel

# A pass is cut into *shares* of the rows, each of which sums into a table of its own.
_MAX_SHARES = 16
_MIN_ROWS_PER_NODE = 16  # in a share, so that adding up the tables costs little beside the pass
# A key with so few levels in each problem costs at most as many steps, however they are connected.
_FEW_LEVELS = 128
_COLUMNS_AT_ONCE = 16  # of S, that one pass finds; a multiple of every SIMD width
_MIN_ROWS_TO_FORM = 2**13  # with fewer, a pass costs no more than the rest of a step
_MAX_ENTRIES_PER_ROW = 3  # of a formed S, for each row of the data
_ENTRIES_IN_TASK = 2**16  # of a formed S, in one thread's part of a product
_WIDE_WEIGHTS = 1e7  # beside rows so much heavier, a diagonal preconditioner hides a row's error
# The *patience* is how many more steps are cheaper than moving on to stage 2, and to stage 3.
_BEFORE_FORMING, _BEFORE_FACTORING = 15, 60


def _sparse() -> Any:
    """Import SciPy's sparse matrices, which load slowly and which most fits never need."""
    from scipy import sparse

    return sparse


class Schur:
    """Products with S, and its preconditioner, for one panel and its weights.

    ``totals`` holds the weight of each node, and ``owners`` the problem of each node of S.
    """

    def __init__(self, panel: Panel, weights: Floats | None) -> None:
        self.panel, self.weights, self.size = panel, weights, panel.n_reduced
        self.owners, self.totals = panel.owners[: self.size], panel.counts.astype(np.float64)
        if weights is not None:
            for codes, nodes in zip(panel.codes, panel.nodes, strict=True):
                self.totals[nodes] = np.bincount(codes, weights, nodes.stop)[nodes]
        self.indicators = build_of("absorb").Indicators(
            panel.offsets,
            self.totals[self.size :],
            panel.owners[self.size :],
            panel.n_problems,
            panel.reduced_codes,
            self.size,
            weights,
        )
        # The number of shares is a power of two. It depends on the shape alone, and not on the
        # threads, so that the results are the same to the bit.
        m = len(panel.rows)
        count = min(
            max(m // (_MIN_ROWS_PER_NODE * self.size + 1), 2),
            m // MIN_THREADED_ROWS + 1,
            _MAX_SHARES,
        )
        count = 2 ** int(count).bit_length() // 2
        marks = [at * m // count for at in range(count + 1)]
        self.shares = list(pairwise(panel.offsets.searchsorted(marks).tolist()))
        self.inverse_diagonal = 1 / self.totals[: self.size, None]
        self.matrix: Any = None  # S in SciPy's compressed rows, once formed
        self.factors: list[Preconditioner] = []
        # None in the last stage.
        self.patience: int | None = _BEFORE_FORMING if m >= _MIN_ROWS_TO_FORM else _BEFORE_FACTORING
        self.has_wide_weights = weights is not None and (
            weights.max() > _WIDE_WEIGHTS * weights.min()
        )
        if self.has_wide_weights and self.size:
            self._factor()

    def summed(self, work: Callable[[int, int, Floats], object], width: int) -> Floats:
        """Call ``work(start, stop, table)`` for each share, and return the sum of the tables.

        ``start`` and ``stop`` number the levels of the eliminated key.
        """

        def of_share(share: tuple[int, int]) -> Floats:
            table = zeros_on_lines((self.size, width))
            work(*share, table)
            return table

        total, *others = _parallel.run(of_share, self.shares, self.panel.threads)
        for table in others:
            total += table
        return total

    def product(self, table: Floats) -> Floats:
        """Return S @ table."""
        if self.matrix is None:
            return self.summed(
                lambda start, stop, out: self.indicators.product(start, stop, table, out),
                table.shape[1],
            )
        out = np.empty_like(table)
        parts = _parallel.slices(
            self.size, self.size * _ENTRIES_IN_TASK // (self.matrix.nnz + 1) + 1
        )
        _parallel.run(
            lambda part: self._rows.product(part.start, part.stop, table, out),
            parts,
            self.panel.threads,
        )
        return out

    def precondition(self, residual: Floats) -> Floats:
        """Return an approximation of the solution x of S x = residual."""
        out = np.multiply(residual, self.inverse_diagonal, out=zeros_on_lines(residual.shape))
        lanes = build_of("absorb").n_lanes

        def add_solutions(some: slice) -> None:
            for factor in self.factors:
                factor.add_solution(some.start * lanes, some.stop - some.start, residual, out)

        if self.factors:
            count = out.shape[1] // lanes
            _parallel.run(
                add_solutions, _parallel.slices(count, 1 + (count > 2)), self.panel.threads
            )
        return out

    def strengthen(self) -> None:
        """Move on to the next stage."""
        if self.patience == _BEFORE_FORMING:
            self.patience = _BEFORE_FACTORING
            self._form()
        else:
            self._factor()

    def _large_keys(self) -> list[int]:
        """Return the keys of S that have many levels in some problem."""
        return [key for key in self.panel.others if self.panel.n_levels[key].max() > _FEW_LEVELS]

    def _against_eliminated(self, key: int) -> Any:
        """Return the weight that each eliminated level shares with each level of this key."""
        offsets = self.panel.offsets
        found = levels.cross_table(offsets, self.panel.codes[key], self.weights, self.size)
        return _sparse().csr_array(found, shape=(len(offsets) - 1, self.size))

    def _against_each_other(self, first: int, second: int) -> Any:
        """Return the weight that each level of one key shares with each level of another."""
        codes = self.panel.codes
        weights = np.ones(len(codes[0])) if self.weights is None else self.weights
        return _sparse().csr_array(
            (weights, (codes[first], codes[second])), shape=(self.size, self.size)
        )

    def _form(self) -> None:
        """Form S as a sparse matrix, unless it might take too much memory."""
        sparse, panel, large = _sparse(), self.panel, self._large_keys()
        few = {key: int(panel.n_levels[key].max()) for key in panel.others if key not in large}
        room = _MAX_ENTRIES_PER_ROW * len(panel.rows) + MIN_THREADED_ROWS
        if 2 * self.size * sum(few.values()) > room:
            return
        matrix = sparse.csr_array((self.size, self.size))
        if large:  # the blocks between large keys are C'C / totals, for their cross table C
            first, *rest = map(self._against_eliminated, large)
            table = sum(rest, first)
            lengths = np.diff(table.indptr).astype(np.float64)
            if np.square(lengths).sum() > room:  # a dot would leave the threads of BLAS spinning
                return

            def of_share(share: tuple[int, int]) -> Any:
                own = table[slice(*share)]
                own.data /= np.sqrt(self.totals[self.size :][slice(*share)]).repeat(
                    np.diff(own.indptr)
                )
                return own.T.tocsr() @ own

            for part in _parallel.run(of_share, self.shares, panel.threads):
                matrix = matrix - part
            for pair in combinations(large, 2):
                crossed = self._against_each_other(*pair)
                matrix = matrix + crossed + crossed.T
        is_large = self._keys_of_nodes(large) >= 0
        for key, count in few.items():  # the columns of a small key come from products
            columns = self._columns_of(key, count)
            matrix = matrix + columns + (sparse.diags_array(is_large * 1.0) @ columns).T
        # Each key's own block is a Laplacian, whose diagonal follows without any cancellation.
        matrix = matrix - sparse.diags_array(matrix.diagonal())
        first, _, weights = self._own_blocks(matrix)
        diagonal = np.bincount(first, weights, self.size)
        self.matrix = matrix = sparse.csr_array(matrix + sparse.diags_array(diagonal))
        self._rows = build_of("absorb").CompressedRows(
            matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
        )
        self.inverse_diagonal = 1 / np.where(diagonal > 0, diagonal, np.inf)[:, None]

    def _columns_of(self, key: int, count: int) -> Any:
        """Return the columns of S for a key with at most ``count`` levels in each problem.

        Problems do not interact, so a product with one table column gives the j-th column of S for
        all problems at once.
        """
        nodes, parts = self.panel.nodes[key], []
        starts = nodes.start + self.owners[nodes].searchsorted(self.owners)
        own = np.arange(nodes.start, nodes.stop)
        for skipped in range(0, count, _COLUMNS_AT_ONCE):
            table = zeros_on_lines((self.size, _COLUMNS_AT_ONCE))
            table[nodes] = (own - starts[nodes] - skipped)[:, None] == np.arange(_COLUMNS_AT_ONCE)
            found = self.product(table)
            rows, columns = np.nonzero(found)
            parts.append((found[rows, columns], rows, starts[rows] + skipped + columns))
        entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return _sparse().csr_array((entries, (rows, columns)), shape=(self.size, self.size))

    def _keys_of_nodes(self, keys: list[int]) -> Any:
        """Return the key of each node of S, or -1 for a node of none of these keys."""
        found = np.full(self.size, -1, np.int32)
        for key in keys:
            found[self.panel.nodes[key]] = key
        return found

    def _own_blocks(self, matrix: Any) -> tuple[Any, Any, Floats]:
        """Return the edges (from, to, weight) between levels of one key, in both directions."""
        listed, keys = matrix.tocoo(), self._keys_of_nodes(self.panel.others)
        own = (keys[listed.row] == keys[listed.col]) & (listed.data < 0)
        return listed.row[own], listed.col[own], -listed.data[own]

    def _factor(self) -> None:
        """Precondition by a sum of approximate inverses, one for each pair of keys.

        This is an additive Schwarz method. A formed S gives the graph that joins the levels of each
        key through the eliminated one. Otherwise the graph between the two keys stands in for it.
        """
        self.patience, others = None, self.panel.others
        paired = others if self.has_wide_weights else self._large_keys()
        pairs = [self._against_each_other(*pair).tocoo() for pair in combinations(paired, 2)]
        edges = [(own.row, own.col, own.data) for own in pairs]
        if self.matrix is None:
            paired = paired or others
            pairs = [self._against_eliminated(key).tocoo() for key in paired]
            edges += [(own.row + self.size, own.col, own.data) for own in pairs]
        else:
            first, second, weights = self._own_blocks(self.matrix)
            once, paired = first < second, others
            own = first[once], second[once], weights[once]
            self.factors.append(factor_graph(*own, self.size, bipartite=False))
        self.factors += _parallel.run(
            lambda own: factor_graph(*own, self.size, bipartite=True), edges, self.panel.threads
        )
        for key in paired:
            self.inverse_diagonal[self.panel.nodes[key]] = 0
