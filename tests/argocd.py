"""Runs the shipped health check in a real Lua 5.1. Argo CD itself, whose Lua is written in Go, is not run."""

from pathlib import Path

import yaml
from lupa.lua51 import LuaRuntime

ARGOCD_DIRECTORY = Path(__file__).resolve().parents[1] / "gitops/argocd"
# Argo CD opens the base and table libraries. Strings get their methods from the string library.
REMOVE_LIBRARIES_SCRIPT = """
getmetatable("").__index = nil
string, math, io, os, debug, coroutine, python = nil
"""


def evaluate_health(resource):
    """Return (status, message) from the script that argocd-cm configures for the kind of `resource`."""
    (config_map,) = yaml.safe_load((ARGOCD_DIRECTORY / "kustomization.yaml").read_text())[
        "configMapGenerator"
    ]
    scripts = dict(entry.split("=") for entry in config_map["files"])
    script = scripts[
        f"resource.customizations.health.{resource['apiVersion'].split('/')[0]}_{resource['kind']}"
    ]
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(resource, recursive=True)
    lua.execute(REMOVE_LIBRARIES_SCRIPT)
    result = lua.execute((ARGOCD_DIRECTORY / script).read_text())
    return result.status, result.message
