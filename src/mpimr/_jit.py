"""Compiling kernels with numba, and caching them safely.

numba's own cache is not enough. It lies beside the source, which may be read-only. It misses changes
to the helpers that a kernel calls. And when ranks compile different variants at once, for two types
or on two kinds of CPU, they can claim the same file. So each variant gets a folder of its own, named
by everything that goes into it: whoever writes there writes the same thing, by atomic renames.
"""

import errno
import hashlib
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding
import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
_compiling = threading.Lock()
_LONGEST_WAIT_SECONDS = 60


def helper(fn: Function) -> Function:
    """Mark a function that only kernels call. It is compiled into them."""
    return numba.njit(fn, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)  # type: ignore[no-any-return]


def array(dtype: Any, ndim: int, *, writable: bool = False) -> Any:
    """The type of a C-contiguous array, for a signature."""
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C", readonly=not writable)


def compile_kernel(fn: Function, *argument_types: Any, reorder: bool = False) -> Function:
    """Compile ``fn`` for exactly these types, or load it from the cache.

    With ``reorder``, sums of floats may be taken in any order, which lets their loops be vectorised.
    """
    with _compiling:
        return _compile(
            fn, argument_types, _OPTIONS | ({"fastmath": {"reassoc", "contract", "nsz"}} if reorder else {})
        )


def _compile(fn: Function, argument_types: tuple[Any, ...], options: dict[str, Any]) -> Function:
    sources = _source_digest(Path(fn.__code__.co_filename).parent)
    folder = _folder(f"{fn.__module__} {fn.__name__} {argument_types} {sources}")
    if folder is not None:
        # numba reads this setting when it makes a dispatcher, and the user's own kernels need it back.
        previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            if cached := _load_directly(fn, argument_types):
                return cached  # type: ignore[no-any-return]
            with _turn(folder):  # those who waited find it in the cache
                return numba.njit([argument_types], cache=True, **options)(fn)  # type: ignore[no-any-return]
        except Exception:  # a damaged file or a full disk; any other fault recurs below
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            numba.config.CACHE_DIR = previous
    return numba.njit([argument_types], **options)(fn)  # type: ignore[no-any-return]


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Wait while another process of this host compiles for that folder. It only saves work, and may fail.

    The lock is the name of a socket that never listens: it ends with its process, and needs no file system.
    """
    name = "\0mpimr-" + hashlib.sha256(os.fsencode(folder)).hexdigest()
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    with ExitStack() as held:
        with suppress(OSError):
            lock = held.enter_context(socket.socket(socket.AF_UNIX))
            while _is_taken(lock, name) and time.monotonic() < deadline:
                time.sleep(0.05)
        yield


def _is_taken(lock: socket.socket, name: str) -> bool:
    try:
        lock.bind(name)
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def _load_directly(fn: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Load a cached kernel without first preparing numba to compile, which takes half a second.

    That needs numba's internals. If they have changed, or nothing is cached, return ``None``.
    """
    try:
        from numba.core.runtime import rtsys

        dispatcher = numba.njit(cache=True, **_OPTIONS)(fn)
        rtsys.initialize(dispatcher.targetctx)
        compiled = dispatcher._cache._load_overload(argument_types, dispatcher.targetctx)
        if compiled is None:
            return None
        dispatcher.add_overload(compiled)
        dispatcher.disable_compile()
    except (AttributeError, ImportError, TypeError):
        return None
    return dispatcher


def _folder(variant: str) -> Path | None:
    name = hashlib.sha256(_toolchain() + variant.encode()).hexdigest()[:24]
    for root in _roots():
        try:
            (root / name).mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(root / name, os.W_OK):
            return root / name
    return None


def _roots() -> Iterator[Path]:
    if chosen := os.environ.get("MPIMR_CACHE_DIR"):
        yield Path(chosen)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(home):
        yield Path(home, "mpimr")
    try:
        private = Path(tempfile.gettempdir(), f"mpimr-kernels-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        status = private.lstat()
    except OSError:
        return
    if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # else others could plant code there
        yield private


@cache
def _toolchain() -> bytes:
    """A digest of the compiler and this CPU."""
    target = llvmlite.binding
    cpu = numba.config.CPU_NAME or target.get_host_cpu_name()
    features = numba.config.CPU_FEATURES or target.get_host_cpu_features().flatten()
    return hashlib.sha256(f"{sys.version} {numba.__version__} {cpu} {features}".encode()).digest()


@cache
def _source_digest(package: Path) -> str:
    """A digest of the source that a kernel of ``package`` may call: its own, and the shared helpers."""
    here = Path(__file__)
    sources = [here, here.with_name("_simd.py"), *sorted(package.glob("*.py"))]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
