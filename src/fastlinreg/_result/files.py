"""The container that results are saved in: a ZIP archive of one JSON header and ``.npy`` arrays.

The header holds the format version, the *kind* of object ("fit" or "accumulator"), the names of the
arrays, and ``meta``, a dict whose fields depend on the kind. storage.py and totals_file.py give
``meta`` and the arrays their meaning. docs/file-format.md describes the format.

Nothing in a file is ever executed or unpickled. A file is written as a draft beside its
destination, and replaces the destination only once it is complete.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._core.checks import quoted, shortened
from .._core.memory import require_memory
from .._core.typing import AnyArray
from .migrations import upgrade

if TYPE_CHECKING:
    from zipfile import ZipFile

FilePath: TypeAlias = str | os.PathLike[str]

VERSION = 2
_HEADER = "fastlinreg.json"
_ZIP_SIGNATURE = b"PK\x03\x04"
_ANY_WRITE_PERMISSION, _PRIVATE_TO_OWNER = 0o222, 0o600


def write_file(
    path: FilePath, kind: str, meta: Mapping[str, Any], arrays: Mapping[str, AnyArray]
) -> None:
    """Write a file. If anything goes wrong, an earlier file of that name stays as it was."""
    import zipfile

    header = json.dumps({"version": VERSION, "kind": kind, "arrays": list(arrays), "meta": meta})
    with _replacing(_path_as_text(path)) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo carries no clock time, so equal results give equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_file(path: FilePath) -> tuple[str, dict[str, Any], dict[str, AnyArray]]:
    """Return a file's kind, ``meta`` and arrays, upgraded to the present format version.

    If the file cannot be understood, raise a ``ValueError`` that names the file and the cause.
    """
    import zipfile

    name = _path_as_text(path)
    with open(name, "rb") as file:
        start = file.read(len(_ZIP_SIGNATURE))
        if not start:
            raise unreadable(name, "it is empty")
        if not _ZIP_SIGNATURE.startswith(start):
            raise unreadable(name, "it is not a fastlinreg file")
        with checking(name):
            archive = zipfile.ZipFile(file)
        if _HEADER not in archive.namelist():
            raise unreadable(name, f"it is not a fastlinreg file: the archive has no {_HEADER}")
        require_memory(sum(info.file_size for info in archive.infolist()), f"loading {name!r}")
        with checking(name):
            header = json.loads(archive.read(_HEADER))
            newer = header["version"] > VERSION
        if newer:
            raise unreadable(
                name,
                f"it has format version {header['version']}, newer than the version {VERSION} "
                "that this release reads; upgrade fastlinreg",
            )
        with checking(name):
            # No checksum covers ZIP's own list of members, where damage could hide one.
            arrays = {array: _read_array(archive, f"{array}.npy") for array in header["arrays"]}
            refuse_unclaimed(archive.namelist(), [_HEADER, *(f"{array}.npy" for array in arrays)])
            kind, meta = str(header["kind"]), dict(header["meta"])
            upgrade(header["version"], kind, meta, arrays)
            return kind, meta, arrays


def refuse_unclaimed(held: Iterable[str], claimed: Iterable[str]) -> None:
    """Raise ``ValueError`` if a file holds a member or array that its header does not claim.

    Such a header is damaged, and the file would otherwise load as a different or empty result.
    """
    if unclaimed := set(held).difference(claimed):
        raise ValueError(f"the header does not account for {quoted(min(unclaimed))}")


def unreadable(path: FilePath, cause: str) -> ValueError:
    """Return the error for a file that cannot be loaded."""
    return ValueError(f"cannot load {os.fspath(path)!r}: {cause}")


@contextmanager
def checking(path: FilePath) -> Iterator[None]:
    """Report a failure to make sense of a file's contents as damage to that file."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # zipfile, json and NumPy each have errors of many types
        cause = f"it is truncated or damaged ({type(error).__name__}: {shortened(error)})"
        raise unreadable(path, cause) from error


def _path_as_text(path: FilePath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a Path, got {type(path).__name__}")
    return os.fspath(path)


def _read_array(archive: "ZipFile", name: str) -> AnyArray:
    """Read one array, in C order and in this machine's byte order, as the kernels need it."""
    with archive.open(name) as member:
        array: AnyArray = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is compared only at the end of a member
            raise ValueError(f"{name} is longer than its shape")
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """Yield a draft file, which replaces ``path`` once it is complete and on disk.

    The draft is renamed, which is atomic. If the draft cannot be given the owner and group of an
    earlier file at ``path``, it is copied into that file instead.
    """
    target = Path(os.path.realpath(path))  # write through a link, as open() does
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot save to {path!r}: it exists and is not a regular file")
    draft = target.with_name(f".fastlinreg-{os.urandom(8).hex()}.tmp")
    try:
        if target.exists():
            _require_writable(target)
        with open(draft, "xb+") as file:
            can_rename = not target.exists() or _take_identity(draft, target)
            yield file
            if can_rename:
                _sync(file)
            else:
                file.seek(0)
                with open(target, "rb+") as earlier:
                    shutil.copyfileobj(file, earlier)
                    earlier.truncate()
                    _sync(earlier)
        if can_rename:
            os.replace(draft, target)
    except OSError as error:  # name the caller's file, not the draft
        raise OSError(error.errno, error.strerror or str(error), path) from error
    finally:
        if draft.exists():
            draft.unlink()


def _require_writable(target: Path) -> None:
    """Raise ``PermissionError`` if the target is write-protected.

    The rename would not notice, because it needs only the permission of the folder. The mode is
    checked first, because root may open any file for writing.
    """
    if not target.stat().st_mode & _ANY_WRITE_PERMISSION:
        raise PermissionError(errno.EACCES, "the file is write-protected")
    os.close(os.open(target, os.O_WRONLY))


def _take_identity(draft: Path, target: Path) -> bool:
    """Give the draft the target's owner, group and permissions. False if that is not allowed."""
    if _owners(draft) != _owners(target):
        with suppress(OSError):  # only root may give a file away
            os.chown(draft, *_owners(target))
    if _owners(draft) != _owners(target):
        draft.chmod(_PRIVATE_TO_OWNER)
        return False
    shutil.copystat(target, draft)  # with any access list; writing then renews the time
    return True


def _owners(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_uid, status.st_gid


def _sync(file: IO[bytes]) -> None:
    """Wait until the file's contents are on disk."""
    file.flush()
    os.fsync(file.fileno())
