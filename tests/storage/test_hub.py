import io
import os
import pickle
import traceback

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import outcomes, take
from hub_server import running_hub

import asyncdata as ad
from asyncdata._cli.main import main

pytestmark = pytest.mark.one_loop

ROOT = "hf://datasets/org/name"


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=10)
    return file.getvalue()


def texts(word):
    return {f"text/{i}.txt": f"{word}\n{word}\n".encode() for i in range(3)}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with running_hub(monkeypatch, tmp_path) as hub:
        yield hub


def test_globs_folders_files_and_paged_listings(hub, capsys):
    shards = {f"data/lang={'ab'[i % 2]}/é {i}.parquet": parquet(x=[i]) for i in range(5)}
    sha = hub.commit({"README.md": b"A card", ".gitattributes": b"*", **shards})
    rows = [{"x": x, "lang": "ab"[x % 2]} for x in (0, 2, 4, 1, 3)]
    for path in ("", "/", "/data", "/data/*", "/**/*.parquet", "/data/lang={a,b}/*"):
        assert list(ad.read_parquet(ROOT + path)) == rows
    assert list(ad.read_parquet("hf://datasets/org/old/data")) == rows
    assert list(ad.read_parquet(f"{ROOT}/data/lang=b/é 1.parquet")) == [{"x": 1}]
    assert list(ad.read_text(f"{ROOT}/README.md")) == ["A card"]
    assert list(ad.list_files(f"{ROOT}/*.md")) == [f"{ROOT}@{sha}/README.md"]
    assert main(["inspect", ROOT]) == 0
    assert "files: 5" in capsys.readouterr().out


@pytest.mark.parametrize("revision", ["v1.0", "refs/convert/parquet", "refs/pr/7", "a%2Fb"])
def test_revisions(hub, revision):
    hub.commit(texts("main"))
    sha = hub.commit(texts("other"), revision.replace("%2F", "/"))
    for each in (revision, sha):
        assert list(ad.read_text(f"{ROOT}@{each}/text/*")) == ["other"] * 6


@pytest.mark.parametrize(
    "make",
    [
        lambda: ad.read_text(f"{ROOT}/text/*").repeat(2),
        lambda: ad.read_text([f"{ROOT}/text/{i}.txt" for i in range(3)] * 2),
        lambda: ad.list_files(f"{ROOT}/text").repeat(2).interleave(ad.read_text, cycle_length=2),
        lambda: ad.read_text(f"{ROOT}/text").concatenate(ad.read_text(f"{ROOT}/**/*.txt")),
        lambda: ad.read_files([f"{ROOT}/text/0.txt"] * 12).map(lambda f: f["bytes"][:3].decode()),
    ],
)
async def test_a_run_and_its_restore_read_the_commit_that_it_began_with(hub, make):
    hub.commit(texts("old"))
    async with make().open() as it:
        head = await take(it, 1)
        hub.commit({**texts("new"), "text/3.txt": b"new"})
        state = await it.state_dict()
        assert head + await outcomes(it) == ["old"] * 12
    assert await outcomes(make().open(state)) == ["old"] * 11
    assert await make().first() == "new"


@pytest.mark.parametrize("source", ["HF_TOKEN", "saved", "option"])
def test_the_token_goes_to_the_hub_and_nowhere_else(hub, monkeypatch, tmp_path, source):
    hub.token = "hf_dummy"
    hub.commit({"a.parquet": parquet(x=[1, 2]), **texts("a")})
    with pytest.raises(PermissionError, match="private or gated, set HF_TOKEN"):
        list(ad.read_parquet(f"{ROOT}/*.parquet"))
    options = {"token": hub.token} if source == "option" else None
    if source == "saved":
        (tmp_path / "token").write_text("hf_dummy\n")
    elif source == "HF_TOKEN":
        monkeypatch.setenv(source, hub.token)
    assert list(ad.read_text(f"{ROOT}/text", storage_options=options)) == ["a"] * 6
    with ad.read_parquet(f"{ROOT}/*.parquet", storage_options=options).open_sync() as it:
        assert next(it) == {"x": 1}
        assert b"hf_dummy" not in pickle.dumps(it.state_dict())
    assert hub.cdn.log and not any(each.headers["Authorization"] for each in hub.cdn.log)
    hub.token = "another"
    with pytest.raises(PermissionError) as raised:
        list(ad.read_text(f"{ROOT}/text", storage_options=options))
    assert "hf_dummy" not in "".join(traceback.format_exception(raised.value))


async def test_a_link_that_expires_in_mid_read_is_renewed(hub):
    blobs = [os.urandom(200_000) for _ in range(100)]
    hub.commit({"a.parquet": parquet(blob=blobs)})
    async with ad.read_parquet(f"{ROOT}/a.parquet").open() as it:
        head = await take(it, 1)
        hub.signature = "second"
        assert [row["blob"] for row in head + await outcomes(it)] == blobs
    assert it.stats().stages[0].retries


def test_a_file_cache_keeps_a_file_that_a_new_commit_left_alone(hub, tmp_path):
    files = {"a.parquet": parquet(x=[1])}
    hub.commit(files)
    cache = ad.Options(file_cache=ad.FileCache(tmp_path / "cache", 10**6))
    ds = ad.read_parquet(ROOT).with_options(cache)
    assert list(ds) == [{"x": 1}] and hub.cdn.fetched()
    hub.commit({**files, "README.md": b"A card"})
    hub.signature = "second"
    assert list(ds) == [{"x": 1}] and not hub.cdn.fetched()


@pytest.mark.parametrize(
    ("path", "kind", "words"),
    [
        (f"{ROOT}@absent/*", FileNotFoundError, "RevisionNotFound"),
        (f"{ROOT}/absent.txt", FileNotFoundError, "absent.txt"),
        (f"{ROOT}/text/*.csv", FileNotFoundError, "no file matches"),
        ("hf://datasets/org/absent/*", PermissionError, "Check the name"),
        ("hf://org/name/*", ValueError, "hf://datasets/ORG/NAME"),
    ],
)
def test_errors_name_the_cause(hub, path, kind, words):
    hub.commit(texts("a"))
    with pytest.raises(kind, match=words):
        list(ad.read_text(path))


def test_a_listing_that_fails_is_not_taken_for_a_missing_file(hub):
    hub.commit(texts("a"))
    answer = hub.api.answer
    hub.api.answer = lambda request: (500, {}, b"") if "/tree/" in request.path else answer(request)
    for ds in (ad.read_text(f"{ROOT}/text"), ad.list_files(f"{ROOT}/text")):
        with pytest.raises(ConnectionError, match="500"):
            list(ds)


def test_a_listing_whose_pages_go_in_a_circle_is_an_error(hub):
    sha = hub.commit(texts("a"))
    hub.api.answer = lambda request: (200, {"Link": f'<{request.path}>; rel="next"'}, b"[]")
    with pytest.raises(ConnectionError, match="do not come to an end"):
        list(ad.list_files(f"{ROOT}@{sha}/*"))
