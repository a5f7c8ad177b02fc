"""``load``: reading a saved ``Fit`` or ``Accumulator``.

_result/files.py opens the container. The *kind* in the file's header then says which of the two
objects to restore. Any failure to restore it is reported as damage to the file.
"""

from typing import Any

from .._core.checks import quoted, read_flag
from .._core.typing import AnyArray
from .._result import storage
from .._result.files import FilePath, checking, read_file, refuse_unclaimed, unreadable
from .._result.fit import Fit
from . import accumulator


class _TrackedArrays(dict[str, AnyArray]):
    """A file's arrays, with a record of those that have been read.

    An array that restoring never reads shows that the header has lost a part.
    """

    def __init__(self, arrays: dict[str, AnyArray]) -> None:
        super().__init__(arrays)
        self.taken: set[str] = set()

    def __getitem__(self, name: str) -> AnyArray:
        self.taken.add(name)
        return super().__getitem__(name)


def load(path: FilePath, *, trusted: bool = False) -> Any:
    """Read a file that ``save`` wrote. Nothing in it is executed or unpickled.

    Parameters
    ----------
    path : str or Path
        The file to read.
    trusted : bool
        A formula is Python. Without this, one from a file encodes later rows only if it holds
        nothing but columns, literals, operators, NumPy's ufuncs and formulaic's transforms.

    Returns
    -------
    Fit or Accumulator

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another format or of a newer version.

    See Also
    --------
    Fit.save, Accumulator.save

    Examples
    --------
    >>> import fastlinreg, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "line.flr")
    ...     fastlinreg.fit([1, 2, 3], [3, 5, 7]).save(path)
    ...     load(path).params
    array([1., 2.])
    """
    trusted = read_flag(trusted, "trusted")
    kind, meta, arrays = read_file(path)
    if kind == accumulator.KIND:
        with checking(path):
            return accumulator.restore(meta, arrays, trusted)
    if kind != storage.KIND:
        raise unreadable(path, f"it holds a {quoted(kind)}, which this release does not know")
    with checking(path):
        fit = storage.restore(Fit, meta, tracked := _TrackedArrays(arrays), trusted)
        refuse_unclaimed(arrays, tracked.taken)
        return fit
