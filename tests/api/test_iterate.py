import numpy as np
import pytest

import mpimr


def iterate(*arguments, quiet=False, **options):
    return mpimr.run(lambda mr: (mr.iterate(*arguments, **options), mr.last_loop), workers=0, quiet=quiet)


def test_until_ends_the_loop():
    state, loop = iterate(lambda x: x // 2, 40, max_iter=99, until=lambda old, new: new < 4, metric=float)
    assert (state, loop.iterations, loop.converged, loop.history) == (2, 4, True, [20, 10, 5, 2])


@pytest.mark.parametrize("max_iter", [0, 3])
def test_max_iter_ends_the_loop(max_iter):
    state, loop = iterate(lambda x: x + 1, lambda: 10, max_iter=max_iter, until=lambda old, new: False)
    assert (state, loop.iterations, loop.converged) == (10 + max_iter, max_iter, False)


def test_a_step_may_work_in_place():
    def step(state):
        np.minimum(state["x"] + 1, 3, out=state["x"])
        return state

    def same(old, new):
        return (old["x"] == new["x"]).all()

    _, loop = iterate(step, {"x": np.zeros(1)}, max_iter=9, until=same, metric=lambda state: state["x"])
    assert np.ravel(loop.history).tolist() == [1, 2, 3, 3]


def test_a_step_that_forgets_to_return():
    with pytest.raises(TypeError, match="must return the new state"):
        iterate(lambda x: x.append(1), [], max_iter=2)


def test_only_the_outer_loop_is_shown_and_recorded_last(capsys):
    def main(mr):
        mr.iterate(
            lambda x: mr.iterate(lambda y: y + 1, x, max_iter=3, name="inner"), 0, max_iter=2, name="outer"
        )
        return mr.last_loop.name

    assert mpimr.run(main, workers=0) == "outer"
    assert capsys.readouterr().err.startswith("outer: stopped after 2 iterations")


def test_a_log_gets_plain_lines_that_thin_out(capsys, monkeypatch):
    clock = iter(np.arange(1000) * 0.5)
    monkeypatch.setattr("mpimr.driver.loop.perf_counter", lambda: next(clock))
    iterate(lambda x: x + 1, 0, max_iter=9, metric=float, name="count")
    assert capsys.readouterr().err.splitlines() == [
        "count: iteration 2 of 9, 1.00 s, metric 2",
        "count: iteration 4 of 9, 2.00 s, metric 4",
        "count: iteration 8 of 9, 4.00 s, metric 8",
        "count: stopped after 9 iterations, 4.50 s, metric 9",
    ]
    iterate(lambda x: x + 1, 0, max_iter=9, name="count", quiet=True)
    assert capsys.readouterr().err == ""
