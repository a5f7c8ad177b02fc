"""What saving does to an earlier file, and files that hold more than their header says."""

import json
import os
import sys
import zipfile

import numpy as np
import pytest
from checks import ordinary

import fastlinreg as flr
from fastlinreg._result.files import read_file, write_file

X, y = ordinary((60, 2))
as_root = pytest.mark.skipif(
    sys.platform == "win32" or os.geteuid() != 0, reason="only root can give a file away"
)


@pytest.fixture
def path(tmp_path):
    flr.fit(X, np.c_[y, y, y], full_cov=True).save(tmp_path / "model.flr")
    return tmp_path / "model.flr"


@pytest.mark.parametrize("saved", [flr.fit(X, y), flr.Accumulator()], ids=["fit", "accumulator"])
def test_a_write_protected_file_is_refused(saved, path):
    before = path.read_bytes()
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"write-protected.*model\.flr"):
        saved.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@as_root
@pytest.mark.parametrize("may_chown", [True, False])
def test_a_file_keeps_its_owner_group_and_mode(may_chown, path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    os.chown(path, 1234, 5678)
    path.chmod(0o664)
    os.utime(path, (0, 0))
    before = path.stat()
    if not may_chown:
        monkeypatch.setattr(os, "chown", refuse)
    flr.fit(X, y).save(path)
    after = path.stat()
    assert (after.st_uid, after.st_gid, after.st_mode) == (1234, 5678, before.st_mode)
    assert after.st_mtime > 0
    assert (after.st_ino != before.st_ino) == may_chown  # renamed into place where it can be
    assert list(path.parent.iterdir()) == [path]
    flr.fit(X, y).save(fresh := path.with_name("fresh"))
    assert path.read_bytes() == fresh.read_bytes()


def two_shelves():
    accumulator = flr.Accumulator().update(X, y, groups=np.arange(60))
    return accumulator.update(X, y, groups=np.zeros(60, int))


@pytest.mark.parametrize(
    ("make", "disown"),
    [
        (two_shelves, lambda meta: meta.update(totals=None)),
        (two_shelves, lambda meta: meta["totals"]["shelves"].pop()),
        (lambda: flr.fit_rolling(X, y, 5, time=np.arange(60)), lambda meta: meta.pop("timeline")),
        (
            lambda: flr.fit_groups(X, y, (np.arange(60) % 2, np.arange(60) % 3)),
            lambda meta: meta["keys"]["columns"].pop(),
        ),
    ],
    ids=["totals", "shelf", "timeline", "key"],
)
def test_a_header_that_disowns_arrays_is_refused(make, disown, path):
    make().save(path)
    kind, meta, arrays = read_file(path)
    disown(meta)
    write_file(path, kind, meta, arrays)
    with pytest.raises(ValueError, match=r"damaged.*does not account for"):
        flr.load(path)


def test_an_array_that_the_header_does_not_list_is_refused(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["fastlinreg.json"])
    header["arrays"].remove("root")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"fastlinreg.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match=r"damaged.*root"):
        flr.load(path)
