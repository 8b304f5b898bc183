"""The complete input of the planning functions."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from idsoperator.config import OperatorConfig
from idsoperator.kinds import JsonObject, ObjectKind
from idsoperator.objects.metadata import OWNER_LABEL, get_label


@dataclass(frozen=True)
class NamespaceSnapshot:
    """The objects of one namespace, as observed at the time `now`."""

    namespace: JsonObject
    objects: dict[ObjectKind, list[JsonObject]]
    """Has no key for a kind that the API server does not serve."""
    config: OperatorConfig
    now: datetime
    api_errors: dict[str | None, str] = field(default_factory=dict)
    """The writes rejected in this reconcile, by owner uid. Per-namespace objects have the key None."""
    term_start_time: datetime | None = None
    """When this replica became the leader."""

    def list_objects(self, kind: ObjectKind) -> list[JsonObject]:
        """Return all objects of `kind`."""
        return self.objects.get(kind, [])

    def get_object(self, kind: ObjectKind, name: str) -> JsonObject | None:
        """Return the object of `kind` called `name`, or None."""
        return self._objects_by_name.get((kind, name))

    def list_owned(self, kind: ObjectKind, owner: JsonObject) -> list[JsonObject]:
        """Return the objects of `kind` whose owner label is the uid of `owner`."""
        return self._objects_by_owner.get((kind, owner["metadata"]["uid"]), [])

    def get_elapsed_seconds(self, timestamp: str) -> float:
        """Return the seconds from the RFC 3339 `timestamp` to `now`."""
        return (self.now - datetime.fromisoformat(timestamp)).total_seconds()

    @cached_property
    def _objects_by_name(self) -> dict[tuple[ObjectKind, str], JsonObject]:
        return {
            (kind, body["metadata"]["name"]): body for kind, bodies in self.objects.items() for body in bodies
        }

    @cached_property
    def _objects_by_owner(self) -> dict[tuple[ObjectKind, str | None], list[JsonObject]]:
        objects_by_owner = defaultdict(list)
        for kind, bodies in self.objects.items():
            for body in bodies:
                objects_by_owner[kind, get_label(body, OWNER_LABEL)].append(body)
        return objects_by_owner
