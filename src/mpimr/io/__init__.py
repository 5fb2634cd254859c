"""Readers of input files, to pass to ``Driver.cache``, and writers of result files. Neither uses MPI."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
