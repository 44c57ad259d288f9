"""The tuner's decisions, on a virtual clock and on recorded numbers."""

import asyncio
import json
import random
import sys
import time

import numpy as np
import pytest
from helpers import LAZY, Gauge, now, stage_named

import asyncdata as ad
from asyncdata._autotune.gradient_descent import descend
from asyncdata._autotune.hill_climbing import hill_climb
from asyncdata._autotune.observation import Budget, Knob, Reading, StageReading
from asyncdata._autotune.tuner import Tuner
from asyncdata._base import machine
from asyncdata._cli.main import main

AUTO = ad.AUTOTUNE
ENDLESS = ad.range(10**9)
virtual = pytest.mark.virtual_time


@pytest.fixture(params=[False, True], ids=["hill_climbing", "gradient_descent"])
def tuned(request):
    def with_options(ds, **options):
        optimization = ad.OptimizationOptions(autotune_buffers=request.param, **options)
        return ds.with_options(ad.Options(optimization=optimization))

    return with_options


class Server:
    def __init__(self, latency, slots=10**6):
        self.latency, self.gauge, self._slots = latency, Gauge(), asyncio.Semaphore(slots)

    async def call(self, x):
        with self.gauge():
            async with self._slots:
                await asyncio.sleep(self.latency)
        return x


async def rate(it, seconds, step=0):
    end, count = now() + seconds, 0
    while now() < end:
        await anext(it)
        count += 1
        if step:
            await asyncio.sleep(step)
    return count / seconds


@virtual
async def test_calls_that_only_wait_reach_thousands_and_keep_their_order(tuned):
    async with tuned(
        ad.range(15_000).map(Server(0.1).call, concurrency=AUTO), autotune_cpu_budget=1
    ).open() as it:
        assert [x async for x in it] == list(range(15_000))
    assert stage_named(it, "map").concurrency > 1000


@virtual
@pytest.mark.parametrize("slots", [4, 32, 100])
async def test_it_backs_off_from_a_saturated_server(tuned, slots):
    server = Server(0.05, slots)
    async with tuned(ENDLESS.map(server.call, concurrency=AUTO)).open() as it:
        await rate(it, 3 if slots > 4 else 8)
        server.gauge.peak = 0
        assert await rate(it, 6) >= 0.9 * slots / 0.05
    assert server.gauge.peak <= 3 * slots


@virtual
async def test_it_follows_latency_up_and_down(tuned):
    server = Server(0.05)
    async with tuned(ENDLESS.throttle(400).map(server.call, concurrency=AUTO)).open() as it:
        await rate(it, 3)
        server.latency = 0.5
        await rate(it, 5)
        assert await rate(it, 2) >= 360
        server.latency = 0.05
        await rate(it, 4)
        assert 20 <= stage_named(it, "map").concurrency <= 60


@virtual
async def test_a_slow_consumer_stops_the_growth(tuned):
    async with tuned(ENDLESS.map(Server(0.1).call, concurrency=AUTO)).open() as it:
        await rate(it, 10, step=0.02)
        assert await rate(it, 4, step=0.02) >= 49
        assert stage_named(it, "map").concurrency <= 16
        assert sum(stage.buffer_size for stage in it.stats().stages) < 200


@virtual
async def test_the_window_grows_behind_slow_calls(tuned):
    async def call(x):
        await asyncio.sleep(1 if random.Random(x).random() < 0.01 else 0.02)

    async with tuned(ENDLESS.map(call, concurrency=16)).open() as it:
        await rate(it, 10)
        assert await rate(it, 10) > 0.8 * 16 / 0.03
        assert stage_named(it, "map").concurrency == 16


@virtual
async def test_look_ahead_grows_and_the_order_stays(tuned):
    async def slow_to_open(x):
        await asyncio.sleep(0.3)
        for _ in range(5):
            yield x

    ds = ad.range(1500).interleave(slow_to_open, 4, concurrency=4)
    async with tuned(ds).open() as it:
        assert [x async for x in it] == await ad.range(1500).interleave(
            lambda x: [x] * 5, 4
        ).to_list()
    stage = stage_named(it, "interleave")
    assert stage.concurrency == 4 and stage.look_ahead > 100


