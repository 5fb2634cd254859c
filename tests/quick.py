"""``pytest --quick``: only the tests that should run on every change."""

from collections import defaultdict

import pytest


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow tests, and repeats of cases")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    tests = defaultdict(list)
    for item in items:
        tests[item.path, item.originalname].append(item)
    kept = {case for cases in tests.values() for case in quick_cases(cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def quick_cases(cases):
    """Choose among the parametrized cases of one test.

    A test marked ``slow(after=n)`` keeps its first n cases. A test that needs ranks, and has several
    parameters, keeps enough cases to try each value of each. Any other test keeps all.
    """
    marks = [mark.name for mark in cases[0].iter_markers()]
    if slow := cases[0].get_closest_marker("slow"):
        return cases[: slow.kwargs.get("after", 0)]
    if marks.count("parametrize") > 1 and {"mpi", "ranks"} & set(marks):
        return each_value_once(cases)
    return cases


def each_value_once(cases):
    """A few of the combinations, among which every parameter takes every one of its values."""
    # Values are told apart by identity, since they need not be hashable.
    unseen = {case: {(name, id(value)) for name, value in case.callspec.params.items()} for case in cases}
    while any(unseen.values()):
        best = max(cases, key=lambda case: len(unseen[case]))
        yield best
        unseen = {case: values - unseen[best] for case, values in unseen.items()}
