"""The private numba interfaces that idscore depends on. Run these first when upgrading numba."""

import importlib
import inspect
import operator
import re
from pathlib import Path

import numba
import pytest

SOURCE_DIRECTORY = Path(__file__).parents[2] / "idscore"
PRIVATE_USAGE = re.compile(
    r"\bnumba\.(?!(?:extending|types)\b)\w+[\w.]* import |\bnumba\.(?:core|misc|config)\b|\b_nrt\b"
)
PUBLIC_IMPORT = "from numba.core import event"
"""numba documents its event API as public."""

PRIVATE_PARAMETERS = {
    "numba.core.caching:NullCache.load_overload": ["self", "sig", "target_context"],
    "numba.core.caching:NullCache.save_overload": ["self", "sig", "cres"],
    "numba.core.compiler:CompileResult._reduce": ["self"],
    "numba.core.compiler:CompileResult._rebuild": [
        *("target_context", "libdata", "fndesc", "env", "signature", "objectmode", "lifted", "typeann"),
        *("reload_init", "referenced_envs"),
    ],
    "numba.core.codegen:CPUCodegen.magic_tuple": ["self"],
    "numba.core.serialize:dumps": ["obj"],
    "numba.core.cgutils:raw_memmove": ["builder", "dst", "src", "count", "itemsize", "align"],
    "numba.core.cgutils:get_or_insert_function": ["module", "fnty", "name"],
    "numba.core.cgutils:alloca_once_value": ["builder", "value", "name", "zfill"],
    "numba.core.cgutils:for_range": ["builder", "count", "start", "intp"],
    "numba.core.base:BaseContext.make_array": ["self", "typ"],
    "numba.misc.appdirs:user_cache_dir": ["appname", "appauthor", "version", "opinion"],
}
PRIVATE_ATTRIBUTES = [
    "numba.core.cgutils:voidptr_t",
    "numba.core.cgutils:int32_t",
    "numba.core.codegen:CPUCodeLibrary.has_dynamic_globals",
    "numba.core.compiler:CompileResult.codegen",
    "numba.core.config:BOUNDSCHECK",
    "numba.core.config:CACHE_DIR",
    "numba.core.cpu:CPUTargetOptions._nrt",
    "numba.core.cpu:CPUTargetOptions.no_cfunc_wrapper",
    "numba.core.cpu:CPUTargetOptions.no_cpython_wrapper",
    "numba.core.runtime._nrt_python:c_helpers",
]


def format_failure(interface):
    return f"numba {numba.__version__} changed {interface}: update idscore/jit/numba_internals.py"


def import_private_name(qualified_name):
    module_name, attribute_path = qualified_name.split(":")
    try:
        return operator.attrgetter(attribute_path)(importlib.import_module(module_name))
    except ImportError, AttributeError:
        pytest.fail(format_failure(qualified_name))


@pytest.mark.parametrize("qualified_name", PRIVATE_ATTRIBUTES)
def test_private_attribute_exists(qualified_name):
    import_private_name(qualified_name)


@pytest.mark.parametrize(("qualified_name", "expected"), PRIVATE_PARAMETERS.items(), ids=PRIVATE_PARAMETERS)
def test_private_function_has_expected_parameters(qualified_name, expected):
    parameters = list(inspect.signature(import_private_name(qualified_name)).parameters)
    assert parameters == expected, format_failure(qualified_name)


def test_dispatcher_stores_and_loads_code_through_installed_cache():
    # Imported here, so that the tests above still name the cause if this import fails.
    from idscore.jit.numba_internals import DispatcherCache, get_cache, get_jit_options

    class MemoryCache(DispatcherCache):
        def read_entries(self, variant):
            return iter(entries.get(variant, []))

        def write_entry(self, variant, code):
            entries[variant] = [code]

    def add_one(value):
        return value + 1

    entries = {}
    for expected_hit_count in (0, 1):
        dispatcher = numba.njit(nogil=True)(add_one)
        assert get_cache(dispatcher) is not None, format_failure("Dispatcher._cache")
        assert get_jit_options(dispatcher)["nogil"], format_failure("Dispatcher.targetoptions")
        MemoryCache().install(dispatcher)
        assert dispatcher(1) == 2
        assert len(entries) == 1, format_failure("the call to save_overload")
        assert dispatcher.stats.cache_hits.total() == expected_hit_count, format_failure("load_overload")


def test_no_other_source_module_uses_private_numba_interfaces():
    private_usages = [
        f"{path.relative_to(SOURCE_DIRECTORY)}: {line.strip()}"
        for path in SOURCE_DIRECTORY.rglob("*.py")
        if path.name != "numba_internals.py"
        for line in path.read_text().splitlines()
        if PRIVATE_USAGE.search(line) and line.strip() != PUBLIC_IMPORT
    ]
    assert private_usages == []
