"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idscore.errors import NotFoundError

if TYPE_CHECKING:
    from idscore.detection.bundle import Bundle
    from idscore.storage.router import Storage

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A directory or URL that contains a trained detector.")
]
PathsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="PATH", help="Captures or flow tables: files, directories, storage URLs, or - for stdin."
    ),
]
LabelledPathsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="[LABEL=]PATH",
        help="Captures or flow tables. LABEL= labels all of a path's records; normal traffic is 'benign'.",
    ),
]
OutputTableOption = Annotated[
    str, typer.Option("--out", metavar="FILE", help="The table to write: .parquet, .csv or .jsonl.")
]


def open_model(storage: Storage, model: str, paths: list[str]) -> Bundle:
    """Open the bundle at `model`. If it is missing and one of `paths` is a model, report the wrong order."""
    from idscore.artifacts.repository import EXPORTED_MANIFEST
    from idscore.detection.bundle import Bundle

    try:
        return Bundle.open(storage, model)
    except NotFoundError as error:
        for path in paths:
            if os.path.isfile(os.path.join(path, EXPORTED_MANIFEST)):
                raise NotFoundError(
                    f"{model}: is not a model, but {path} is. Pass the model as the first argument"
                ) from error
        raise


def split_label(argument: str) -> tuple[str | None, str]:
    """Split "[LABEL=]PATH" into (label or None, path).

    A URL or an existing path that contains an equals sign, such as day=1/flows.csv, has no label.
    """
    label, separator, path = argument.partition("=")
    if not (label and separator and path) or "://" in label or Path(argument).exists():
        return None, argument
    # Shells do not always expand ~ after an equals sign.
    return label, path if "://" in path or path == "-" else str(Path(path).expanduser())
