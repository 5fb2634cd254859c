import os

from mpimr.comm import memory_files


def test_memory_is_shared_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with memory_files.offered(4096) as address:
        assert not os.get_inheritable(address.descriptor)
        one, other = memory_files.attach(address), memory_files.attach(address)
    one[:5] = b"hello"
    assert other[:5] == b"hello"
