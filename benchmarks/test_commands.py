"""Each command at a usual size and at ten times that, with its file reading, data generation and plotting."""

import contextlib
import io
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from benchmarks.test_entity_memory import story
from ptr_fast.bench.comparison import peak_bytes
from ptr_fast.bench.tables import duration, megabytes
from ptr_fast.cli.main import main

PROGRAM = str(Path(sys.executable).with_name("ptr-fast"))


def points(count: int, columns: int = 2) -> str:
    rows = np.random.default_rng(0).random((count, columns))
    np.savetxt("input.csv", rows, "%.6f", ",", header=",".join("xy"[:columns]), comments="")
    return "input.csv"


def texts(count: int) -> str:
    rng = random.Random(0)
    sources = ([f"w{int(5000 ** rng.random())}" for _ in range(150)] for _ in range(count))
    records = (json.dumps({"source": " ".join(words), "summary": " ".join(words[:10])}) for words in sources)
    return saved("input.jsonl", "\n".join(records))


def stories(count: int) -> str:
    rng = random.Random(0)
    return saved("qa1_train.txt", "".join(story(rng, 10, 10) for _ in range(count)))


def typed(statements: int) -> str:
    return saved("story.txt", story(random.Random(0), statements, 10))


def saved(name: str, text: str) -> str:
    Path(name).write_text(text)
    return name


# The command, what its size counts, the usual size, what stands for {}, and whether the job is linear or quadratic.
COMMANDS: list[tuple[str, str, int, Callable[[int], object], int]] = [
    ("tsp {} --time-limit 0 --json --out a.tour --plot a.png", "cities", 100_000, points, 1),
    ("tsp --random {}", "cities", 1000, int, 1),
    ("tsp --random {} --no-polish", "cities", 2000, int, 1),
    ("sort {} --plot a.png", "numbers", 100, partial(points, columns=1), 2),
    ("hull {} --plot a.png", "points", 200, points, 2),
    ("delaunay {} --plot a.png", "points", 20, points, 2),
    ("eval hull --sizes 50 --count {}", "instances", 100, int, 1),
    ("train hull --sizes {} --steps 5 --out RUN", "points", 20, int, 2),
    ("train summarize --data {} --steps 2 --out RUN", "texts", 500, texts, 1),
    ("summarize {} --model RUN", "texts", 10, texts, 1),
    ("train babi --data {} --steps 2 --out RUN", "stories", 200, stories, 1),
    ("ask {} where --model RUN", "statements", 50, typed, 1),
]


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def in_a_new_process(*words: str) -> float:
    return seconds_of(lambda: subprocess.run(words, check=True, capture_output=True))


def test_start_up(publish: Any) -> None:
    programs = {f"import {name}": (sys.executable, "-c", f"import {name}") for name in ("torch", "ptr_fast")}
    programs["ptr-fast --help"] = (PROGRAM, "--help")
    turns = [[in_a_new_process(*words) for words in programs.values()] for _ in range(5)]
    rows = [(f"`{name}`", duration(taken)) for name, taken in zip(programs, np.median(turns, 0), strict=True)]
    publish("start-up", tabulate(rows, ["", "a new process"], "pipe", colalign=["left", "right"]))


def test_growth(publish: Any, tmp_path: Path, monkeypatch: Any) -> None:
    monkeypatch.chdir(tmp_path)
    runs, rows = [], []

    def words_of(command: str, argument: object) -> list[str]:
        if "--out RUN" in command:
            runs.append(f"run{len(runs)}")
        return command.format(argument).replace("RUN", runs[-1] if runs else "").split()

    def in_this_process(words: list[str]) -> tuple[float, int | None]:
        taken = []

        def run() -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                began, status = time.perf_counter(), main(words)
            taken.append(time.perf_counter() - began)
            assert status == 0, words

        peak = peak_bytes(run, torch.device("cpu"))
        return taken[0], peak

    for command, unit, size, make, power in COMMANDS:
        whole = in_a_new_process(PROGRAM, *words_of(command, make(size)))
        _, usual, large = (
            in_this_process(words_of(command, make(count))) for count in (size, size, 10 * size)
        )
        shown = command.format("N" if make is int else "FILE")
        times = [duration(seconds) for seconds in (whole, usual[0], large[0])]
        memory = f"{megabytes(usual[1])} / {megabytes(large[1])}"
        rows.append(
            [f"`{shown}`", f"{size:,} {unit}", *times, f"{large[0] / usual[0]:.1f}×", f"{10**power}×", memory]
        )
    heads = [
        "`ptr-fast`",
        "size",
        "with start-up",
        "warm",
        "ten times the size",
        "growth",
        "of the job",
        "peak MB",
    ]
    publish("commands", tabulate(rows, heads, "pipe", colalign=["left", "left", *["right"] * 6]))
