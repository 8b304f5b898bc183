"""File handling before parsing: ordering, decompression, archives, and files to skip."""
