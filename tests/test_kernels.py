"""The builds have the interfaces that mypy checks the calls against."""

import inspect

import pytest

from fastlinreg._kernels import build_of, families


@pytest.mark.parametrize(
    ("family", "protocol"),
    [
        ("float64", families.LaneKernels),
        ("double_double", families.LaneKernels),
        ("descent", families.DescentKernels),
        ("matrix", families.MatrixKernels),
        ("absorb", families.AbsorbKernels),
        ("results", families.ResultKernels),
        ("robust", families.RobustKernels),
        ("lone_float64", families.LoneKernels),
        ("lone_double_double", families.LoneKernels),
    ],
)
def test_builds_match_their_types(kernel, family, protocol):
    build = build_of(family)
    assert set(protocol.__annotations__) <= set(vars(build))
    declared = {
        name: list(inspect.signature(method).parameters)[1:]
        for name, method in inspect.getmembers(protocol)
        if inspect.isfunction(method) and not name.startswith("_")
    }
    assert declared == {
        name: list(inspect.signature(function).parameters)
        for name, function in vars(build).items()
        if inspect.isroutine(function) and not name.startswith("_")
    }
