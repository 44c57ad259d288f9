"""A pytest plugin, `-p imported_first`: imports a typical user's packages before asyncdata."""

import gc
from importlib import import_module

import offline  # noqa: F401

PACKAGES = [
    "aiohttp", "anthropic", "datasets", "jax", "lightning", "openai", "pandas", "sniffio",
    "torch", "transformers", "trio", "webdataset",
]  # fmt: skip

for package in PACKAGES:
    import_module(package)


def pytest_collection_finish():
    # Many tests call gc.collect(), which would otherwise walk all these packages' objects.
    gc.collect()
    gc.freeze()
