import subprocess
import sys
from pathlib import Path

import pytest
from free_threading import skip_without_wheel
from helpers import run_program
from ray_on_loopback import loopback_only

import asyncdata as ad

skip_without_wheel("ray")


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("file", ["on_a_cluster.py", "saved_on_ray.py"])
def test_on_a_cluster(file):
    """Apart, since Ray's processes, threads and warnings would fail the other tests' leak checks."""
    tests = Path(__file__).parents[1] / file
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-W",
        "ignore",
        "-p",
        "no:unraisableexception",
        tests,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.timeout(600)
def test_a_ray_that_distribute_starts_lasts_for_later_epochs():
    program = """
        import asyncdata as ad

        ds = ad.distribute(ad.range(20).map(abs), 1)
        print([sorted(ds) == list(range(20)) for _ in range(2)])
    """
    with loopback_only():
        assert run_program(program).endswith("[True, True]\n")


async def test_a_state_from_before_the_first_read_needs_no_ray_and_fits_only_its_plan(tmp_path):
    (file := tmp_path / "a.txt").write_text("1\n")

    def plan(fn=int, workers=2, **options):
        return ad.distribute(ad.read_text(file).map(fn), workers, **options)

    async with plan().open() as it:
        state = await it.state_dict()
    async with plan(workers=5).open(state) as it:
        assert (await it.state_dict())["fingerprint"] == state["fingerprint"]
    with pytest.raises(
        ad.StateError, match=r"inside distribute: its stage 2 is map\(int.*map\(float"
    ):
        plan(float).open(state)
    with pytest.raises(ad.StateError, match=r"has distribute\('static'\). They differ in sharding"):
        plan(sharding="static").open(state)
    file.write_text("1\n2\n")
    with pytest.raises(ad.StateError, match="a file of distribute has changed"):
        await anext(plan().open(state))


def test_a_journal_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"map\(abs\) has a journal, which is for one process"):
        ad.distribute(ad.range(3).map(abs, journal=tmp_path / "journal").batch(2), 2)


async def test_a_mismatch_shows_the_inner_stage_however_late_it_comes():
    ds = ad.range(9)
    for _ in range(10):
        ds = ds.map(abs)
    async with ad.distribute(ds.batch(8), 1).open() as it:
        state = await it.state_dict()
    assert state["fingerprint"][0]["inner stage 12"]["stage"] == "batch"
    with pytest.raises(ad.StateError, match=r"stage 12 is batch\(8.*this one has batch\(4"):
        ad.distribute(ds.batch(4), 1).open(state)
    with pytest.raises(ad.StateError, match=r"stage 12 is batch\(8.*this one has nothing"):
        ad.distribute(ds, 1).open(state)
