"""Readers, to pass to ``Driver.cache``, and result files. Nothing here knows of MPI."""

from mpimr.io.results import check_output, replacing, write_result
from mpimr.io.tables.plan import table

__all__ = ["check_output", "replacing", "table", "write_result"]
