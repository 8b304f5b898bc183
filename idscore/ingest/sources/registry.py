"""The sources that are selected by URL scheme. Every other URL is a file, a directory or a store's prefix."""

from pkgutil import resolve_name

from idscore.ingest.sources.base import Source

SOURCE_CLASSES: dict[str, str] = {}
"""`module:Class` by URL scheme. A module is imported only when its scheme is used."""


def find_source_class(url: str) -> type[Source] | None:
    """Return the class that is registered for the scheme of `url`, if there is one."""
    scheme, separator, _ = url.partition("://")
    return resolve_name(SOURCE_CLASSES[scheme]) if separator and scheme in SOURCE_CLASSES else None
