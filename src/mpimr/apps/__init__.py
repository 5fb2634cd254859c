"""The built-in applications. Each takes a driver and its input: a path, an array or a data set."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
