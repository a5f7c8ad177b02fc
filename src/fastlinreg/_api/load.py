"""``load``: read what was saved."""

from typing import Any

from .._result import storage
from .._result.files import FilePath, checking, read_file, unreadable
from .._result.fit import Fit
from . import accumulator


def load(path: FilePath) -> Any:
    """Read a file that ``save`` wrote. Nothing in it is executed or unpickled.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    Fit or Accumulator

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another format or of a newer version.
    """
    kind, meta, arrays = read_file(path)
    if kind == accumulator.KIND:
        with checking(path):
            return accumulator.restore(meta, arrays)
    if kind != storage.KIND:
        raise unreadable(path, f"it holds a {kind!r}, which this release does not know")
    with checking(path):
        return storage.restore(Fit, meta, arrays)
