"""Runs that span processes, or die with theirs."""

import json
import subprocess
import sys
import time

import pytest
from torch.testing import assert_close

from ptr_fast.cli.main import main
from ptr_fast.models.checkpoint import read_file

SORT = [
    "train",
    "sort",
    "--sizes",
    "3",
    "6",
    "--hidden-size",
    "16",
    "--batch-size",
    "8",
    "--method",
    "scheduled",
]
COMMAND = ["-m", "ptr_fast.cli.main"]


@pytest.fixture(autouse=True)
def one_thread(threads, monkeypatch):
    threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def state(folder):
    header, tensors = read_file(folder / "state.safetensors")
    return [row["loss"] for row in header["progress"]["history"]], tensors


def test_two_gloo_processes_equal_one_that_accumulates(tmp_path):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    two = subprocess.run(
        [*torchrun, *COMMAND, *SORT, "--steps", "6", "--out", tmp_path / "two"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert two.returncode == 0, two.stderr
    assert json.loads(two.stdout)["step"] == 6
    main([*SORT, "--steps", "6", "--out", str(tmp_path / "one"), "--accumulate", "2"])
    assert_close(state(tmp_path / "two"), state(tmp_path / "one"), atol=1e-5, rtol=1e-5)


def test_workers_make_the_same_batches(tmp_path):
    for workers in "02":
        main([*SORT, "--steps", "6", "--out", str(tmp_path / workers), "--workers", workers])
    assert_close(state(tmp_path / "0"), state(tmp_path / "2"), atol=0, rtol=0)


def test_a_killed_run_resumes_as_if_never_stopped(tmp_path):
    run = subprocess.Popen([sys.executable, *COMMAND, *SORT, "--steps", "150", "--out", tmp_path / "killed"])
    while not (tmp_path / "killed/loss.png").exists() and run.poll() is None:
        time.sleep(0.01)
    run.kill(), run.wait()
    assert len(state(tmp_path / "killed")[0]) < 3
    main(["train", "sort", "--resume", "--out", str(tmp_path / "killed")])
    main([*SORT, "--steps", "150", "--out", str(tmp_path / "whole")])
    assert_close(state(tmp_path / "killed"), state(tmp_path / "whole"), atol=0, rtol=0)


def test_autocast_rounds_differently_and_still_trains(tmp_path):
    for name, flags in (("full", []), ("half", ["--autocast"])):
        assert main([*SORT, "--steps", "5", "--out", str(tmp_path / name), *flags]) == 0
    (full,), (half,) = (state(tmp_path / name)[0] for name in ("full", "half"))
    assert full != half == pytest.approx(full, rel=0.02)
