"""``mpimr.io.images``: BMP, PNG and JPEG files. Pillow decodes them, where the work is done."""

import io
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr._resources import require_here
from mpimr.io.paths import Paths, as_list, expand
from mpimr.io.reader import LIGHT_WORK_DIVISOR, Block, Plan, Reader, Scan, even_cuts, partitions_per_file
from mpimr.io.streams import Stream, reading
from mpimr.io.tables.selection import listing

if TYPE_CHECKING:
    from PIL.Image import Image

ENDINGS = (".bmp", ".png", ".jpg", ".jpeg")
_MOST_PIXELS = 1 << 30  # of an image that must be decoded whole
_BYTES_A_PIXEL = 8  # as decoded, and as red, green and blue
_HEAD_BYTES = 1 << 16


def images(paths: Paths) -> "Images":
    """Images, for ``Driver.cache``. Each partition is an ``ImagePart``.

    ``paths`` is a file, a glob, a folder, a partition file, or a list of them. An uncompressed BMP
    file is cut by rows, from the top; any other image is one partition.
    """
    return Images(as_list(paths))


class _Rows(NamedTuple):
    """How a plain BMP file stores its pixels."""

    offset: int
    stride: int
    direction: int  # -1 if the bottom row comes first
    mode: str  # Pillow's names for the pixels, and for their packing
    packing: str
    palette: tuple[str, bytes] | None


@dataclass(frozen=True, eq=False)
class ImagePart:
    """Some rows of an image, or all of it, as they are stored. Decoding raises ``InputError``."""

    source: str
    width: int
    height: int
    first_row: int
    _rows: _Rows | None = field(repr=False)
    _stored: Any = field(default=None, repr=False)

    def pixels(self) -> NDArray[np.uint8]:
        """Red, green and blue, in the shape ``(height, width, 3)``. Transparency is ignored."""
        view = self.view()
        return np.asarray(self.image()) if view is None else view

    def view(self) -> NDArray[np.uint8] | None:
        """The same without a copy, for a plain BMP file of 24 or 32 bits; else ``None``."""
        if (rows := self._rows) is None or rows.packing not in ("BGR", "BGRX", "BGRA"):
            return None
        lines = self._stored.reshape(self.height, -1)[:: rows.direction, : self.width * len(rows.packing)]
        pixels: NDArray[np.uint8] = lines.reshape(self.height, self.width, -1)[:, :, 2::-1]
        pixels.flags.writeable = False
        return pixels

    def image(self) -> "Image":
        """The pixels as a Pillow image."""
        from PIL import Image

        with _decoding(self.source):
            if (rows := self._rows) is None:
                image = _opened(self.source, io.BytesIO(self._stored))
                image.load()
            else:
                shape = self.width, self.height
                image = Image.frombytes(
                    rows.mode, shape, self._stored.data, "raw", rows.packing, rows.stride, rows.direction
                )
                if rows.palette is not None:
                    image.putpalette(rows.palette[1], rows.palette[0])
            if image.mode.startswith("I"):  # 16 bits of grey, which Pillow would clip, not scale
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode == "P" and np.asarray(image).max() >= len(image.getpalette() or ()) // 3:
                raise InputError(f"{self.source}: is damaged: a pixel's colour is not in the palette")
            image.info.pop("transparency", None)
            image = image if image.mode == "RGB" else image.convert("RGB")
            return image if rows is None else _rounded(image, rows.packing)


