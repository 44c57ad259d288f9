"""Runs asyncdata and each peer in turn, and prints the ratios as a Markdown table.

With no arguments it runs everything, and redraws the README's chart.
"""

import argparse
import time
from statistics import median

from chart import chart
from costs import costs
from loaders import HERE, Loader, build_data
from targets import PEER_NAMES, TARGETS

SECONDS = 8  # Short workloads get more rounds, until they have run this long.
COLUMNS = "Workload|asyncdata /s|Peer|Its setting|Peer /s|Ratio|Target|First|CPU|Memory"


def fastest(loader, variants):
    loader.run(variants[0])  # To warm up.
    if len(variants) == 1:
        return variants[0]
    trials = [[loader.run(variant)["per_second"] for variant in variants] for _ in range(2)]
    return max(zip(map(max, *trials), variants, strict=True))[1]


def alternate(sides, rounds, seconds=SECONDS):
    """Each round's two runs. The sides take turns at going first."""
    runs, start = [], time.perf_counter()
    while len(runs) < rounds or time.perf_counter() - start < seconds:
        step = -1 if len(runs) % 2 else 1
        runs.append([loader.run(variant) for loader, variant in sides[::step]][::step])
    return runs


def compare(target, rounds):
    """The peer's best setting, both median rates, and our figures over the peer's."""
    if target.data:
        build_data(target.data)
    workloads = target.workload, target.peer_workload or target.workload
    with Loader(target.peer, workloads[1]) as peer:
        setting = fastest(peer, target.settings or peer.variants)
    # A new process, so that the other settings leave nothing in its memory.
    with Loader(target.script, workloads[0]) as ours, Loader(target.peer, workloads[1]) as peer:
        sides = [(ours, target.variant), (peer, setting)]
        for loader, variant in sides:
            loader.run(variant)
        runs = alternate(sides, rounds)
        spent = [costs(*side) for side in sides]
    rates = [median(pair[side]["per_second"] for pair in runs) for side in (0, 1)]
    # Within each round, since the machine's speed drifts.
    ratios = {key: median(a[key] / b[key] for a, b in runs) for key in ("per_second", "first_s")}
    return setting, rates, ratios | {key: spent[0][key] / spent[1][key] for key in spent[0]}


def row(target, setting, rates, ratios):
    ratio = ratios["per_second"]
    return [
        f"`{target.workload}` {target.variant}".removesuffix(" default"),
        f"{rates[0]:,.0f}",
        target.peer_name,
        setting,
        f"{rates[1]:,.0f}",
        f"{ratio:.2f}",
        f"{target.ratio:g}{' missed' * (ratio < target.ratio)}" if target.ratio else "",
        # A peer that stays in C++ has no first element to time.
        "" if target.peer_workload or target.peer == "limits" else f"{ratios['first_s']:.2g}",
        f"{ratios['cpu']:.2g}",
        f"{ratios['memory']:.2g}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--peer", choices=PEER_NAMES, help="only this one")
    parser.add_argument("--rounds", type=int, default=7, help="at the least")
    arguments = parser.parse_args()
    print("|", " | ".join(COLUMNS.split("|")), "|\n|---|---:|---|---|" + "---:|" * 6)
    bars = []
    for target in TARGETS:
        wanted = not arguments.workloads or target.workload in arguments.workloads
        if not wanted or arguments.peer not in (None, target.peer):
            continue
        setting, rates, ratios = compare(target, arguments.rounds)
        print("|", " | ".join(row(target, setting, rates, ratios)), "|", flush=True)
        if target.peer != "limits":
            bars.append((target.workload, target.peer_name, ratios["per_second"]))
    if not arguments.workloads and not arguments.peer:
        (HERE.parent / "docs" / "ratios.svg").write_text(chart(bars))


if __name__ == "__main__":
    main()
