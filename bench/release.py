"""Runs the workloads of ours.py on the working tree and on a commit in turn, and prints the ratios.

A ratio above 1 means that the working tree is faster.
"""

import argparse
import math
import os
import subprocess
import sys
from statistics import median, quantiles

import photos
from compare import alternate
from loaders import HERE, WORK, Loader, build_data
from ours import TABLE
from targets import data_of

RELEASE = "aed71c3"
PROCESSES = 4
TIME_THE_IMPORT = """
import os, time
start = time.perf_counter()
import asyncdata
print(time.perf_counter() - start)
assert asyncdata.__file__ == os.environ["EXPECTED_ASYNCDATA"], asyncdata.__file__
"""


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=HERE.parent)


def exported(commit):
    """A folder that holds the commit's package."""
    folder = WORK / "commits" / git("rev-parse", "--verify", commit).decode().strip()
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-xC", folder], input=git("archive", commit, "asyncdata"), check=True)
    return folder


def importing_from(folder):
    package = folder / "asyncdata" / "__init__.py"
    # An installed package has its bytecode. Without that, this would time the compiler.
    settings = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    return settings | {"PYTHONPATH": str(folder), "EXPECTED_ASYNCDATA": str(package)}


def import_times(environments):
    """Each side's median, in seconds. The first round writes bytecode, so it is left out."""
    command = [sys.executable, "-P", "-c", TIME_THE_IMPORT]
    rounds = [
        [float(subprocess.check_output(command, env=env)) for env in environments]
        for _ in range(16)
    ]
    return map(median, zip(*rounds[1:], strict=True))


def compare(workload, variant, environments, rounds):
    """Each round's two rates. A process can be a fifth slower all its life, so each side has several."""
    each = math.ceil(rounds / PROCESSES)
    return [
        pair
        for _ in range(PROCESSES)
        for pair in in_new_processes(workload, variant, environments, each)
    ]


def in_new_processes(workload, variant, environments, rounds):
    with (
        Loader("ours", workload, environments[0]) as tree,
        Loader("ours", workload, environments[1]) as commit,
    ):
        tree.run(variant)  # To warm up.
        commit.run(variant)
        runs = alternate([(tree, variant), (commit, variant)], rounds, seconds=3)
    return [(a["per_second"], b["per_second"]) for a, b in runs]


def row(workload, variant, rates):
    ratios = [a / b for a, b in rates]  # Within each round, since the machine's speed drifts.
    low, middle, high = quantiles(ratios, method="inclusive")
    return [
        f"`{workload}` {variant}".removesuffix(" default"),
        *(f"{median(side):,.0f}" for side in zip(*rates, strict=True)),
        f"{middle:.3f}",
        f"{low:.2f} to {high:.2f}",
        len(rates),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        help=f"by default all that the release can run, of {', '.join(TABLE)}",
    )
    parser.add_argument("--commit", default=RELEASE, help="by default the last release")
    parser.add_argument("--rounds", type=int, default=7, help="at the least")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(TABLE):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2")
    environments = [importing_from(HERE.parent), importing_from(exported(arguments.commit))]
    tree, commit = (f"{seconds * 1000:.0f} ms" for seconds in import_times(environments))
    print(f"import asyncdata: {tree} in the working tree, {commit} at {arguments.commit}\n")
    print(f"| Workload | Working tree /s | {arguments.commit} /s | Ratio | Middle half | Rounds |")
    print("|---|" + "---:|" * 5)
    for workload in arguments.workloads or [each for each in TABLE if each not in photos.WORKLOADS]:
        if data := data_of(workload):
            build_data(data)
        for variant in TABLE[workload]:
            rates = compare(workload, variant, environments, arguments.rounds)
            print("|", " | ".join(map(str, row(workload, variant, rates))), "|", flush=True)


if __name__ == "__main__":
    main()
