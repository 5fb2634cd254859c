"""HDF5 files on a disk that is full, and on a file system without locks."""

import errno
import os
import platform
import subprocess
import sys

import h5py
import numpy as np
import pytest
from harness import MPIMR, PYTHON, ROOT, Command, succeed

import mpimr

IN_PROCESS = {"MPIMR_WORKERS": "0"}
SMALL_DISK = 'mount -t tmpfs -o size=64k tmpfs "$0" && head -c 60k /dev/zero > "$0/.filler"'


@pytest.fixture(params=["small disk", "size limit"])
def run_without_space(request, tmp_path):
    """Run a command with 4 or 5 kB to write in its folder. Its output ends with the files that it left."""
    if request.param == "small disk":
        prefix, setup = ["unshare", "--map-root-user", "--mount"], SMALL_DISK
        if sys.platform != "linux" or subprocess.run([*prefix, "true"], capture_output=True).returncode:
            pytest.skip("needs a private mount namespace")
    else:
        prefix, setup = [], "ulimit -f 10"
    (folder := tmp_path / "disk").mkdir()
    listing = 'echo "left:" $(find . -type f ! -name .filler ! -name "*lock*")'
    script = f'{setup} && cd "$0" && "$@"; status=$?; {listing}; exit $status'
    # The size limit would hit the caches of bytecode and compiled kernels too.
    environment = IN_PROCESS | {"PYTHONDONTWRITEBYTECODE": "1"}
    return lambda *words: Command(*prefix, "sh", "-c", script, folder, *words, env=environment).finish()


WRITE = """
import numpy as np, mpimr

def main(mr):
    names = np.array([f"name{n}" for n in range(200_000)])
    small = {f"a{n}": np.ones(300) for n in range(9)}
    for write in (
        lambda: mpimr.io.write_result("a.h5", small),
        lambda: mpimr.io.write_result("a.h5", {"large": np.ones(3 << 20)}),
        lambda: mpimr.io.write_result("a.h5", {"names": names, **small}),
        lambda: mpimr.io.write_result("a.h5", {}, {"columns": names[:9000].tolist()}),
        lambda: mpimr.io.reserving("a.h5", {"x": ((1,), "i1")}, small).__enter__(),
        lambda: mpimr.io.reserving("a.h5", {"x": ((9000,), "f8")}).__enter__(),
    ):
        try:
            write()
        except OSError as error:
            print(error.errno, "a.h5" in str(error))

mpimr.run(main)
"""


def test_every_kind_of_result_raises_oserror(run_without_space):
    done = run_without_space(*PYTHON, "-c", WRITE)
    assert (done.status, done.err) == (0, "")
    *errors, left = done.out.splitlines()
    assert errors in ([f"{errno.ENOSPC} True"] * 6, [f"{errno.EFBIG} True"] * 6)
    assert left == "left:"


def test_a_command_ends_with_one_line(run_without_space, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((40, 40)))
    done = run_without_space(*MPIMR, "matmul", tmp_path / "a.npy", tmp_path / "a.npy", "-q", "-o", "out.h5")
    assert (done.status, done.out) == (1, "left:\n"), done.err
    (line,) = done.err.splitlines()
    assert line.startswith("mpimr: cannot write: ")
    assert "out.h5" in line


LOOP = """
import numpy as np, mpimr

def main(mr):
    print(mr.iterate(lambda x: x + 1, np.zeros(2000), max_iter=3)[0])

mpimr.run(main, checkpoint="saved", checkpoint_every=1)
"""


def test_a_run_goes_on_without_its_checkpoints(run_without_space):
    done = run_without_space(*PYTHON, "-c", LOOP)
    assert (done.status, done.out) == (0, "3.0\nleft:\n"), done.err
    assert "cannot write a checkpoint" in done.err
    assert all(line.startswith("mpimr: ") for line in done.err.splitlines())


def test_writing_stops_at_the_first_error(tmp_path, monkeypatch):
    class Endless:
        shape, dtype, fetched = (10**9,), np.dtype(float), 0

        def blocks(self):
            for self.fetched in range(1, 100):
                yield np.ones(10**5)

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(OSError, match="No space"):
        mpimr.io.write_result(tmp_path / "a.h5", {"x": (array := Endless())})
    assert array.fetched == 1


# Makes flock fail in this process as it does on NFS without a lock daemon, by a seccomp filter.
WITHOUT_LOCKS = """
import ctypes, errno, struct, sys
import h5py, mpimr

load_number, jump_if_equal, answer = 0x20, 0x15, 0x06
steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, int(sys.argv[1]))]
steps += [(answer, 0, 0, 0x50000 | errno.ENOLCK), (answer, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0  # PR_SET_NO_NEW_PRIVS
assert prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0  # PR_SET_SECCOMP
try:
    h5py.File(sys.argv[2])
except OSError as error:
    print("h5py:", errno.errorcode[error.errno])
mpimr.io.write_result(sys.argv[3], {"rows": mpimr.io.table(sys.argv[2]).read()})
with mpimr.start(0, quiet=True) as mr:
    print(mr.cache(mpimr.io.distances(sys.argv[3]), partitions=1).collect()[0].tolist())
"""


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    flock = {"x86_64": 73, "aarch64": 32}.get(platform.machine())
    if sys.platform != "linux" or flock is None:
        pytest.skip("needs Linux's seccomp")
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    done = succeed(*PYTHON, "-c", WITHOUT_LOCKS, flock, ROOT / "tests/formats/kmeans-1.h5", tmp_path / "a.h5")
    assert done.out == "h5py: ENOLCK\n[[0.0, 1.0], [9.0, 9.0]]\n"


def test_a_file_that_the_user_has_open(tmp_path, monkeypatch):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    mpimr.io.write_result(path := tmp_path / "a.h5", {"x": np.eye(2)})
    with h5py.File(path):
        assert mpimr.io.table(path).read().tolist() == [[1, 0], [0, 1]]
    with h5py.File(path, "r+"):
        done = Command(*PYTHON, "-c", f"import mpimr; mpimr.io.table({str(path)!r}).read()").finish()
    assert done.err.endswith("a.h5: is locked, as another program is writing it\n")
