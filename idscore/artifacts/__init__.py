"""Immutable artifacts and their manifests in a store."""
