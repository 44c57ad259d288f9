import json

from asyncdata._cli.main import main


def test_bench_lists_and_runs_scenarios(capsys):
    assert main(["bench", "--list", "single_cycle"]) == 0
    assert len(capsys.readouterr().out.split()) == 3
    assert main(["bench", "long_cycle_core*", "--iterations", "1", "--format", "json"]) == 0
    [row] = json.loads(capsys.readouterr().out)
    assert row["name"] == "long_cycle_core_parallel"
    assert row["exp_per_second"] > 0


def test_a_bad_setting_is_one_line_and_status_2(capsys):
    for arguments in (["bench", "nothing"], ["bench", "--iterations", "0"], []):
        assert main(arguments) == 2
        assert capsys.readouterr().err.count("\n") == 1
