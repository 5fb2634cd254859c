import os
import textwrap
from pathlib import Path

import pytest
from harness import ROOT
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("MPIMR_TEST_DATA", ROOT.parent / "shared" / "data"))
LACKS = "this machine lacks"


@pytest.fixture
def shared():
    """Find a file of the public data sets, or skip."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"{LACKS} the public data set {name}; set MPIMR_TEST_DATA to its folder")
        return SHARED / name

    return find


@pytest.fixture
def write(tmp_path):
    """Write text, dedented, or bytes to a temporary file."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    return write


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Inside MPI, a skip is a failure, unless it is for want of data or memory."""
    report = yield
    if report.skipped and "MPIMR_TEST_RANKS" in os.environ and LACKS not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"{item.nodeid} must not be skipped: {report.longrepr}"
    return report
