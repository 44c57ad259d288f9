"""The README's chart: each workload against the peer that comes closest."""

import math

ROW, LABELS, ONE, DOUBLING = 24, 330, 440, 70


def chart(bars):
    closest = {}
    for workload, peer, ratio in bars:
        closest[workload] = min(closest.get(workload, (math.inf,)), (ratio, peer))
    height = ROW * (len(closest) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="18" font-weight="bold">Throughput over the closest peer\'s (log scale)</text>',
    ]
    for row, (workload, (ratio, peer)) in enumerate(closest.items(), 1):
        y, end = ROW * row + 8, ONE + DOUBLING * math.log2(ratio)
        parts += [
            f'<text x="{LABELS}" y="{y + 13}" text-anchor="end">{workload}, against {peer}</text>',
            f'<rect x="{min(ONE, end):.0f}" y="{y}" width="{abs(end - ONE):.0f}" height="17" fill="{"#2a6fb0" if ratio >= 1 else "#c0502e"}"/>',
            f'<text x="{max(ONE, end) + 6:.0f}" y="{y + 13}">{ratio:.2f}</text>',
        ]
    return "\n".join([*parts, f'<path d="M{ONE} 28V{height - 12}" stroke="black"/>', "</svg>\n"])
