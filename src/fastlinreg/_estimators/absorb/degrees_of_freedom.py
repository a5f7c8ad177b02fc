"""How many parameters the absorbed levels stand for: the rank of their indicator columns.

The rank is exact, and does not depend on the order of the keys. Three facts make it cheap:

- One key has as many parameters as levels.
- Two keys lose one parameter for each set of levels that the rows connect (Abowd, Creecy and
  Kramarz, 2002, "Computing person and firm effects using linked longitudinal employer-employee
  data").
- A key is *regular* if it shares nothing but the constant with the other keys, as the years of
  most panels do. It then adds its levels less one. With three keys or more, the demeaning finds a
  random null vector of the indicators, the *probe*, which is constant on exactly the regular keys.

Only if three irregular keys are left does the kernel in _kernels/absorb/indicator_rank.pxi run.
"""

import numpy as np

from ... import _parallel
from ..._core.typing import Flags, Floats, Ints, RowIndex
from ..._kernels import levels
from .panel import Panel

# A probe's values are of size 1, and accurate to about 1e-11. A key that is wrongly taken for
# irregular costs only time.
_MAX_PROBE_RANGE = 1e-8


def absorbed_ranks(
    panel: Panel, probe: Floats | None, clusters: list[RowIndex], repeated: list[int | None]
) -> tuple[Ints, Ints]:
    """Return each problem's rank, and the part of it that counts in the factor of the errors.

    That part leaves out every key that is nested in one of the ``clusters``, whose codes are in
    the panel's order. For each of the clusters, ``repeated`` has the key that it equals, or None.
    """
    n_keys = len(panel.codes)
    regular, nested = np.zeros((2, n_keys, panel.n_problems), np.bool_)
    for key, nodes in enumerate(panel.nodes if probe is not None else ()):
        assert probe is not None
        owners = panel.owners[nodes]
        differs = np.zeros(panel.n_nodes, np.bool_)
        first = probe[nodes][owners.searchsorted(owners)]
        differs[nodes] = ~(np.abs(probe[nodes] - first) < _MAX_PROBE_RANGE)
        regular[key] = panel.count(key, differs) == 0
    nested[[key for key in repeated if key is not None]] = True
    pairs = [(key, codes) for key in range(n_keys) if key not in repeated for codes in clusters]
    crossing = _parallel.run(
        lambda pair: levels.crossing(panel.codes[pair[0]], pair[1], panel.n_nodes),
        pairs,
        panel.threads,
    )
    for (key, _), crosses in zip(pairs, crossing, strict=True):
        nested[key] |= panel.count(key, crosses) == 0
    rank = _rank(panel, np.ones_like(nested), regular)
    return rank, _rank(panel, ~nested, regular) if nested.any() else rank


def _rank(panel: Panel, counted: Flags, regular: Flags) -> Ints:
    """Return the rank of a constant and the ``counted`` keys. Flags are (keys, problems)."""
    added = panel.n_levels - 1
    rank: Ints = 1 + (added * counted).sum(axis=0)  # right if at most one key is irregular
    irregular = counted & ~regular
    pending = irregular.sum(axis=0) > 1
    while pending.any():  # each turn takes the problems that have the same irregular keys
        keys = irregular[:, pending.argmax()]
        alike = (keys == irregular.T).all(axis=1)
        rank -= alike * _redundancies(panel, np.flatnonzero(keys).tolist(), alike, added[keys])
        pending &= ~alike
    return rank


def _redundancies(panel: Panel, keys: list[int], problems: Flags, added: Ints) -> Ints:
    """Return by how much the rank of these keys falls short of 1 + the sum of ``added``."""
    if len(keys) == 2:
        first, second = keys
        if first == 0:
            sets = panel.sets[second - 1]
        else:
            sets = levels.connected_sets(panel.codes[first], panel.codes[second], panel.n_nodes)
        is_root = sets == np.arange(panel.n_nodes)
        return panel.count(first, is_root) + panel.count(second, is_root) - 1
    places = panel.for_places(problems)
    borders = np.append(0, (np.diff(panel.borders) * problems).cumsum())
    codes = np.array([panel.codes[key][places] for key in keys])
    ranks = levels.indicator_ranks(codes, borders, panel.n_nodes)
    # Where the kernel gives up, every level counts, which errs on the side of larger errors.
    return np.where(ranks < 0, 0, 1 + added.sum(axis=0) - ranks)