@virtual
async def test_the_users_limits_hold(tuned):
    server, received = Server(0.1), 0
    async for _ in tuned(
        ad.range(600).map(server.call, concurrency=AUTO, buffer_size=16)
    ).with_options(LAZY):
        received += 1
        assert server.gauge.total - received <= 16
    async with tuned(ENDLESS.map(server.call, concurrency=AUTO), autotune=False).open() as it:
        await rate(it, 2)
        assert (stage_named(it, "map").concurrency, it.stats().stages[-1].tuned) == (64, [])


@virtual
async def test_buffers_keep_to_the_ram_budget_when_elements_grow(tuned):
    async def make(x):
        return np.empty(1000 if x < 3000 else 8_000_000, np.uint8)

    ds = ad.range(3040).map(make, concurrency=AUTO).prefetch()
    async with tuned(ds, autotune_ram_budget=64_000_000).open() as it:
        async for array in it:
            await asyncio.sleep(0.05 if len(array) > 1000 else 0)
            assert sum(stage.buffered_bytes for stage in it.stats().stages) <= 80_000_000


@virtual
async def test_an_idle_pipeline_has_no_timer():
    async with ENDLESS.prefetch().open() as it:
        await anext(it)
        await asyncio.sleep(1)
        assert not [
            timer for timer in asyncio.get_running_loop()._scheduled if not timer.cancelled()
        ]


def settle(algorithm, budget, cpu_share, cores_usable):
    """A stage on threads whose calls take 10 ms alone, that share of it on a core."""
    tuner, workers, seen = Tuner(algorithm, budget), round(budget.cpu), []
    for _ in range(60):
        speed = min(workers, cores_usable / cpu_share)
        stage = StageReading(
            key="map", workers=workers, load=workers, need=workers, rate=speed * 100,
            cpu=speed * cpu_share, executor="thread", concurrency=Knob(workers, 1, 256),
        )  # fmt: skip
        reading = Reading(0.25, [stage], consumer_waits=1, process_cpu=stage.cpu, gil_held=1)
        workers = tuner.choose(reading).concurrency["map"]
        seen.append((workers, tuner.gil_bound(reading)))
    return seen


@pytest.mark.parametrize("algorithm", [hill_climb, descend])
def test_the_cpu_budget_counts_what_is_really_used(algorithm):
    assert {workers for workers, _ in settle(algorithm, Budget(1, 8), 1, 8)} == {1}
    assert settle(algorithm, Budget(2, 8), 0.1, 8)[-1] == (20, [])
    assert settle(algorithm, Budget(8, 8), 1, 8)[-1] == (8, [])
    rounds = settle(algorithm, Budget(4, 4), 1, 1)
    assert rounds[-1][0] <= 4 and rounds[2][1] == ["map"]


@pytest.mark.parametrize("algorithm", [hill_climb, descend])
@pytest.mark.parametrize("timed", [True, False], ids=["map", "interleave"])
def test_it_stays_near_what_fills_the_loop_while_the_machines_speed_jumps(algorithm, timed):
    """Calls of 20 ms, on a loop that can make 30,000 a second, and at times only half of that."""
    shares, peaks = [], []
    for seed in range(30):
        chance, tuner, workers, seen = random.Random(seed), Tuner(algorithm, Budget(2, 2)), 32, []
        for _ in range(100):
            most = 30_000 * chance.choice([0.5, 0.9, 1, 1])
            speed = min(workers / 0.02, most)
            stage = StageReading(
                key="map", workers=workers, load=workers, need=workers, rate=speed,
                latency=timed * workers / speed, loop_use=speed / most,
                concurrency=Knob(workers, 1, 8192),
            )  # fmt: skip
            seen.append((speed / most, workers))
            workers = tuner.choose(Reading(0.15, [stage], consumer_waits=1)).concurrency["map"]
        shares.append(np.mean(seen[20:], axis=0)[0])
        peaks.append(np.max(seen[20:], axis=0)[1])
    assert np.mean(shares) > 0.97 and np.median(peaks) < 3 * 600


@pytest.mark.parametrize("fills", [300, 600, 1100])
def test_its_rises_stop_at_a_loop_that_its_own_calls_are_seen_to_fill(fills):
    tuner, workers, seen = Tuner(hill_climb, Budget(2, 2)), 32, []
    for _ in range(12):
        speed = min(workers, fills) / 0.02
        stage = StageReading(
            key="map", workers=workers, load=workers, need=workers, rate=speed,
            latency=workers / speed, loop_use=min(workers / fills, 1),
            concurrency=Knob(workers, 1, 8192),
        )  # fmt: skip
        workers = tuner.choose(Reading(0.15, [stage], consumer_waits=1)).concurrency["map"]
        seen.append(workers)
    assert 0.9 * fills < seen[-1] <= max(seen) < 1.1 * fills


