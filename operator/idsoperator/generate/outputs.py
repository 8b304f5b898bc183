"""The files generated from the pydantic models: the CRDs and the API reference."""

from idsoperator.generate.crds import render_crd
from idsoperator.generate.reference import render_reference
from idsoperator.kinds import STAGE_KINDS

CRD_DIRECTORIES = ("crds", "charts/idscore/crds")


def render_generated_files() -> dict[str, str]:
    """Return the content of each generated file, by its path relative to the repository root."""
    crds = {f"{kind.plural}.yaml": render_crd(kind) for kind in STAGE_KINDS}
    files = {
        f"{directory}/{name}": content for directory in CRD_DIRECTORIES for name, content in crds.items()
    }
    return files | {"docs/reference.md": render_reference()}
