"""Readers for the files in the folder that FASTLINREG_DATA names."""

import re
from functools import cache

import numpy as np
import pandas as pd


@cache
def gapminder(data_dir):
    return pd.read_csv(data_dir / "real" / "gapminder.tsv", sep="\t")


@cache
def grunfeld(data_dir):
    return pd.read_csv(data_dir / "real" / "grunfeld.csv")


@cache
def nist(data_dir, name):
    """Return X, y, and the certified parameters and standard errors."""
    lines = (data_dir / "nist" / f"{name}.dat").read_text().splitlines()
    certified = [line.split()[1:] for line in lines[:60] if re.match(r"\s+B\d+\s", line)]
    rows = np.loadtxt(lines[60:])
    return rows[:, 1:], rows[:, 0], *np.array(certified, float).T
