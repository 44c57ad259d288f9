import csv
import gzip
import random
import tracemalloc

import pytest
from helpers import outcomes, resumed

import asyncdata as ad
from asyncdata._formats import csv_lines, lines
from asyncdata._stored import version1

pytestmark = pytest.mark.one_loop

NAMES = ["n", "text"]
ROWS = [{"n": "1", "text": "a, b"}, {"n": "2", "text": ""}]


@pytest.fixture
def file(tmp_path):
    def write(text, name="a.csv"):
        data = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data, 1) if name.endswith("gz") else data)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "skip_rows"),
    [
        ('1,"a, b"\n2,\n', 0),
        ("\ufeff\r\n1;a, b\r\n;\r\n2;", 0),
        ("sep=|\n1|a, b\n2|\n", 0),
        ("1\ta, b\t\n2\t\t\n", 0),
        ('1, "a, b"\n2, \n', 0),
        ('x,x\n1,"a, b"\n2,\n', 1),
        ('"two\nlines",x\n1,"a, b"\n2,\n', 1),
        ('"A" title\n1,"a, b"\n2,\n', 1),
        ("Title\n\nx;y\n1;a, b\n2;\n", 3),
        ("Title\n\n1;a, b\n2;\n", 2),
    ],
)
def test_column_names(file, text, skip_rows, caplog):
    assert list(ad.read_csv(file(text), column_names=NAMES, skip_rows=skip_rows)) == ROWS
    assert not caplog.records


@pytest.mark.parametrize(
    ("text", "skip_rows", "words"),
    [
        ("a,b,c\n1,2,3\n", 0, "repeats column_names"),
        ("Title,,\na,b,c\n1,2,3\n", 1, "repeats column_names"),
        ("c,b,a\n1,2,3\n1,2,3\n", 1, "another order"),
        ("Title,,\n1,2,3\n", 0, "title"),
    ],
)
def test_names_that_fit_but_look_misplaced_are_warned_of(file, text, skip_rows, words, caplog):
    _, last = ad.read_csv(file(text), column_names=["a", "b", "c"], skip_rows=skip_rows)
    assert last == {"a": "1", "b": "2", "c": "3"}
    assert words in caplog.text


def test_column_names_with_types_one_column_and_no_rows(file):
    def read(text, names=NAMES, **arguments):
        return list(ad.read_csv(file(text), column_names=names, **arguments))

    assert read("0,0\n", column_types={"n": int}) == [{"n": 0, "text": "0"}]
    assert read('a\n"b,c"\n', ["x"]) == [{"x": "a"}, {"x": "b,c"}]
    assert [row["text"] for row in read("1, a\n2,b\n3,c\n")] == [" a", "b", "c"]
    assert [row["text"] for row in read('1,"a"\n2, b\n3, c\n')] == ["a", "b", "c"]
    assert read("") == read("\n\n") == read("x,y\n", skip_rows=1) == read("x", skip_rows=5) == []


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        ("1,2,3\n4,5,6\n", {}, "has 2 names.* 3 fields"),
        ("1\n4\n", {}, "has 2 names.* 1 fields"),
        ("1;2\n4;5\n", {"column_names": ["x"]}, "has 1 names.* 2 fields"),
        ("1,2,3\n", {"delimiter": ","}, "line 1 has 3 fields, and column_names 2"),
        ("1,5;2\n", {}, "delimiter="),
        ("\nx,y\n1,2\n", {"skip_rows": 1}, "skip_rows=2"),
        ("sep=;\nx;y\n1;2\n", {"skip_rows": 1}, "skip_rows=2"),
    ],
)
def test_names_that_do_not_fit_the_file(file, text, arguments, words):
    with pytest.raises(ad.DataLossError, match=words):
        list(ad.read_csv(file(text), **{"column_names": NAMES, **arguments}))


@pytest.mark.parametrize("names", ["ab", {"a", "b"}, [], ["a", "a"], ["a", 1], 3, ["b"]])
def test_bad_names_are_refused_when_the_reader_is_built(file, names):
    with pytest.raises((TypeError, ValueError), match="column_names"):
        ad.read_csv(file(""), column_names=names, column_types={"a": int})


async def test_a_stray_quote_in_the_first_row_costs_that_row(file):
    got = await outcomes(ad.read_csv(file('1;"a\n2;\n'), column_names=NAMES))
    assert got == ["DataLossError", ROWS[1]]


async def test_names_count_in_states_and_caches(file, tmp_path):
    path = file("".join(f"{i},x\n" for i in range(20_000)))
    plain, named, other = (ad.read_csv(path, column_names=n) for n in (None, NAMES, ["a", "b"]))
    expected = [{"n": str(i), "text": "x"} for i in range(20_000)]
    assert await resumed(lambda: named, [0, 1, 15_000]) == expected
    async with named.open() as it:
        state = await it.state_dict()
    for ds in (plain, other):
        with pytest.raises(ad.StateError):
            await anext(ds.open(state))
    caches = [await ds.cache(tmp_path / "cache").to_list() for ds in (plain, named, other)]
    assert [list(rows[0]) for rows in caches] == [["0", "x"], NAMES, ["a", "b"]]
    assert version1.cache_key(plain) != version1.cache_key(named)
    assert version1._signature(plain._node) != version1._signature(named._node)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("id,Films,,,age", "id,Films,Unnamed: 2,Unnamed: 3,age"),
        ("a,a,a", "a,a.1,a.2"),
        ("a,a,a.1,a", "a,a.2,a.1,a.3"),
        ("a.1,a,a,a.1", "a.1,a,a.2,a.1.1"),
        (",,Unnamed: 0", "Unnamed: 0.1,Unnamed: 1,Unnamed: 0"),
        ("a,b,,", "a,b,Unnamed: 2,Unnamed: 3"),
        (",a,b", ",a,b"),
    ],
)
def test_repeated_names_are_numbered(file, header, names):
    values = [str(at) for at in range(header.count(",") + 1)]
    [row] = ad.read_csv(file(f"{header}\n{','.join(values)}\n"))
    assert (list(row), list(row.values())) == (names.split(","), values)


