"""Runs asyncdata and each peer in turn, and prints the ratios of their median rates.

python bench/compare.py [WORKLOAD ...] [--rounds N]
"""

import argparse
import json
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from chart import chart
from targets import PEER_NAMES, TARGETS

HERE = Path(__file__).resolve().parent
WORK = HERE / ".work"
DATA = WORK / "data"
ENVIRONMENTS = {
    "tensorflow": ["tensorflow-cpu", "pillow"],
    "peers": [
        "anyio",
        "cloudpickle",
        "torch==2.13.0",
        "grain",
        "spdl",
        "aiostream",
        "streamable",
        "ray[data]",
        "uvloop",
        "pillow",
        "scikit-image",
        "scikit-learn",
        "google-crc32c",
    ],
}
ENVIRONMENT_OF = {"tf_data": "tensorflow", "jpeg": "peers"} | dict.fromkeys(
    ["torch_loader", "spdl_loader", "grain_loader", "on_ray", "aiostream_ops", "streamable_ops"],
    "peers",
)


def python_of(script):
    if script not in ENVIRONMENT_OF:
        return sys.executable
    folder = WORK / ENVIRONMENT_OF[script]
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists():
        print(f"installing {folder.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", *ENVIRONMENTS[folder.name]], check=True
        )
        installed.touch()
    return python


def build_data(kind):
    if not (built := DATA / f"{kind}.built").exists():
        subprocess.run([python_of(kind), HERE / "workloads.py", kind, DATA], check=True)
        built.touch()


class Loaders(ExitStack):
    """One process for each script, idle between its turns."""

    def __init__(self):
        super().__init__()
        self.processes = {}

    def run(self, script, workload, variant):
        if script not in self.processes:
            command = [python_of(script), HERE / f"{script}.py", DATA]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.processes[script] = self.enter_context(subprocess.Popen(command, **pipes))
        process = self.processes[script]
        print(workload, variant, file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith("result "):
                return json.loads(line.removeprefix("result "))
        sys.exit(f"{script}.py failed on {workload} {variant}")


def compare(loaders, target, rounds):
    if target.data:
        build_data(target.data)
    sides = [
        (target.script, target.workload, target.variant),
        (target.peer, target.peer_workload or target.workload, target.peer_variant),
    ]
    _warm_up, *runs = ([loaders.run(*side) for side in sides] for _ in range(1 + rounds))
    return [
        {key: statistics.median(run[side][key] for run in runs) for key in runs[0][side]}
        for side in (0, 1)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| Workload | Variant | asyncdata /s | Peer | Peer /s | Ratio | Target | First | CPU | Memory |"
    )
    print("|---|---|---:|---|---:|---:|---:|---:|---:|---:|")
    bars = []
    with Loaders() as loaders:
        for target in TARGETS:
            if arguments.workloads and target.workload not in arguments.workloads:
                continue
            ours, theirs = compare(loaders, target, arguments.rounds)
            ratio, peer = ours["per_second"] / theirs["per_second"], PEER_NAMES[target.peer]
            goal = f"{target.ratio:g}{' missed' * (ratio < target.ratio)}" if target.ratio else ""
            # A peer that stays in C++ has no first element to time.
            first = "" if target.peer_workload else f"{ours['first_s'] / theirs['first_s']:.2g}"
            costs = " | ".join(f"{ours[key] / theirs[key]:.2g}" for key in ("cpu", "memory"))
            print(
                f"| `{target.workload}` | {target.variant} | {ours['per_second']:,.0f} | {peer} "
                f"| {theirs['per_second']:,.0f} | {ratio:.2f} | {goal} | {first} | {costs} |",
                flush=True,
            )
            if target.peer != "limits":
                bars.append((target.workload, peer, ratio))
    if not arguments.workloads:
        (HERE.parent / "docs" / "ratios.svg").write_text(chart(bars))


if __name__ == "__main__":
    main()
