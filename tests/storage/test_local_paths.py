import os

import pytest
from helpers import outcomes, resumed

import asyncdata as ad

pytestmark = pytest.mark.one_loop

NAMES = ["train/a.txt", "train/b.txt", "train/deep/c.txt", "val/a.txt"]


@pytest.fixture
def root(tmp_path):
    for name in [*NAMES, "train/_SUCCESS", "train/.a.crc", "train/_temporary/0/x.txt"]:
        (path := tmp_path / "é [1]" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "é [1]"


async def test_a_folder_is_its_files_without_a_writers_own(root):
    for path in (root / "train", f"{root}/train/"):
        assert await resumed(lambda path=path: ad.read_text(path), [1]) == NAMES[:3]
    assert list(ad.list_files(root)) == [f"{root}/{name}" for name in NAMES]
    assert [file["bytes"].decode() for file in ad.read_files(root)] == NAMES
    assert list(ad.read_text(f"{root}/*")) == NAMES  # It matches only folders.
    assert list(ad.read_text(f"{root}/train/*")) == ["train/_SUCCESS", *NAMES[:2]]
    (root / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match="has no files"):
        ad.read_text(root / "empty")


async def test_links_in_a_folder(root):
    (root / "val/more").symlink_to(root / "train/deep")
    (root / "val/up").symlink_to(root / "val")
    (root / "val/broken").symlink_to(root / "absent")
    assert await outcomes(ad.read_text(root / "val")) == [NAMES[3], "FileNotFoundError", NAMES[2]]


def test_braces(root):
    assert (
        list(ad.read_text(f"{root}/{{val,train}}/{{a,a*}}.txt")) == [NAMES[3]] * 2 + [NAMES[0]] * 2
    )
    assert list(ad.read_text(f"{root}/{{train,val}}")) == NAMES
    with pytest.raises(FileNotFoundError, match="test"):
        ad.read_text(f"{root}/{{train,test}}/*.txt")
    (root / "{a,b}").mkdir()
    (root / "{a,b}/x").write_text("literal")
    assert list(ad.read_text(f"{root}/{{a,b}}/*")) == ["literal"]


@pytest.mark.parametrize("start", ["file:", "file://", "file://localhost", "FILE://"])
def test_file_urls(root, start):
    assert (
        list(ad.read_text(start + (root / NAMES[0]).as_uri().removeprefix("file://"))) == NAMES[:1]
    )


def cut(path):
    os.truncate(path, 3_000_005)


def cut_behind_the_reader(path):
    os.truncate(path, 0)


def rewrite(path):
    path.write_bytes(path.read_bytes().replace(b"1", b"2"))


@pytest.mark.parametrize("change", [cut, cut_behind_the_reader, rewrite])
@pytest.mark.parametrize(
    "read", [ad.read_text, ad.read_jsonl, ad.read_csv, lambda path: ad.read_records(path, iter)]
)
async def test_a_file_that_changes_while_it_is_read_is_an_error(tmp_path, read, change):
    (path := tmp_path / "a").write_bytes((b"1" * 999 + b"\n") * 5000)
    async with read(path).open() as it:
        first = await anext(it)
        change(path)
        *rest, last = await outcomes(it)
    assert last == "DataLossError"
    assert change is rewrite or all(each == first for each in rest)


async def test_a_file_may_grow_or_be_renamed_over_while_it_is_read(tmp_path):
    (path := tmp_path / "a").write_bytes(b"1" * 999 + b"\n")
    path.write_bytes(path.read_bytes() * 5000)
    async with ad.read_text(path).open() as it:
        await anext(it)
        with path.open("a") as file:
            file.write("more\n")
        (tmp_path / "b").write_text("other")
        (tmp_path / "b").replace(path)
        assert await outcomes(it) == ["1" * 999] * 4999 + ["more"]


def test_a_set_of_paths_has_the_same_order_in_every_process(tmp_path):
    names = list("abcdefgh")
    for name in names:
        (tmp_path / name).write_text(name)
    assert list(ad.read_text({tmp_path / name for name in names})) == names
