import copy
import dataclasses
import hashlib
import json
import shutil

import numpy as np
import pytest
from expected import as_json, load
from helpers import DATA, outcomes, resumed, stage_named

import asyncdata as ad

ROOT = DATA / "tfds" / "data"
EXPECTED = load("tfds")

pytestmark = pytest.mark.one_loop


def lines(name):
    return [json.loads(line) for line in (DATA / "tfds" / name).read_text().splitlines()]


def read(name="digits", split="train", *, shuffle_files=False, decode=False, **config):
    name = ":".join(name.rsplit("/", 1)) if name[-1].isdigit() and ":" not in name else name
    config = ad.ReadConfig(**config)
    return ad.read_tfds(
        name, split, data_dir=ROOT, shuffle_files=shuffle_files, read_config=config, decode=decode
    )


def ids(ds):
    return [int(example["id"]) for example in ds]


@pytest.mark.parametrize("case", lines("reads.jsonl"), ids=lambda case: case["id"])
def test_gives_the_ids_that_tfds_gives(case):
    config, split, pieces = dict(case["read_config"]), case["split"], []
    if "input_context" in config:
        config["input_context"] = ad.InputContext(**config["input_context"])
    step = -1 if "experimental_interleave_sort_fn" in config else 1
    config["experimental_interleave_sort_fn"] = lambda given: pieces.extend(given) or given[::step]
    if not isinstance(split, str):
        arguments = dict(split["even_splits"])
        index = arguments.pop("index")
        split = ad.even_splits(**arguments)[index]
    if "error" in case:
        with pytest.raises(ValueError):
            read(case["dataset"], split, **config)
        return
    ds = read(case["dataset"], split, **config)
    assert ids(ds) == case["ids"]
    assert pieces == case["files"]
    assert ds.cardinality() == (
        ad.UNKNOWN if case["cardinality"] == "unknown" else case["cardinality"]
    )


def flattened(example, prefix=""):
    for name, value in example.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


@pytest.mark.parametrize("folder", EXPECTED["datasets"])
def test_decodes_what_tfds_decodes(folder):
    expected = {
        each["id"]: each["features"] for each in lines(EXPECTED["datasets"][folder]["examples"])
    }
    for example in read(folder, "all", decode=True):
        tensors = expected.pop(example["id"])
        features = dict(flattened(example))
        assert features.keys() == tensors.keys()
        for name, value in features.items():
            tensor = tensors[name]
            if "ragged" in tensor:
                assert as_json(value) == tensor["ragged"]
                continue
            value = np.array(value, object) if tensor["dtype"] == "string" else value
            assert list(value.shape) == tensor["shape"]
            assert tensor["dtype"] in ("string", str(value.dtype))
            if "jpeg_sha256" in tensor:
                assert np.abs(value.ravel().astype(int) - tensor["values"]).max() <= 8
            else:
                assert as_json(value.ravel().tolist()) == tensor["values"]
    assert not expected


@pytest.mark.parametrize(("name", "folder"), EXPECTED["resolve"].items())
def test_finds_the_folder_that_tfds_finds(name, folder):
    if folder is None:
        with pytest.raises(FileNotFoundError, match="no prepared dataset"):
            ad.read_tfds(name, "train", data_dir=ROOT)
    else:
        assert as_json(list(read(name))) == as_json(list(read(folder)))


def test_a_feature_of_another_type_is_named_and_can_be_read_undecoded(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "scenes", tmp_path / "scenes") / "small" / "1.10.0"
    spec = json.loads((folder / "features.json").read_text())
    spec["featuresDict"]["features"]["tokens"] = {"pythonClassName": "a.Audio", "audio": {}}
    (folder / "features.json").write_text(json.dumps(spec))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(ValueError, match="'tokens'.*Audio.*decode=False"):
        ad.read_tfds("scenes", "train")
    example = next(iter(ad.read_tfds("scenes", "train", decode=False)))
    expected = lines("examples/scenes-small-1.10.0.jsonl")[0]["features"]
    assert list(example["tokens"]) == expected["tokens"]["values"]
    assert hashlib.sha256(example["photo"]).hexdigest() == expected["photo"]["jpeg_sha256"]


async def test_a_shard_cut_between_records_is_noticed(tmp_path):
    shard = next(shutil.copytree(ROOT / "ordered", tmp_path / "ordered").glob("*/*-00001-*"))
    await ad.write_tfrecord(ad.read_tfrecord(shard).take(5), shard)
    got = await outcomes(ad.read_tfds("ordered", "train", data_dir=tmp_path))
    assert (len(got), got.index("DataLossError")) == (48, 26)


def test_file_shuffling_follows_the_config():
    seeded = read(shuffle_files=True, shuffle_seed=1)
    first = ids(seeded)
    assert first == ids(read(shuffle_files=True, shuffle_seed=1)) != ids(seeded)
    fixed = read(shuffle_files=True, shuffle_seed=1, shuffle_reshuffle_each_iteration=False)
    assert ids(fixed) == ids(fixed) != ids(read())
    assert seeded._options.deterministic is None
    assert read(shuffle_files=True)._options.deterministic is False
    assert read(shuffle_files=True, options=ad.Options(deterministic=True))._options.deterministic


def test_a_worker_keeps_its_files_when_they_are_shuffled():
    context = ad.InputContext(3, 1)
    assert sorted(ids(read(shuffle_files=True, input_context=context))) == sorted(
        ids(read(input_context=context))
    )


