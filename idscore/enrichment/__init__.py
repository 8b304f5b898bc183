"""Enrichers, which add columns to decoded records."""
