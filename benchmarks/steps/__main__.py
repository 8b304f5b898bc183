"""python -m benchmarks.steps STEP ARGUMENTS...: runs a step with the idscore command's process settings."""

import atexit
import gc
import importlib
import os
import sys

if __name__ == "__main__":
    # The variables must be set before the step imports numpy and pydantic.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    atexit.register(gc.freeze)
    importlib.import_module(f"benchmarks.steps.{sys.argv[1]}").main(sys.argv[2:])