def test_it_comes_down_from_far_too_many_calls_although_their_latency_stays_high():
    """The loop can make 15,000 calls a second, and some stretches lose half of that to a pause."""
    ends = []
    for seed in range(40):
        tuner, workers, chance = Tuner(hill_climb, Budget(2, 2)), 2048, random.Random(seed)
        for _ in range(16):
            speed = min(workers / 0.02, 15_000)
            stage = StageReading(
                key="map", workers=workers, load=workers, need=workers,
                rate=speed * chance.choice([0.5, 1, 1, 1]), latency=0.06, loop_use=speed / 15_000,
                concurrency=Knob(workers, 1, 8192),
            )  # fmt: skip
            workers = tuner.choose(Reading(0.15, [stage], consumer_waits=1)).concurrency["map"]
        ends.append(workers)
    assert 300 <= np.median(ends) <= 3 * 300


@pytest.mark.parametrize("free_every", [3, 1000])
def test_it_climbs_while_other_work_fills_the_loop_most_of_the_time(free_every):
    tuner, workers = Tuner(hill_climb, Budget(2, 2)), 32
    for at in range(8):
        speed = min(workers, 500) / 0.05
        stage = StageReading(
            key="map", workers=workers, load=workers, need=workers, rate=speed,
            latency=workers / speed, loop_use=1 if at % free_every else 0.6,
            concurrency=Knob(workers, 1, 8192),
        )  # fmt: skip
        workers = tuner.choose(Reading(0.15, [stage], consumer_waits=1)).concurrency["map"]
    assert workers >= 400


def test_pauses_do_not_make_it_climb_on_once_it_has_filled_the_loop():
    """Calls of 25 ms, on a loop that 400 of them fill. A pause lowers a rate, and adds latency."""
    usual, peaks = [], []
    for seed in range(30):
        chance, tuner, workers, seen = random.Random(seed), Tuner(hill_climb, Budget(2, 2)), 32, []
        for _ in range(200):
            use = min(workers / 400, 1)
            speed = 16_000 * use * chance.choice([0.3, 0.5, 1] if use == 1 else [1])
            load = workers * chance.choice([0.75, 1])
            stage = StageReading(
                key="map", workers=workers, load=load, need=workers, rate=speed,
                latency=load / speed, loop_use=use, concurrency=Knob(workers, 1, 8192),
            )  # fmt: skip
            seen.append(workers)
            workers = tuner.choose(Reading(0.15, [stage], consumer_waits=1)).concurrency["map"]
        peaks.append(max(seen))
        usual.append(np.median(seen[20:]))

    assert np.median(usual) >= 0.9 * 400 and np.mean(peaks) < 2 * 400


@pytest.mark.parametrize("algorithm", [hill_climb, descend])
def test_it_leaves_a_loop_so_overloaded_that_workers_stand_idle(algorithm):
    """1,000 calls of 20 ms fill the loop. With far more, the reader falls behind and the rate drops."""
    tuner, workers, rates = Tuner(algorithm, Budget(2, 2)), 32, []
    for at in range(60):
        fits = 3000 if at < 20 else 1000  # The machine slows down.
        overloaded = workers > 1.5 * fits
        load = workers * (0.65 if overloaded else 1)
        rates.append(min(workers, fits) / 0.02 / (4 if overloaded else 1))
        stage = StageReading(
            key="map", workers=workers, load=load, need=workers, rate=rates[-1],
            latency=load / rates[-1], loop_use=min(workers / fits, 1),
            concurrency=Knob(workers, 1, 8192),
        )  # fmt: skip
        workers = tuner.choose(Reading(0.15, [stage], consumer_waits=1)).concurrency["map"]
    assert np.median(rates[40:]) >= 0.9 * 1000 / 0.02


