"""Readers, to pass to ``Driver.cache``, and result files. Nothing here knows of MPI."""

from mpimr.io.results import check_output, replacing, write_result
from mpimr.io.tables.plan import table
from mpimr.io.text_files import text
from mpimr.io.whole_files import files, read_bytes

__all__ = ["check_output", "files", "read_bytes", "replacing", "table", "text", "write_result"]
