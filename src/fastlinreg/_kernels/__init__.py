"""The compiled kernels, and the choice among their builds.

Kernels come in *families*, whose interfaces ``families.py`` declares. Each family is compiled once
for every instruction set, as ``builds/FAMILY_SET``. ``AVAILABLE`` lists the sets that both this
installation and the CPU offer, from the oldest to the newest. ``active`` is the one in use: the
newest, unless the environment variable FASTLINREG_KERNEL names another.

Call ``build_of`` at the time of use, and do not keep its result, since tests change ``active``. The
other extension modules in this package have a single build, and are imported directly.
"""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, overload

from .families import (
    AbsorbKernels,
    DescentKernels,
    LaneKernels,
    LoneKernels,
    MatrixKernels,
    ResultKernels,
    RobustKernels,
)
from .support import instruction_sets

AVAILABLE = [name for name in instruction_sets() if find_spec(f"{__name__}.builds.float64_{name}")]

active = os.environ.get("FASTLINREG_KERNEL") or AVAILABLE[-1]
if active not in AVAILABLE:
    raise ValueError(
        f"FASTLINREG_KERNEL is {active!r}, but this build and CPU offer {', '.join(AVAILABLE)}"
    )


@cache
def _import(family: str, instruction_set: str) -> Any:
    return import_module(f"{__name__}.builds.{family}_{instruction_set}")


@overload
def build_of(family: Literal["float64", "double_double"]) -> LaneKernels: ...
@overload
def build_of(family: Literal["descent"]) -> DescentKernels: ...
@overload
def build_of(family: Literal["matrix"]) -> MatrixKernels: ...
@overload
def build_of(family: Literal["lone_float64", "lone_double_double"]) -> LoneKernels: ...
@overload
def build_of(family: Literal["absorb"]) -> AbsorbKernels: ...
@overload
def build_of(family: Literal["results"]) -> ResultKernels: ...
@overload
def build_of(family: Literal["robust"]) -> RobustKernels: ...
def build_of(family: str) -> Any:
    """Return the module of a family of kernels, for the active instruction set."""
    return _import(family, active)
