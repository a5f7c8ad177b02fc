"""Fit a folder of Parquet files without holding it in memory: with Arrow, then with Dask.

Usage: python examples/parquet_pieces.py [folder]
"""

import sys
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from tqdm.auto import tqdm

import fastlinreg as flr
import fastlinreg.dask

FEATURES = ["distance", "minutes"]
RATES = {"Lagos": (0.6, 0.10), "Lima": (0.9, 0.15), "Oslo": (2.1, 0.70)}


def write_trips(folder, n_files=8, n_rows=100_000):
    """Taxi fares: 3 to start, then each city's own rates for distance and time."""
    rng = np.random.default_rng(0)
    for number in range(n_files):
        city = rng.integers(0, len(RATES), n_rows)
        per_km, per_minute = np.array(list(RATES.values()))[city].T
        distance = rng.gamma(2, 3, n_rows)
        minutes = distance * rng.uniform(1.5, 4, n_rows)
        fare = 3 + per_km * distance + per_minute * minutes + rng.normal(0, 1, n_rows)
        trips = {"city": np.array(list(RATES))[city], "distance": distance, "minutes": minutes}
        pq.write_table(pa.table(trips | {"fare": fare}), folder / f"trips-{number}.parquet")


def batch_by_batch(folder):
    dataset, accumulator = ds.dataset(folder), flr.Accumulator()
    with tqdm(total=dataset.count_rows(), unit=" rows", unit_scale=True) as bar:
        for batch in dataset.to_batches(columns=[*FEATURES, "fare", "city"]):
            accumulator.update(FEATURES, "fare", groups="city", data=batch)
            bar.update(batch.num_rows)
    return accumulator.fit()


def with_dask(folder):
    return fastlinreg.dask.fit_groups(FEATURES, "fare", "city", data=dd.read_parquet(folder))


def main():
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as name:
        folder = Path(name)
        write_trips(folder)
        streamed, parallel = batch_by_batch(folder), with_dask(folder)
    print(parallel.to_frame()[["city", "intercept", *FEATURES, "n_obs"]])
    print(f"The two fits differ by {np.abs(streamed.params - parallel.params).max():.1g}.")
    np.testing.assert_allclose(streamed.params, parallel.params, rtol=1e-10)


if __name__ == "__main__":
    main()
