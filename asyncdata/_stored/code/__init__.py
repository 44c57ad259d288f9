"""Telling whether the code of a job has changed since an earlier run.

Code is the user's functions that can be reached from a plan, and the strings and numbers that they
read by name. Jobs and journals store the digest, so it must stay the same for the same code.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from asyncdata._base.errors import logger
from asyncdata._base.text import printable
from asyncdata._plan.node import Node
from asyncdata._stored.code.walk import walk

# "functions" and "constants" map the path by which each was reached to its name in a message,
# followed by its hashes. "objects" lists the paths of the user's objects, such as clients.
CodeDigest: TypeAlias = dict[str, Any]


def digest_of_function(fn: Callable[..., Any]) -> CodeDigest:
    """Imports the user's modules that are named by import statements inside the functions."""
    return _digest(fn)


def digest_of_plan(plan: Node) -> CodeDigest:
    """Covers the functions of all stages, but no settings, such as `resource` and `on_error`."""
    return _digest(plan)


def _digest(root: object) -> CodeDigest:
    found = walk(root)
    return {
        "python": "{} {}.{}".format(sys.implementation.name, *sys.version_info),
        "functions": found.functions,
        "constants": found.constants,
        "objects": sorted(found.objects),
    }


def changed_code(saved: CodeDigest, ours: CodeDigest) -> str | None:
    """A phrase that names a function or a constant that has changed, or None."""
    comparable = saved["python"] == ours["python"]
    if not comparable:
        logger.warning(
            "The earlier run used %s and this one uses %s, so changes to functions go unnoticed. "
            "Only the strings and numbers that they read are compared",
            printable(saved["python"]),
            ours["python"],
        )
    sections = ("functions", "constants") if comparable else ("constants",)
    for section in sections:
        for path, (name, *hashes) in ours[section].items():
            if path in saved[section] and set(hashes).isdisjoint(saved[section][path][1:]):
                return printable(f"{name} has changed")
    if not comparable:
        return None
    # What only one of the two has is a change too, unless it came or went with an object.
    replaced = tuple(f"{path}." for path in set(saved["objects"]) ^ set(ours["objects"]))
    for section in sections:
        for one, other in ((ours, saved), (saved, ours)):
            for path, (name, *_) in one[section].items():
                if path not in other[section] and not path.startswith(replaced):
                    return printable(f"{name} has changed")
    return None
