"""``load``: read what was saved."""

from .._result import storage
from .._result.files import FilePath, checking, read_file, unreadable
from .._result.fit import Fit


def load(path: FilePath) -> Fit:
    """Read a file that ``save`` wrote. Nothing in it is executed or unpickled.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    Fit

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another format or of a newer version.
    """
    kind, meta, arrays = read_file(path)
    if kind != storage.KIND:
        raise unreadable(path, f"it holds a {kind!r}, which this release does not know")
    with checking(path):
        return storage.restore(Fit, meta, arrays)