@pytest.mark.parametrize("timed", [True, False], ids=["map", "interleave"])
@pytest.mark.parametrize("loop_uses", [[1], [0.9, 1], [0.6, *[1] * 9]], ids=str)
def test_it_backs_off_from_a_server_while_other_work_keeps_the_loop_busy(timed, loop_uses):
    """The server has 200 slots, and after half a minute 32."""
    for seed in range(10):
        chance, tuner, workers, seen = random.Random(seed), Tuner(hill_climb, Budget(2, 2)), 32, []
        for slots in [200] * 200 + [32] * 400:
            speed = min(workers, slots) / 0.05 * chance.uniform(0.99, 1.01)
            stage = StageReading(
                key="map", workers=workers, load=workers, need=workers, rate=speed,
                latency=timed * workers / speed, loop_use=chance.choice(loop_uses),
                concurrency=Knob(workers, 1, 8192),
            )  # fmt: skip
            seen.append(workers)
            workers = tuner.choose(Reading(0.15, [stage], consumer_waits=1)).concurrency["map"]
        assert 0.9 * 200 <= np.median(seen[100:200]) <= 2 * 200
        assert 0.9 * 32 <= np.median(seen[400:]) <= 3 * 32


@pytest.mark.one_loop
async def test_a_budget_of_one_core_makes_one_call_at_a_time():
    gauge = Gauge()

    def compute(x):
        with gauge():
            end = time.thread_time() + 0.002
            while time.thread_time() < end:
                pass

    options = ad.Options(optimization=ad.OptimizationOptions(autotune_cpu_budget=1, autotune=False))
    async with ad.range(50).map(compute, concurrency=AUTO).with_options(options).open() as it:
        await anext(it)
        assert stage_named(it, "map").concurrency == 1
        [x async for x in it]
    assert gauge.peak == 1 and it.stats().bottleneck.name == "map(compute)"
    assert stage_named(it, "map").cpu_time >= 0.1


def test_default_budgets_follow_the_container_and_the_ranks(tmp_path, monkeypatch):
    (tmp_path / "pod" / "box").mkdir(parents=True)
    (tmp_path / "membership").write_text("0::/pod/box\n")
    (tmp_path / "pod" / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "pod" / "box" / "cpu.max").write_text("max 100000\n")
    (tmp_path / "pod" / "box" / "memory.max").write_text("9000000\n")
    (tmp_path / "pod" / "box" / "memory.stat").write_text("anon 1000000\nfile 7000000\n")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_quota", machine._quota.__wrapped__)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    run = aiter(ENDLESS)._session.run
    assert (run.cpu_budget, run.ram_budget) == (0.25, 2_000_000)


@virtual
@pytest.mark.parametrize(
    ("concurrency", "step", "words"),
    [
        (None, 0, "concurrency=AUTOTUNE"),
        (2, 0, "held to concurrency=2"),
        (None, 0.1, "prefetch"),
        (8, 1, "keeps up"),
    ],
)
async def test_the_advice_fits(concurrency, step, words):
    async with ENDLESS.map(Server(0.1).call, concurrency=concurrency).open() as it:
        await rate(it, 10, step)
    assert words in str(it.stats()).splitlines()[-1]
    assert json.loads(json.dumps(it.stats().to_dict()))["advice"] == it.stats().advice


async def test_a_stage_that_blocks_the_loop_is_not_blamed_on_the_consumer():
    async with ad.range(10).map(lambda _: time.sleep(0.03), executor="inline").open() as it:
        async for _ in it:
            pass
    assert "the consumer blocks" not in it.stats().advice


def test_profile_prints_the_table_and_writes_a_trace(tmp_path, capsys, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import asyncio, asyncdata as ad\n"
        "async def fetch(x):\n    await asyncio.sleep(0.01)\n"
        "def pipeline():\n    return ad.range(99).map(fetch, concurrency=4, name='[red]get')\n"
    )
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert (
        main(["profile", f"{tmp_path}/mine.py:pipeline", "--trace", str(tmp_path / "trace")]) == 0
    )
    assert "bottleneck: [red]get" in capsys.readouterr().out
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    calls = [event for event in events if event["ph"] == "X" and event["name"] == "[red]get"]
    assert len(calls) == 99 and 4 <= len({event["tid"] for event in calls}) <= 8
    assert main(["profile", f"{tmp_path}/mine.py:absent"]) == 2


@virtual
async def test_tuning_goes_on_during_one_long_read():
    async with ENDLESS.map(Server(0.2).call, concurrency=AUTO).batch(4096).open() as it:
        await anext(it)
        assert stage_named(it, "map").concurrency > 200
