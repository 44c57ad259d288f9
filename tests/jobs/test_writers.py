import asyncio
import datetime
import gzip
import json
import math
import shutil
import threading
from collections import namedtuple

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import BoomError, fail_on, identity, until
from job_folders import DownError, Service, inputs, lines, stored_lines

import asyncdata as ad
from asyncdata._jobs.record import Record


def row(x):
    return {"id": x, "text": f"row {x}"}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


async def test_parts_hold_the_elements_in_order(output):
    ds = ad.range(500).map(row)
    written = await ad.write_jsonl(ds, output.url, part_bytes=4000, storage_options=output.options)
    assert (written.rows, written.errors) == (500, 0)
    assert written.files == [f"{output.url}/part-{at:05d}.jsonl" for at in range(4)]
    found = await ad.read_jsonl(output.url, storage_options=output.options).to_list()
    assert found == list(map(row, range(500)))


async def test_parquet_tar_and_compressed_parts(tmp_path):
    samples = [{"__key__": f"s{at}", "txt": b"x" * at} for at in range(50)]
    await ad.write_webdataset(ad.from_items(samples), tmp_path / "tar", part_bytes=10_000)
    assert await ad.read_webdataset(tmp_path / "tar").to_list() == samples
    written = await ad.write_parquet(ad.range(5000).map(row), tmp_path / "pq", part_bytes=9000)
    assert len(written.files) > 1
    assert pq.read_table(tmp_path / "pq").to_pylist() == list(map(row, range(5000)))
    (file,) = (await ad.write_jsonl(ad.range(2), tmp_path / "gz", compression="gzip")).files
    assert file.endswith("part-00000.jsonl.gz")
    assert gzip.decompress((tmp_path / "gz/part-00000.jsonl.gz").read_bytes()) == b"0\n1\n"


async def test_its_own_files_start_with_an_underscore_and_do_not_pile_up(tmp_path):
    await ad.write_jsonl(ad.range(30), tmp_path, part_bytes=1)
    own = [path.name for path in tmp_path.rglob("*") if not path.name.startswith("part-")]
    assert len(own) == 4
    assert all(name.startswith("_") and "." not in name for name in own)


async def test_an_empty_dataset_finishes_with_no_part(tmp_path):
    written = await ad.write_parquet(ad.range(0), tmp_path / "a/b")
    assert (written.rows, written.files, names(tmp_path / "a/b")) == (0, [], ["__part"])


async def test_it_writes_epoch_0_each_time(tmp_path):
    ds = ad.range(50).shuffle(50, seed=1)
    expected = await ds.to_list()
    assert [x async for x in ds] == expected
    await ad.write_jsonl(ds, tmp_path)
    assert lines(tmp_path) == expected


async def test_a_finished_folder_calls_nothing(output):
    service = Service(lambda x: x == 3)
    ds = ad.range(9).map(service.ask)
    arguments = {"errors": f"{output.url}-errors", "storage_options": output.options}
    first = await ad.write_jsonl(ds, output.url, **arguments)
    service.asked.clear()
    assert await ad.write_jsonl(ds, output.url, **arguments) == first
    assert (first.rows, first.errors, service.asked) == (8, 1, [])


async def test_a_part_closes_after_part_seconds_even_if_no_other_element_comes(tmp_path):
    async def slow(x):
        if x == 2:
            await until(lambda: lines(tmp_path) == [0, 1])
        return x

    ds = ad.range(3).map(slow, concurrency=3)
    assert len((await ad.write_jsonl(ds, tmp_path, part_seconds=0.05)).files) == 2


async def test_writers_of_other_names_share_the_folders(tmp_path):
    def write(at):
        ds = ad.range(20).shard(2, at).map(fail_on(4, 5))
        return ad.write_jsonl(ds, tmp_path / "out", name=f"part-{at}", errors=tmp_path / "errors")

    results = await asyncio.gather(write(0), write(1))
    assert [(each.rows, each.errors) for each in results] == [(9, 1), (9, 1)]
    assert sorted(lines(tmp_path / "out") + inputs(tmp_path / "errors")) == list(range(20))


