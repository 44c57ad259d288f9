import os
import pickle
import shutil

import numpy as np
import pytest
from helpers import outcomes, plain, resumed
from hub_server import running_hub
from pictures import encoded, picture
from store_fixtures import *  # noqa: F403
from store_fixtures import KEYS

import asyncdata as ad

pytestmark = pytest.mark.one_loop

# In torchvision's order, which is not that of the whole paths.
IMAGES = [
    "Zebra/1.tiff",
    "_other/_a.png",
    "cat/10.JPG",
    "cat/9.jpeg",
    "cat/z.webp",
    "cat/a/1.png",
    "cat/a-b/1.bmp",
    "cat/a/b/1.png",
    "cat-2 [é]/a b.jpg",
]
LABELS = [0, 1, 2, 2, 2, 2, 2, 2, 3]
CONTENTS = {name: encoded(picture(8 + i, 8)) for i, name in enumerate(IMAGES)}
CONTENTS |= {"top.jpg": b"in no class", "cat/notes.txt": b"no image", "cat/a.gif": b"not listed"}


def listing(root):
    return [
        {"path": f"{root}/{name}", "label": label, "class_name": name.partition("/")[0]}
        for name, label in zip(IMAGES, LABELS, strict=True)
    ]


def widths(ds, **arguments):
    decoded = ds.map(ad.decode_image(field="path"), **arguments)
    return [each["path"].shape[1] - 8 for each in decoded]


@pytest.fixture
def root(tmp_path):
    for name, data in CONTENTS.items():
        (path := tmp_path / "data[1]" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return tmp_path / "data[1]"


def test_order_and_labels(root):
    assert list(ad.image_folder(root)) == list(ad.image_folder(f"{root}/")) == listing(root)
    assert widths(ad.image_folder(root)) == list(range(9))
    batch = next(iter(ad.image_folder(root).map(ad.decode_image(4, field="path")).batch(9)))
    assert (batch["path"].shape, plain(batch["label"])) == ((9, 4, 4, 3), LABELS)


def test_random_access(root):
    ds, expected = ad.image_folder(root), listing(root)
    assert ds.cardinality() == 9
    order = list(ad.range(9).global_shuffle(seed=1))
    assert list(ds.global_shuffle(seed=1)) == [expected[i] for i in order]
    assert widths(ds.global_shuffle(seed=1).shard(2, 1)) == order[1::2]
    parts = [each for index in range(2) for each in ds.partition(2, index)]
    assert sorted(parts, key=expected.index) == expected


def test_links_are_followed_unless_they_lead_back_up(root):
    os.symlink(root / "Zebra", root / "linked")
    os.symlink(root, root / "cat" / "a" / "up")
    last = {"path": f"{root}/linked/1.tiff", "label": 4, "class_name": "linked"}
    assert list(ad.image_folder(root)) == [*listing(root), last]


def test_folders_that_do_not_fit(root):
    with pytest.raises(FileNotFoundError, match="missing"):
        ad.image_folder(root / "missing")
    with pytest.raises(FileNotFoundError, match="has no subfolders"):
        ad.image_folder(root / "Zebra")
    with pytest.raises(TypeError, match="path must be a folder, not list"):
        ad.image_folder([root])
    with pytest.raises(ValueError, match="cannot be listed"):
        ad.image_folder("http://127.0.0.1:1/images")
    (root / "checkpoints").mkdir()
    with pytest.raises(FileNotFoundError, match=r"\['checkpoints'\] hold no file"):
        ad.image_folder(root)


async def test_a_state_follows_a_moved_folder_and_notices_other_labels(root, tmp_path):
    def make(folder=root):
        return ad.image_folder(folder).global_shuffle(seed=0).map(lambda each: each["label"])

    expected = await outcomes(make())
    assert await resumed(make, [2, 3]) == expected
    async with make().open() as iterator:
        await anext(iterator)
        state = await iterator.state_dict()
    moved = shutil.copytree(root, tmp_path / "moved")
    async with make(moved).open(state) as iterator:
        assert await outcomes(iterator) == expected[1:]
    (moved / "cat/10.JPG").rename(moved / "_other/10.JPG")
    with pytest.raises(ad.StateError, match="image_folder"):
        async with make(moved).open(state) as iterator:
            await anext(iterator)


def test_a_disk_cache_notices_a_changed_picture(root, tmp_path):
    def first():
        ds = ad.image_folder(root).map(ad.decode_image(field="path")).cache(tmp_path / "cache")
        return next(iter(list(ds)))["path"].shape

    assert first() == first() == (8, 8, 3)
    (root / IMAGES[0]).write_bytes(encoded(picture(5, 5)))
    assert first() == (5, 5, 3)


@pytest.mark.parametrize("store", ["s3", "gs", "az"], indirect=True)
def test_on_a_store(store):
    for name, data in CONTENTS.items():
        store.put(f"data[1]/{name}", data)
    store.put("data[1]-2/dog/1.jpg", b"in another folder")
    ds = ad.image_folder(f"{store.root}/data[1]", storage_options=store.options)
    assert list(ds) == listing(f"{store.root}/data[1]")
    order = list(ad.range(9).global_shuffle(seed=1))
    assert widths(ds.global_shuffle(seed=1), concurrency=3) == order
    with pytest.raises(FileNotFoundError, match="has no subfolders"):
        ad.image_folder(f"{store.root}/missing", storage_options=store.options)
    with pytest.raises(FileNotFoundError, match="no file at .*/cat/gone.jpg"):
        ad.decode_image()(f"{store.root}/data[1]/cat/gone.jpg")


@pytest.mark.parametrize("store", ["s3"], indirect=True)
async def test_options_reach_worker_processes_and_are_never_stored(store, tmp_path):
    def make():
        return ad.image_folder(store.root, storage_options=store.options)

    def cached():
        return make().map(ad.decode_image(field="path")).cache(tmp_path)

    store.put("cat/", b"")  # A folder's marker.
    for name in IMAGES[2:4]:
        store.put(name, CONTENTS[name])
    assert widths(make(), concurrency=1, executor="process") == [2, 3]
    nested = ad.range(3).map(lambda _: cached()).shuffle(3).flat_map(lambda ds: ds)
    async with nested.open() as iterator:
        await anext(iterator)
        stored = [pickle.dumps(await iterator.state_dict())]
    assert [each["path"].shape[1] for each in cached()] == [10, 11]
    stored += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert len(stored) > 1
    assert not any(KEYS["secret_access_key"].encode() in each for each in stored)
    store.put(IMAGES[2], CONTENTS[IMAGES[0]])
    assert [each["path"].shape[1] for each in cached()] == [8, 11]


def test_on_the_hub(monkeypatch, tmp_path):
    with running_hub(monkeypatch, tmp_path) as hub:
        commit = hub.commit(CONTENTS)
        ds = ad.image_folder("hf://datasets/org/name")
        assert list(ds) == listing(f"hf://datasets/org/name@{commit}")
        assert np.array_equal(widths(ds), range(9))


def test_a_hidden_folder_without_images_is_no_class(tmp_path):
    for name in (".ipynb_checkpoints", "cat"):
        (tmp_path / name).mkdir()
    (tmp_path / "cat/1.jpg").touch()
    assert [(each["label"], each["class_name"]) for each in ad.image_folder(tmp_path)] == [
        (0, "cat")
    ]
