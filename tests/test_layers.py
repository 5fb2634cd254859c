"""Every public name exists."""

import pytest

import mpimr


@pytest.mark.parametrize("package", [mpimr, mpimr.io, mpimr.apps])
def test_every_public_name_exists(package):
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
