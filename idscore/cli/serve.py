"""The `idscore serve` command."""

import logging
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from idscore.cli.arguments import ModelArgument
from idscore.cli.import_gc import pause_garbage_collection
from idscore.cli.termination_message import report_failure_and_exit
from idscore.errors import InputError

DEFAULT_STATE_DIRECTORY = "idscore-state"


def serve_detector(
    model: ModelArgument,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", help="A directory or prefix to watch. May be repeated.")
    ] = None,
    sinks: Annotated[
        list[str] | None,
        typer.Option(
            "--sink", help="A directory, prefix or webhook for alerts, or - (the default). May be repeated."
        ),
    ] = None,
    manifest: Annotated[
        Path | None,
        typer.Option(help="A file with the Detector whose settings to use. Options override them."),
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(
            help="Where checkpoints and undelivered alerts are stored.", show_default=DEFAULT_STATE_DIRECTORY
        ),
    ] = None,
    window: Annotated[int | None, typer.Option(help="Seconds of traffic in one incident.")] = None,
    flush_after: Annotated[
        int | None,
        typer.Option(
            help="Seconds without a new file after which a stream is flushed.",
            show_default="derived from the interval between its files",
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on.")] = 8080,
) -> None:
    """Watch directories or prefixes and send alerts to sinks. With $IDSCORE_TOKEN, also score over HTTP."""
    with pause_garbage_collection():
        from pydantic import ValidationError

        from idscore.api.manifests import format_validation_error, load_serving_settings
        from idscore.api.serving import SERVICE_VARIABLE, TOKEN_VARIABLE, ServiceConfig, ServingSettings
        from idscore.detection.bundle import Bundle
        from idscore.service.server import run_service
        from idscore.storage.filesystem import create_private_directory
        from idscore.storage.router import Storage, join_url

    options = {
        "inputs": [{"url": url} for url in inputs] if inputs else None,
        "sinks": [{"url": url} for url in sinks] if sinks else None,
        "incidentWindow": window,
        "flushAfter": flush_after,
    }
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("idscore").setLevel(logging.INFO)
    operator_config_json = os.environ.get(SERVICE_VARIABLE)
    with report_failure_and_exit() if operator_config_json else nullcontext():
        storage = Storage.from_environment()
        serving = load_serving_settings(manifest) if manifest else ServingSettings()
        try:
            if operator_config_json:
                config = ServiceConfig.model_validate_json(operator_config_json)
                storage, serving = Storage.from_spec(config.storage), config.serving
                state = state or join_url(config.storage.url, "state", config.name)
            overrides = {name: value for name, value in options.items() if value is not None}
            serving = ServingSettings.model_validate(serving.to_json_dict() | overrides)
        except ValidationError as error:
            raise InputError(
                format_validation_error(error, f"{SERVICE_VARIABLE}." if operator_config_json else "")
            ) from error
        # A Secret created from a file often ends in a newline.
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        bundle = Bundle.open(storage, model)
        if serving.inputs:
            create_private_directory(state or DEFAULT_STATE_DIRECTORY)
        run_service(
            bundle,
            storage,
            serving,
            state or DEFAULT_STATE_DIRECTORY,
            (host, port),
            token,
            bool(operator_config_json),
        )
