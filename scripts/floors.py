"""Prints a pip constraints file that pins each dependency to its floor in pyproject.toml."""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"


def requirements():
    """What users install: the dependencies, and every extra but those for development."""
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    found = list(project["dependencies"])
    for extra, listed in project["optional-dependencies"].items():
        if not extra.startswith(("test", "lint", "docs")):
            found += listed
    return found


def pinned(requirement):
    if not re.fullmatch(r"[\w.-]+>=[\d.]+(;.*)?", requirement):
        raise ValueError(f"{requirement!r} must have the form 'name>=version'")
    return requirement.replace(">=", "==", 1)


if __name__ == "__main__":
    print(*map(pinned, requirements()), sep="\n")
