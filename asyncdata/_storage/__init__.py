"""Bytes from files: paths, globs and decompression."""
