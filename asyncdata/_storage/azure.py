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
    here = {**_in_environment(), **_from_connection_string()}
    named = here.get("azure_storage_account_name") or here.get("account_name")
    if _has_credentials(options) or (named == account and _has_credentials(here)):
        return f"abfss://{container}@{account}.dfs.core.windows.net/{unquote(key)}"
    return url


def _from_connection_string() -> dict[str, str]:
    text = _in_environment().get("azure_storage_connection_string", "")
    parts = [part.strip().partition("=") for part in text.split(";")]
    named = {name.lower(): value for name, _, value in parts}
    return {option: named[name] for name, option in _CONNECTION_PARTS.items() if name in named}


def azure_options(given: Mapping[str, Any], base: str) -> dict[str, Any]:
    """The connection string counts only where nothing else gives an account or credentials."""
    others = [*given, *(name for name in _in_environment() if name.startswith("azure_storage"))]
    options, found = dict(given), _from_connection_string()
    account = base.partition("@")[2].partition(".")[0]
    has_no_account = not any(_CREDENTIAL.search(name) or "account_name" in name for name in others)
    if has_no_account and account in ("", found.get("account_name")):
        options = found | options
    # obstore refuses an account that is given twice.
    return {k: v for k, v in options.items() if not ("account_name" in k and v == account)}
