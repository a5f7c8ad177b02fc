"""Approximate inverses of graph Laplacians, which precondition badly connected levels.

Take the levels of two keys as the nodes of a graph, and the rows as its weighted edges. The Gram
matrix of the keys' indicators is that graph's Laplacian, once the sign of one key is flipped. Where
few rows join the levels, as along a chain of firms, conjugate gradients need a step for each link.
A randomised Cholesky factor of the Laplacian (Kyng and Sachdeva, 2016, "Approximate Gaussian
elimination for Laplacians: fast, sparse, and simple") brings that down to a few dozen steps.
"""

import numpy as np

from ..._core.typing import Floats, RowIndex
from ..._kernels import build_of, levels
from ..._kernels.families import Preconditioner


def factor_graph(
    first: RowIndex, second: RowIndex, weights: Floats, n_reduced: int, *, bipartite: bool
) -> Preconditioner:
    """Factor the Laplacian of the weighted edges (first, second) between a panel's nodes.

    The preconditioner acts on the nodes under ``n_reduced``, which are the unknowns of the
    iteration. ``bipartite`` says that each edge joins the levels of two keys, so that the sign of
    the second key must be flipped.
    """
    degrees = np.bincount(np.concatenate([first, second]))
    # Nodes with few neighbours are eliminated first, since they add fewest edges. Ties are random.
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(degrees).astype(np.int32))
    nodes = nodes[np.argsort(degrees[nodes], kind="stable")]
    ranks = np.zeros(len(degrees), np.int32)
    ranks[nodes] = np.arange(len(nodes))
    first, second, n = ranks[first], ranks[second], len(nodes)
    pivots, offsets, columns, entries = levels.approximate_cholesky(first, second, weights, n)

    # The constant on each connected set is a null vector, which the factor projects off.
    inside, signs = np.flatnonzero(nodes < n_reduced).astype(np.int32), np.ones(n)
    signs[second] = -1 if bipartite else 1
    roots = levels.connected_sets(first, second, n)[inside]
    sets = np.unique(roots, return_inverse=True)[1].astype(np.int32)
    totals = (np.bincount(first, weights, n) + np.bincount(second, weights, n))[inside]
    kernels = build_of("absorb")
    return kernels.GraphFactor(
        kernels.CompressedRows(offsets, columns, entries),
        1 / np.where(pivots > 0, pivots, np.inf),
        inside,
        nodes[inside],
        signs[inside],
        sets,
        totals / np.bincount(sets, totals)[sets],
    )
