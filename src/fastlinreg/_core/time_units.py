"""The unit in which dates and durations are counted as features."""

from typing import Any

from .checks import read_choice


def read_time_unit(value: Any, name: str) -> str | None:
    """The unit as text, which a file can hold and this function reads back."""
    unit: str | None = read_choice(value, name, (None, "second", "day", "year"))
    return unit