@pytest.mark.parametrize(
    ("arguments", "reread"),
    [({}, 0), ({"try_autocache": False}, 347), ({"shuffle_files": True}, 347)],
)
def test_a_small_split_is_cached(arguments, reread):
    ds = read(split="test", **arguments)
    list(ds)
    with ds.open_sync() as it:
        assert len(list(it)) == 347
    assert stage_named(it, "read_tfds").elements == reread


async def test_resumes():
    assert await resumed(lambda: read(split="train[5%:]"), [3, 700]) == await outcomes(
        read(split="train[5%:]")
    )


def test_the_old_name_warns_and_forwards():
    with pytest.warns(DeprecationWarning, match="interleave_cycle_length") as caught:
        config = ad.ReadConfig(interleave_parallel_reads=3)
        assert config.interleave_parallel_reads == 3
        config.interleave_parallel_reads = 4
    assert [each.filename for each in caught] == [__file__] * 3
    assert config.interleave_cycle_length == 4
    with pytest.raises(ValueError, match="not both"):
        ad.ReadConfig(interleave_cycle_length=16, interleave_parallel_reads=3)


def test_a_default_cycle_differs_from_a_given_one_and_a_reader_takes_a_copy():
    config = dataclasses.replace(copy.deepcopy(ad.ReadConfig()), try_autocache=False)
    assert config.interleave_cycle_length == 16
    ds = ad.read_tfds("ordered", "train", data_dir=ROOT, read_config=config)
    config.interleave_cycle_length = 16
    assert ids(ds) == sorted(ids(ds))
    with pytest.raises(ValueError, match="interleave_cycle_length"):
        ad.read_tfds("ordered", "train", data_dir=ROOT, read_config=config)


def as_plain_content(spec):
    """The form of TFDS 4.0 to 4.4."""
    [fields] = (value for key, value in spec.items() if key != "pythonClassName")
    content = {key: fields[key] for key in ("dtype", "encoding") if key in fields}
    if "featuresDict" in spec:
        content = {name: as_plain_content(part) for name, part in fields["features"].items()}
    elif "sequence" in spec:
        content = {"feature": as_plain_content(fields["feature"]), "length": None}
    elif "classLabel" in spec:
        content = {"num_classes": int(fields["numClasses"])}
    elif "boundingBox" in spec:
        content = {}
    elif "shape" in fields:
        content["shape"] = [
            None if n == "-1" else int(n) for n in fields["shape"].get("dimensions", [])
        ]
    return {"type": spec["pythonClassName"], "content": content}


def as_message_content(spec, encode):
    """The form of TFDS 4.5, whose messages hold a sequence as JSON text."""

    def inner(part):
        if "sequence" in part:
            content = {"feature": as_plain_content(part["sequence"]["feature"]), "length": None}
            text = json.dumps(content)
            return {"pythonClassName": part["pythonClassName"], "jsonFeature": {"json": text}}
        return part

    parts = {name: inner(part) for name, part in spec["featuresDict"]["features"].items()}
    return {
        "type": spec["pythonClassName"],
        "content": encode({"features": parts}),
        "proto_cls": "tensorflow_datasets.FeaturesDict",
    }


@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize(
    "convert",
    [
        as_plain_content,
        lambda spec: as_message_content(spec, json.dumps),
        lambda spec: as_message_content(spec, dict),
    ],
    ids=["plain", "message_as_text", "message"],
)
def test_an_older_features_file_gives_the_same_examples(tmp_path, convert, decode):
    path = shutil.copytree(ROOT / "scenes", tmp_path / "scenes") / "small/1.10.0/features.json"
    path.write_text(json.dumps(convert(json.loads(path.read_text()))))
    older = ad.read_tfds("scenes", "all", data_dir=tmp_path, decode=decode)
    with np.printoptions(threshold=10**6):
        assert repr(list(older)) == repr(list(read("scenes", "all", decode=decode)))


async def test_older_translations_odd_names_and_other_types(tmp_path):
    def feature(kind, **content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    def read_as(**features):
        spec = feature("features_dict.FeaturesDict", **features)
        (folder / "features.json").write_text(json.dumps(spec))
        return ad.read_tfds("old", "train", data_dir=tmp_path)

    folder = tmp_path / "old" / "1.0.0"
    stored = {"type/en": b"a", "features/language": [b"de"], "features/translation": [b"b"]}
    await ad.write_tfrecord(
        ad.from_items([ad.encode_example(stored)]), folder / "old-train.tfrecord-00000-of-00001"
    )
    info = {"name": "old", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    ds = read_as(
        type=feature("translation_feature.Translation", languages=["en"]),
        features=feature("translation_feature.TranslationVariableLanguages", languages=None),
    )
    assert await ds.to_list() == [
        {"type": {"en": b"a"}, "features": {"language": [b"de"], "translation": [b"b"]}}
    ]
    with pytest.raises(ValueError, match="'x' is of type Audio"):
        read_as(x=feature("audio_feature.Audio", shape=[None], dtype="int64"))
    with pytest.raises(ValueError, match="'x' is of type Text with an encoder"):
        read_as(x=feature("text_feature.Text", use_encoder=True))
    with pytest.raises(ad.DataLossError, match="features.json"):
        read_as(x={**feature("feature.Tensor"), "content": "{"})


def test_data_dir_may_be_a_file_url():
    assert ids(ad.read_tfds("ordered", "train", data_dir=ROOT.as_uri())) == ids(read("ordered"))
