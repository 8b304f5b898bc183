"""Finds an alert format's module. The formats are registered in `idscore.api.serving.AlertFormat`."""

import importlib
from collections.abc import Callable
from typing import get_args

from idscore.alerts.incident import Incident
from idscore.api.serving import AlertFormat
from idscore.errors import InputError

type Formatter = Callable[[Incident], bytes]
"""Renders an incident as one line, with its line feed."""


def load_formatter(name: str) -> Formatter:
    """Return the `format_incident` function of the module with this name."""
    if name not in get_args(AlertFormat):
        raise InputError(f"unknown alert format {name!r}: expected {' or '.join(get_args(AlertFormat))}")
    return importlib.import_module(f"{__package__}.{name}").format_incident
