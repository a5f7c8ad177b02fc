"""The families of data frames: groups, Polars expressions and formulas."""

from functools import partial

import numpy as np

import fastlinreg as flr

from .draws import Draw, as_key, columns, describe, frame, keys, ours, pick, size, target
from .peers import Run, bias_first, bincounts, columns_of, duckdb_slopes


def keyed_rows(rng):
    """Words for a table of groups, the names of its features, and its columns."""
    n = size(rng, 1, 10)
    m, least = size(rng, 10_000, 4_000_000 // max(n // 2, 1)), 2 * n + 6
    count = size(rng, 5, min(m // (2 * least), 50_000))
    X, codes, order = columns(rng, m, n), keys(rng, m, count, least), pick(rng, "sorted", "mixed")
    kind, key = as_key(rng, np.sort(codes) if order == "sorted" else codes)
    names, named = columns_of(X, target(rng, X))
    return describe(X.shape, f"{count:,} {order} {kind} keys"), names, named | {"key": key}


def polars_ds_fit(names, **options):
    import polars_ds as pds

    quickest = {"solver": "cholesky", "null_policy": "ignore", "singular_x_tol": 0.0}
    return pds.lin_reg(*names, target="y", add_bias=True, **quickest, **options)


def groups(rng):
    import polars as pl

    words, names, named = keyed_rows(rng)
    library, table = frame(rng, named)
    theirs = table if library == "Polars" else pl.DataFrame(named)
    call = partial(flr.fit_groups, names, "y", groups="key", data=table)

    def by_key(name, slopes, read):
        return Run(
            name,
            lambda: theirs.group_by("key").agg(slopes=slopes),
            lambda answer: read(answer.sort("key")["slopes"]),
        )

    arrays = np.column_stack([named[name] for name in names]), named["y"], named["key"]
    by_numpy = bincounts(*arrays)
    others = [
        by_key("polars-ds", polars_ds_fit(names), lambda params: bias_first(params)[:, 1:]),
        Run("NumPy", by_numpy.call, lambda answer: by_numpy.read(answer)[:, 1:]),
    ]
    if len(names) == 1:
        slope = pl.cov("x0", "y") / pl.col("x0").var()
        others.append(by_key("Polars", slope, lambda slopes: slopes.to_numpy()[:, None]))
        others.append(duckdb_slopes(*arrays))
    return Draw(f"{words}, {library}", ours(call, lambda fit: fit.coef), others)


def polars_residuals(rng):
    import polars as pl

    import fastlinreg.polars as flp

    words, names, named = keyed_rows(rng)
    table, way = pl.DataFrame(named), pick(rng, "by=", ".over")
    if way == "by=":
        residuals = flp.residuals(names, "y", by="key")
    else:
        residuals = flp.residuals(names, "y").over("key")
    theirs = polars_ds_fit(names, return_pred=True).over("key").struct.field("resid")

    def read(answer):
        return answer.to_series().to_numpy()

    peer = Run("polars-ds", partial(table.select, theirs), read)
    return Draw(f"{words}, {way}", ours(partial(table.select, residuals), read), [peer])


def formulas(rng):
    """A panel of firms and years, with up to two categories, absorbed keys and clusters."""
    import fereg

    m, n = size(rng, 1_000, 1_500_000), size(rng, 1, 10)
    counts = {"firm": size(rng, 30, m // 5), "year": size(rng, 10, min(m // 20, 1_000))}
    codes = {name: keys(rng, m, count, at_least=2) for name, count in counts.items()}
    order = pick(rng, "sorted", "mixed")
    if order == "sorted":
        codes["firm"].sort()
    categories = {f"c{at}": size(rng, 2, 30) for at in range(pick(rng, 0, 1, 1, 2))}
    codes |= {name: keys(rng, m, count, at_least=5) for name, count in categories.items()}
    effects = sum(rng.standard_normal(key.max() + 1)[key] for key in codes.values())
    X = columns(rng, m, n)
    X[:, 0] += X[:100, 0].std() * effects / 2
    names, named = columns_of(X, target(rng, X) + effects)
    kinds = {}
    for name, key in codes.items():
        kinds[name], named[name] = as_key(rng, key)
    library, table = frame(rng, named)

    absorbed, clusters = (["firm", "year"][: rng.integers(3)] for _ in range(2))
    formula = "y ~ " + " + ".join([*names, *(f"C({name})" for name in categories)])
    formula += f" | {' + '.join(absorbed)}" * bool(absorbed)
    if clusters:
        options, vcov = {"cov_type": "cluster", "clusters": clusters}, {"CRV1": "+".join(clusters)}
    else:
        options, vcov = pick(rng, ({}, "iid"), ({"cov_type": "hc1"}, "hetero"))
    numeric = slice(0, n) if absorbed else slice(1, n + 1)
    call = ours(
        partial(flr.fit, formula, data=table, **options),
        lambda fit: np.stack([fit.params, fit.stderr])[:, numeric],
    )
    peer = Run(
        "fereg",
        partial(fereg.feols, formula, table, vcov=vcov, lean=True),
        lambda fit: np.stack([fit.coef()[names], fit.se()[names]]),
        tolerance=1e-4,  # fereg counts one redundancy for each key, whatever the connected sets
    )
    used = [name for name in codes if name in [*absorbed, *clusters, *categories]]
    levels = [f"{name} {(counts | categories)[name]:,} {kinds[name]}" for name in used]
    errors = f"{len(clusters)} clusters" if clusters else vcov
    words = describe(X.shape, f"{len(absorbed)} absorbed", errors, *levels, order, library)
    return Draw(words, call, [peer])
