"""Exports that are imported on first use: the process that only starts ranks needs no NumPy."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(
    namespace: dict[str, Any], homes: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's ``__getattr__`` and ``__dir__``. ``homes`` maps each name to its module."""
    package = namespace["__name__"]

    def resolve(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(homes[name])
        namespace[name] = module if homes[name] == f"{package}.{name}" else getattr(module, name)
        return namespace[name]

    return resolve, lambda: sorted(namespace["__all__"])
