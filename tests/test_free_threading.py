"""Where there is no GIL."""

import pytest
from free_threading import FREE_THREADED
from helpers import run_program, stage_named

import asyncdata as ad
from asyncdata._autotune.tuner import Tuner

pytestmark = pytest.mark.skipif(not FREE_THREADED, reason="this Python has a GIL")


def test_nothing_that_we_import_brings_the_gil_back_or_warns(tmp_path):
    program = """
        import asyncio, sys, warnings
        warnings.simplefilter("error")
        import obstore, PIL.Image, rich.live
        import asyncdata as ad

        rows, folder = ad.from_iterable(lambda: ({"x": x} for x in range(9))), sys.argv[1]
        asyncio.run(ad.write_parquet(rows, folder + "/a"))
        asyncio.run(ad.write_tfrecord(rows.map(ad.encode_example), folder + "/b.tfrecord"))
        parquet = ad.read_parquet(folder + "/a/*.parquet")
        records = ad.read_tfrecord(folder + "/b.tfrecord")
        print(len(list(parquet)), len(list(records)), sys._is_gil_enabled())
    """
    assert run_program(program, tmp_path) == "9 9 False\n"


def test_pure_python_stays_on_threads_and_the_gil_gets_no_blame(monkeypatch):
    readings, choose = [], Tuner.choose
    monkeypatch.setattr(Tuner, "choose", lambda *both: readings.append(both) or choose(*both))
    monkeypatch.setattr(Tuner, "gil_bound", lambda _, reading: [s.key for s in reading.stages])
    ds = ad.range(10**9).map(lambda _: sum(range(50_000)), concurrency=2, pure=True)
    with ds.open_sync() as iterator:
        while len(readings) < 4:
            next(iterator)
        assert stage_named(iterator, "map").executor == "thread"
        assert "GIL" not in str(iterator.stats()) and "process" not in iterator.stats().advice
