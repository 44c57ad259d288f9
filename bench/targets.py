"""What is compared with what, and the ratio that asyncdata should reach."""

from typing import NamedTuple


class Target(NamedTuple):
    workload: str
    variant: str
    peer: str  # The name of its script.
    ratio: float = 0  # No target.
    settings: tuple[str, ...] = ()  # Those of the peer to try; by default all that it has.
    peer_workload: str | None = None
    script: str = "ours"

    @property
    def peer_name(self):
        return PEER_NAMES[self.peer] + " in C++" * bool(self.peer_workload)

    @property
    def data(self):
        return data_of(self.workload)


def data_of(workload):
    return next(
        (kind for kind in ("jpeg_large", "jpeg", "records") if workload.startswith(kind)), None
    )


def in_cpp(workload, variant, ratio):
    """Against tf.data's own method, in which no element ever reaches Python."""
    return Target(workload, variant, "tf_data", ratio, (variant,), f"{workload}_skip")


def against(workload, variant, **peers):
    return [Target(workload, variant, peer, ratio) for peer, ratio in peers.items()]


def antialiased(workload, ratio):
    in_tf = Target(workload, "default", "tf_data", ratio, ("antialias",))
    return [*against(workload, "default", dali=ratio, torch_loader=ratio), in_tf]


PARALLEL = ("core_parallel", "experimental_parallel")
PEER_NAMES = {
    "tf_data": "tf.data",
    "torch_loader": "DataLoader",
    "dali": "DALI",
    "grain_loader": "Grain",
    "spdl_loader": "SPDL",
    "on_ray": "Ray Data",
    "aiostream_ops": "aiostream",
    "streamable_ops": "streamable",
    "webdataset_loader": "webdataset",
    "tfrecord_reader": "tfrecord",
    "limits": "no framework",
}
TIE = 0.95
TARGETS = [
    *(in_cpp("fast_input", variant, 4) for variant in PARALLEL),
    Target("fast_input", "core_parallel", "tf_data"),
    Target("fast_input", "generators", "grain_loader", TIE),
    Target("fast_input", "async_generators", "aiostream_ops", TIE),
    in_cpp("single_cycle", "non_parallel", 1.5),
    *(in_cpp("single_cycle", variant, 5) for variant in PARALLEL),
    in_cpp("single_parallel_call", "core_parallel", 2),
    *(in_cpp("long_cycle", variant, 2) for variant in PARALLEL),
    *(in_cpp("remote_file_simulation", each, 1.2)._replace(settings=()) for each in PARALLEL),
    *against("remote_file_simulation", "core_parallel", tf_data=0, grain_loader=0, aiostream_ops=0),
    Target("remote_50k", "core_parallel", "tf_data", 2, peer_workload="remote_50k_skip"),
    Target("remote_50k", "core_parallel", "grain_loader", 1.5),
    *against("small_chain", "pure", limits=0.9, torch_loader=TIE),
    *against("small_chain", "impure", limits=0.35, torch_loader=1, aiostream_ops=TIE),
    *against("small_chain", "impure", spdl_loader=TIE, grain_loader=TIE, tf_data=TIE),
    Target("small_chain_vectorised", "default", "tf_data"),
    *against("async_io", "default", limits=0.95, streamable_ops=TIE),
    *against("async_io", "default", aiostream_ops=TIE, spdl_loader=TIE),
    *against("records_raw", "default", limits=0, tf_data=2, tfrecord_reader=0),
    *against("records_parsed", "default", tf_data=2, tfrecord_reader=0),
    *against("jpeg", "default", limits=0, torch_loader=TIE, spdl_loader=TIE),
    *against("jpeg", "default", grain_loader=TIE, tf_data=TIE, on_ray=TIE),
    Target("jpeg_tfrecord", "default", "tf_data", TIE),
    Target("jpeg_tar", "default", "webdataset_loader", TIE),
    *antialiased("jpeg_train", 1.8),
    *antialiased("jpeg_eval", 1.5),
    *antialiased("jpeg_large", 1.2),
    Target("jpeg_train", "default", "tf_data", 0, ("aliased",)),  # It makes another picture.
    *against("python_cpu", "default", limits=0.9, torch_loader=TIE, spdl_loader=TIE),
    *against("python_cpu", "default", grain_loader=TIE, on_ray=TIE),
    Target(
        "python_cpu_distributed",
        "asyncdata",
        "on_ray",
        1,
        ("blocks16", "blocks32"),
        script="on_ray",
    ),
]
