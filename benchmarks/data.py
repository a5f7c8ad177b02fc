"""Seeded data for the benchmarks, with noise and non-zero means."""

import numpy as np

BLOCK = 32_768  # values made at a time, so that making data leaves no peak of memory behind


def generator(seed=0):
    return np.random.Generator(np.random.SFC64(seed))


def uniform(rng, shape):
    """Values of mean 0 and variance 1. Normal ones take several times as long to draw."""
    values = rng.random(shape)
    values -= 0.5
    values *= 12**0.5
    return values


def regression(*shape, seed=0):
    """X of this shape, and a y that depends on every feature."""
    rng, n = generator(seed), shape[-1]
    X, y = np.empty(shape), np.empty(shape[:-1])
    rows, targets = X.reshape(-1, n), y.reshape(-1)
    step = max(BLOCK // n, 1)
    means = np.tile(np.linspace(1, 3, n), (step, 1))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        np.add(uniform(rng, block.shape), means[: len(block)], out=block)
        signal = np.einsum("ij,j->i", block, true_coef(n))  # not BLAS, whose threads then spin
        targets[start : start + step] = 2 + signal + uniform(rng, len(block))
    return {"X": X, "y": y}


def true_coef(n):
    return np.linspace(1, -0.5, n)


def singular(*shape):
    data = regression(*shape)
    np.multiply(data["X"][..., 0], 2, out=data["X"][..., -1])
    return data


def ill_conditioned(*shape):
    """Full rank, with two columns that agree to six digits."""
    data = regression(*shape)
    data["X"][..., -1] = data["X"][..., 0] + 1e-6 * data["X"][..., -1]
    return data


def many_targets(m, n, targets, missing=0.0):
    rng = generator(1)
    data = regression(m, n)
    Y, gains = np.empty((m, targets)), 1 + rng.random(targets)
    for row, signal in zip(Y, data["y"], strict=True):
        row[:] = signal * gains + uniform(rng, targets)
        if missing:
            row[rng.random(targets) < missing] = np.nan
    return {"X": data["X"], "y": Y}


def sparse_rows(m, n, stored):
    from scipy import sparse

    rng = generator(9)
    entries = uniform(rng, m * stored) + 1, rng.integers(n, size=m * stored)
    X = sparse.csr_array((*entries, np.arange(m + 1) * stored), (m, n))
    X.sum_duplicates()
    return {"X": X, "y": 2 + X @ true_coef(n) + uniform(rng, m)}


def weights(shape):
    return 0.5 + generator(3).random(shape)


def correlated(m, n, targets=(), used=0.2):
    """Neighbouring features correlate by 0.9, and each target depends on a share of them."""
    rng = generator(7)
    X = uniform(rng, (m, n))
    for j in range(1, n):
        X[:, j] = 0.9 * X[:, j - 1] + 0.19**0.5 * X[:, j]
    coef = uniform(rng, (n, *targets)) * (rng.random((n, *targets)) < used)
    return {"X": X, "y": X @ coef + 3 * uniform(rng, (m, *targets))}


def mixtures(m, n, targets):
    """Positive spectra, of which each target mixes about half, with noise."""
    rng = generator(8)
    X, Y = rng.random((m, n)), np.empty((m, targets))
    shares = rng.random((n, targets)) * (rng.random((n, targets)) < 0.5)
    for row, spectra in zip(Y, X, strict=True):
        row[:] = np.einsum("j,jt->t", spectra, shares) + 0.1 * uniform(rng, targets)
    return {"X": X, "y": Y}


def trends(m, targets):
    """Series over one axis of time, each with its own slope and with autocorrelated noise."""
    rng = generator(4)
    time = np.arange(m) / 12
    Y, slopes, noise = np.empty((m, targets)), 0.02 * uniform(rng, targets), np.zeros(targets)
    for row, now in zip(Y, time, strict=True):
        noise = 0.6 * noise + uniform(rng, targets)
        row[:] = 10 + now * slopes + noise
    return {"X": time[:, None], "y": Y}


def clustered(m, n, count):
    """Shuffled clusters, whose rows share a part of their noise."""
    data = grouped(m, n, count)
    clusters = data.pop("groups")
    shocks = uniform(generator(6), count)
    for start in range(0, m, BLOCK):
        rows = slice(start, start + BLOCK)
        data["y"][rows] += shocks[clusters[rows] // 7 % count]
    return data | {"clusters": clusters}


def grouped(m, n, keys, shuffled=True):
    """Groups of uneven size, under integer keys that are not just 0, 1, 2..."""
    groups = generator(2).integers(keys, size=m)
    groups *= 7
    groups += 1000
    if not shuffled:
        groups.sort()
    return regression(m, n) | {"groups": groups}
