"""`compile_kernel`, which compiles a function with numba and caches the machine code on disk.

numba's cache is unsuitable: it does not detect a change to a helper or constant in another file, ignores
a read-only cache directory, and imports the compiler and scipy.linalg before it loads anything.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, overload

import numba
import numba.extending
import numpy as np

from idscore.jit import numba_internals
from idscore.jit.numba_internals import DispatcherCache, get_config_value, get_jit_options, user_cache_dir

intrinsic: Any = numba.extending.intrinsic
"""Typed as Any, because numba's annotation includes the typing context, which callers do not pass."""
_TOOLCHAIN_FINGERPRINT = (
    f"{numba.__version__} {np.__version__} {sys.version}".encode()
    + Path(__file__).read_bytes()
    + Path(numba_internals.__file__).read_bytes()
)
_VERSIONED_LIBRARIES = ("numpy", "numba", "llvmlite")
_TRUSTED_UIDS = {0, os.geteuid(), Path(__file__).stat().st_uid}
"""The users whose cache files are loaded: they can already alter this process. A cache may be in /tmp."""


@overload
def compile_kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def compile_kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]: ...
def compile_kernel(function: Any = None, /, **options: Any) -> Any:
    """Apply `numba.njit(nogil=True, **options)`, and cache the code of `function` and all its callees."""
    if function is None:
        return functools.partial(compile_kernel, **options)
    dispatcher = numba.njit(nogil=True, **options)(function)
    _KernelCache(dispatcher).install(dispatcher)
    return dispatcher


class _KernelCache(DispatcherCache):
    """Stores one file per signature and CPU: a checksum, followed by the serialized code."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def read_entries(self, variant: tuple[Any, ...]) -> Iterator[bytes]:
        for path in self._list_cache_paths(variant):
            try:
                with path.open("rb") as file:
                    content = file.read() if os.fstat(file.fileno()).st_uid in _TRUSTED_UIDS else b""
            except OSError:
                continue
            code = content[hashlib.sha256().digest_size :]
            if content.startswith(self._compute_checksum(code)):
                yield code

    def write_entry(self, variant: tuple[Any, ...], code: bytes) -> None:
        for path in self._list_cache_paths(variant):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path = path.with_suffix(f".{os.getpid()}")
                temporary_path.write_bytes(self._compute_checksum(code) + code)
                temporary_path.replace(path)
                return

    def _list_cache_paths(self, variant: tuple[Any, ...]) -> list[Path]:
        """Return the candidate files for `variant`. All are read, and the first writable one is written."""
        function = self._dispatcher.py_func
        key_fields = *variant, sys.implementation.cache_tag, get_config_value("BOUNDSCHECK")
        key = hashlib.sha256(repr(key_fields).encode()).hexdigest()[:16]
        file_name = f"{function.__module__}.{function.__name__}-{key}.nbc"
        package_directory = Path(function.__code__.co_filename).with_name("__pycache__")
        # Without a home directory, or with an empty XDG_CACHE_HOME, this path is relative and is not used.
        user_directory = user_cache_dir("idscore")
        directories = (
            get_config_value("CACHE_DIR"),
            package_directory,
            user_directory if os.path.isabs(user_directory) else "",
        )
        return [Path(directory, file_name) for directory in directories if directory]

    def _compute_checksum(self, code: bytes) -> bytes:
        """Return a digest of the compiler inputs and `code`, so that a stale or corrupt file is never run."""
        parts = [_TOOLCHAIN_FINGERPRINT, *_iter_dependency_bytes(self._dispatcher, set()), code]
        return hashlib.sha256(b"".join(parts)).digest()


def _iter_dependency_bytes(jit_function: Any, visited: set[object]) -> Iterator[bytes]:
    """Yield the bytecode, options and compile-time constants of `jit_function` and of all its callees.

    Source files are not hashed, because a file may change between its import and the first call.
    """
    visited.add(jit_function)
    function = inspect.unwrap(jit_function)
    # The module name matters because cached code imports the modules of its helpers by name.
    yield repr((function.__module__, get_jit_options(jit_function))).encode()
    names: list[str] = []
    for code in _walk_code_objects(function.__code__):
        constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
        yield code.co_code + repr((constants, code.co_names, code.co_varnames)).encode()
        names += code.co_names
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [*(function.__defaults__ or ()), *(cell.cell_contents for cell in function.__closure__ or ())]
    modules = set()
    for value in values:
        if isinstance(value, ModuleType):
            if value not in modules and value.__name__.partition(".")[0] not in _VERSIONED_LIBRARIES:
                modules.add(value)
                values += [vars(value)[name] for name in names if name in vars(value)]
        elif isinstance(inspect.unwrap(value), FunctionType):
            if value not in visited:
                yield from _iter_dependency_bytes(value, visited)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype} {value.shape}".encode() + value.tobytes()
        elif isinstance(value, type):
            enum_members = getattr(value, "__members__", None)
            yield repr((value, enum_members, getattr(value, "_fields", None))).encode()
        else:
            yield repr(value).encode()


def _walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code_objects(constant)
