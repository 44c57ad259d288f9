"""A language model's feeds beside other loaders, and beside their costliest step alone.

    python bench/feeds_beside_peers.py [feed_tokens] [feed_text]

The first run installs the peers, and downloads GPT-2's tokenizer. The scripts are in feeds/.
"""

import argparse
import os
import subprocess
from statistics import median
from typing import NamedTuple

from compare import alternate, fastest
from loaders import DATA, HERE, Loader, python_of

# Each loader runs in a process of its own, and reports its use to nobody.
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join(map(str, (HERE, HERE.parent))),
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}
OFFLINE = ENVIRONMENT | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
COLUMNS = "Workload|asyncdata, M tokens/s|Peer|Its setting|Peer, M tokens/s|Ratio|Target|With start"


class Target(NamedTuple):
    workload: str
    script: str
    name: str
    ratio: float | None


TARGETS = [
    Target("feed_tokens", "hf_datasets", "datasets", 1.5),
    Target("feed_tokens", "alone", "pyarrow alone", 0.4),
    Target("feed_tokens", "numpy_rows", "pyarrow and NumPy", None),
    Target("feed_text", "hf_datasets", "datasets", 1),
    Target("feed_text", "lit_data", "LitData", 1),
    Target("feed_text", "on_zephon", "Zephon", 1),
    Target("feed_text", "alone", "the tokenizer alone", 0.9),
]


def build(workload):
    if not (built := DATA / f"{workload}.built").exists():
        script, kind = HERE / "feeds" / "feed_workloads.py", workload.removeprefix("feed_")
        subprocess.run([python_of("feeds/ours"), script, kind, DATA], check=True, env=ENVIRONMENT)
        built.touch()


def steady(run):
    """Tokens a second after the first batch, which leaves out the start of any workers."""
    return run["elements"] / (run["elements"] / run["per_second"] - run["first_s"])


def row(target, rounds):
    with (
        Loader("feeds/ours", target.workload, OFFLINE) as ours,
        Loader(f"feeds/{target.script}", target.workload, OFFLINE) as peer,
    ):
        sides = [(loader, fastest(loader, loader.variants)) for loader in (ours, peer)]
        runs = alternate(sides, rounds)
    rates = [median(steady(pair[side]) for pair in runs) / 1e6 for side in (0, 1)]
    ratio = median(steady(a) / steady(b) for a, b in runs)
    return [
        f"`{target.workload}`",
        f"{rates[0]:.3g}",
        target.name,
        sides[1][1],
        f"{rates[1]:.3g}",
        f"{ratio:.2f}",
        f"{target.ratio:g}{' missed' * (ratio < target.ratio)}" if target.ratio else "",
        f"{median(a['per_second'] / b['per_second'] for a, b in runs):.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--peer", choices={each.script for each in TARGETS}, help="only this one")
    parser.add_argument("--rounds", type=int, default=7, help="at the least")
    arguments = parser.parse_args()
    print("|", " | ".join(COLUMNS.split("|")), "|\n|---|---:|---|---|" + "---:|" * 4)
    for target in TARGETS:
        wanted = not arguments.workloads or target.workload in arguments.workloads
        if wanted and arguments.peer in (None, target.script):
            build(target.workload)
            print("|", " | ".join(row(target, arguments.rounds)), "|", flush=True)


if __name__ == "__main__":
    main()
