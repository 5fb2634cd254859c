"""Notes go through ``logging`` and warnings through ``warnings``, and both are shown by default."""

import logging

import numpy as np
import pytest
from harness import PYTHON, succeed

import mpimr

SCRIPT = """
import mpimr

def main(mr):
    for _ in range(2):
        mr.note("a note")
        mr.warn("a warning")

mpimr.run(main, workers=0)
mpimr.run(main, workers=0, quiet=True)
"""


def test_each_is_shown_once_by_default_and_filters_apply():
    assert succeed(*PYTHON, "-c", SCRIPT).err == "mpimr: a note\nmpimr: warning: a warning\n"
    assert succeed(*PYTHON, "-W", "ignore", "-c", SCRIPT).err == "mpimr: a note\n"


def test_a_program_can_capture_them(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mpimr"), "propagate", True)
    with mpimr.start(workers=0) as mr:
        mr.note("a note")
        with pytest.warns(mpimr.MpimrWarning, match="a warning"):
            mr.warn("a warning")
    assert ("mpimr", logging.INFO, "a note") in caplog.record_tuples


def test_a_reduction_in_the_wrong_place_is_pointed_out():
    with mpimr.start(workers=0) as mr:
        data = mr.cache([1, 2])
        with pytest.warns(mpimr.MpimrWarning, match="write op=mpimr.MAX"):
            assert data.fold(lambda n, _: n, mpimr.MAX) == 3
        with pytest.raises(TypeError, match=r"op must be mpimr\.SUM"):
            data.fold(abs, op=sum)
        with pytest.raises(TypeError, match=r"use mpimr\.SUM"):
            data.map_reduce(lambda n: {0: n}, np.sum)
        with pytest.raises(TypeError, match="reduce must be a function"):
            data.map_reduce(lambda n: {0: n}, np.ones(2))
