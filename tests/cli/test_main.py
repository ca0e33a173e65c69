"""What all commands share."""

import subprocess
import sys
from pathlib import Path

import pytest

from ptr_fast.cli.main import main

AS_THE_COMMAND = """
import contextlib, sys
sys.argv[0] = "/usr/bin/ptr-fast"
from ptr_fast.cli.main import main
for line in ["--help", "", "hull", "tsp --help", "train babi --help", "eval sort --beam wide"]:
    with contextlib.suppress(SystemExit):
        main(line.split())
assert not {"torch", "numpy"} & set(sys.modules)

import ptr_fast
assert all(getattr(ptr_fast, name).__name__.endswith(name) for name in ptr_fast.__all__)
"""


def test_help_and_bad_usage_do_not_wait_for_torch():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", AS_THE_COMMAND], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage:") == done.stderr.count("error:") == 3


@pytest.mark.parametrize("size", [["--hidden-size", str(2**48)], ["--batch-size", str(10**15)]])
def test_running_out_of_memory_is_one_line(size, tmp_path, capsys):
    assert main(["train", "sort", "--out", str(tmp_path), *size]) == 2
    assert "error: there is not enough memory" in capsys.readouterr().err.splitlines()[-1]


def test_a_run_without_a_model_says_when_it_gets_one(tmp_path, capsys):
    assert main(["eval", "hull", "--model", str(tmp_path)]) == 2
    assert "first validation" in capsys.readouterr().err
