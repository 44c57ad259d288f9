"""Keeps other packages off the network. Import it first: some read these settings on import."""

import os

os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy-environment-key",
    AWS_SECRET_ACCESS_KEY="dummy-environment-secret",
    OPENAI_API_KEY="dummy",
    ANTHROPIC_API_KEY="dummy",
    no_proxy="127.0.0.1",
)
