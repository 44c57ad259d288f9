"""Telling the user's modules from installed ones, and finding their source without importing it."""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from asyncdata._base.text import short_hash
from asyncdata._stored import bytecode

_OURS = str(Path(__file__).parents[1]) + os.sep
_INSTALLED = ("site-packages", "dist-packages")


def is_installed(file: str | None) -> bool:
    """Whether the file is Python's, ours or an installed package's. None means a built-in module."""
    if file is None or file in ("built-in", "frozen") or file.startswith(("<frozen", _OURS)):
        return True
    in_python = file.startswith(sysconfig.get_path("stdlib") + os.sep)
    return in_python or any(part in _INSTALLED for part in file.split(os.sep))


def is_installed_spec(spec: ModuleSpec) -> bool:
    """A namespace package has no file, so its first folder decides."""
    return is_installed(spec.origin or next(iter(spec.submodule_search_locations or ()), None))


def is_users(name: str | None) -> bool:
    """For an imported module. One that was made at run time, as in a notebook, is the user's."""
    module = sys.modules.get(name or "")
    if name == "__main__" or module is None:
        return name is not None and not _is_part_of_installed(name)
    if file := vars(module).get("__file__"):
        return not is_installed(file)
    if folders := list(vars(module).get("__path__", ())):
        return not all(map(is_installed, folders))
    return name not in sys.builtin_module_names and not _is_part_of_installed(name or "")


def _is_part_of_installed(name: str) -> bool:
    top = name.partition(".")[0]
    return top != name and top in sys.modules and not is_users(top)


def _specs(name: str) -> Iterator[ModuleSpec]:
    """The specs of the module's parent packages and then its own, as far as they exist."""
    top, *rest = name.split(".")
    spec = None
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top)
    while spec is not None:
        yield spec
        if not rest or not (folders := spec.submodule_search_locations):
            return
        spec = PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", list(folders))


def code_versions(files: dict[str, str], imported: set[str]) -> dict[str, str]:
    """Identifies each module's code: by a hash of the user's source, or by a package's version.

    `files` has the path of each user's module that counts alone. The modules in `imported` count
    along with all that they import in turn.
    """
    files, packages, waiting, seen = dict(files), set(), list(imported), set()
    while waiting:
        for spec in _specs(waiting.pop()):
            if is_installed_spec(spec):
                packages.add(spec.name)
                break
            if spec.origin and spec.name not in seen:
                seen.add(spec.name)
                files[spec.name] = spec.origin
                with suppress(OSError, SyntaxError, ValueError):  # Such as a compiled module.
                    code = compile(Path(spec.origin).read_bytes(), spec.origin, "exec")
                    waiting += bytecode.imports(code, spec.parent or "")
    found = {f"the source of module {name}": _source_hash(file) for name, file in files.items()}
    others = packages - sys.stdlib_module_names - {"asyncdata"}
    return found | {f"the version of {name}": _version(name) for name in others}


def _source_hash(file: str) -> str:
    return short_hash(Path(file).read_bytes()) if os.path.isfile(file) else ""


@cache
def _distributions() -> Mapping[str, list[str]]:
    from importlib.metadata import packages_distributions

    return packages_distributions()


def _version(package: str) -> str:
    from importlib.metadata import version

    return " ".join(sorted({version(each) for each in _distributions().get(package, ())}))
