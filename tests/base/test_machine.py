import os

import pytest

import asyncdata as ad
from asyncdata._base import machine


@pytest.fixture
def group(tmp_path, monkeypatch):
    """The folder of a control group on a machine with 32 cores."""
    for name in [*machine._UNBOUND_RANKS, *machine._MPI_RANKS, *os.environ]:
        if name.startswith("SLURM_") or name.endswith(("SIZE", "LOCALNRANKS")):
            monkeypatch.delenv(name, raising=False)
    (tmp_path / "membership").write_text("0::/\n")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_quota", machine._quota.__wrapped__)
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    allow_cores(monkeypatch, 32)
    return tmp_path


def allow_cores(monkeypatch, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(count), raising=False)


def budgets():
    run = aiter(ad.range(1))._session.run
    return run.cpu_budget, run.ram_budget


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ({}, 1),
        ({"LOCAL_WORLD_SIZE": "8"}, 8),
        ({"LOCAL_SIZE": "8"}, 8),
        ({"HOROVOD_LOCAL_SIZE": "8"}, 8),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 8),
        ({"MPI_LOCALNRANKS": "8"}, 8),
        ({"MV2_COMM_WORLD_LOCAL_SIZE": "8"}, 8),
        ({"PALS_LOCAL_SIZE": "8"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "8"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_NODEID": "1"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_NODEID": "2"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "LOCAL_WORLD_SIZE": "8"}, 8),  # srun torchrun
        ({"SLURM_NTASKS_PER_NODE": "8", "SLURM_TASKS_PER_NODE": "8"}, 1),  # A batch script.
        ({"LOCAL_WORLD_SIZE": "0", "LOCAL_SIZE": "big", "SLURM_STEP_TASKS_PER_NODE": "?"}, 1),
    ],
)
def test_the_ranks_on_a_machine_share_it(group, monkeypatch, variables, ranks):
    (group / "memory.max").write_text("64000000\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert budgets() == (32 / ranks, 32_000_000 // ranks)


@pytest.mark.parametrize(("allowed", "of_job", "share"), [(4, "32", 4), (16, "16", 2), (1, "", 1)])
def test_cores_that_a_rank_is_bound_to_are_not_divided_again(
    group, monkeypatch, allowed, of_job, share
):
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "8")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", of_job)
    allow_cores(monkeypatch, allowed)
    assert budgets()[0] == share


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "max", "memory.high": "9000000", "memory.stat": "anon 1000000"},
        {"memory.max": "9000000", "memory.high": "max", "memory.stat": "anon 1000000"},
        {"memory/memory.limit_in_bytes": "9000000", "memory/memory.stat": "total_rss 1000000"},
        {
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/memory.stat": "hierarchical_memory_limit 9000000\ntotal_rss 1000000",
        },
    ],
)
def test_the_lowest_memory_limit_counts(group, files):
    (group / "memory").mkdir()
    for name, text in files.items():
        (group / name).write_text(text)
    assert budgets()[1] == 4_000_000
