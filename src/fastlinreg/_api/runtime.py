"""``runtime_info``: the instruction set and the number of threads that this process fits with."""

from typing import Any

from .. import _kernels, _parallel


def runtime_info() -> dict[str, Any]:
    """Describe the kernels and threads in use.

    Returns
    -------
    dict
        ``kernel``: the active instruction set, which ``FASTLINREG_KERNEL`` overrides at import.
        ``kernels``: those that this build and CPU can run. ``lanes``: the problems in one
        vector. ``threads``: the default number of threads. ``version``: that of fastlinreg.
    """
    from .. import __version__

    return {
        "kernel": _kernels.active,
        "kernels": list(_kernels.AVAILABLE),
        "lanes": _kernels.build_of("float64").n_lanes,
        "threads": _parallel.thread_count(),
        "version": __version__,
    }
