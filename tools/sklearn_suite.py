"""Run scikit-learn's own tests, from its installed package, on the estimators that stand in for it.

    python tools/sklearn_suite.py [PYTEST ARGUMENTS]

Only the tests that fit one of our estimators are counted. Some are bound to fail: they expect
scikit-learn's messages, its iterations, or float32 results. So this is for reading, and not for CI.
"""

import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from sklearn import linear_model

from fastlinreg import sklearn as ours

TESTS = Path(linear_model.__file__).parent / "tests"
# Each file, and what the names of its chosen tests contain.
FILES = {
    "test_coordinate_descent.py": "",
    "test_sparse_coordinate_descent.py": "",
    "test_base.py": "positive",
    "test_ridge.py": "positive",
}


class StandIns:
    """A pytest plugin that swaps the classes, and tallies the tests that fit one of ours."""

    def __init__(self) -> None:
        self.was_fitted = False
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self.failures: dict[str, list[str]] = defaultdict(list)

    def pytest_sessionstart(self) -> None:
        # Before the files are imported, since their decorators hold classes and instances.
        for name in set(ours.__all__) & set(linear_model.__all__):
            setattr(linear_model, name, getattr(ours, name))
        fit = ours._base.LinearModel._fit

        def noted(*arguments: object) -> object:
            self.was_fitted = True
            return fit(*arguments)

        ours._base.LinearModel._fit = noted

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if FILES[item.path.name] in item.name.partition("[")[0]]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self.was_fitted = False
        if report.failed or (report.when == "call" and self.was_fitted):
            file, _, test = report.nodeid.partition("::")
            self.outcomes[Path(file).name][report.outcome] += 1
            if report.failed:
                crash = getattr(report.longrepr, "reprcrash", None)
                reason = " ".join(str(getattr(crash, "message", report.longrepr)).split())
                self.failures[test.partition("[")[0]].append(reason)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("the tests that fit our estimators")
        for test, reasons in self.failures.items():
            terminalreporter.line(f"{len(reasons):3} {test}: {reasons[0]:.150}")
        for file, counts in self.outcomes.items():
            terminalreporter.line(f"{file}: {counts['passed']} passed, {counts['failed']} failed")


def main() -> int:
    files = [str(TESTS / name) for name in FILES]
    with tempfile.TemporaryDirectory() as folder:
        # Neither this project's settings nor a cache belong with another package's tests.
        settings = Path(folder, "pytest.ini")
        settings.write_text("[pytest]\n")
        options = ["-c", str(settings), "--rootdir", str(TESTS), "-p", "no:cacheprovider"]
        quiet = ["-q", "--tb=no", "-rN", "--disable-warnings"]
        return pytest.main([*options, *quiet, *files, *sys.argv[1:]], plugins=[StandIns()])


if __name__ == "__main__":
    sys.exit(main())
