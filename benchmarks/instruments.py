"""The family "instruments" of the random-draw benchmark: two-stage least squares against fereg."""

import warnings
from functools import partial

import numpy as np

import fastlinreg as flr

from . import draws
from .peers import Run

MOST_ROWS = 1_500_000
# The peer counts one redundancy for each absorbed key, whatever the connected sets.
TOLERANCE = 1e-3


def draw(rng):
    """A formula on a frame, with up to two absorbed keys and up to two keys of clusters."""
    m, n_endogenous = draws.size(rng, 1_000, MOST_ROWS), draws.pick(rng, 1, 1, 2)
    n_instruments = n_endogenous + draws.pick(rng, 0, 0, 1, 3)
    n = draws.size(rng, 1, min(12, draws.MOST_VALUES // m - n_endogenous - n_instruments))
    exogenous = draws.columns(rng, m, n + n_instruments)
    X, Z = exogenous[:, :n], exogenous[:, n:]
    shock = rng.standard_normal(m)  # it moves both D and y, which makes D endogenous
    strengths = np.eye(n_instruments, n_endogenous) + rng.uniform(0, 0.3, (n_instruments, 1))
    D = (Z / Z[:1_000].std(axis=0)) @ strengths + rng.standard_normal((m, n_endogenous))
    D += shock[:, None]
    named = {"y": draws.target(rng, np.column_stack([X, D])) + shock}
    sections = []
    for prefix, columns in ("x", X), ("d", D), ("z", Z):
        own = {f"{prefix}{at}": column.copy() for at, column in enumerate(columns.T)}
        sections.append(" + ".join(own))
        named |= own
    for key, count in ("firm", draws.size(rng, 50, m // 10)), ("year", draws.size(rng, 20, 50)):
        codes = draws.keys(rng, m, count, at_least=2)
        named[key] = 1_000 + codes
        named["y"] += rng.standard_normal(count)[codes]
    absorbed, clusters = (["firm", "year"][: rng.integers(3)] for _ in range(2))
    effects = f" | {' + '.join(absorbed)}" * bool(absorbed)
    formula = f"y ~ {sections[0]}{effects} | {sections[1]} ~ {sections[2]}"
    library, frame = draws.frame(rng, named, ["pandas"])

    cov_type = "cluster" if clusters else draws.pick(rng, "classical", "hc1")
    vcov = {"classical": "iid", "hc1": "hetero", "cluster": {"CRV1": "+".join(clusters)}}[cov_type]
    names = f"{sections[0]} + {sections[1]}".split(" + ")
    ours = partial(flr.fit, formula, data=frame, cov_type=cov_type, clusters=clusters or None)
    description = draws.describe(
        (m, n),
        library,
        f"{n_endogenous} endogenous, {n_instruments} instruments",
        absorb=len(absorbed),
        cov_type=cov_type,
        clusters=len(clusters),
    )
    return draws.Draw(
        description,
        draws.ours(ours, lambda fit: draws.params_and_errors(fit)[:, -len(names) :]),
        [fereg(formula, frame, vcov, names)],
    )


def fereg(formula, frame, vcov, names):
    """The fastest other library, which is told to keep nothing that it need not."""
    from fereg import feols

    def call():
        with warnings.catch_warnings(action="ignore"):  # of each singleton that it drops
            return feols(formula, frame, vcov=vcov, copy_data=False, store_data=False, lean=True)

    def read(fit):
        return np.stack([fit.coef()[names], fit.se()[names]])

    return Run("fereg", call, read, tolerance=TOLERANCE)
