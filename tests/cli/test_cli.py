import csv
import json
import signal
import subprocess
import sys

import pytest
from free_threading import skip_without_wheel
from helpers import DATA

from asyncdata._cli.main import main
from asyncdata._cli.scenarios import SCENARIOS

COLUMNS = "name wall_time startup_time iterations avg_exp_per_second exp_per_second"
COLUMNS += " step_time_median step_time_min step_time_max"
SHORT = ["--iterations", "3", "--warmup-iterations", "2", "--batch-size", "4"]


@pytest.fixture
def bench(capsys, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))

    def run(*arguments, format="json"):
        assert main(["bench", *SHORT, "--format", format, *map(str, arguments)]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if format == "json" else output.splitlines()

    return run


def skip_without_decoder(scenario):
    if scenario.startswith("jpeg_"):
        skip_without_wheel("simplejpeg")


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "files"])
def test_every_scenario_runs_and_its_columns_add_up(bench, name):
    skip_without_decoder(name)
    [row] = bench(name)
    assert list(row) == [*COLUMNS.split(), "settings", "machine"]
    assert row["avg_exp_per_second"] * row["wall_time"] == pytest.approx(20)
    assert row["exp_per_second"] * (row["wall_time"] - row["startup_time"]) == pytest.approx(12)
    assert row["step_time_min"] <= row["step_time_median"] <= row["step_time_max"]


def test_units_patterns_and_comparison(bench, tmp_path):
    rows = bench("fast_*", "--time-unit", "ms", "--inverse-time-unit", "us")
    assert [row["avg_exp_per_second"] * row["wall_time"] for row in rows] == pytest.approx(
        [0.02] * 2
    )
    (tmp_path / "old").write_text(json.dumps([{**rows[0], "exp_per_second": 1}]))
    first, second = bench("fast_input", "--compare", tmp_path / "old")
    assert (first["ratio"], second["ratio"]) == (pytest.approx(first["exp_per_second"] / 1e6), None)


@pytest.mark.parametrize(
    "path", ["tfrecord/examples.tfrecord", "parquet/flat.parquet", "tfds/data/digits"]
)
def test_the_users_own_files(bench, path):
    assert bench("--dataset-file-path", DATA / path)[0]["name"] == "files"


def test_the_users_own_text(bench):
    [row] = bench("packed_text", "--length", 9, "--dataset-file-path", DATA / "README.md")
    assert row["settings"]["length"] == 9


@pytest.mark.parametrize("tail", ["", ".batch(7)", ".batch(batch_size)"])
def test_the_users_own_pipeline_and_its_names_stay_text(bench, tmp_path, tail):
    parameter = "batch_size" * ("size" in tail)
    (tmp_path / "mine.py").write_text(
        f"import time, asyncdata as ad\ndef make({parameter}):\n"
        f"    return ad.range(8).map(lambda x: time.sleep(0.005) or x, name='=slow'){tail}\n"
    )
    columns = "bottleneck,wall_time,avg_exp_per_second,peak_memory"
    [row] = csv.DictReader(bench(f"{tmp_path}/mine.py:make", "--columns", columns, format="csv"))
    assert row["bottleneck"] == "'=slow" and int(row["peak_memory"]) > 10**7
    assert float(row["wall_time"]) * float(row["avg_exp_per_second"]) == pytest.approx(20)


@pytest.mark.parametrize(
    "chain",
    [
        "flat_map(lambda _: ad.range(9).batch(3))",
        "batch(3).map(lambda b: [b, b])",
        "map(lambda x: np.ones(2)).batch(3, collate=list)",
        "batch(3).map(lambda b: print(b) or b)",
        "map(lambda x: np.ones(2)).batch_by_size(6)",
    ],
)
def test_examples_are_counted_in_any_form_of_batch_and_prints_stay_out(chain, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        f"import numpy as np, asyncdata as ad\nprint('loaded')\nds = ad.range(9).{chain}\n"
    )
    assert main(["bench", f"{tmp_path}/mine.py:ds", *SHORT[:4], "--format", "json"]) == 0
    [row] = json.loads(capsys.readouterr().out)
    assert row["wall_time"] * row["avg_exp_per_second"] == pytest.approx(15)


def test_what_a_worker_process_prints_stays_out(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import asyncdata as ad\nds = ad.range(9).map(lambda x: print('hello'), executor='process')\n"
    )
    command = [sys.executable, "-m", "asyncdata", "bench", f"{tmp_path}/mine.py:ds", *SHORT]
    done = subprocess.run([*command, "--format", "json"], capture_output=True, text=True)
    assert len(json.loads(done.stdout)) == 1 and "hello" in done.stderr


@pytest.mark.parametrize("scenario", ["packed_text", "jpeg", "jpeg_train"])
def test_files_that_do_not_suit_the_scenario_are_refused(scenario, tmp_path, capsys):
    skip_without_decoder(scenario)
    (path := tmp_path / ("a.dat" if "jpeg" in scenario else "a.jsonl")).write_text("1\n")
    assert main(["bench", scenario, "--dataset-file-path", str(path)]) == 2
    assert ("a.dat holds no JPEG" if "jpeg" in scenario else "of text") in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        "nothing", "absent:make", "files", "--iterations 0", "--columns speed", "--time-unit h",
        "--platform tpu", "--compare absent.json", "--dataset-file-path absent.csv",
        "--synthetic --dataset-file-path x", "fast_input --dataset-file-path x", ".relative:make",
        "file*", "digits --compression gzip", "os:makedirs --length 3", "os:makedirs --synthetic",
        "os:makedirs",
    ],
)  # fmt: skip
def test_a_bad_setting_is_one_line_and_status_2(arguments, capsys, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    assert main(["bench", *arguments.split()]) == 2
    output, errors = capsys.readouterr()
    assert not output and errors.count("\n") == 1


def test_an_empty_file_is_status_1(tmp_path, capsys):
    (path := tmp_path / "a.jsonl").touch()
    assert main(["bench", "--dataset-file-path", str(path)]) == 1
    assert "ended after 0 steps" in capsys.readouterr().err


def test_ctrl_c_prints_what_was_finished():
    command = [
        sys.executable,
        "-m",
        "asyncdata",
        "bench",
        "small_chain",
        "async_io",
        "--iterations",
        "5000",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("] async_io" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert process.returncode == 130 and "Traceback" not in errors
    assert output.split()[:10] == [*COLUMNS.split(), "small_chain"]


def test_profile_shows_a_live_table_on_a_terminal(tmp_path, capsys, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import asyncdata as ad\nds = ad.range(1).repeat().map(str, name='[bold]')\n"
    )
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert main(["profile", f"{tmp_path}/mine.py:ds", "--seconds", "1"]) == 0
    assert "[bold]" in capsys.readouterr().err
