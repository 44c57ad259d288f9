"""The `asyncdata` command."""