@pytest.mark.parametrize("deterministic", [True, False])
async def test_the_first_failure_ends_the_job_after_a_commit(output, deterministic):
    service = Service(lambda x: x == 30)
    ds = ad.range(60).map(service.ask, concurrency=4, deterministic=deterministic)
    for _ in range(2):
        with pytest.raises(DownError, match="for 30"):
            await ad.write_jsonl(ds, output.url, storage_options=output.options)
        assert sorted(await stored_lines(output.url, output.options))[:30] == list(range(30))
    service.recover()
    assert (await ad.write_jsonl(ds, output.url, storage_options=output.options)).rows == 60
    order = list if deterministic else sorted
    assert order(await stored_lines(output.url, output.options)) == list(range(60))
    assert set(service.answered.values()) == {1}


async def test_errors_have_the_input_the_error_and_the_stage(tmp_path):
    def check(element):
        if element["id"] == 1:
            raise KeyError("text")
        return {**element, "score": math.nan if element["id"] == 2 else 0.5}

    ds = ad.range(4).map(row).map(check, concurrency=2)
    written = await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")
    failed, refused = lines(tmp_path / "errors")
    assert failed == {"input": row(1), "error": "KeyError: 'text'", "stage": "map(check)"}
    assert refused["input"] == {**row(2), "score": "nan"}
    assert refused["stage"] == "write_jsonl"
    assert refused["error"].startswith("ValueError: cannot write JSON: field 'score' is nan")
    assert (written.rows, written.errors) == (2, 2)


async def test_a_function_may_change_its_input(tmp_path):
    async def ask(chat):
        chat["messages"].append("question")
        service.call(chat["id"])
        return chat

    service = Service(lambda x: x == 1 or x >= 4)
    ds = ad.range(8).map(lambda x: {"id": x, "messages": []}).map(ask, retry=ad.Retry(2, backoff=0))
    with pytest.raises(DownError):
        await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "e", max_consecutive_errors=3)
    service.recover()
    await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "e")
    assert [each["messages"] for each in lines(tmp_path / "out")] == [["question"]] * 7
    assert inputs(tmp_path / "e") == [{"id": 1, "messages": []}]


async def test_a_bad_record_is_an_error_with_no_input(tmp_path):
    (tmp_path / "in.jsonl").write_text("1\n{oops\n3\n")
    ds = ad.read_jsonl(tmp_path / "in.jsonl").map(identity, concurrency=2)
    for _ in range(2):
        with pytest.raises(ad.DataLossError, match="line 2"):
            await ad.write_jsonl(ds, tmp_path / "out")
    await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")
    assert lines(tmp_path / "out") == [1, 3]
    ((given, error, stage),) = (each.values() for each in lines(tmp_path / "errors"))
    assert (given, stage) == (None, "read_jsonl")
    assert error.startswith("DataLossError") and "line 2" in error


@pytest.mark.parametrize("deterministic", [True, False])
async def test_an_outage_stops_the_job_and_the_next_run_does_those_rows(output, deterministic):
    service = Service(lambda x: x == 5 or x >= 200)
    ds = ad.range(600).map(service.ask, concurrency=8, deterministic=deterministic)
    errors = f"{output.url}-errors"
    arguments = {"errors": errors, "max_consecutive_errors": 50, "storage_options": output.options}
    with pytest.raises(DownError) as raised:
        await ad.write_jsonl(ds, output.url, part_bytes=300, **arguments)
    assert "50 failures in a row" in raised.value.__notes__[-1]
    service.recover()
    written = await ad.write_jsonl(ds, output.url, **arguments)
    assert (written.rows, written.errors) == (599, 1)
    assert [each["input"] for each in await stored_lines(errors, output.options)] == [5]
    assert sorted(await stored_lines(output.url, output.options)) == sorted({*range(600)} - {5})


