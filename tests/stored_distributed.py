"""The states of `distribute` that are in data/distribute_N. Add to them, but change none.

`python tests/stored_distributed.py record FOLDER` adds what the folder lacks. With `restore`, it
prints what each state gives.
"""

import json
import sys
from itertools import islice
from pathlib import Path

from ray_on_loopback import loopback_only
from stored_feeds import as_json, from_json

import asyncdata as ad

COUNT = 400
# A state holds positions if every function is pure, and else the results that were on their way.
PLANS = {
    "dynamic": lambda: ad.range(COUNT).global_shuffle(seed=0).throttle(500).map(abs, pure=True),
    "static": lambda: ad.range(COUNT).throttle(500).map(abs, concurrency=2).shuffle(9, seed=0),
    "off": lambda: ad.range(COUNT // 2).throttle(500).map(abs),
}


def record(file, sharding):
    if not file.exists():
        with ad.distribute(PLANS[sharding](), 2, sharding=sharding).open_sync() as it:
            given = list(islice(it, 60))
            file.write_text(json.dumps({"given": given, "state": as_json(it.state_dict())}) + "\n")


def restore(file, sharding):
    state = from_json(json.loads(file.read_text())["state"])
    rest = list(ad.distribute(PLANS[sharding](), 2, sharding=sharding).open_sync(state))
    print("rest", sharding, json.dumps(rest))


if __name__ == "__main__":
    with loopback_only():
        import ray

        ray.init(num_cpus=2, object_store_memory=200_000_000, include_dashboard=False)
        try:
            for sharding in PLANS:
                action = {"record": record, "restore": restore}[sys.argv[1]]
                action(Path(sys.argv[2], f"{sharding}.json"), sharding)
        finally:
            ray.shutdown()
