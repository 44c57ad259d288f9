"""Installs each loader's environment, and runs its script in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = HERE / ".work"
DATA = WORK / "data"
ENVIRONMENTS = {
    "tensorflow": ["tensorflow-cpu", "pillow"],
    "dali": ["nvidia-dali-cuda120", "numpy"],  # It also runs without a GPU.
    "peers": [
        "anyio",
        "cloudpickle",
        "torch==2.13.0",
        "grain",
        "spdl",
        "aiostream",
        "streamable",
        "webdataset",
        "tfrecord",
        "ray[data]",
        "uvloop",
        "pillow",
        "google-crc32c",
    ],
    # scikit-image and scikit-learn bundle the photos.
    "data_tools": ["google-crc32c", "pillow", "scikit-image", "scikit-learn"],
    "feeds": [
        "anyio",
        "cloudpickle",
        "google-crc32c",
        "uvloop",
        "torch==2.13.0",
        "datasets",
        "tokenizers<1",  # As transformers requires. Version 1 has another interface.
        "zephon[parquet]",
        # What LitData needs.
        "boto3",
        "lightning-utilities",
        "obstore",
        "polars",
        "requests",
        "tifffile",
    ],
}
WITHOUT_DEPENDENCIES = {"feeds": ["litdata"]}  # Its torchvision would replace torch.
# The rest run in the project's own.
ENVIRONMENT_OF = {"tf_data": "tensorflow", "dali": "dali", "build_data": "data_tools"}
ENVIRONMENT_OF |= dict.fromkeys(
    [
        "torch_loader",
        "spdl_loader",
        "grain_loader",
        "on_ray",
        "aiostream_ops",
        "streamable_ops",
        "webdataset_loader",
        "tfrecord_reader",
    ],
    "peers",
)
ENVIRONMENT_OF |= {f"feeds/{script.stem}": "feeds" for script in HERE.glob("feeds/*.py")}


def python_of(script):
    if script not in ENVIRONMENT_OF:
        return sys.executable
    folder = WORK / ENVIRONMENT_OF[script]
    python, installed = folder / "bin" / "python", folder / "installed"
    packages = ENVIRONMENTS[folder.name]
    if not installed.exists() or installed.read_text().split() != packages:
        print(f"installing {folder.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        for package in WITHOUT_DEPENDENCIES.get(folder.name, ()):
            subprocess.run([python, "-m", "pip", "install", "-q", "--no-deps", package], check=True)
        installed.write_text("\n".join(packages))
    return python


def build_data(kind):
    if not (built := DATA / f"{kind}.built").exists():
        subprocess.run([python_of("build_data"), HERE / "build_data.py", kind, DATA], check=True)
        built.touch()


class Loader(subprocess.Popen):
    """A script that serves one workload, and is idle between its turns."""

    def __init__(self, script, workload, env=None):
        command = [python_of(script), HERE / f"{script}.py", DATA, workload]
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, env=env)
        self.name = f"{script}.py {workload}"
        self.variants = self._reply()

    def run(self, variant):
        print(variant, file=self.stdin, flush=True)
        return self._reply()

    def _reply(self):
        for line in self.stdout:
            if line.startswith("reply "):
                return json.loads(line.removeprefix("reply "))
        sys.exit(f"{self.name} failed")
