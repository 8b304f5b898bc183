"""Deletion of superseded artifacts, or of all that idscore stored. Unrecognized files are never deleted."""
