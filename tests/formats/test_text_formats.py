import gzip
import json
import tracemalloc

import pytest
from helpers import outcomes, resumed

import asyncdata as ad

pytestmark = pytest.mark.one_loop

TABLE = 'name,note\nJosé,"a, ""b""\nc"\nBo,\n'
ROWS = [{"name": "José", "note": 'a, "b"\nc'}, {"name": "Bo", "note": ""}]
SAVED_AS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no_final_newline": lambda text: text[:-1],
}


@pytest.fixture
def file(tmp_path):
    def write(content, name="a b é[1].DAT"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(file, form, encoding):
    def read(reader, text):
        return list(reader(file(SAVED_AS[form](text).encode(encoding)), encoding=encoding))

    assert read(ad.read_text, "é\u2028x\n\nb\n") == ["é\u2028x", "", "b"]
    assert read(ad.read_jsonl, '\n{"a": "é"}\n \n null \n') == [{"a": "é"}, None]
    assert read(ad.read_csv, TABLE) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        'name;note\nJosé;"a, ""b""\nc"\nBo;\n',
        'sep=|\nname|note\nJosé|"a, ""b""\nc"\nBo|\n',
        '\n\nname\tnote\n\nJosé\t"a, ""b""\nc"\n\t\nBo\t\n\n',
        'name,note,,\nJosé,"a, ""b""\nc",,\n,,,\nBo,,,\n',
        'name, note\nJosé, "a, ""b""\nc"\nBo, \n',
    ],
)
def test_csv_layouts(file, text):
    assert list(ad.read_csv(file(text))) == ROWS


@pytest.mark.parametrize(
    ("content", "words", "remedy"),
    [
        ("Report\n" + TABLE, "line 1.*skip_rows=1", {"skip_rows": 1}),
        ("Report,\n,\n" + TABLE, "skip_rows", {"skip_rows": 1}),
        ("Report\n\n" + TABLE.replace(",", ";").replace("a;", "a,"), "skip_rows", {"skip_rows": 2}),
        (TABLE.encode("cp1252"), "line 2.*encoding=", {"encoding": "cp1252"}),
        (TABLE.encode("utf-16"), "line 1.*encoding=", {"encoding": "utf-16"}),
        (gzip.compress(TABLE.encode(), mtime=0), 'compression="gzip"', {"compression": "gzip"}),
    ],
)
def test_an_unclear_file_names_the_argument_that_settles_it(file, content, words, remedy):
    with pytest.raises(ad.DataLossError, match=words):
        list(ad.read_csv(file(content)))
    assert list(ad.read_csv(file(content), **remedy)) == ROWS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b;c\n1,2;3\n", "delimiter="),
        ("Prices, May\na;b\ntea;3,5\ncake;4,2\n", "skip_rows"),
        ("a;b\n1,5;x\n", "line 2.*'1,5'.*decimal comma.*column_types"),
        ("b,c\n1,2\n", "column_types has 'a'"),
        ('a,b\n1,2\n3,"x\n4,5\n', "line 3.*quote"),
    ],
)
def test_csv_is_never_misread_silently(file, text, words):
    with pytest.raises((ad.DataLossError, ValueError), match=words):
        list(ad.read_csv(file(text), column_types={"a": float}))


def test_column_types_and_long_fields(file):
    path = file(f"n,ok,text\n1,False,{'x' * 200_000}\n,TRUE,\n")
    assert list(ad.read_csv(path, column_types={"n": int, "ok": bool})) == [
        {"n": 1, "ok": False, "text": "x" * 200_000},
        {"n": None, "ok": True, "text": ""},
    ]


