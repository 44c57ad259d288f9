"""AWS's own files. Every endpoint, the metadata service's too, is a server of the test's."""

import hashlib
import json
import os
import re
import sys
from types import SimpleNamespace

import pytest
from botocore.credentials import SSOProvider
from servers import WebServer, serving

import asyncdata as ad

pytestmark = pytest.mark.one_loop


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = dummy-secret\n"


@pytest.fixture
def aws(web, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "HOME": tmp_path,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": web.url,
        "AZURE_STORAGE_ACCESS_KEY": "dummy-azure",
        "https_proxy": web.url,  # So that a mistake cannot reach AWS.
        "HTTPS_PROXY": web.url,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / ".aws").mkdir()
    web.put("bucket/a", b"1")

    def write(config, credentials="", profile="work"):
        (tmp_path / ".aws/config").write_text(config)
        (tmp_path / ".aws/credentials").write_text(credentials)
        monkeypatch.setenv("AWS_PROFILE", profile)

    def signed(**options):
        """The key and the region that reached the server."""
        assert list(ad.read_text("s3://bucket/a", storage_options=options)) == ["1"]
        scope = re.search(r"Credential=([^,]+)", web.log[-1].headers["Authorization"])[1].split("/")
        return scope[0], scope[2]

    return SimpleNamespace(
        write=write, signed=signed, work=f"[profile work]\nendpoint_url = {web.url}\n"
    )


def test_a_profiles_endpoint_region_and_keys(aws):
    aws.write(f"{aws.work}region = eu-west-3\n{keys('config')}", f"[work]\n{keys('file')}")
    assert aws.signed() == ("file", "eu-west-3")
    given = {"access_key_id": "given", "secret_access_key": "dummy", "region": "ca-central-1"}
    assert aws.signed(**given) == aws.signed(config=given) == ("given", "ca-central-1")


def test_the_environment_wins_over_the_profile(aws, monkeypatch):
    aws.write(f"{aws.work}region = eu-west-3\n{keys('config')}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "environment")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "sa-east-1")
    assert aws.signed() == ("environment", "sa-east-1")


def test_which_endpoint_wins(aws, web, monkeypatch):
    other = WebServer()
    with serving(other.handler()) as wrong:
        services = f"[services local]\ns3 =\n  endpoint_url = {web.url}\n"
        aws.write(
            f"[profile work]\nendpoint_url = {wrong}\nservices = local\n{keys('a')}{services}"
        )
        aws.signed()
        monkeypatch.setenv("AWS_ENDPOINT_URL", wrong)
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", web.url)
        aws.signed()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", wrong)
        aws.signed(endpoint=web.url)
    assert not other.log


def test_a_mistyped_profile_is_refused_by_name(aws, web):
    aws.write(aws.work + keys("a"), f"[default]\n{keys('b')}", profile="wrok")
    with pytest.raises(ValueError, match="'wrok'"):
        aws.signed(endpoint=web.url)
    assert not web.log


def test_a_broken_file_is_named_but_not_shown(aws, web):
    aws.write(aws.work, "aws_secret_access_key = dummy-secret")
    with pytest.raises(ValueError, match="credentials cannot be read") as raised:
        aws.signed(endpoint=web.url)
    assert "dummy-secret" not in str(raised.value)


def test_no_credentials_are_named(aws):
    aws.write(aws.work)
    with pytest.raises(PermissionError, match="no AWS credentials.*skip_signature"):
        aws.signed()
    assert list(ad.read_text("s3://bucket/a", storage_options={"skip_signature": True})) == ["1"]


def test_a_credential_process(aws, tmp_path):
    found = {"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "dummy-secret"}
    (tmp_path / "found").write_text(json.dumps(found))
    aws.write(f"{aws.work}credential_process = cat {tmp_path}/found\n")
    assert aws.signed()[0] == "process"
    aws.write(f"{aws.work}credential_process = false\n")
    with pytest.raises(PermissionError, match="'work'.*credential_process"):
        aws.signed()


def test_a_role_is_assumed_and_its_source_keys_are_not_used(aws, s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://127.0.0.1:{s3.port}")
    role = "role_arn = arn:aws:iam::123456789012:role/reader\nsource_profile = work\n"
    aws.write(f"{aws.work}region = us-east-1\n{role}", f"[work]\n{keys('source')}")
    assert aws.signed()[0].startswith("ASIA")


SSO = "sso_start_url = {0}/start\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = r\n"


def test_single_sign_on(aws, web, tmp_path):
    aws.write(aws.work + SSO.format(web.url))
    with pytest.raises(PermissionError, match="'work'.*SSO"):
        aws.signed()
    (cache := tmp_path / ".aws/sso/cache").mkdir(parents=True)
    name = hashlib.sha1(f"{web.url}/start".encode()).hexdigest()
    token = {"accessToken": "dummy", "expiresAt": "2200-01-01T00:00:00Z"}
    (cache / f"{name}.json").write_text(json.dumps(token))
    found = {"accessKeyId": "sso", "secretAccessKey": "dummy", "sessionToken": "dummy"}
    body = json.dumps({"roleCredentials": {**found, "expiration": 7 * 10**12}})
    web.put("federation/credentials", body.encode())
    with pytest.MonkeyPatch.context() as patch:  # botocore finds this folder when it is imported.
        patch.setattr(SSOProvider, "_SSO_TOKEN_CACHE_DIR", str(cache))
        patch.setenv("AWS_ENDPOINT_URL_SSO", web.url)
        assert aws.signed()[0] == "sso"


def test_such_a_profile_asks_for_boto3(aws, web, monkeypatch):
    aws.write(aws.work + SSO.format(web.url))
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ImportError, match="'work' uses sso_start_url.*pip install boto3"):
        aws.signed()
