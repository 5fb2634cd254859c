import os
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PYTHON, succeed

from mpimr.comm import memory_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has memory files")


def test_memory_is_shared_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with memory_files.create(4096) as file_id:
        assert not os.get_inheritable(file_id.descriptor)
        one, other = memory_files.attach(file_id), memory_files.attach(file_id)
    one[:5] = b"hello"
    assert other[:5] == b"hello"


def test_the_memory_lasts_exactly_as_long_as_a_view_of_it():
    with memory_files.create(4096) as file_id:
        view = np.frombuffer(memory_files.attach(file_id), np.uint8)[10:]

    def is_mapped():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return any(f" {file_id.inode} " in line and "memfd:mpimr" in line for line in lines)

    assert is_mapped()
    assert not view.any()
    del view
    assert not is_mapped()


@pytest.mark.ranks
def test_more_large_variables_can_live_than_a_worker_may_open_files(write):
    script = """
    import resource
    import numpy as np
    import mpimr

    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    def shared_segments():
        return open("/proc/self/maps").read().count("memfd:mpimr")

    def main(mr):
        mr.on_workers(limit_files)
        data = mr.cache([0, 1])
        variables = [mr.variable(np.full(1 << 17, float(number))) for number in range(150)]
        assert data.map(lambda _, arrays: [array[-1] for array in arrays], variables) == [[*range(150)]] * 2
        assert min(mr.on_workers(shared_segments)) >= 150

    mpimr.run(main, workers=2)
    """
    succeed(*PYTHON, write(script, "job.py"))
