"""The Hub's own client reads the server that our `hf://` tests run against, and agrees with us."""

import json
import os
import subprocess
import sys

import pytest
from hub_server import running_hub

import asyncdata as ad

# In a process of its own, since huggingface_hub reads its settings when it is imported.
CLIENT = """
import json, pathlib, huggingface_hub as hub
names = hub.list_repo_files("org/name", repo_type="dataset", revision="refs/pr/1")
get = lambda name: hub.hf_hub_download("org/name", name, repo_type="dataset", revision="refs/pr/1")
found = hub.HfFileSystem().glob("hf://datasets/org/name@refs/pr/1/**/*.parquet")
print(json.dumps([{name: pathlib.Path(get(name)).read_text() for name in names}, found]))
"""


@pytest.mark.one_loop
def test_huggingface_hub_reads_the_same_files(monkeypatch, tmp_path):
    files = {"README.md": "card", "a/é 1.parquet": "one", "a/b/2.parquet": "two", "a/3.txt": "3"}
    with running_hub(monkeypatch, tmp_path) as hub:
        hub.commit({})
        hub.commit({name: text.encode() for name, text in files.items()}, "refs/pr/1")
        hub.token = "hf_dummy"
        (tmp_path / "token").write_text(hub.token)
        settings = {name: value for name, value in os.environ.items() if "HF_HUB" not in name}
        settings |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
        output = subprocess.check_output([sys.executable, "-c", CLIENT], env=settings)
        root = "hf://datasets/org/name@refs/pr/1"
        ours = {
            f["path"].split("/", 5)[5]: f["bytes"].decode() for f in ad.read_files(f"{root}/**")
        }
        matched = [path.split("/", 5)[5] for path in ad.list_files(f"{root}/**/*.parquet")]
    theirs, found = json.loads(output)
    assert ours == theirs == files
    assert matched == sorted(path.partition("refs/pr/1/")[2] for path in found)
