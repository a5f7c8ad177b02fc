"""Fixtures and settings that all tests share."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fastlinreg import _kernels, _plan

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    # `kernel` holds for all of a test's examples, which is what we want.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
# For a hunt: pytest --hypothesis-profile=thorough
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False
)
settings.load_profile("quick")


@pytest.fixture(params=_kernels.AVAILABLE)
def kernel(request, monkeypatch):
    """Run the test once on each build of the kernels that this CPU supports."""
    monkeypatch.setattr(_kernels, "active", request.param)
    return request.param


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data, with nist/*.dat, real/gapminder.tsv and real/grunfeld.csv."""
    folder = os.environ.get("FASTLINREG_DATA")
    if not folder:
        pytest.skip("FASTLINREG_DATA is not set to the folder of public data")
    return Path(folder)


class ModuleWithOptionalImports(pytest.Module):
    """Skips a file that imports an absent optional library, as on a CPU that Polars refuses."""

    OPTIONAL = ("joblib", "matplotlib", "pandas", "polars", "pyarrow", "sklearn", "statsmodels")
    OPTIONAL += ("cftime", "dask", "formulaic", "linearmodels", "maketables", "xarray")

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error.__cause__
            if isinstance(cause, ModuleNotFoundError) and cause.name in self.OPTIONAL:
                pytest.skip(f"{cause.name} is not installed", allow_module_level=True)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return ModuleWithOptionalImports.from_parent(parent, path=module_path)


@pytest.fixture
def routes_taken(monkeypatch):
    """A list that gets the name of each route that is given problems."""
    taken, load = [], _plan.load
    monkeypatch.setattr(_plan, "load", lambda route: taken.append(route.name) or load(route))
    return taken
