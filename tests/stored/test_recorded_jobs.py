"""Job folders and journals that earlier releases wrote go on."""

import shutil

import pytest
import stored_jobs
from helpers import DATA
from job_folders import inputs

import asyncdata as ad

READERS = {"jsonl": ad.read_jsonl, "parquet": ad.read_parquet, "tar": ad.read_webdataset}


@pytest.mark.one_loop
@pytest.mark.parametrize("name", stored_jobs.KINDS)
async def test_a_recorded_job_goes_on(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "jobs_1" / name, tmp_path / "job"))
    written = await stored_jobs.write(kind := stored_jobs.KINDS[name])
    rows = await READERS[kind]("out").to_list()
    assert [int(row.get("id", row.get("__key__"))) for row in rows] == [0, 1, *range(3, 30)]
    assert (written.rows, written.errors, inputs("errors")) == (29, 1, [2])
    calls = set(stored_jobs.CALLS[1:])
    if name in READERS:
        assert min(calls) == 12
    elif name == "crashed":  # Its journal has every result that was not committed.
        assert calls <= {2}
    else:
        assert calls == (set() if name.startswith("finished") else {2, *range(12, 18)})
