"""The system that is left once one key is eliminated: its Schur complement S = D'WMD.

D holds the indicators of the other keys, W the weights, and M takes out the eliminated key's
means. S starts as passes over the rows with a diagonal preconditioner, which is quickest for well
connected levels. Where that is slow it is formed, if it is sparse, and then factored.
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
from .panel import LEAST_THREADED, Panel

_MOST_SHARES = 16
# A key with so few levels in each problem costs at most as many steps, however they are connected.
_FEW_LEVELS = 128
_PROBED_AT_ONCE = 16
_LEAST_FORMED = 2**13  # rows, under which a pass costs no more than the rest of a step
_WIDE_WEIGHTS = 1e7  # beside rows so much heavier, a diagonal preconditioner hides a row's error
# The further steps that are worth taking, before S is formed and before it is factored.
_BEFORE_FORMING, _BEFORE_FACTORING = 15, 60


class Schur:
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
        # Each share of the rows has a table of its own. They depend on the shape alone, as the
        # bits then do.
        m = len(panel.rows)
        count = min(max(m // (16 * self.size + 1), 2), m // LEAST_THREADED + 1, _MOST_SHARES)
        marks = np.linspace(0, m, 2 ** int(count).bit_length() // 2 + 1)
        self.shares = list(pairwise(panel.offsets.searchsorted(marks).tolist()))
        self.inverse_diagonal = 1 / self.totals[: self.size, None]
        self.matrix: Any = None  # S in SciPy's compressed rows, once formed
        self.factors: list[Preconditioner] = []
        # None once there is no stronger way.
        self.patience: int | None = _BEFORE_FORMING if m >= _LEAST_FORMED else _BEFORE_FACTORING
        self.has_wide_weights = weights is not None and (
            weights.max() > _WIDE_WEIGHTS * weights.min()
        )
        if self.has_wide_weights and self.size:
            self._factor()

    def summed(self, work: Callable[[int, int, Floats], object], width: int) -> Floats:
        """The sum of the tables that ``work`` fills, for each share of the eliminated levels."""

        def of_share(share: tuple[int, int]) -> Floats:
            table = zeros_on_lines((self.size, width))
            work(*share, table)
            return table

        total, *others = _parallel.run(of_share, self.shares, self.panel.threads)
        for table in others:
            total += table
        return total

    def product(self, table: Floats) -> Floats:
        if self.matrix is None:
            return self.summed(
                lambda start, stop, out: self.indicators.product(start, stop, table, out),
                table.shape[1],
            )
        out = np.empty_like(table)
        parts = _parallel.slices(self.size, self.size * 2**16 // (self.matrix.nnz + 1) + 1)
        _parallel.run(
            lambda part: self._rows.product(part.start, part.stop, table, out),
            parts,
            self.panel.threads,
        )
        return out

    def precondition(self, residual: Floats) -> Floats:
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
        """Move on to the next way, which costs more to prepare and less to converge."""
        if self.patience == _BEFORE_FORMING:
            self.patience = _BEFORE_FACTORING
            self._form()
        else:
            self._factor()

    def _large_keys(self) -> list[int]:
        return [key for key in self.panel.others if self.panel.count(key).max() > _FEW_LEVELS]

    def _against_eliminated(self, key: int) -> Any:
        """The weight of each pair of an eliminated level and one of this key's."""
        from scipy.sparse import csr_array

        offsets = self.panel.offsets
        found = levels.cross_table(offsets, self.panel.codes[key], self.weights, self.size)
        return csr_array(found, shape=(len(offsets) - 1, self.size))

    def _against_each_other(self, first: int, second: int) -> Any:
        from scipy.sparse import csr_array

        codes = self.panel.codes
        weights = np.ones(len(codes[0])) if self.weights is None else self.weights
        return csr_array((weights, (codes[first], codes[second])), shape=(self.size, self.size))

    def _form(self) -> None:
        """Form S, unless it might take more room than a few numbers for each row."""
        from scipy import sparse

        panel, large = self.panel, self._large_keys()
        few = {key: int(panel.count(key).max()) for key in panel.others if key not in large}
        room = 3 * len(panel.rows) + LEAST_THREADED
        if 2 * self.size * sum(few.values()) > room:
            return
        matrix = sparse.csr_array((self.size, self.size))
        if large:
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
        for key, count in few.items():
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
        """A key's columns of S. One product gives the j-th of every problem."""
        from scipy.sparse import csr_array

        nodes, parts = self.panel.nodes[key], []
        starts = nodes.start + self.owners[nodes].searchsorted(self.owners)
        own = np.arange(nodes.start, nodes.stop)
        for skipped in range(0, count, _PROBED_AT_ONCE):
            table = zeros_on_lines((self.size, _PROBED_AT_ONCE))
            table[nodes] = (own - starts[nodes] - skipped)[:, None] == np.arange(_PROBED_AT_ONCE)
            found = self.product(table)
            rows, columns = np.nonzero(found)
            parts.append((found[rows, columns], rows, starts[rows] + skipped + columns))
        entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return csr_array((entries, (rows, columns)), shape=(self.size, self.size))

    def _keys_of_nodes(self, keys: list[int]) -> Any:
        found = np.full(self.size, -1, np.int32)
        for key in keys:
            found[self.panel.nodes[key]] = key
        return found

    def _own_blocks(self, matrix: Any) -> tuple[Any, Any, Floats]:
        """The edges, each way, between levels of the same key."""
        listed, keys = matrix.tocoo(), self._keys_of_nodes(self.panel.others)
        own = (keys[listed.row] == keys[listed.col]) & (listed.data < 0)
        return listed.row[own], listed.col[own], -listed.data[own]

    def _factor(self) -> None:
        """Precondition by a sum of inverses, one for each pair of keys: additive Schwarz."""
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
