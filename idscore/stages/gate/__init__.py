"""The promotion gate, which compares a new detector with the serving one."""
