"""Runs the first release's tests, pages and examples, from git history, on today's package.

Usage: python scripts/check_release.py [PYTEST ARGUMENTS]

The script is also the pytest plugin that marks the expected failures.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "aed71c3"

LEFT_OUT = ["tests/test_tuner.py"]  # It tests private classes.
EDITS = {
    # Private imports that have moved, in files whose tests are of public behaviour.
    "tests/conformance.py": ("_runtime.collate import", "_elements.collate import"),
    "tests/test_limits.py": ("_runtime import attempts, limits", "_base import limits"),
    # A worker that is killed as it starts is now started again, with a warning.
    "tests/test_chaos.py": ("benign = (", 'benign = ("stage map(call) could not start another", '),
    # A worker now reuses the room of its earlier results, so only a larger one can lack room.
    "tests/test_processes.py": (
        "np.ones(32 << 20, np.uint8)",
        "np.ones(max(32 << 20, (48 << 20) - limit), np.uint8)",
    ),
    # An unordered pipeline now survives a killed actor, where it was an error.
    "tests/on_a_cluster.py": (
        """kill((await anext(it))[1])
        gate.open()
        assert (await outcomes(it))[-1] == "WorkerDiedError"
""",
        """kill((first := await anext(it))[1])
        gate.open()
        assert sorted(x for x, _, _ in [first, *await outcomes(it)]) == list(range(1500))
""",
    ),
}
# By the start of a test's name. One that is listed here and passes is an error too.
EXPECTED_FAILURES = {
    "test_a_gil_bound_function_moves_only_if_it_gives_the_same_there": (
        "It sets a private attribute that has moved."
    ),
    "test_a_worker_that_is_stuck_unpickling_is_ended": "It sets a private constant that has moved.",
    "test_threads_that_are_all_stuck_past_their_timeout_are_reported": (
        "It sets a private constant that has moved."
    ),
    "test_names_signatures_and_flags_are_the_released_ones": (
        "It allows no new name or optional parameter."
    ),
    "test_a_damaged_or_newer_state_is_refused": (
        "Its state from a newer release has version 2, which is today's."
    ),
    "test_csv_is_never_misread_silently[a,a": (
        "A header that repeats a name was refused. Now the repeats are numbered."
    ),
}


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        for start, reason in EXPECTED_FAILURES.items():
            if item.name.startswith(start):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


def main(arguments: list[str]) -> int:
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        shutil.rmtree(Path(folder, "asyncdata"))
        shutil.copytree(ROOT / "asyncdata", Path(folder, "asyncdata"))
        for name, (old, new) in EDITS.items():
            file = Path(folder, name)
            file.write_text(file.read_text().replace(old, new))
        for plugin in (__file__, ROOT / "tests/offline.py"):
            shutil.copy(plugin, folder)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "offline", "-p", "check_release"]
        command += [f"--ignore={file}" for file in LEFT_OUT]
        environment = os.environ | {"PYTHONPATH": folder}
        return subprocess.run([*command, *arguments], cwd=folder, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
