"""Approximate inverses of graph Laplacians, which precondition badly connected levels."""

import numpy as np

from ..._core.memory import zeros_on_lines
from ..._core.typing import Floats, RowIndex
from ..._kernels import build_of, levels


class Laplacian:
    """Of the graph with these weighted edges, on the nodes of a panel.

    Only the nodes under ``n_reduced`` are in the system that is solved. With ``bipartite``, the
    edges join the levels of two keys, whose Gram matrix is the Laplacian with one key negated.
    """

    def __init__(
        self, first: RowIndex, second: RowIndex, weights: Floats, n_reduced: int, bipartite: bool
    ) -> None:
        ends = np.concatenate([first, second])
        degrees = np.bincount(ends)
        # Few neighbours first, as the least fill needs, and otherwise at random.
        nodes = np.random.default_rng(0).permutation(np.flatnonzero(degrees))
        nodes = nodes[np.argsort(degrees[nodes], kind="stable")]
        ranks = np.zeros(len(degrees), np.int32)
        ranks[nodes] = np.arange(len(nodes))
        first, second, n = ranks[first], ranks[second], len(nodes)
        pivots, *factor = levels.approximate_cholesky(first, second, weights, n)
        self.factor = build_of("absorb").SparseRows(*factor)
        self.inverse_pivots = 1 / np.where(pivots > 0, pivots, np.inf)

        self.inside = np.flatnonzero(nodes < n_reduced)
        self.nodes, signs = nodes[self.inside], np.ones(n)
        signs[second] = -1 if bipartite else 1
        self.signs = signs[self.inside, None]
        roots = levels.connected_sets(first, second, n)[self.inside]
        self.sets = np.unique(roots, return_inverse=True)[1].astype(np.int32)
        totals = (np.bincount(first, weights, n) + np.bincount(second, weights, n))[self.inside]
        self.shares = totals / np.bincount(self.sets, totals)[self.sets]

    def add_solution(self, residual: Floats, out: Floats) -> None:
        """A constant on a connected set is a null vector, and is projected off on both sides."""
        kernels, width = build_of("absorb"), residual.shape[1]
        own = residual.take(self.nodes, axis=0)
        own *= self.signs
        sums, means = np.zeros((2, self.sets.max(initial=0) + 1, width))
        kernels.add_dots(own, None, None, self.sets, sums)
        own -= sums.take(self.sets, axis=0) * self.shares[:, None]
        table = zeros_on_lines((len(self.inverse_pivots), width))
        table[self.inside] = own
        self.factor.solve(self.inverse_pivots, table)
        own = table.take(self.inside, axis=0)
        kernels.add_dots(own, None, self.shares, self.sets, means)
        kernels.add_scaled(own, -means, None, self.sets, own)
        own *= self.signs
        out[self.nodes] += own