@dataclass(frozen=True)
class Images(Reader):
    """What ``images`` returns."""

    paths: list[str]

    def plan(self, partitions: int | None, scan: Scan) -> Plan:
        paths, passed_over = expand(self.paths, ENDINGS)
        wholes: list[_Piece] = scan(_describe, paths)
        counts = partitions_per_file(
            partitions, [whole.size // LIGHT_WORK_DIVISOR if whole.part._rows else 0 for whole in wholes]
        )
        pieces = [piece for whole, count in zip(wholes, counts, strict=True) for piece in whole.cut(count)]
        remarks = {
            "passed over files that are not named like images": passed_over,
            "used only the high 8 of 16 bits in": [whole.source for whole in wholes if whole.deep],
        }
        return Plan(pieces, notes=[f"{text}: {listing(names)}" for text, names in remarks.items() if names])


@dataclass(frozen=True)
class _Piece:
    stream: Stream
    part: ImagePart  # without its bytes
    start: int
    stop: int
    deep: bool = False  # whether it has 16 bits a colour

    @property
    def source(self) -> str:
        return self.stream.path

    @property
    def size(self) -> int:
        return 3 * self.part.width * self.part.height

    def cut(self, count: int) -> Iterator["_Piece"]:
        part, rows = self.part, self.part._rows
        if rows is None:
            yield self
            return
        for top, bottom in even_cuts(part.height, min(count, part.height)):
            start = rows.offset + rows.stride * (top if rows.direction > 0 else part.height - bottom)
            own = replace(part, height=bottom - top, first_row=top)
            yield _Piece(self.stream, own, start, start + rows.stride * own.height)

    def read(self) -> Block:
        stored = self.stream.read_array(self.start, self.stop)
        return Block(replace(self.part, source=str(self.source), _stored=stored))


def _describe(path: str) -> _Piece:
    stream = Stream.of(path)
    with _decoding(path), open(path, "rb") as plain:
        file = plain if stream.seekable else io.BytesIO(stream.read(0, sys.maxsize))
        image = _opened(path, file)
        (width, height), rows = image.size, None
        if image.format == "BMP" and image.tile[0][0] == "raw":
            rows = _rows_of(image, stream.read(0, _HEAD_BYTES))
    if rows is None:
        if width * height > _MOST_PIXELS:
            raise InputError(
                f"{path}: has {width * height:,} pixels; above {_MOST_PIXELS:,}, only plain BMP can be read, "
                "so convert it or cut it into tiles"
            )
        require_here(
            _BYTES_A_PIXEL * width * height,
            f"{path}: decoding {width:,} x {height:,} pixels",
            "convert it to plain BMP, or cut it into tiles",
        )
        deep = image.format == "PNG" and stream.read(24, 25) == bytes([16])
        return _Piece(stream, ImagePart(path, width, height, 0, None), 0, sys.maxsize, deep)
    if (stop := rows.offset + rows.stride * height) > stream.size():
        raise InputError(f"{path}: the file is cut off")
    return _Piece(stream, ImagePart(path, width, height, 0, rows), rows.offset, stop)


def _rows_of(image: Any, head: bytes) -> _Rows:
    _, _, offset, (packing, stride, direction) = image.tile[0]
    if image.mode not in ("1", "L"):
        palette = image.palette and image.palette.getdata()
        return _Rows(offset, stride, direction, image.mode, packing, palette)
    # For a palette of greys, Pillow assumes the usual number of bits a pixel, whatever the file says.
    (bits,) = struct.unpack_from("<H", head, 24 if head[14] == 12 else 28)
    greys = bytes(level for level in ((0, 255) if image.mode == "1" else range(256)) for _ in "RGB")
    return _Rows(offset, stride, direction, "P", "P" if bits == 8 else f"P;{bits}", ("RGB", greys))


def _rounded(image: "Image", packing: str) -> "Image":
    """Pillow widens five or six bits to eight by rounding down. The nearest value is the right one."""
    tops = {"BGR;15": (31, 31, 31), "BGR;16": (31, 63, 31)}.get(packing)
    if tops is None:
        return image
    return image.point([round(-(-low * top // 255) * 255 / top) for top in tops for low in range(256)])


def _opened(path: str, file: Any) -> Any:
    """Not by ``Image.open``, which refuses large images and tries every format."""
    from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin

    start = file.read(4)
    file.seek(0)
    for magic, kind in (
        (b"BM", BmpImagePlugin.BmpImageFile),
        (b"\x89PNG", PngImagePlugin.PngImageFile),
        (b"\xff\xd8\xff", JpegImagePlugin.JpegImageFile),
    ):
        if start.startswith(magic):
            try:
                return kind(file)
            except SyntaxError:
                raise InputError(f"{path}: the header is damaged or cut off") from None
    raise InputError(f"{path}: {'is not a BMP, PNG or JPEG image' if start else 'the file is empty'}")


@contextmanager
def _decoding(path: str) -> Iterator[None]:
    with reading(path, SyntaxError, ValueError, IndexError, OverflowError, struct.error):
        yield
