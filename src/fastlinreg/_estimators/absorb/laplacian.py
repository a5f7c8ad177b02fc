"""Approximate inverses of graph Laplacians, which precondition badly connected levels."""

import numpy as np

from ..._core.typing import Floats, RowIndex
from ..._kernels import build_of, levels
from ..._kernels.families import Preconditioner


def factor_graph(
    first: RowIndex, second: RowIndex, weights: Floats, n_reduced: int, *, bipartite: bool
) -> Preconditioner:
    """For these weighted edges between a panel's nodes, of which the first few are solved for.

    With ``bipartite``, the edges join the levels of two keys, whose Gram matrix is the Laplacian
    with one key negated.
    """
    degrees = np.bincount(np.concatenate([first, second]))
    # Few neighbours first, as the least fill needs, and otherwise at random.
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(degrees).astype(np.int32))
    nodes = nodes[np.argsort(degrees[nodes], kind="stable")]
    ranks = np.zeros(len(degrees), np.int32)
    ranks[nodes] = np.arange(len(nodes))
    first, second, n = ranks[first], ranks[second], len(nodes)
    pivots, offsets, columns, entries = levels.approximate_cholesky(first, second, weights, n)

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
