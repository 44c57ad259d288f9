"""Ray Data, and asyncdata's `distribute`, in one local Ray that is kept on loopback."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import workloads as w

HERE = Path(__file__).resolve().parent


def mapped(ds, function, column, batch, elements):
    ds = ds.map_batches(
        lambda rows: {"x": np.stack(list(map(function, rows[column])))}, batch_size=batch
    )
    return w.Job(ds.iter_batches(batch_size=batch), elements, lambda rows: len(rows["x"]))


def jpeg(blocks, data):
    paths = ray.data.from_numpy(np.array_split(np.array(w.files(data, "jpeg")), blocks))
    return mapped(paths, w.load_jpeg, "data", w.JPEG_BATCH, w.JPEG_N)


def python_cpu(blocks, data):
    return mapped(
        ray.data.range(w.CPU_N, override_num_blocks=blocks),
        w.python_cpu,
        "id",
        w.CPU_BATCH,
        w.CPU_N,
    )


def distributed(data):
    import asyncdata as ad

    return w.Job(ad.distribute(ad.range(w.CPU_N).map(w.python_cpu).batch(w.CPU_BATCH), 2), w.CPU_N)


TABLE = {
    "jpeg": {f"blocks{n}": partial(jpeg, n) for n in (16, 32)},
    "python_cpu": {f"blocks{n}": partial(python_cpu, n) for n in (16, 32)},
}
TABLE["python_cpu_distributed"] = TABLE["python_cpu"] | {"asyncdata": distributed}

if __name__ == "__main__":
    sys.path += [str(HERE.parent), str(HERE.parent / "tests")]
    os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), str(HERE.parent)])
    from ray_on_loopback import loopback_only

    with loopback_only():
        import ray
        import ray.data

        ray.init("local", _node_ip_address="127.0.0.1", include_dashboard=False)
        ray.data.DataContext.get_current().enable_progress_bars = False
        try:
            w.serve(TABLE)
        finally:
            ray.shutdown()
