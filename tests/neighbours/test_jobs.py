"""Jobs with the real openai client, and other tools reading their folders."""

import asyncio
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import datasets
import openai
import pandas as pd
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import webdataset
from aiohttp import test_utils, web
from doc_examples import ROOT, run
from helpers import until
from limited_server import Service, embedding_of, serving_limited

import asyncdata as ad

EXAMPLE = Path(__file__).parents[2] / "examples/embed_with_openai.py"
KEY = "sk-dummy-0123456789"


def holds(folder, secret):
    return any(secret.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_the_example_is_killed_goes_on_and_does_the_failed_rows(tmp_path):
    failing = {"7.", "300."}
    service = Service(
        12_000, 1_000_000, latency=0.02, fault=lambda t: 400 * (t.split()[1] in failing)
    )
    with serving_limited(service) as url:
        env = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": KEY}
        command = [sys.executable, EXAMPLE, tmp_path / "texts", tmp_path / "job", "--sample", "600"]
        with subprocess.Popen(command, env=env) as first:
            while len(service.answered) < 250:
                assert first.poll() is None
                time.sleep(0.005)
            first.kill()
        assert "598 rows" in subprocess.check_output(command, env=env, text=True)
        failing.clear()
        printed = subprocess.check_output([*command, "--only-failed"], env=env, text=True)
    assert printed == "2 rows in 1 files, 0 errors\n"
    rows = pd.read_parquet(tmp_path / "job/embeddings").set_index("id").sort_index()
    assert list(rows.index) == list(range(600))
    assert list(rows.embedding[40]) == embedding_of("Text 40.")
    assert service.answered.total() < 600 + 250
    assert not holds(tmp_path / "job", KEY)


@pytest.mark.one_loop
async def test_the_server_goes_down_and_comes_back(tmp_path):
    async def ask(at):
        answer = await client.embeddings.create(model="m", input=f"text {at}")
        return {"id": at, "answer": answer}

    down = [True]
    service = Service(fault=lambda text: 503 * (down[0] and int(text.split()[1]) >= 40))
    ds = ad.range(120).map(ask, concurrency=8, journal=tmp_path / "journal")
    arguments = {"errors": tmp_path / "errors", "max_consecutive_errors": 30}
    with serving_limited(service) as url:
        async with openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0) as client:
            with pytest.raises(openai.InternalServerError):
                await ad.write_parquet(ds, tmp_path / "out", **arguments)
            assert not holds(tmp_path, KEY)
            down[0] = False
            assert (await ad.write_parquet(ds, tmp_path / "out", **arguments)).errors == 0
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert [row["id"] for row in rows] == list(range(120))
    assert rows[50]["answer"]["data"][0]["embedding"] == embedding_of("text 50")
    assert set(service.answered.values()) == {1}


def with_datasets(builder, column="id"):
    def read(folder):
        cache = folder.parent / f"cache-{time.monotonic_ns()}"
        rows = datasets.load_dataset(builder, data_dir=str(folder), split="train", cache_dir=cache)
        return list(map(int, rows[column]))

    return read


READERS = {
    "parquet-pyarrow": lambda folder: pq.read_table(folder)["id"].to_pylist(),
    "parquet-pandas": lambda folder: list(pd.read_parquet(folder).id),
    "parquet-datasets": with_datasets("parquet"),
    "jsonl-pyarrow": lambda folder: (
        pyarrow.dataset.dataset(folder, format="json").to_table()["id"].to_pylist()
    ),
    "jsonl-datasets": with_datasets("json"),
    "webdataset-datasets": with_datasets("webdataset", "__key__"),
    "webdataset-webdataset": lambda folder: [
        int(sample["__key__"])
        for sample in webdataset.WebDataset(
            sorted(map(str, folder.glob("*.tar"))), shardshuffle=False
        )
    ],
}


@pytest.mark.one_loop
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("reader", READERS)
async def test_other_tools_read_the_folder_while_the_job_runs(tmp_path, reader):
    async def make(at):
        if at == 95:
            await go_on.wait()
        pad = random.Random(at).randbytes(200).hex()
        return {"__key__": str(at), "txt": b"x"} if kind == "webdataset" else {"id": at, "pad": pad}

    kind, go_on, folder = reader.partition("-")[0], asyncio.Event(), tmp_path / "out"
    size = {"jsonl": 12_000, "parquet": 8_000, "webdataset": 30_000}[kind]
    write = getattr(ad, f"write_{kind}")
    job = asyncio.ensure_future(write(ad.range(200).map(make), folder, part_bytes=size))
    await until(lambda: len(list(folder.glob("part-*"))) > 1 and any(folder.rglob("_staged-*")))
    early = sorted(READERS[reader](folder))
    assert early == list(range(len(early))) and 0 < len(early) < 96
    go_on.set()
    await job
    assert sorted(READERS[reader](folder)) == list(range(200))


def test_the_example_has_nothing_to_retry_if_nothing_failed(tmp_path):
    with serving_limited(service := Service(12_000, 1_000_000)) as url:
        env = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": KEY}
        command = [sys.executable, EXAMPLE, tmp_path / "texts", tmp_path / "job", "--sample", "5"]
        printed = subprocess.check_output([*command, "--only-failed"], env=env, text=True)
    assert (printed, service.answered.total()) == ("No row has failed.\n", 5)


def blocks_of(page):
    return re.findall(r"```py(?:thon)?\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("failing", ["{13}", "set()"])
def test_the_guide_runs_with_pandas_whether_or_not_a_row_fails(tmp_path, monkeypatch, failing):
    monkeypatch.chdir(tmp_path)
    names = {"ad": ad, "__name__": "docs"}
    job, _, reading, retry = blocks_of("jobs.md")
    for block in (job.replace("{13}", failing).partition("assert")[0], reading, retry):
        run(block, "jobs.md", "exec", names)
    assert len(names["table"]) + len(names.get("failed", ())) == 100
    assert sorted(pd.read_parquet("answers")["id"]) == list(range(100))


@pytest.mark.one_loop
async def test_the_guides_retry_gives_up_on_a_spent_quota():
    async def refuse(_):
        body = {"error": {"message": "no", "code": codes.pop(0)}}
        return web.json_response(body, status=429, headers={"retry-after-ms": "1"})

    async def ask(text):
        return await client.embeddings.create(model="m", input=text)

    codes, names = ["rate_limit_exceeded", "insufficient_quota"], {"ad": ad}
    exec(next(each for each in blocks_of("rate-limits.md") if "insufficient" in each), names)
    (app := web.Application()).router.add_post("/embeddings", refuse)
    async with test_utils.TestServer(app) as server:
        url = str(server.make_url("/"))
        async with openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0) as client:
            ds = ad.from_items(["a"]).map(ask, limit=ad.RateLimit(6000), retry=names["retry"])
            with pytest.raises(openai.RateLimitError) as raised:
                await ds.to_list()
    assert raised.value.code == "insufficient_quota"