async def test_a_bad_line_is_one_error_in_its_place(file):
    path = file(b'1\n{"a"\n2\n"\xff"\n' + b"[" * 100_000 + b"\n3 4\n5\n")
    got = await outcomes(ad.read_jsonl(path))
    assert got == [1, "DataLossError", 2, "UnclearFileError", "DataLossError", "DataLossError", 5]
    with pytest.raises(ad.DataLossError, match=r"DAT: line 2 .*column 5"):
        await ad.read_jsonl(path).to_list()
    got = await outcomes(ad.read_csv(file("a,b\n1,2\n3\n4,5\n")))
    assert got == [{"a": "1", "b": "2"}, "UnclearFileError", {"a": "4", "b": "5"}]


@pytest.mark.parametrize("name", ["plain", "packed.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_resuming_in_the_middle_and_after_an_error(file, name, encoding):
    numbers = range(12_000)
    for reader, lines in (
        (ad.read_text, [f"é {i:20}" for i in numbers]),
        (ad.read_jsonl, [json.dumps([i, "x" * 9]) if i % 5000 else "{" for i in numbers]),
        (ad.read_csv, [f'{i},"x\r\n{i:9}"' if i % 5000 != 4999 else "odd" for i in numbers]),
    ):
        data = "\r\n".join(lines).encode(encoding)
        ds = reader(file(gzip.compress(data) if name != "plain" else data, name), encoding=encoding)
        expected = await outcomes(ds)
        assert len(expected) >= 11_999
        assert await resumed(lambda ds=ds: ds, [1, 4997, 1, 1, 1, 1, 4000]) == expected


def test_long_lines_pass_and_a_bomb_is_refused_in_little_memory(file):
    lines = ["a" * 9_000_000, "b", "c" * 20_000_000]
    assert list(ad.read_text(file(gzip.compress("\n".join(lines).encode(), 1), "long.gz"))) == lines
    path = file(b"".join([gzip.compress(b"ok\n"), *[gzip.compress(b"a" * 10**7)] * 50]), "bomb.gz")
    tracemalloc.start()
    try:
        with pytest.raises(ad.DataLossError, match="line 2.*max_record_bytes"):
            list(ad.read_text(path, max_record_bytes=200_000_000))
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


async def test_an_open_quote_costs_one_row_and_quotes_can_be_plain_text(file):
    path = file('a\tb\n1\t"oops\n' + "2\tx\n" * 30_000)
    assert await outcomes(ad.read_csv(path)) == ["DataLossError", *[{"a": "2", "b": "x"}] * 30_000]
    assert await ad.read_csv(path, quotechar=None).first() == {"a": "1", "b": '"oops'}


@pytest.mark.parametrize(
    "first", ["a\0b", "\0", "\0first", "ab\0", "a\0", "é\0 日本", "\0" * 9, "one\0two\0 three\0"]
)
@pytest.mark.parametrize("rest", [[], ["second line"]])
def test_a_nul_in_utf_8_text_is_a_character(file, first, rest):
    assert list(ad.read_text(file("\n".join([first, *rest, ""])))) == [first, *rest]
    assert list(ad.read_csv(file(f"x{first},y\n1,2\n"))) == [{f"x{first}": "1", "y": "2"}]


@pytest.mark.parametrize("text", ["a,b\r\n1,2\r\n", "\nlate\n", "Привет мир\n", "日本語\n上の行\n"])
@pytest.mark.parametrize(
    "encoding", [f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be")]
)
@pytest.mark.parametrize("given", ["utf-8", "cp1252"])
def test_the_encoding_that_is_advised_reads_the_file(file, text, encoding, given):
    path = file(text.encode(encoding))
    with pytest.raises(ad.DataLossError, match=f'line 1 .*pass encoding="{encoding}"'):
        list(ad.read_text(path, encoding=given))
    assert list(ad.read_text(path, encoding=encoding)) == text.splitlines()


def test_a_binary_file_gets_no_advice(file):
    with pytest.raises(ad.DataLossError, match=r"line 1 is not utf-8 text(\n|$)"):
        list(ad.read_text(file(b"\x05\0\0\0\0\0\0\0\xea\xb2\x04\x3ehello")))
