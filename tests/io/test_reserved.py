"""Rows that several hosts write into one file, under a model of Linux's NFS client."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpimr

PAGE = 4096
MATRIX = np.arange(1, 1 + 60 * 33, dtype=np.float32).reshape(60, 33)  # no row ends where a page does

_open_flags = {}  # by path; an audit hook sees how a file is opened, by whichever function
sys.addaudithook(
    lambda event, details: (
        _open_flags[details[0]].append(details[2]) if event == "open" and details[0] in _open_flags else None
    )
)


@contextmanager
def nfs_client(path, cached):
    """Let the block write as a host that has the content ``cached`` in its page cache.

    As in the kernel's ``nfs_can_extend_write``, a write without O_DSYNC is widened to whole pages.
    """
    before = np.fromfile(path, np.uint8)
    flags = _open_flags[path] = []
    yield
    del _open_flags[path]
    server = np.fromfile(path, np.uint8)
    changed = np.flatnonzero(server != before)
    assert len(changed)
    if not all(flag & os.O_DSYNC and flag & os.O_ACCMODE == os.O_WRONLY for flag in flags):
        pages = slice(changed[0] // PAGE * PAGE, (changed[-1] // PAGE + 1) * PAGE)
        own = np.frombuffer(cached, np.uint8).copy()
        own[changed] = server[changed]
        server[pages] = own[pages]
        server.tofile(path)


def written_by_hosts(path, write):
    with mpimr.io.reserving(path, {"x": (MATRIX.shape, MATRIX.dtype)}) as reserved:
        space = reserved["x"]
        cached = Path(space.path).read_bytes()
        for first in range(0, len(MATRIX), 20):
            with nfs_client(space.path, cached):
                write(space, first, MATRIX[first : first + 20])
    with h5py.File(path) as file:
        return file["x"][:]


def test_no_host_erases_the_rows_of_another(tmp_path):
    assert_array_equal(written_by_hosts(tmp_path / "a.h5", mpimr.io.Reserved.write), MATRIX)


def test_the_model_loses_buffered_writes(tmp_path):
    def buffered(space, first, rows):
        with open(space.path, "r+b") as file:
            file.seek(space.offset + first * rows[0].nbytes)
            file.write(rows.data)

    assert (written_by_hosts(tmp_path / "a.h5", buffered) == 0).any()


def test_a_short_write_is_continued(tmp_path, monkeypatch):
    pwrite = os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda descriptor, data, offset: pwrite(descriptor, data[:999], offset))
    assert_array_equal(written_by_hosts(tmp_path / "a.h5", mpimr.io.Reserved.write), MATRIX)


def test_rows_must_fit(tmp_path):
    with mpimr.io.reserving(tmp_path / "a.h5", {"x": ((2, 2), int)}) as reserved:
        reserved["x"].write(2, np.empty((0, 2)))
        for first, rows in (1, np.eye(2)), (-1, [[1, 2]]), (0, [[1, 2, 3]]):
            with pytest.raises(ValueError, match="do not fit"):
                reserved["x"].write(first, rows)
