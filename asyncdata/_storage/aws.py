"""S3's options from AWS's own files, which obstore does not read."""

from __future__ import annotations

import configparser
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from asyncdata._base.extras import require

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
# With one of these, a profile's credentials come from a program or a service.
_LOOKED_UP = ("role_arn", "sso_session", "sso_start_url", "credential_process", "login_session")
_GIVEN_CREDENTIALS = ("access_key", "credential_provider", "web_identity", "container_")
# boto3 renews credentials that have ten minutes left, and obstore asks again five minutes early.
_CREDENTIALS_LIFETIME = timedelta(minutes=9)


def _paths() -> list[str]:
    return [os.path.expanduser(os.environ.get(*pair)) for pair in _FILES.items()]


def file_times() -> list[int]:
    return [os.stat(path).st_mtime_ns for path in _paths() if os.path.exists(path)]


def _sections(path: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:  # Its message would show the line.
        raise ValueError(f"AWS's file {path} cannot be read: {type(error).__name__}") from None
    return {" ".join(name.replace('"', "").split()): dict(parser[name]) for name in parser}


def _profile() -> tuple[str, dict[str, str]]:
    """The name and settings of the profile in use. `endpoint_url` is the one for S3."""
    named = os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE")
    name = named or "default"
    config, credentials = map(_sections, _paths())
    found = [config.get(name), config.get(f"profile {name}"), credentials.get(name)]
    if name != "default" and found == [None] * 3:
        files = " or ".join(_paths())
        raise ValueError(f"AWS_PROFILE names the profile {name!r}, which is not in {files}")
    profile = {key: value for section in found for key, value in (section or {}).items()}
    for line in config.get(f"services {profile.get('services')}", {}).get("s3", "").splitlines():
        key, _, value = line.partition("=")
        if key.strip() == "endpoint_url":
            profile["endpoint_url"] = value.strip()
    return name, profile


def profile_location() -> list[tuple[str, str]]:
    try:
        endpoint = _profile()[1].get("endpoint_url")
    except ValueError:  # A request will say so.
        return []
    return [("profile", endpoint)] if endpoint else []


def s3_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """As for AWS's tools, what is given wins, then the environment, then the profile."""
    options = {name.lower().removeprefix("aws_"): value for name, value in given.items()}
    from_env = {name[4:].lower(): v for name, v in os.environ.items() if name[:4] == "AWS_" and v}
    try:
        name, profile = _profile()
    except ValueError:
        if not _has_credentials(options):
            raise
        name, profile = "", {}
    known = {**from_env, **options}
    if "region" in profile and not {"region", "default_region"} & known.keys():
        options["region"] = profile["region"]
    endpoints = ("endpoint_url_s3", "endpoint", "endpoint_url")
    sources = [options, from_env]
    if not _is_true({**profile, **from_env}.get("ignore_configured_endpoint_urls")):
        sources.append(profile)
    if endpoint := next((s[key] for s in sources for key in endpoints if s.get(key)), None):
        options = {key: value for key, value in options.items() if key not in endpoints}
        options["endpoint"] = options["aws_endpoint_url_s3"] = endpoint  # The second one wins.
    if _has_credentials(options) or "access_key_id" in known or _unsigned(known):
        return options
    if "web_identity_token_file" in known:
        return options
    source = next((key for key in _LOOKED_UP if key in profile), None)
    if source is not None and not (source == "credential_process" and _KEYS[0] in profile):
        return {**options, "credential_provider": _provider(name, source)}
    if _KEYS[0] in profile:
        return {**options, **{key: profile[key] for key in _KEYS if key in profile}}
    if _is_true(from_env.get("ec2_metadata_disabled")) and not _has_credentials(known):
        raise PermissionError(
            "no AWS credentials were found in storage_options, the environment or a profile. "
            "For a public bucket, give the option skip_signature=True"
        )
    return options


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1", "yes", "on")


def _unsigned(options: Mapping[str, Any]) -> bool:
    return _is_true(options.get("skip_signature"))


def _has_credentials(options: Mapping[str, Any]) -> bool:
    return _unsigned(options) or any(word in key for key in options for word in _GIVEN_CREDENTIALS)


def _provider(name: str, source: str) -> Any:
    try:
        import boto3
    except ImportError:
        raise ModuleNotFoundError(
            f"the AWS profile {name!r} uses {source}, which needs boto3: pip install boto3",
            name="boto3",
        ) from None
    try:
        providers = require("obstore.auth.boto3", "cloud")
        provider = providers.Boto3CredentialProvider(boto3.Session(), ttl=_CREDENTIALS_LIFETIME)
        provider()
    except Exception as error:
        raise PermissionError(
            f"the AWS profile {name!r} gave no credentials through its {source}: {error}"
        ) from None
    provider.config = {}  # The region is in our options, where a redirect can change it.
    return provider
