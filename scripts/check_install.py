"""Installs the wheel, the sdist and the last commit into clean environments, and uses each.

Usage: python scripts/check_install.py PYTHON [PYTHON ...]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]


def run(*command, folder, expect=""):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode or expect not in done.stdout:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")


def check(python, package):
    with tempfile.TemporaryDirectory() as folder:
        run(python, "-m", "venv", "env", folder=folder)
        run("env/bin/pip", "install", package, folder=folder)
        Path(folder, "example.py").write_text(EXAMPLE)
        Path(folder, "prices.csv").write_text("item,price\ntea,3\n")
        run("env/bin/python", "-W", "error", "example.py", folder=folder, expect="(256,)")
        run("env/bin/asyncdata", "inspect", "prices.csv", folder=folder, expect="'tea'")
        run("env/bin/asyncdata", "bench", "--iterations", "2", folder=folder, expect="digits")
    print(f"ok: {package} on {python}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as built:
        run(sys.executable, "-m", "build", "--outdir", built, folder=ROOT)
        packages = sorted(Path(built).iterdir())
        if (ROOT / ".git").exists():  # A source archive has none.
            packages.append(f"git+{ROOT.as_uri()}")
        for python in sys.argv[1:]:
            for package in packages:
                check(python, package)
