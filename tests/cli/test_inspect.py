import pytest
from helpers import DATA

from asyncdata._cli.main import main


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("tfrecord/examples.tfrecord.gz", ["format: tfrecord", "int64 ["]),
        ("tfrecord/sequence_examples.tfrecord", ["feature_lists/"]),
        ("webdataset/shard-*", ["format: webdataset", "__key__"]),
        ("parquet/nested.parquet", ["format: parquet", "point/x", "float [4]"]),
        ("parquet/images-*", ["files: 2", "row groups: ", "schema:", "binary"]),
        ("webdataset", ["format: webdataset"]),
        ("tfds/data/digits", ["format: tfds", "uint8 [8, 8, 1]"]),
        ("tfds/data/scenes/small/1.10.0", ["meta/camera/iso", "element 2"]),
        ("tfds/reads.jsonl", ["format: jsonl"]),
        ("tfds/expected.json", ["format: files"]),
    ],
)
def test_shows_the_format_and_the_fields(path, words, capsys):
    assert main(["inspect", str(DATA / path)]) == 0
    output = capsys.readouterr().out
    assert all(each in output for each in words), output


def test_a_file_cannot_steer_the_terminal(tmp_path, capsys):
    (tmp_path / "a.CSV").write_text("\x1b[2Jname,b\n\x1b]0;title\x07,\x9b1m\u202e\n\x1b\n")
    assert main(["inspect", str(tmp_path / "a.CSV")]) == 1
    output, errors = capsys.readouterr()
    assert "\\x1b[2Jname" in output and "line 3" in errors
    assert (output + errors).replace("\n", "").isprintable()


def test_a_missing_file_is_one_line(capsys):
    assert main(["inspect", "absent.csv"]) == 1
    assert capsys.readouterr().err.count("\n") == 1