@pytest.mark.parametrize("row", ["1,2,,\n" * 30_000, "1,2\n"], ids=["late", "short_rows"])
async def test_a_rare_value_under_no_name_is_kept(file, row):
    path = file(f"a,b,,\n{row}3,4,note,\n")
    *others, last = await resumed(lambda: ad.read_csv(path), [20_000])
    assert others == [{"a": "1", "b": "2"}] * row.count("\n")
    assert last == {"a": "3", "b": "4", "Unnamed: 2": "note", "Unnamed: 3": ""}


def test_a_header_that_may_be_a_title_is_warned_of(file, caplog):
    assert len(list(ad.read_csv(file("Prices,May,\na,b,c\n1,2,3\n")))) == 2
    assert "skip_rows=1" in caplog.text


def test_quoted_empty_cells_above_the_header(file):
    assert list(ad.read_csv(file('"",""\nn,text\n1,"a, b"\n2,\n'))) == ROWS


def test_a_header_of_several_megabytes(file):
    names = [f"column number {i}" for i in range(150_000)]
    [row] = ad.read_csv(file(f"{','.join(names)}\n" * 2), column_types=dict.fromkeys(names, str))
    assert row == dict(zip(names, names, strict=True))


def rows_read_afresh(text):
    """What the reader should give: after a stray quote, it starts again at the row's next line."""
    found, rest = [], text.splitlines(keepends=True)
    while rest:
        reader = csv.reader(rest, strict=True)
        try:
            row = next(reader)
        except csv.Error:
            found.append("DataLossError")
            del rest[0]
        else:
            found.append(
                dict(zip(NAMES, row, strict=True)) if len(row) == 2 else "UnclearFileError"
            )
            del rest[: reader.line_num]
    return found


async def test_stray_quotes_in_neighbouring_rows_do_not_restart_the_file(file):
    got = await outcomes(ad.read_csv(file('n,text\n1,"a\n1,"a\n1,"a\n2,\n')), limit=9)
    assert got == [*["DataLossError"] * 3, ROWS[1]]


@pytest.mark.parametrize("seed", range(10))
async def test_stray_quotes_across_blocks(file, seed, monkeypatch):
    monkeypatch.setattr(lines, "_TEXT_BLOCK", 16)
    kinds = ["1,a\n", '2,"b\n', '3,c"\n', 'd","e\n', '4,"f"g\n', '5,"h"\n']
    text = "".join(random.Random(seed).choices(kinds, [12, 1, 1, 3, 1, 1], k=300))
    ds = ad.read_csv(file(text, "a.gz"), column_names=NAMES, delimiter=",")
    assert await outcomes(ds) == await resumed(lambda: ds, [17] * 9) == rows_read_afresh(text)


@pytest.mark.parametrize("rows", ['1,"open\n' + "2,x\n" * 199, 'a","b\n' * 200], ids=["few", "all"])
async def test_stray_quotes_cost_a_fixed_number_of_passes(file, rows, monkeypatch):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or original(*given))

    count(lines, "reader")
    count(csv_lines.LineSource, "__next__")
    got = await outcomes(ad.read_csv(file("n,text\n" + rows * 10, "a.csv.gz")))
    assert len(got) == 2000
    assert calls.count("reader") == 1
    assert calls.count("__next__") < 4 * 2000


def test_long_rows_are_not_held_to_find_the_delimiter(file):
    path = file("n,text\n" + f"1,{'x' * 1_000_000}\n" * 60)
    tracemalloc.start()
    try:
        assert len(next(iter(ad.read_csv(path)))["text"]) == 1_000_000
        assert tracemalloc.get_traced_memory()[1] < 25_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"delimiter": "'", "quotechar": "'"}, "must differ"),
        ({"delimiter": '"'}, "must differ"),
        ({"delimiter": "\n"}, "delimiter must .* line end"),
        ({"quotechar": "\r"}, "quotechar must .* line end"),
    ],
)
def test_a_delimiter_or_quote_that_cannot_work_is_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        ad.read_csv("a.csv", **arguments)


def test_a_quote_that_the_header_leaves_open_names_the_file(file):
    with pytest.raises(ad.DataLossError, match=r"a\.csv: the header on line 1 has a stray quote"):
        list(ad.read_csv(file('a,b, "c,"\n1,2,3\n')))


@pytest.mark.parametrize("blank", [",\n", '"",""\r\n', '"";""\n"";""', '" "," "'])
def test_a_file_of_empty_cells_has_no_rows(tmp_path, blank):
    (path := tmp_path / "a.csv").write_text(blank)
    assert list(ad.read_csv(path)) == []
    path.write_text(f"{blank}\na,b\n1,2\n")
    assert list(ad.read_csv(path)) == [{"a": "1", "b": "2"}]
