import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import fail_on, identity

import asyncdata as ad
from asyncdata._jobs.progress import fitted, progress_line
from asyncdata._jobs.total import total_of

pytestmark = pytest.mark.one_loop


def test_a_line_has_the_rows_the_rate_the_errors_and_the_time_left():
    assert progress_line(4990, 10, 20_000, 4.0) == (
        "[#####---------------] 25% 4,990/20,000 rows, 4.0/s, 10 errors, 1:02:30 left"
    )
    assert progress_line(7, 0, None, 0.0) == "7 rows, 0.0/s, 0 errors"


def test_a_narrow_terminal_loses_the_bar_before_the_numbers():
    line = f"part: {progress_line(499_000, 1000, 2_000_000, 80.0)}"
    assert fitted(line, 120) == line
    assert (
        fitted(line, 79) == "part: 25% 499,000/2,000,000 rows, 80.0/s, 1,000 errors, 5:12:30 left"
    )
    assert fitted(line, 9) == "part: 25%"


@pytest.mark.parametrize(
    ("progress", "terminal", "shown"),
    [(None, False, False), (None, True, True), (True, False, True), (False, True, False)],
)
async def test_when_the_bar_is_shown(tmp_path, capsys, monkeypatch, progress, terminal, shown):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    ds = ad.range(10).map(fail_on(3))
    await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors", progress=progress)
    out, err = capsys.readouterr()
    assert not out
    assert (
        ("100% 9/10 rows" in err and "1 errors" in err and err.endswith("\n")) if shown else not err
    )
    assert ("\r" in err) == (shown and terminal)


async def test_the_total_comes_from_the_files_where_each_record_gives_a_row(tmp_path):
    pq.write_table(pa.table({"x": range(70)}), tmp_path / "a.parquet", row_group_size=30)
    (tmp_path / "a.jsonl").write_text("1\n2\n3\n")
    rows = ad.read_parquet(tmp_path / "a.parquet")
    for ds, total in [
        (rows.map(identity).prefetch(), 70),
        (rows.shuffle_blocks(seed=0).shuffle(9), 70),
        (rows.batch(8).map(identity).unbatch().map(identity), 70),
        (rows.take(5), 5),
        (ad.read_jsonl(tmp_path / "a.jsonl").map(identity), 3),
        (rows.filter(bool), None),
        (rows.batch(8), None),
        (rows.unbatch(), None),
        (rows.partition(2, 0), None),
    ]:
        assert await total_of(ds._node) == total
