"""`ptr-fast train` and `ptr-fast eval`"""

import argparse
import importlib
import json
from pathlib import Path
from typing import Any

from ptr_fast.tasks import TASKS, module_of, task_named

# The module of this package whose `training_options(parser, task)` and `evaluation_options(parser, task)` add a
# task's own flags. Those that are given reach its Task class, or its module's `evaluate`, as keywords.
FLAGS_OF_TASKS = {
    "sort": "pointing",
    "hull": "pointing",
    "delaunay": "pointing",
    "tsp": "pointing",
    "summarize": "summarize",
    "babi": "ask",
}

_RUN_OPTIONS = ("minutes", "steps", "resume", "seed", "device", "autocast", "accumulate", "workers")


def add_parser(subparsers: Any) -> None:
    training, evaluation = (
        subparsers.add_parser(command, help=summary, description=summary).add_subparsers(
            title="tasks", dest="task", required=True
        )
        for command, summary in (("train", "train a model"), ("eval", "measure a model on test data"))
    )
    for task in TASKS:
        parser = _training_parser(training, task)
        if task in FLAGS_OF_TASKS:
            flags = importlib.import_module(f"ptr_fast.cli.{FLAGS_OF_TASKS[task]}")
            flags.training_options(parser, task)
            flags.evaluation_options(_evaluation_parser(evaluation, task), task)


def _training_parser(tasks: Any, task: str) -> argparse.ArgumentParser:
    parser = tasks.add_parser(
        task, description="Writes DIR/model.safetensors.", argument_default=argparse.SUPPRESS
    )
    add, budget = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--out", required=True, metavar="DIR", help="the run's folder")
    budget("--minutes", type=float, metavar="M", help="how long to train (default: the task's own)")
    budget("--steps", type=int, metavar="N", help="train for N steps instead, which can be repeated exactly")
    add("--resume", action="store_true", help="go on with the run in DIR, with its options")
    add("--seed", type=int, help="default: 0")
    add("--device", help="default: cpu")
    add("--autocast", action="store_true", help="compute in bfloat16 where torch thinks it safe")
    add("--accumulate", type=int, metavar="N", help="batches a step, in each process (default: 1)")
    add("--workers", type=int, metavar="N", help="processes that make synthetic data (default: none on CPU)")
    parser.set_defaults(run=train)
    return parser


def _evaluation_parser(tasks: Any, task: str) -> argparse.ArgumentParser:
    parser = tasks.add_parser(task, argument_default=argparse.SUPPRESS)
    parser.add_argument(
        "--model", metavar="CKPT", help="a checkpoint or a run's folder (default: the shipped one)"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--json", action="store_true", default=False, help="print JSON")
    parser.set_defaults(run=evaluate)
    return parser


def train(arguments: argparse.Namespace) -> None:
    from ptr_fast.train import loop, state

    given = {name: value for name, value in vars(arguments).items() if name not in ("run", "task", "out")}
    for_run = {name: given.pop(name) for name in _RUN_OPTIONS if name in given}
    if "resume" in for_run:
        given = state.stored_options(Path(arguments.out), TASKS[arguments.task]) | given
    if metrics := loop.train(task_named(arguments.task, **given), arguments.out, **for_run):
        print(json.dumps(metrics))


def evaluate(arguments: argparse.Namespace) -> None:
    from tabulate import tabulate

    from ptr_fast.models.checkpoint import load, shipped

    given = {name: value for name, value in vars(arguments).items() if name not in ("run", "task", "json")}
    if "model" not in given and arguments.task not in shipped():
        raise ValueError(f"no model is shipped for {arguments.task}: train one, and give it with --model")
    model = load(given.pop("model", arguments.task), given.pop("device"))
    rows = module_of(arguments.task).evaluate(model, **given)
    print(json.dumps({"results": rows}) if arguments.json else tabulate(rows, "keys", floatfmt=".5g"))
