"""The options that all ways of fitting share, once checked."""

from dataclasses import dataclass


@dataclass(slots=True)
class Options:
    intercept: bool = True
    ridge: float | tuple[float, ...] = 0.0  # a tuple holds candidates, in the caller's order
    scale: str | None = None  # "standard", "range" or "max"
    degree: int = 1
    drop: bool = False  # missing="drop"
    min_rows: int = 1
    cov_type: str = "classical"
    full_cov: bool = False
    threads: int | None = None  # None: see _parallel.thread_count
    progress: bool = False
    # Set by the library, not by callers:
    decays: bool = False  # weights decay with a half-life
    keep_origins: bool = False  # see estimates.with_origins_if_needed
