"""A folder belongs to one plan, one set of input files and one version of the code."""

import pytest
from helpers import identity
from job_folders import DownError, Service, lines

import asyncdata as ad

pytestmark = pytest.mark.one_loop

PROGRAM = """
PREFIX = {prefix!r}
def clean(x):
    return x {operator} 1
def {name}(x):
    return f"{{PREFIX}}{{clean(service.call(x))}}"
"""


def version(service, prefix="a", operator="+", name="ask"):
    names = {"service": service, "__name__": "__main__"}
    exec(PROGRAM.format(prefix=prefix, operator=operator, name=name), names)
    return names[name]


@pytest.fixture(params=["stopped", "finished"])
def begin(request):
    async def begin(make, folder, **arguments):
        service = Service(lambda x: request.param == "stopped" and x == 2)
        try:
            await ad.write_jsonl(make(service), folder, **arguments)
        except DownError:
            service.recover()
        return service

    return begin


@pytest.mark.parametrize(
    "other",
    [lambda ds: ds.take(5), lambda ds: ds.take(4).skip(1), lambda ds: ad.range(7).take(4)],
    ids=["longer", "another_stage", "another_source"],
)
async def test_another_plan_is_refused(begin, tmp_path, other):
    service = await begin(lambda service: ad.range(6).take(4).map(service.ask), tmp_path)
    for allow_changes in (False, True):
        with pytest.raises(ad.StateError, match="cannot go on with 'part' in .*another pipeline"):
            ds = other(ad.range(6)).map(service.ask)
            await ad.write_jsonl(ds, tmp_path, allow_changes=allow_changes)


async def test_another_format_is_refused(begin, tmp_path):
    service = await begin(lambda service: ad.range(4).map(service.ask), tmp_path)
    with pytest.raises(ad.StateError, match=r"\.jsonl files, not \.jsonl\.gz"):
        await ad.write_jsonl(ad.range(4).map(service.ask), tmp_path, compression="gzip")


@pytest.mark.parametrize("change", ["edited", "added", "renamed"])
@pytest.mark.parametrize("reader", ["plain", "blocks", "listed"])
async def test_other_local_files_are_refused(begin, tmp_path, change, reader):
    def make(service):
        if reader == "listed":
            return ad.list_files(source).flat_map(ad.read_jsonl).map(service.ask)
        ds = ad.read_jsonl(source)
        return (ds.partition(1, 0) if reader == "blocks" else ds).map(service.ask)

    (source := tmp_path / "in").mkdir()
    (source / "a.jsonl").write_text("0\n")
    (source / "b.jsonl").write_text("1\n2\n3\n")
    service = await begin(make, tmp_path / "out")
    if change == "renamed":
        (source / "a.jsonl").rename(source / "a2.jsonl")
    else:
        (source / ("a.jsonl" if change == "edited" else "c.jsonl")).write_text("7\n")
    with pytest.raises(ad.StateError, match="file"):
        await ad.write_jsonl(make(service), tmp_path / "out", allow_changes=True)


@pytest.mark.parametrize("key", ["a", "c"], ids=["edited", "added"])
async def test_other_files_in_a_store_are_refused(begin, tmp_path, s3, proxy, key):
    def make(service):
        url = f"s3://bucket/{tmp_path.name}"
        return ad.read_jsonl(url, storage_options=proxy.options).map(service.ask)

    s3(f"{tmp_path.name}/a.jsonl", b"0\n")
    s3(f"{tmp_path.name}/b.jsonl", b"1\n2\n3\n")
    service = await begin(make, tmp_path)
    s3(f"{tmp_path.name}/{key}.jsonl", b"7\n")
    with pytest.raises(ad.StateError, match="the files of read_jsonl have changed"):
        await ad.write_jsonl(make(service), tmp_path)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"prefix": "b"}, "PREFIX"), ({"operator": "-"}, "clean"), ({"name": "query"}, "query")],
    ids=["constant", "helper", "name"],
)
async def test_changed_code_needs_allow_changes_once(begin, tmp_path, change, named):
    service = await begin(lambda service: ad.range(4).map(version(service)), tmp_path)
    ds = ad.range(4).map(version(service, **change))
    with pytest.raises(ad.StateError, match=named):
        await ad.write_jsonl(ds, tmp_path)
    assert (await ad.write_jsonl(ds, tmp_path, allow_changes=True)).rows == 4
    assert lines(tmp_path)[:2] == ["a1", "a2"]


async def test_how_the_calls_are_made_may_change(begin, tmp_path):
    service = await begin(lambda service: ad.range(40).map(service.ask), tmp_path)
    settings = {"retry": ad.Retry(2), "timeout": 9, "limit": ad.RateLimit(10**6), "concurrency": 5}
    ds = ad.range(40).prefetch(2).map(service.ask, **settings)
    await ad.write_jsonl(ds, tmp_path, part_bytes=9, part_seconds=1)
    assert lines(tmp_path) == list(range(40))


async def test_a_job_that_wrote_nothing_can_be_replaced_by_any(tmp_path):
    with pytest.raises(DownError):
        await ad.write_jsonl(ad.range(3).map(Service(lambda x: True).ask), tmp_path)
    await ad.write_jsonl(ad.range(5).map(identity), tmp_path, compression="gzip")
    assert await ad.read_jsonl(tmp_path).to_list() == list(range(5))


@pytest.mark.parametrize("where", ["out", "errors"])
async def test_parts_that_are_not_its_own_are_never_overwritten(tmp_path, where):
    (tmp_path / where).mkdir()
    (tmp_path / where / "part-00000.jsonl").write_text("9\n")
    with pytest.raises(ad.StateError, match="part-00000.jsonl is not from this job"):
        await ad.write_jsonl(ad.range(3), tmp_path / "out", errors=tmp_path / "errors")
    assert lines(tmp_path / where) == [9]


async def test_a_part_that_is_gone_is_an_error(begin, tmp_path):
    service = await begin(lambda service: ad.range(4).map(service.ask), tmp_path)
    (tmp_path / "part-00000.jsonl").unlink()
    with pytest.raises(ad.DataLossError, match="part-00000.jsonl was written and is gone"):
        await ad.write_jsonl(ad.range(4).map(service.ask), tmp_path)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda data: data[:-1], ad.DataLossError, "is damaged"),
        (lambda data: b"", ad.DataLossError, "is damaged"),
        (lambda data: data.replace(b'"version": 1', b'"version": 9', 1), ad.StateError, "upgrade"),
    ],
    ids=["cut", "empty", "newer"],
)
async def test_a_record_that_cannot_be_read_is_an_error(tmp_path, edit, error, message):
    await ad.write_jsonl(ad.range(3), tmp_path)
    record = max(tmp_path.glob("__part/_commit-*"))
    record.write_bytes(edit(record.read_bytes()))
    with pytest.raises(error, match=message):
        await ad.write_jsonl(ad.range(3), tmp_path)
