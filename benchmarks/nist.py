"""Correct digits on NIST's least-squares sets, beside other libraries: python -m benchmarks.nist

FASTLINREG_DATA names a folder with nist/*.dat, from NIST's Statistical Reference Datasets.
"""

import os
import re
import warnings
from pathlib import Path

import numpy as np

import fastlinreg as flr

from .peers import with_ones
from .report import Report, command_line

SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
SETS += [f"Wampler{number}" for number in range(1, 6)]
CERTIFIED = 15  # digits


def read_set(path):
    """X, y, the degree, whether there is an intercept, and the certified parameters."""
    found = re.findall(r"^\s+B(\d+)\s+(\S+)\s+\S+\s*$", path.read_text("ascii"), re.MULTILINE)
    rows = np.loadtxt(path, skiprows=60)
    X, y = rows[:, 1:], rows[:, 0]
    degree = int(found[-1][0]) if X.shape[1] == 1 else 1
    return X, y, degree, found[0][0] == "0", np.array([float(value) for _, value in found])


def answers(X, y, degree, intercept):
    """Each library's parameters, by its default call."""
    import scipy.linalg
    from sklearn.linear_model import LinearRegression
    from statsmodels.api import OLS

    powers = X ** np.arange(1, degree + 1)
    A = with_ones(powers) if intercept else powers
    model = LinearRegression(fit_intercept=intercept).fit(powers, y)
    return [
        flr.fit(X, y, degree=degree, intercept=intercept).params,
        flr.fit(powers, y, intercept=intercept).params,
        np.linalg.lstsq(A, y)[0],
        scipy.linalg.lstsq(A, y)[0],
        np.r_[model.intercept_, model.coef_] if intercept else model.coef_,
        OLS(y, A).fit().params,
    ]


def digits(params, certified):
    error = np.max(np.abs(params / certified - 1))
    return max(0.0, -np.log10(max(error, 10.0**-CERTIFIED)))


def main():
    parser = command_line(__doc__, SETS)
    options = parser.parse_args()
    folder = Path(os.environ.get("FASTLINREG_DATA", ""), "nist")
    if not folder.is_dir():
        parser.error("set FASTLINREG_DATA to a folder that holds nist/Norris.dat and the others")
    report = Report(options.markdown)
    ours = ["fastlinreg", "fastlinreg, powers as columns"]
    libraries = [*ours, "NumPy lstsq", "SciPy lstsq", "scikit-learn", "statsmodels"]
    report.table("Correct digits of the worst parameter", {"set": 8} | dict.fromkeys(libraries, 4))
    for name in options.names:
        *problem, certified = read_set(folder / f"{name}.dat")
        with warnings.catch_warnings(action="ignore"):
            report.row(name, *(f"{digits(params, certified):.1f}" for params in answers(*problem)))


if __name__ == "__main__":
    main()
