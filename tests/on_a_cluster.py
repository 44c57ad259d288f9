"""Run by test_ray.py, in a process of its own, on a real cluster of two nodes."""

import asyncio
import contextlib
import os
import signal
import threading
import time
from collections import Counter

import numpy as np
import pytest
from doc_examples import NEED_RAY, PAGE_FOR_RAY, check_examples, run_page
from helpers import outcomes, take, until
from ray_on_loopback import loopback_only

import asyncdata as ad
from asyncdata._autotune.advice import Advice

pytestmark = pytest.mark.one_loop


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with loopback_only():
        import ray
        from ray.cluster_utils import Cluster

        small = {"num_cpus": 1, "object_store_memory": 100_000_000}
        cluster = Cluster(
            initialize_head=True, head_node_args={**small, "include_dashboard": False}
        )
        ray.init(address=cluster.address)
        try:
            # After `init`, or an older Ray may attach this process to the node that a test removes.
            cluster.second = cluster.add_node(**small)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(PAGE_FOR_RAY)
    for name in NEED_RAY:
        check_examples(getattr(ad, name))


class Gate:
    """Holds back the elements from 750 on, so that no worker can finish before it is harmed."""

    def __init__(self, path):
        self.path = str(path)
        self.open = path.touch

    def dataset(self, **options):
        path = self.path

        def locate(x):
            import ray

            time.sleep(0.002)
            while x >= 750 and not os.path.exists(path):
                time.sleep(0.01)
            return x, os.getpid(), ray.get_runtime_context().get_node_id()

        return ad.range(1500).map(locate, **options)


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "open")
    yield gate
    gate.open()


def kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(("sharding", "copies"), [("dynamic", 1), ("static", 1), ("off", 2)])
async def test_every_element_arrives_with_errors_in_place_and_arrays_writable(sharding, copies):
    def make(x):
        array = np.full(10_000 if x % 3 else 10, x + 0 // (x != 7))
        array.flags.writeable = bool(x % 2)
        return array

    ds = ad.range(500).global_shuffle().map(make).repeat(2)
    seen = []
    async with ad.distribute(ds, 2, sharding=sharding).open() as it:
        while True:
            try:
                array = await anext(it)
            except ZeroDivisionError:
                seen.append(7)
            except StopAsyncIteration:
                break
            else:
                array += 0
                seen.append(array[0])
    assert sorted(seen) == sorted([*range(500)] * 2 * copies)


async def test_files_are_the_pieces(tmp_path):
    records = [b"%03d" % i for i in range(300)]
    paths = await ad.write_tfrecord(ad.from_items(records), tmp_path / "a", num_shards=7)
    assert sorted(await ad.distribute(ad.read_tfrecord(paths), 2).to_list()) == records


async def test_workers_are_spread_over_the_nodes():
    def node_of_worker(_):
        import ray

        return ray.get_runtime_context().get_node_id()

    for _ in range(3):  # By chance, they would be every other time.
        nodes = ad.distribute(ad.range(1).map(node_of_worker), 2, sharding="off")
        assert len(set(await nodes.to_list())) == 2


async def gives(advice, ds):
    """The elements, once the report has given that advice."""
    async with ds.open() as it:
        elements = [x async for x in it]
    assert it.stats().advice == advice(name=it.stats().stages[0].name)
    return elements


async def test_the_advice_for_a_pipeline_that_runs_elsewhere():
    ds = ad.range(20).map(lambda _: time.sleep(0.02) or os.getpid())
    before = await gives(Advice.WORKERS, ad.distribute(ds, 1, sharding="static"))
    after = await ad.distribute(ds, 2, sharding="static").to_list()
    assert [list(Counter(pids).values()) for pids in (before, after)] == [[20], [10, 10]]
    async with ad.serve(ds, "slow"):
        await gives(Advice.SERVER, ad.connect("slow"))
        assert await ad.connect("slow").to_list() == []  # Its one epoch is over.
    async with ds.open() as it:
        await take(it, 20)
    assert it.stats().bottleneck.name.startswith("map(")


async def test_errors_that_are_ignored_after_distribute_are_counted():
    ds = ad.distribute(ad.range(10).map(lambda x: 1 // (x % 5)), 1).ignore_errors()
    async with ds.open() as it:
        assert len([x async for x in it]) == 8
    assert it.stats().stages[-1].dropped == 2


async def test_one_warning_tells_of_workers_that_ray_cannot_place(monkeypatch, caplog):
    monkeypatch.setattr("asyncdata._service.ray.driver._SLOW_START", 0.2)
    ds = ad.distribute(ad.range(4), 2, actor_options={"resources": {"absent": 1}})
    async with ds.open() as it:
        reading = asyncio.ensure_future(anext(it))
        await until(lambda: "waiting for Ray" in caplog.text)
        await asyncio.sleep(0.4)  # Past the other worker's timer.
        reading.cancel()
    [warning] = [each for each in caplog.messages if "waiting for Ray" in each]
    assert "0 of 2 workers" in warning and "asks for {'resources': {'absent': 1}}." in warning


async def test_a_pipeline_that_cannot_be_pickled_gets_a_remedy():
    lock = threading.Lock()
    ds = ad.range(4).map(lambda _: lock.locked())
    with pytest.raises(TypeError, match="while pickling the pipeline for distribute.*resource="):
        await ad.distribute(ds, 2).to_list()
    with pytest.raises(TypeError, match="while pickling the pipeline for serve.*resource="):
        async with ad.serve(ds, "locked"):
            pass


@pytest.mark.parametrize("options", [{}, {"concurrency": 2, "deterministic": False}])
async def test_a_killed_actor_loses_nothing(gate, options):
    async with ad.distribute(gate.dataset(**options).shuffle(20), 2).open() as it:
        head = await take(it, 100)
        kill(head[0][1])
        gate.open()
        assert sorted(x for x, _, _ in head + await outcomes(it)) == list(range(1500))
    assert it.stats().stages[0].retries == 1


async def test_a_killed_actor_that_cannot_be_replayed_is_an_error(gate):
    ds = gate.dataset(concurrency=2, deterministic=False)
    # Its state cannot be pickled, so a replacement would have to make the same order again.
    ds = ds.map(lambda row: (row, threading.Lock())).shuffle(2).map(lambda pair: pair[0])
    async with ad.distribute(ds, 1).open() as it:
        kill((await anext(it))[1])
        gate.open()
        assert (await outcomes(it))[-1] == "WorkerDiedError"


async def test_served_runners_feed_other_processes():
    import ray

    @ray.remote(num_cpus=0)
    def rank(name, index):
        return list(ad.connect(name, consumer_index=index))

    async with ad.serve(ad.range(41), "rounds", num_consumers=2):
        got = await asyncio.gather(
            rank.remote("rounds", 0), ad.connect("rounds", consumer_index=1).to_list()
        )
        assert got == [list(range(0, 41, 2)), list(range(1, 41, 2))]
        assert await outcomes(ad.connect("rounds")) == ["ValueError"]
    async with ad.serve(ad.range(3000), "first"):
        one, other = await asyncio.gather(rank.remote("first", None), ad.connect("first").to_list())
        assert sorted(one + other) == list(range(3000))


async def test_a_reader_hears_of_a_consumer_that_left_and_of_a_server_that_has_gone():
    async with ad.serve(ad.range(10**6), "leaving", num_consumers=2):
        readers = [ad.connect("leaving", consumer_index=index) for index in range(2)]
        stayed, _ = await asyncio.gather(outcomes(readers[0]), readers[1].take(2).to_list())
        assert stayed == [0, 2, "RoundError"]
    async with ad.serve(ad.range(10**9), "going"):
        it = aiter(ad.connect("going"))
        await anext(it)
    assert (await outcomes(it))[-1] == "WorkerDiedError"


async def test_a_lost_node_loses_nothing(cluster, gate):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ids = {node["RayletSocketName"]: node["NodeID"] for node in ray.nodes()}
    second = ids[cluster.second.raylet_socket_name]  # Older Rays have no `Node.node_id`.
    there = {"scheduling_strategy": NodeAffinitySchedulingStrategy(second, soft=True)}
    async with ad.distribute(gate.dataset(), 2, actor_options=there).open() as it:
        head = await take(it, 100)
        assert {node for _, _, node in head} == {second}
        await asyncio.to_thread(cluster.remove_node, cluster.second, allow_graceful=False)
        for pid in {pid for _, pid, _ in head}:
            kill(pid)  # Workers outlive their node's daemon for seconds, but not its machine.
        gate.open()
        seen = head + [x async for x in it]
    assert sorted(x for x, _, _ in seen) == list(range(1500))
    assert it.stats().stages[0].retries >= 1


async def test_a_worker_that_stops_answering_is_replaced(monkeypatch, gate):
    monkeypatch.setattr("asyncdata._service.ray.cluster.PATIENCE", 10.0)
    async with ad.distribute(gate.dataset(), 1).open() as it:
        head = await take(it, 10)
        os.kill(head[0][1], signal.SIGSTOP)
        gate.open()
        try:
            seen = head + [x async for x in it]
        finally:
            kill(head[0][1])
    assert [x for x, _, _ in seen] == list(range(1500))
    assert it.stats().stages[0].retries >= 1


async def test_the_workers_on_a_node_share_its_memory(cluster):
    def budget(_):
        import gc

        from asyncdata._service.ray.worker import Worker

        time.sleep(0.05)
        [worker] = [each for each in gc.get_objects() if Worker in type(each).__mro__]
        return round(worker._node_budget / worker._session.run.ram_budget)

    from asyncdata._service.ray.cluster import beside_the_caller

    together = {"scheduling_strategy": beside_the_caller()}
    ds = ad.distribute(ad.range(1).repeat().map(budget), 2, sharding="off", actor_options=together)
    async with asyncio.timeout(120), ds.open() as it:
        while (shares := await anext(it)) == 1:  # Until the second has started.
            pass
    assert shares == 2
