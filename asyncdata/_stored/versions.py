"""Refusing what a later release has stored."""

from __future__ import annotations

from asyncdata._base.errors import StateError


def newer_version_error(what: str, version: int, ours: int) -> StateError:
    return StateError(
        f"{what} has format version {version}, and this asyncdata reads up to {ours}: upgrade it"
    )
