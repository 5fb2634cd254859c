"""What a checkpoint holds in place of code: the names of jobs, of their states, and of functions."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from harness import PYTHON, Command, succeed

import mpimr


@pytest.fixture
def run(tmp_path):
    return partial(mpimr.run, workers=0, checkpoint=tmp_path / "saved", checkpoint_every=1, quiet=True)


class Total(NamedTuple):
    total: int


@dataclass
class Parts:
    parts: object


def first_version(mr, data, max_iter):
    with mr.job("sum", {"data": data}, states={"total": Total}) as results:
        results["doubled"] = data.map(lambda value: 2 * value, keep=True)
        last = mr.iterate(lambda state: Total(state.total + 1), Total(100), max_iter=max_iter, name="sum")
    return last.total, results["doubled"]


def second_version(mr, data, max_iter, convert=True):
    """It derives other data sets, has another state, and would start elsewhere."""

    def step(state):
        return Parts(state.parts.map(lambda value: value + 0.5, keep=True))

    states = {"parts": Parts} | ({"total": lambda total: Parts(mr.cache([total / 2] * 2))} if convert else {})
    with mr.job("sum", {"data": data}, states=states) as results:
        start = Parts(mr.cache([0, 0]))
        results["doubled"] = data.map(np.negative, keep=True).map(lambda value: -2 * value, keep=True)
        last = mr.iterate(step, start, max_iter=max_iter, name="sum")
    return sum(last.parts.collect()), results["doubled"]


def test_a_later_version_of_a_job_adopts_the_state_of_an_earlier_one(run):
    def main(job, max_iter, mr, which=0):
        return job(mr, [mr.cache([1, 2]), mr.cache([3, 4])][which], max_iter)[0]

    assert run(partial(main, first_version, 3)) == 103
    with pytest.raises(mpimr.InputError, match="its state is of the form 'total'"):
        run(partial(main, partial(second_version, convert=False), 5))
    with pytest.raises(mpimr.InputError, match="data of job 1 was 'data set 1', and is now 'data set 2'"):
        run(partial(main, second_version, 5, which=1))
    assert run(partial(main, second_version, 5)) == 105
    assert run(partial(main, second_version, 6)) == 106


def test_a_later_loop_finds_the_results_of_a_job_that_has_changed(run):
    def main(job, max_iter, start, mr):
        data = mr.cache([1, 2])
        _, doubled = job(mr, data, 1)
        tripled = data.map(lambda value: 3 * value, keep=True)
        last = mr.iterate(
            lambda state: (state[0] + 1, *state[1:]), (start, doubled, tripled), max_iter=max_iter
        )
        return last[0], last[1] is doubled, last[2] is tripled

    assert run(partial(main, first_version, 2, 0)) == (2, True, True)
    assert run(partial(main, second_version, 3, 50)) == (3, True, True)


def test_the_reduction_of_a_data_set_is_compared(run):
    def main(op, mr):
        mr.cache([{1: 2}]).map_reduce(dict, op, keep=True)
        return mr.iterate(abs, -1, max_iter=1)

    run(partial(main, mpimr.SUM))
    with pytest.raises(mpimr.InputError, match="derived data set 1"):
        run(partial(main, mpimr.MAX))


SCRIPT = """
    import functools, sys
    import mpimr

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def main(mr):
        def step(state):
            keyed, functions = state
            functions = functions or [lambda x: x + 1, lambda x: x * 2, fibonacci]
            keyed = keyed.map_reduce(
                lambda pairs, extra: {key: pairs[key] + value for key, value in extra.items()},
                mpimr.SUM, scatter={1: 1, 2: 1}, partitions=3, partitioner=lambda key, _: 2 - key, keep=True,
            )
            return keyed, functions

        start = mr.cache([{1: 10, 2: 20}]).map_reduce(dict, mpimr.SUM, keep=True)
        keyed, functions = mr.iterate(step, (start, None), max_iter=int(sys.argv[1]))
        return keyed.collect(), [function(10) for function in functions]

    print(mpimr.run(main, workers=int(sys.argv[2]), checkpoint="saved"))
"""


@pytest.mark.ranks
def test_the_functions_of_a_script_are_found_again(write, tmp_path):
    succeed(*PYTHON, write(SCRIPT, "job.py"), 1, 2, cwd=tmp_path)
    edited = write(SCRIPT.replace("x * 2", "x * 3"), "edited.py")
    refused = Command(*PYTHON, edited, 2, 0, cwd=tmp_path).finish()
    assert refused.status != 0
    assert "holds the function main.<locals>.step.<locals>.<lambda>, which cannot be" in refused.err
    resumed = succeed(*PYTHON, write("\n\n" + SCRIPT, "moved.py"), 3, 2, cwd=tmp_path)
    assert "resumed after 1 iteration" in resumed.err
    assert resumed.out.strip() == "([{2: 23}, {1: 13}, {}], [11, 20, 55])"
