"""`ptr-fast train`"""

import argparse
import json
from typing import Any

from ptr_fast.tasks import TASKS, task_named


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("train", help="train a model", description="Writes DIR/model.safetensors.")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--out", required=True, metavar="DIR", help="the run's folder")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--minutes", type=float, metavar="M", help="how long to train (default: the task's own)"
    )
    budget.add_argument(
        "--steps", type=int, metavar="N", help="train for N steps instead, which can be repeated exactly"
    )
    parser.add_argument("--resume", action="store_true", help="go on with the run in DIR")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ptr_fast.train import train

    options = {name: getattr(arguments, name) for name in ("minutes", "steps", "resume", "seed", "device")}
    print(json.dumps(train(task_named(arguments.task), arguments.out, **options)))
