from hypothesis import given
from hypothesis import strategies as st

from mpimr.rma.allocator import FirstFitAllocator


@given(st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 9))))
def test_spans_never_overlap_and_gaps_join_again(steps):
    space, held = FirstFitAllocator(128, 4224), {}
    for size, slot in steps:
        if slot in held:
            space.free(held.pop(slot)[0])
        elif (start := space.allocate(size)) is not None:
            assert start % 64 == 0
            assert 128 <= start <= 4224 - size
            assert all(stop <= start or start + size <= other != start for other, stop in held.values())
            held[slot] = start, start + size
    for start, _ in held.values():
        space.free(start)
    assert (space.allocate(4097), space.allocate(4096)) == (None, 128)
