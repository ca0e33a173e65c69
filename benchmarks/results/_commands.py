"""Runs `ptr-fast` as a user would, on as many threads as this process has."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch


class Run(NamedTuple):
    steps: int
    cpu_seconds: float  # of the training, with start-up
    results: list[dict[str, Any]]


def command(*words: object) -> Any:
    """The JSON that it prints."""
    print("ptr-fast", *words, flush=True)
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    program = [sys.executable, "-m", "ptr_fast.cli.main", *map(str, words)]
    return json.loads(subprocess.check_output(program, env=environment))


def train_and_test(task: str, training: Sequence[object], testing: Sequence[object]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        before = os.times()
        steps = command("train", task, *training, "--out", folder)["step"]
        after = os.times()
        results = command("eval", task, *testing, "--model", folder, "--json")["results"]
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return Run(steps, seconds, results)
