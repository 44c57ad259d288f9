"""States of `distribute` that earlier releases wrote give the rest."""

import json
import re
import subprocess
import sys

import pytest
import stored_distributed
from free_threading import skip_without_wheel
from helpers import DATA
from stored_distributed import COUNT, PLANS

skip_without_wheel("ray")


@pytest.mark.timeout(600)
def test_each_element_comes_once():
    """Ray runs in another process, or it would fail the other tests' leak checks."""
    command = [sys.executable, stored_distributed.__file__, "restore", DATA / "distribute_1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    rests = dict(re.findall(r"^rest (\w+) (.*)$", done.stdout, re.MULTILINE))
    for sharding in PLANS:
        given = json.loads((DATA / "distribute_1" / f"{sharding}.json").read_text())["given"]
        expected = [*range(COUNT // 2)] * 2 if sharding == "off" else range(COUNT)
        assert sorted(given + json.loads(rests[sharding])) == sorted(expected), sharding
