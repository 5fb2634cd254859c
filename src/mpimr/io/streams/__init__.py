"""From a file to its bytes, and from those to lines of text: decompression, encodings and line breaks."""

from mpimr.io.streams.stream import Stream, reading

__all__ = ["Stream", "reading"]