async def test_a_commit_during_an_outage_records_none_of_its_failures(tmp_path):
    async def ask(x):
        if x == 8 and not tries:
            tries.append(x)
            await until(lambda: lines(tmp_path / "out"))
            job.cancel()
            await asyncio.Event().wait()
        return service.call(x)

    tries, service = [], Service(lambda x: x >= 4)
    ds = ad.range(12).map(ask)
    arguments = {"errors": tmp_path / "errors", "part_seconds": 0.2}
    job = asyncio.ensure_future(ad.write_jsonl(ds, tmp_path / "out", **arguments))
    with pytest.raises(asyncio.CancelledError):
        await job
    service.recover()
    assert (await ad.write_jsonl(ds, tmp_path / "out", **arguments)).errors == 0
    assert lines(tmp_path / "out") == list(range(12))


@pytest.mark.parametrize("concurrency", [None, 4])
async def test_a_result_that_cannot_be_written_is_made_again(tmp_path, concurrency):
    broken = {3, 5}
    ds = ad.range(9).map(lambda x: b"x" if x in broken else x, concurrency=concurrency)
    for _ in range(2):
        with pytest.raises(TypeError, match="has the type bytes"):
            await ad.write_jsonl(ds, tmp_path)
        assert lines(tmp_path) == [0, 1, 2]
    broken.clear()
    await ad.write_jsonl(ds, tmp_path)
    assert lines(tmp_path) == list(range(9))


@pytest.mark.parametrize("with_errors", [False, True])
async def test_a_source_that_is_cut_short_ends_the_job_and_is_read_on(tmp_path, with_errors):
    def numbers():
        for x in range(10):
            yield service.call(x)

    service = Service(lambda x: x == 6)
    ds = ad.from_iterable(numbers).map(identity, concurrency=2)
    errors = tmp_path / "errors" if with_errors else None
    with pytest.raises(DownError):
        await ad.write_jsonl(ds, tmp_path / "out", errors=errors)
    assert lines(tmp_path / "out") == list(range(6))
    service.recover()
    assert (await ad.write_jsonl(ds, tmp_path / "out", errors=errors)).errors == 0
    assert lines(tmp_path / "out") == list(range(10))


