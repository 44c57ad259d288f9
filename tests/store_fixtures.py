"""A real server for each kind of store, behind a proxy that can inject faults."""

import base64
import logging
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
from moto.server import ThreadedMotoServer
from servers import Proxy, WebServer, serving

from asyncdata._storage import requests

KEYS = {"access_key_id": "dummy-key-id", "secret_access_key": "dummy-secret", "region": "us-east-1"}
AZURE_KEY = base64.b64encode(b"dummy key").decode()
AZURITE = Path(__file__).parents[1] / ".venv-azurite/node_modules/.bin/azurite-blob"


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(requests, "BACKOFF", 0.001)


@pytest.fixture(scope="module")
def s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id="a",
        aws_secret_access_key="b",
    )
    client.create_bucket(Bucket="bucket")

    def put(key, body):
        client.put_object(Bucket="bucket", Key=key, Body=body, ACL="public-read")
        return f"s3://bucket/{key}"

    put.port = port
    yield put
    client.close()
    server.stop()
    server._server.server_close()


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    from azure.storage.blob import ContainerClient

    if not AZURITE.exists():
        pytest.skip("`make test` installs Azurite, if there is npm")
    flags = "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --silent"
    with subprocess.Popen(
        [AZURITE, *flags.split(), "--skipApiVersionCheck"],
        env={**os.environ, "AZURITE_ACCOUNTS": f"one:{AZURE_KEY}"},
        cwd=tmp_path_factory.mktemp("azurite"),
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            started = next(line for line in server.stdout if "listens on" in line)
            port = int(re.search(r":(\d+)", started)[1])
            credential = {"account_name": "one", "account_key": AZURE_KEY}
            with ContainerClient(f"http://127.0.0.1:{port}/one", "bucket", credential) as client:
                client.create_container()

                def put(key, body):
                    client.upload_blob(key, body, overwrite=True)

                put.port = port
                yield put
        finally:
            server.kill()


@pytest.fixture
def proxy(s3):
    proxy = Proxy(s3.port)
    with serving(proxy.handler()) as proxy.url:
        proxy.options = {"endpoint": proxy.url, **KEYS}
        yield proxy
        proxy.released.set()


@pytest.fixture(params=["s3", "gs", "az", "http"])
def store(request, tmp_path):
    """`put(key, body)` gives a URL under `root`, which no other test uses."""
    kind = request.param
    upload = request.getfixturevalue("azurite" if kind == "az" else "s3")
    proxy = Proxy(upload.port)
    with serving(proxy.handler()) as url:
        options = {
            "s3": {"endpoint": url, **KEYS},
            "gs": {"base_url": url, "skip_signature": True},
            "az": {"endpoint": f"{url}/one", "account_name": "one", "account_key": AZURE_KEY},
            "http": {},
        }[kind]
        root = f"{url + '/' if kind == 'http' else kind + '://'}bucket/{tmp_path.name}"

        def put(key, body):
            upload(f"{tmp_path.name}/{key}", body)
            return f"{root}/{key}"

        yield SimpleNamespace(kind=kind, root=root, put=put, options=options, proxy=proxy)
        proxy.released.set()


@pytest.fixture
def web():
    server = WebServer()
    with serving(server.handler()) as server.url:
        yield server


@pytest.fixture(params=["local", "s3", "az"])
def output(request, tmp_path):
    """A folder that is not there yet, with the options for it."""
    if request.param == "local":
        return SimpleNamespace(kind="local", url=str(tmp_path / "out"), options={})
    server = request.getfixturevalue("azurite" if request.param == "az" else "s3")
    url = f"http://127.0.0.1:{server.port}"
    options = {
        "s3": {"endpoint": url, **KEYS},
        "az": {"endpoint": f"{url}/one", "account_name": "one", "account_key": AZURE_KEY},
    }[request.param]
    folder = f"{request.param}://bucket/{tmp_path.name}/out"
    return SimpleNamespace(kind=request.param, url=folder, options=options, port=server.port)
