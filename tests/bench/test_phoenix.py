"""The eight benchmarks give the same answers under both schemes and the default."""

import numpy as np
import pytest

from mpimr.bench import phoenix
from mpimr.bench.names import BENCHMARKS, SHARES
from mpimr.bench.share import differing_arrays

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_schemes_agree(world, tmp_path, name):
    def answer(scheme, pool_size=None):
        settings = phoenix.PhoenixSettings([name], str(tmp_path), 1, 1, pool_size, quiet=True)
        measured = phoenix.measure(settings, "tiny", scheme, world.size - 1)
        return measured and measured[name].answer

    expected = answer("default")
    found = [answer(share, size) for share in SHARES for size in ("2MB", "40kB")]
    if world.rank == 0:
        assert [differing_arrays(expected, own) for own in found] == [[]] * 4
        spoilt = {
            key: own + ("x" if isinstance(own, str) else 1e-6 * np.abs(own)) for key, own in expected.items()
        }
        assert differing_arrays(expected, spoilt) == list(expected) != []
