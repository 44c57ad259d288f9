"""The two forms in which Azure's portal hands out access: blob URLs and connection strings."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

_BLOB_URL = re.compile(r"(?i)https://(\w+)\.(?:blob|dfs)\.core\.windows\.net/([^/?]+)/?([^?]*)")
_CREDENTIAL = re.compile(r"(?i)key|sas|token|client_id|credential_provider|azure_cli")
_CONNECTION_PARTS = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "blobendpoint": "endpoint",
    "sharedaccesssignature": "sas_key",
}


def _in_environment() -> dict[str, str]:
    return {name.lower(): value for name, value in os.environ.items() if name[:6] == "AZURE_"}


def _has_credentials(options: Mapping[str, Any]) -> bool:
    return any(map(_CREDENTIAL.search, options))


def as_store_url(url: str, options: Mapping[str, Any]) -> str:
    """A blob's HTTPS URL is read as plain HTTP, unless there are credentials for its account."""
    if (found := _BLOB_URL.fullmatch(url)) is None:
        return url
    account, container, key = found.groups()
    here = {**_in_environment(), **azure_options({})}
    named = here.get("azure_storage_account_name") or here.get("account_name")
    if _has_credentials(options) or (named == account and _has_credentials(here)):
        return f"abfss://{container}@{account}.dfs.core.windows.net/{unquote(key)}"
    return url


def azure_options(given: Mapping[str, Any]) -> dict[str, Any]:
    here = _in_environment()
    storage = {name: value for name, value in here.items() if name.startswith("azure_storage")}
    text = here.get("azure_storage_connection_string", "")
    if _has_credentials({**given, **storage}) or any("account_name" in name for name in given):
        return dict(given)
    parts = [part.strip().partition("=") for part in text.split(";")]
    found = {_CONNECTION_PARTS.get(name.lower(), ""): value for name, _, value in parts}
    found.pop("", None)
    return {**found, **given}
