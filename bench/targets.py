"""What is compared with what, and the ratio that asyncdata should reach."""

from typing import NamedTuple


class Target(NamedTuple):
    workload: str
    variant: str
    peer: str  # The name of its script.
    peer_variant: str
    ratio: float
    peer_workload: str | None = None
    data: str | None = None
    script: str = "ours"


def in_cpp(workload, variant, ratio):
    """Against tf.data's own method, in which no element ever reaches Python."""
    return Target(workload, variant, "tf_data", variant, ratio, f"{workload}_skip")


PARALLEL = ("core_parallel", "experimental_parallel")
PEER_NAMES = {
    "tf_data": "tf.data",
    "torch_loader": "DataLoader",
    "grain_loader": "Grain",
    "spdl_loader": "SPDL",
    "on_ray": "Ray Data",
    "aiostream_ops": "aiostream",
    "streamable_ops": "streamable",
    "limits": "no framework",
}
# Each peer has the settings at which it was fastest. A ratio of 0 is no target.
TARGETS = [
    *(in_cpp("fast_input", variant, 4) for variant in PARALLEL),
    Target("fast_input", "core_parallel", "grain_loader", "buffer128", 0),
    Target("fast_input", "core_parallel", "aiostream_ops", "uvloop", 0),
    in_cpp("single_cycle", "non_parallel", 1.5),
    *(in_cpp("single_cycle", variant, 5) for variant in PARALLEL),
    in_cpp("single_parallel_call", "core_parallel", 2),
    *(in_cpp("long_cycle", variant, 2) for variant in PARALLEL),
    *(in_cpp("remote_file_simulation", variant, 1.2) for variant in PARALLEL),
    Target("remote_file_simulation", "core_parallel", "grain_loader", "ahead20_buffer100", 0),
    Target("remote_file_simulation", "core_parallel", "aiostream_ops", "uvloop", 0),
    in_cpp("remote_50k", "core_parallel", 2),
    Target("remote_50k", "core_parallel", "grain_loader", "ahead20_buffer100", 1.5),
    Target("small_chain", "pure", "limits", "generators", 0.9),
    Target("small_chain", "impure", "limits", "generators", 0.35),
    Target("small_chain", "pure", "torch_loader", "workers0", 0),
    Target("small_chain", "pure", "spdl_loader", "generators_in_source", 0),
    Target("async_io", "default", "limits", "task_window", 0.95),
    Target("async_io", "default", "streamable_ops", "uvloop", 0),
    Target("async_io", "default", "spdl_loader", "aggregate32", 0),
    Target("records_raw", "default", "tf_data", "batch256", 2, data="records"),
    Target("records_parsed", "default", "tf_data", "batch_parse", 1.5, data="records"),
    Target("jpeg", "default", "torch_loader", "workers2", 0.95, data="jpeg"),
    Target("jpeg", "default", "spdl_loader", "threads2_by_batch", 0.95, data="jpeg"),
    Target("jpeg", "default", "grain_loader", "threads2", 0, data="jpeg"),
    Target("jpeg", "default", "tf_data", "pillow", 0, data="jpeg"),
    Target("python_cpu", "default", "limits", "processes2", 0.9),
    Target("python_cpu", "default", "torch_loader", "workers2", 0),
    Target("python_cpu", "default", "grain_loader", "workers2", 0),
    Target("python_cpu", "default", "spdl_loader", "processes2_by_batch", 0),
    # Last, since an idle Ray still takes some CPU.
    Target("jpeg", "default", "on_ray", "blocks16", 0, data="jpeg"),
    Target("python_cpu", "distribute", "on_ray", "blocks16", 1, script="on_ray"),
]
