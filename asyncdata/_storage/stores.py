"""Making obstore's clients, and keeping their credentials out of sight."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from asyncdata._base import credentials
from asyncdata._base.credentials import secrets_in
from asyncdata._base.errors import ForkedError
from asyncdata._base.extras import require
from asyncdata._storage import aws, azure
from asyncdata._storage.shutdown import wait_for_native_threads
from asyncdata._storage.urls import is_http, without_url_secrets

# `timeout` is long because it covers a whole request, and runs on while the consumer pauses.
_CLIENT = {"allow_http": True, "read_timeout": "10s", "timeout": "1h"}
_ENVIRONMENT = ("AWS_", "GOOGLE_", "AZURE_", "AZURITE_", "HF_ENDPOINT", "SSL_CERT_")
_LOCATION = re.compile(
    "endpoint|account_name|base_url|emulator|blob_storage_url|fabric|connection_string",
    re.IGNORECASE,
)
_SIGNED_WITH = re.compile(r"(?i)\b(Credential=|Signature=|Bearer |SharedKey )[^\s,<&]+")
_KEPT_STORES = 64


class Store:
    """One bucket, container or web server, with the options for it."""

    def __init__(self, base: str, options: Mapping[str, Any]) -> None:
        self.base = base
        self.has_answered = False
        self.region: str | None = None  # The one to which S3 has redirected us.
        self.secrets: list[str] = []
        self._options = dict(options)
        self._client: Any = None
        self._lock = threading.Lock()

    @property
    def headers(self) -> Mapping[str, Any]:
        options = {**self._options.get("client_options", {}), **self._options}
        return dict(options.get("default_headers") or {})

    def client(self, stale: Any = None) -> Any:
        """Blocks. To have the credentials looked up again, pass the client that was refused."""
        with self._lock:
            if self._client is None or self._client is stale:
                self._client = self._connect()
            return self._client

    def _connect(self) -> Any:
        stores = require("obstore.store", "cloud")
        options = dict(self._options)
        retry = options.pop("retry_config", {"max_retries": 0})  # We retry, and count it.
        client = {**_CLIENT, **options.pop("client_options", {})}
        if self.base.startswith("s3"):
            options = aws.s3_options(options) | ({"region": self.region} if self.region else {})
        elif self.base.startswith(("az", "abfs")):
            options = azure.azure_options(options, self.base)
        self.secrets = list(secrets_in({**_environment(), **options, "client": client}))
        try:
            if is_http(self.base):
                client |= options
                return stores.HTTPStore(self.base, client_options=client, retry_config=retry)
            options |= {"client_options": client, "retry_config": retry}
            if self.base.startswith("s3"):  # `from_url` refuses the option aws_endpoint_url_s3.
                return stores.S3Store(self.base.partition("://")[2], **options)
            return stores.from_url(self.base, **options)
        except Exception as error:
            reason = scrubbed(str(error), self.secrets)
        if is_http(self.base) and options:
            reason += ". A store's own options need a URL like s3://, gs:// or az://"
        raise ValueError(f"storage_options: {reason}")


# Shared by all pipelines, since an interleave builds a reader for each file and clients are costly.
_stores: dict[tuple[object, ...], Store] = {}
_lock = threading.Lock()
_first_process: list[int] = []  # The one in which obstore's threads run.


def _at_exit() -> None:
    if _first_process == [os.getpid()]:
        wait_for_native_threads()


# Unlike `atexit`, this runs after iterators opened since this import have cancelled their requests.
weakref.finalize(Store, _at_exit)


def store_at(base: str, options: Mapping[str, Any]) -> Store:
    _first_process[:] = _first_process or [os.getpid()]
    if _first_process[0] != os.getpid():  # A request would wait for ever.
        raise ForkedError(
            "this process was forked from one that had read a URL, and the storage client does "
            'not survive a fork. Start processes with "spawn", as by a DataLoader\'s '
            'multiprocessing_context="spawn"'
        )
    profiles = aws.file_times() if base.startswith("s3") else ()
    key = (base, repr(options), *profiles, *sorted(_environment().items()))
    with _lock:
        _stores[key] = store = _stores.pop(key, None) or Store(base, options)
        if len(_stores) > _KEPT_STORES:
            del _stores[next(iter(_stores))]
        return store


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

    @property
    def options(self) -> dict[str, Any]:
        """The options, with those under "config" moved to the top level."""
        options = dict(self._options)
        return {**(options.pop("config", None) or {}), **options}


def scrubbed(message: str, secrets: list[str]) -> str:
    message = without_url_secrets(message.partition("\n\nDebug source")[0])
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return " ".join(_SIGNED_WITH.sub(r"\1***", message).split())[:600]


def _environment() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(_ENVIRONMENT)}


def location(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The options or environment variables that decide which store a URL means."""
    options = {**options, **(options.get("config") or {})}
    return sorted((name.lower(), str(v)) for name, v in options.items() if _LOCATION.search(name))


def default_location() -> list[tuple[str, str]]:
    return location(_environment()) + aws.profile_location()
