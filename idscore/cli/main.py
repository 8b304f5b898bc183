"""Registers the commands, and prints an IdscoreError as a message without a traceback."""

import gc
import os
import signal
import sys
from typing import Annotated

import typer

from idscore.cli import detect, evaluate, flows, purge, run, score, serve, stage, train
from idscore.errors import IdscoreError

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Typer's tracebacks can print local variables, which may contain payloads.
    pretty_exceptions_enable=False,
)
app.command("train")(train.train_detector)
app.command("run")(run.run_manifests)
app.command("detect")(detect.detect_incidents)
app.command("score")(score.score_files)
app.command("evaluate")(evaluate.evaluate_detector)
app.command("flows")(flows.export_flows)
app.command("serve")(serve.serve_detector)
app.command("purge")(purge.purge_storage)
app.command("stage", hidden=True)(stage.execute_stage)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"idscore {version('idscore')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train a network intrusion detector on your own traffic, and run it.

    \b
    With a directory of normal captures, and one capture to analyse:
      idscore train benign=quiet-week/ --out model
      idscore detect model today.pcap > alerts.json
    """


def main() -> None:
    """Configure the process and run the command in `sys.argv`."""
    # The matrices are small, so additional BLAS threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would read every installed package's metadata, to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Raise SystemExit on SIGTERM, so that temporary files, which contain payloads, are removed.
    signal.signal(signal.SIGTERM, lambda signal_number, frame: sys.exit(128 + signal_number))
    try:
        app(prog_name="idscore")
    except IdscoreError as error:
        sys.exit(f"idscore: {error}")
    finally:
        if "triton" in sys.modules:
            gc.unfreeze()  # torch's CUDA build imports triton, which reports uncollected objects as leaks.
        else:
            gc.freeze()  # Otherwise the interpreter runs several full garbage collections at exit.
