"""The only module that imports numba's private interfaces, which any numba release may change.

tests/jit/test_numba_internals.py checks each of them.
"""

import contextlib
import functools
import pickle
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import llvmlite.binding
import numba
from numba.core import cgutils, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import _nrt_python  # type: ignore[attr-defined]
from numba.misc.appdirs import user_cache_dir

__all__ = [
    "NO_C_WRAPPER",
    "NO_PYTHON_WRAPPER",
    "NO_REFERENCE_COUNTING",
    "DispatcherCache",
    "cgutils",
    "get_cache",
    "get_config_value",
    "get_jit_options",
    "user_cache_dir",
]

NO_REFERENCE_COUNTING: dict[str, Any] = {"_nrt": False}
"""`njit` options for a function that allocates no arrays."""
NO_C_WRAPPER: dict[str, Any] = {"no_cfunc_wrapper": True}
"""`njit` options for a function that is never passed as a function pointer."""
NO_PYTHON_WRAPPER: dict[str, Any] = {"no_cpython_wrapper": True}
"""`njit` options for a function that only compiled code calls."""


def get_config_value(name: str) -> Any:
    """Return numba's parsed value of the environment variable NUMBA_<name>."""
    return vars(numba.config)[name]


def get_jit_options(function: Any) -> dict[str, Any] | None:
    """Return the `njit` options of `function`, or None if it is not a numba dispatcher."""
    return getattr(function, "targetoptions", None)


def get_cache(dispatcher: Any) -> Any:
    """Return the code cache of `dispatcher`, or None if it is not a numba dispatcher."""
    return getattr(dispatcher, "_cache", None)


class DispatcherCache(NullCache):
    """Adapts numba's cache protocol to a byte store, which a subclass implements.

    A `variant` is a tuple with a stable `repr` that identifies the argument types and the target CPU.
    """

    def install(self, dispatcher: Any) -> None:
        """Make this the code cache of `dispatcher`."""
        dispatcher._cache = self

    @abstractmethod
    def read_entries(self, variant: tuple[Any, ...]) -> Iterator[bytes]:
        """Yield the trusted, up-to-date serialized code stored for `variant`. It is unpickled and run."""

    @abstractmethod
    def write_entry(self, variant: tuple[Any, ...], code: bytes) -> None:
        """Store the serialized `code` of `variant`."""

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        """Return the cached code for the argument types `sig`, or None to make numba compile it."""
        for code in self.read_entries((sig, target_context.codegen().magic_tuple())):
            with contextlib.suppress(OSError):
                _link_runtime()
                result = CompileResult._rebuild(target_context, *pickle.loads(code))
                if result.signature.args == sig:
                    return result
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store the compile result `cres` for the argument types `sig`."""
        if cres.library.has_dynamic_globals:  # The code embeds addresses that are valid only in this process.
            return
        *fields, environments = cres._reduce()
        # Omit the empty environments of numba's built-ins: loading them would only import their modules.
        required_environments = [
            environment
            for environment in environments
            if environment.consts or not environment.globals["__name__"].startswith("numba.")
        ]
        self.write_entry((sig, cres.codegen.magic_tuple()), serialize.dumps((*fields, required_environments)))


@functools.cache
def _link_runtime() -> None:
    """Register numba's allocator symbols with LLVM, as `rtsys.initialize` does, without compiling."""
    for name, address in _nrt_python.c_helpers.items():
        llvmlite.binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
