"""The on-disk cache of compiled kernels."""

import os
import subprocess
import sys

import pytest

MAIN_SOURCE = """
import sys
import numpy as np
import far
from idscore.jit.cache import compile_kernel
from near import OFFSET, helper

@compile_kernel
def compute(x):
    return np.full(2, helper(x) + OFFSET + far.TABLE[1])

print(compute(1)[0], "loaded" if compute.stats.cache_hits else "compiled", "scipy.linalg" in sys.modules)
"""
NEAR_SOURCE = """
import numba
from far import BASE, deepest

OFFSET = BASE * 10

@numba.njit
def helper(x):
    return deepest(x)
"""
FAR_SOURCE = """
import numba
import numpy as np
from furthest import BASE, ENTRY

TABLE = np.array([0, ENTRY])

@numba.njit
def deepest(x):
    return x * 2
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "installed"
    directory.mkdir()
    for name, source in {
        "main": MAIN_SOURCE,
        "near": NEAR_SOURCE,
        "far": FAR_SOURCE,
        "furthest": "BASE, ENTRY = 1, 100",
    }.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def run_main(package, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"XDG_CACHE_HOME": str(package.parent / "home"), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, package / "main.py"]
    return subprocess.check_output(command, env=environment | variables, cwd=package, text=True).strip()


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_cached_kernel_loads_without_compiler_and_recompiles_on_dependency_change(package):
    assert run_main(package).startswith("112 compiled")
    assert run_main(package) == "112 loaded False"
    replace_in_file(package / "far.py", "x * 2", "x * 3")
    assert run_main(package).startswith("113 compiled")
    replace_in_file(package / "furthest.py", "= 1,", "= 2,")
    assert run_main(package).startswith("123 compiled")
    replace_in_file(package / "furthest.py", "100", "200")
    assert run_main(package).startswith("223 compiled")
    assert len(list(package.glob("__pycache__/*.nbc"))) == 1


def test_helper_modified_during_run_is_recompiled_by_next_process(package):
    modification_code = "open(far.__file__, 'a').write('deepest = numba.njit(lambda x: x * 5)')"
    replace_in_file(package / "main.py", "print(", f"{modification_code}\nprint(")
    assert run_main(package).startswith("112 compiled")
    replace_in_file(package / "main.py", modification_code, "")
    assert run_main(package).startswith("115 compiled")


def test_corrupt_cache_file_or_boundscheck_change_forces_recompilation(package):
    run_main(package)
    (cache_file,) = package.glob("__pycache__/*.nbc")
    cache_file.write_bytes(cache_file.read_bytes()[:-100])
    assert run_main(package).startswith("112 compiled")
    assert run_main(package, NUMBA_BOUNDSCHECK="1").startswith("112 compiled")


def test_unwritable_cache_directory_falls_back_to_user_cache(package):
    # A regular file at the directory's path also blocks root, unlike permissions.
    blocking_file = package / "__pycache__"
    blocking_file.touch()
    unwritable_variables = {"XDG_CACHE_HOME": str(blocking_file), "NUMBA_CACHE_DIR": str(blocking_file)}
    assert run_main(package, **unwritable_variables).startswith("112 compiled")
    assert run_main(package).startswith("112 compiled")
    assert run_main(package) == "112 loaded False"


def test_empty_xdg_cache_home_writes_nothing_in_working_directory(package):
    (package / "__pycache__").touch()
    assert run_main(package, XDG_CACHE_HOME="").startswith("112 compiled")
    assert not list(package.rglob("*.nbc"))


def test_cache_file_owned_by_another_user_is_not_loaded(package):
    run_main(package)
    # Only root can change a file's owner, so fstat is patched.
    fake_owner_code = "import os; os.fstat = lambda descriptor: os.stat_result([54321] * 10)"
    replace_in_file(package / "main.py", "print(", f"{fake_owner_code}\nprint(")
    assert run_main(package).startswith("112 compiled")


def test_kernel_checksums_are_equal_across_processes():
    """Guard against a constant whose `repr` varies by process, which would force compilation on every run."""
    script = """
import sys
from idscore.jit.cache import _KernelCache
from idscore.jit.numba_internals import get_cache
import idscore.detection.stream_detector, idscore.meter.flow_meter, idscore.enrichment.host_windows
for name, module in sorted(sys.modules.items()):
    for value in vars(module).values() if name.startswith("idscore.") else ():
        if isinstance(cache := get_cache(value), _KernelCache):
            print(value.__name__, cache._compute_checksum(b"").hex())
"""
    first_output, second_output = (
        subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)
    )
    assert first_output == second_output
    assert "meter_buffer" in first_output
