"""Generates the CRDs and the API reference: `python -m idsoperator.generate`."""
