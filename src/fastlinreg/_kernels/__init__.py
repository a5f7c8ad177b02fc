"""The compiled kernels, and the choice among their builds."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .support import instruction_sets

AVAILABLE = [name for name in instruction_sets() if find_spec(f"{__name__}.builds.plain_{name}")]

active = os.environ.get("FASTLINREG_KERNEL") or AVAILABLE[-1]
if active not in AVAILABLE:
    raise ValueError(
        f"FASTLINREG_KERNEL is {active!r}, but this build and CPU offer {', '.join(AVAILABLE)}"
    )


@cache
def _import(family: str, instruction_set: str) -> Any:
    return import_module(f"{__name__}.builds.{family}_{instruction_set}")


def build_of(family: str) -> Any:
    """The active build of a family of kernels: "plain", "doubled" or "descent"."""
    return _import(family, active)
