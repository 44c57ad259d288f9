"""Making obstore's clients, and keeping their credentials out of sight."""

from __future__ import annotations

import configparser
import os
import re
import threading
from collections.abc import Mapping
from typing import Any

from asyncdata._base import credentials
from asyncdata._base.credentials import secrets_in
from asyncdata._base.errors import ForkedError
from asyncdata._base.extras import require
from asyncdata._storage.urls import is_http, without_url_secrets

# Only a stall is timed closely: the whole request's clock also runs while the consumer pauses.
_CLIENT = {"allow_http": True, "read_timeout": "10s", "timeout": "1h"}
_ENVIRONMENT = ("AWS_", "GOOGLE_", "AZURE_", "AZURITE_")
_LOCATION = re.compile(
    "endpoint|account_name|base_url|emulator|blob_storage_url|fabric", re.IGNORECASE
)
_PROFILE_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_KEPT_CLIENTS = 64

# Shared by all pipelines, since an interleave builds a reader for each file and a client is dear.
_clients: dict[tuple[object, ...], Any] = {}
_lock = threading.Lock()
_first_process: list[int] = []  # The one in which obstore's threads run.


class Storage:
    """The `storage_options` of a reader."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
        self._options = dict(options or {})
        credentials.given.update(secrets_in(self._options))

    def __repr__(self) -> str:
        return "Storage()"

    @property
    def contents(self) -> tuple[object, ...]:
        return (location(self._options),)

    def client(self, base: str, fresh: bool = False) -> Any:
        """Blocks. A `fresh` one looks its credentials up again."""
        _first_process[:] = _first_process or [os.getpid()]
        if _first_process[0] != os.getpid():  # A request would wait for ever.
            raise ForkedError(
                "this process was forked from one that had read a URL, and the storage client does "
                'not survive a fork. Start processes with "spawn", as by a DataLoader\'s '
                'multiprocessing_context="spawn"'
            )
        key = (base, repr(self._options), *sorted(_environment().items()))
        with _lock:
            if fresh or key not in _clients:
                if len(_clients) >= _KEPT_CLIENTS:
                    del _clients[next(iter(_clients))]
                _clients[key] = self._connect(base)
            return _clients[key]

    def _connect(self, base: str) -> Any:
        stores = require("obstore.store", "cloud")
        options = {"retry_config": {"max_retries": 0}, **self._options}  # We retry, and count it.
        client = {**_CLIENT, **options.pop("client_options", {})}
        if base.startswith("s3"):
            options.update(_aws_profile(options))
        try:
            if is_http(base):
                retry = options.pop("retry_config")
                return stores.HTTPStore(base, client_options=client | options, retry_config=retry)
            return stores.from_url(base, client_options=client, **options)
        except Exception as error:
            reason = self.scrubbed(str(error))
        raise ValueError(f"storage_options: {reason}")

    def scrubbed(self, message: str) -> str:
        message = without_url_secrets(message.partition("\n\nDebug source")[0])
        secrets = secrets_in({**_environment(), **_aws_profile({}), "given": self._options})
        for secret in sorted(secrets, key=len, reverse=True):
            message = message.replace(secret, "***")
        return " ".join(message.split())[:600]


def _environment() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(_ENVIRONMENT)}


def location(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The options or environment variables that decide which store a URL means."""
    options = {**options, **(options.get("config") or {})}
    return sorted((name.lower(), str(v)) for name, v in options.items() if _LOCATION.search(name))


def default_location() -> list[tuple[str, str]]:
    return location(_environment())


def _aws_profile(options: Mapping[str, Any]) -> dict[str, str]:
    """The keys and region in AWS's own files, which obstore does not read."""
    given = " ".join([*options, *options.get("config", ()), *_environment()]).lower()
    files = configparser.RawConfigParser(strict=False)
    defaults = {
        "AWS_CONFIG_FILE": "~/.aws/config",
        "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    }
    try:
        files.read([os.path.expanduser(os.environ.get(*pair)) for pair in defaults.items()])
    except configparser.Error:
        return {}
    name = os.environ.get("AWS_PROFILE", "default")
    profile = {
        k: v for each in (f"profile {name}", name) if each in files for k, v in files[each].items()
    }
    has_keys = re.search("access_key|credential_provider|skip_signature|web_identity", given)
    wanted = [*(() if has_keys else _PROFILE_KEYS), *(() if "region" in given else ("region",))]
    return {key: profile[key] for key in wanted if key in profile}