@pytest.mark.parametrize("blocks", [False, True])
async def test_a_store_that_fails_ends_the_job_and_is_read_on(tmp_path, s3, proxy, blocks):
    url = s3(f"{tmp_path.name}/in.jsonl", "".join(f"{x}\n" for x in range(50_000)).encode())
    ds = ad.read_jsonl(url, storage_options=proxy.options)
    ds = ds.partition(1, 0) if blocks else ds
    proxy.faults.extend([("reset", 200_000)] * 100)
    with pytest.raises(ConnectionError):
        await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")
    proxy.faults.clear()
    assert (await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")).errors == 0
    assert lines(tmp_path / "out") == list(range(50_000))


async def test_a_resource_that_cannot_be_entered_ends_the_job(tmp_path):
    service = Service(lambda x: True)

    def connect():
        service.call(0)
        return threading.Lock()

    ds = ad.range(3).map(lambda x, _: x, resource=connect)
    with pytest.raises(DownError):
        await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")
    service.recover()
    assert (await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")).rows == 3


async def test_a_stateful_stage_that_fails_goes_back_to_the_last_commit(tmp_path):
    service = Service(lambda x: x == 30)
    ds = ad.range(40).scan(0, lambda total, x: (total + service.call(x), total))
    with pytest.raises(DownError):
        await ad.write_jsonl(ds, tmp_path, part_bytes=20)
    service.recover()
    await ad.write_jsonl(ds, tmp_path)
    assert lines(tmp_path) == [sum(range(x)) for x in range(40)]


async def test_errors_that_the_pipeline_ignores_are_not_the_writers(tmp_path):
    ds = ad.range(9).map(fail_on(2, 8), concurrency=2).ignore_errors(BoomError)
    assert (await ad.write_jsonl(ds, tmp_path, part_bytes=1)).rows == 7


async def test_a_source_that_cannot_be_read_again_is_refused_before_any_call(tmp_path):
    service = Service()
    with pytest.raises(ad.StateError, match="cannot save"):
        await ad.write_jsonl(ad.from_iterable(iter(range(5))).map(service.ask), tmp_path)
    assert not service.asked


async def test_all_parquet_parts_have_the_first_schema_in_later_runs_too(tmp_path):
    service = Service(lambda x: x == 2)
    values = [0.5, 1.5, 2, None, "text"]
    ds = ad.range(5).map(service.ask).map(lambda at: {"v": values[at]})
    with pytest.raises(DownError):
        await ad.write_parquet(ds, tmp_path / "out")
    service.recover()
    with pytest.raises(ad.StateError, match="schema differs"):
        await ad.write_parquet(ds, tmp_path / "out", schema=pa.schema({"v": pa.string()}))
    written = await ad.write_parquet(ds, tmp_path / "out", errors=tmp_path / "errors")
    assert {str(pq.read_schema(file).types) for file in written.files} == {"[DataType(double)]"}
    assert pq.read_table(tmp_path / "out")["v"].to_pylist() == values[:4]
    assert inputs(tmp_path / "errors") == [{"v": "text"}]


async def test_a_column_of_nulls_in_the_first_part_asks_for_a_schema(tmp_path):
    ds = ad.range(3).map(lambda x: {"id": x, "note": None})
    with pytest.raises(ValueError, match="note.*schema"):
        await ad.write_parquet(ds, tmp_path, errors=tmp_path / "_errors")
    schema = pa.schema({"id": pa.int32(), "note": pa.string()})
    assert (await ad.write_parquet(ds, tmp_path, schema=schema)).rows == 3
    assert pq.read_table(tmp_path).schema == schema


async def test_a_job_goes_on_in_a_copy_of_its_folders(tmp_path):
    service = Service(lambda x: x == 1 or x > 5)
    ds = ad.range(12).map(service.ask)
    old, new = tmp_path / "old", tmp_path / "new"
    with pytest.raises(DownError):
        await ad.write_jsonl(ds, old / "out", errors=old / "errors", max_consecutive_errors=3)
    shutil.move(old, new)
    service.recover()
    written = await ad.write_jsonl(ds, new / "out", errors=new / "errors")
    assert written.files[0] == str(new / "out/part-00000.jsonl")
    assert sorted(lines(new / "out") + inputs(new / "errors")) == list(range(12))
    assert not old.exists()


async def test_no_credential_is_written(tmp_path, s3, proxy, monkeypatch):

    monkeypatch.setenv("SERVICE_API_KEY", "key-from-the-environment")

    def ask(total, x):
        url = "https://me:url-password@example.invalid/v1?key=query-secret&page=2"
        request = httpx.Request("GET", url, headers={"Authorization": "Bearer header-secret"})
        if x["id"] % 2:
            message = f"{url} refused header-secret and key-from-the-environment"
            raise httpx.HTTPStatusError(message, request=request, response=httpx.Response(401))
        return total, x["id"]

    url = s3(f"{tmp_path.name}/in.jsonl", b"".join(b'{"id": %d}\n' % at for at in range(9)))
    ds = ad.from_items([url]).flat_map(
        lambda url: ad.read_jsonl(url, storage_options=proxy.options)
    )
    ds = ds.scan(0, ask).map(identity, concurrency=4)
    seen = []

    original = Record.encode
    monkeypatch.setattr(Record, "encode", lambda self: seen.append(original(self)) or seen[-1])
    await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors", part_bytes=1)
    assert any(b"page=2" in record for record in seen), "no state held a failure"
    stored = b"".join([*seen, json.dumps(lines(tmp_path / "errors")).encode()])
    for secret in ("url-password", "query-secret", "header-secret", "the-environment", "dummy-"):
        assert secret.encode() not in stored
    assert lines(tmp_path / "errors")[0]["error"] == (
        "HTTPStatusError: https://***@example.invalid/v1?key=***&page=2 refused *** and ***"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "a/b"}, "name must"),
        ({"name": "_a"}, "name must"),
        ({"name": ""}, "name must"),
        ({"part_bytes": 0}, "part_bytes"),
        ({"part_seconds": 0}, "part_seconds"),
        ({"max_consecutive_errors": 0}, "max_consecutive_errors"),
        ({"compression": "zip"}, "compression"),
        ({"progress": "yes"}, "progress"),
        ({"errors": "out"}, "another folder"),
        ({"errors": "https://example.invalid/x"}, "cannot write to https"),
    ],
)
async def test_bad_arguments_are_refused_before_anything_is_made(
    tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((TypeError, ValueError), match=message):
        await ad.write_jsonl(ad.range(1), "out", **arguments)
    assert not names(tmp_path)


async def test_the_keys_of_a_request_are_hidden_in_an_error_that_quotes_its_error(tmp_path):
    def ask(_):
        request = httpx.Request("GET", "https://example.invalid", headers={"x-api-key": "k" * 20})
        try:
            raise httpx.ConnectError(f"bad key {'k' * 20}", request=request)
        except httpx.HTTPError as error:
            raise RuntimeError(f"no answer: {error}") from None

    await ad.write_jsonl(ad.range(1).map(ask), tmp_path / "out", errors=tmp_path / "errors")
    assert lines(tmp_path / "errors")[0]["error"] == "RuntimeError: no answer: bad key ***"


@pytest.mark.parametrize("secret", ['with"a\\quote', "two\nlines of it", "a-short-one-and-more"])
async def test_a_secret_is_hidden_however_it_is_written(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("A_KEY", "a-short-one")
    monkeypatch.setenv("B_PASSWORD", secret)

    def ask(_):
        raise KeyError(secret)

    ds = ad.from_items([{"a": secret}, {secret: 1}, [secret, b""]]).map(ask)
    await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")
    found = lines(tmp_path / "errors")
    assert [each["input"] for each in found] == [{"a": "***"}, {"***": 1}, ["***", "b''"]]
    assert {each["error"] for each in found} == {"KeyError: '***'"}


async def test_each_of_several_cookies_is_hidden(tmp_path):
    def ask(_):
        cookies = 'id=first-secret; session="second-secret";theme=dark'
        request = httpx.Request("GET", "http://127.0.0.1/", headers={"Cookie": cookies})
        raise httpx.RequestError("no user first-secret in second-secret", request=request)

    await ad.write_jsonl(ad.range(1).map(ask), tmp_path / "out", errors=tmp_path / "errors")
    assert lines(tmp_path / "errors")[0]["error"] == "RequestError: no user *** in ***"


async def test_a_key_in_a_header_is_hidden_after_an_empty_header(tmp_path):
    def ask(_):
        headers = {"Cookie": "", "X-Api-Key": "header-secret"}
        request = httpx.Request("GET", "http://127.0.0.1/", headers=headers)
        raise httpx.RequestError("header-secret was refused", request=request)

    await ad.write_jsonl(ad.range(1).map(ask), tmp_path / "out", errors=tmp_path / "errors")
    assert lines(tmp_path / "errors")[0]["error"] == "RequestError: *** was refused"


@pytest.mark.parametrize(
    ("errors", "warns"), [("out/e", True), ("out/__e", False), ("out2", False)]
)
async def test_errors_inside_the_output_get_a_warning(tmp_path, caplog, errors, warns):
    await ad.write_jsonl(ad.range(1), tmp_path / "out", errors=tmp_path / errors)
    assert ("inside the output folder" in caplog.text) == warns


async def test_errors_cannot_be_a_link_to_the_output(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="another folder"):
        await ad.write_jsonl(ad.range(1), tmp_path, errors=tmp_path / "link")


async def test_a_stop_for_failures_names_the_argument_that_gets_past_them(tmp_path):
    ds = ad.range(9).map(fail_on(1, 3, 5)).filter(lambda x: x == 8)
    folders = {"folder": tmp_path / "out", "errors": tmp_path / "errors"}
    with pytest.raises(BoomError, match="raise max_consecutive_errors"):
        await ad.write_jsonl(ds, **folders, max_consecutive_errors=3)
    written = await ad.write_jsonl(ds, **folders, max_consecutive_errors=4)
    assert (written.rows, written.errors) == (1, 3)


async def test_a_function_of_another_name_is_changed_code(tmp_path):
    await ad.write_jsonl(ad.range(2).map(str), tmp_path)
    with pytest.raises(
        ad.StateError, match=r"map\(str\) has changed to map\(repr\).*allow_changes"
    ):
        await ad.write_jsonl(ad.range(2).map(repr), tmp_path)
    assert (await ad.write_jsonl(ad.range(2).map(repr), tmp_path, allow_changes=True)).rows == 2


def holding_itself():
    value = []
    value += [value, value]
    return value


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("value", "recorded"),
    [
        (math.nan, "nan"),
        (b"a", "b'a'"),
        (2**70, str(2**70)),
        ("\ud800", "'\\ud800'"),
        ({"a": (1, math.inf)}, {"a": [1, "inf"]}),
        ({1: "a", "b": 2}, {"1": "a", "b": 2}),
        (namedtuple("Pair", "a b")(1, 1j), {"a": 1, "b": "1j"}),
        (holding_itself(), ["[[...], [...]]"] * 2),
    ],
)
async def test_a_value_that_json_lacks_leaves_the_rest_of_the_input(tmp_path, value, recorded):
    ds = ad.range(1).map(lambda x: {"id": x, "value": value})
    await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")
    assert inputs(tmp_path / "errors") == [{"id": 0, "value": recorded}]


@pytest.mark.parametrize("failing", [set(), {1}])
async def test_failed_rows_are_done_again_exactly_by_their_ids(tmp_path, failing):
    when = datetime.datetime(2025, 1, 1)
    rows = [
        {"id": at, "at": when, "raw": b"\xff", "note": note} for at, note in enumerate(["a", None])
    ]
    service, out = Service(lambda row: row in failing), tmp_path / "out"

    def ask(row):
        return {**row, "id": service.call(row["id"])}

    written = await ad.write_parquet(ad.from_items(rows).map(ask), out, errors=tmp_path / "e")
    service.recover()
    ids = {each["id"] for each in inputs(tmp_path / "e")}
    again = ad.from_items(rows).filter(lambda row: row["id"] in ids).map(ask)
    await ad.write_parquet(again, out, name="retry", schema=pq.read_schema(written.files[0]))
    assert (ids, pq.read_table(out).to_pylist()) == (failing, rows)


@pytest.mark.parametrize(
    ("count", "failing", "warns"), [(3, 3, True), (3, 2, False), (0, 0, False)]
)
async def test_each_run_of_a_job_with_only_failures_warns(tmp_path, caplog, count, failing, warns):
    ds = ad.range(count).map(Service(lambda x: x < failing).ask)
    for _ in range(2):
        written = await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")
        assert written.errors == failing
    assert caplog.text.count("has succeeded, and 3 have failed") == len(caplog.records) == 2 * warns
    assert (f"delete {tmp_path / 'out'} and {tmp_path / 'errors'}." in caplog.text) == warns


@pytest.mark.parametrize("whole_folders", [True, False])
async def test_a_finished_job_says_what_to_delete_to_start_again(tmp_path, whole_folders):
    out, errors = tmp_path / "out", tmp_path / "errors"
    await ad.write_jsonl(ad.range(3).map(len), out, errors=errors)
    fixed = ad.range(3).map(str)
    with pytest.raises(ad.StateError) as raised:
        await ad.write_jsonl(fixed, out, errors=errors)
    assert f"delete {out} and {errors}." in str(raised.value)
    assert "pass allow_changes" not in str(raised.value)
    for folder in (out, errors):
        shutil.rmtree(folder if whole_folders else folder / "__part")
    (errors / "part-00000.jsonl").unlink(missing_ok=True)
    assert (await ad.write_jsonl(fixed, out, errors=errors)).rows == 3
