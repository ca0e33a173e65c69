"""`ptr-fast sort`, `hull` and `delaunay`, and the flags for training and measuring their models."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

_SUMMARIES = {
    "sort": "sort numbers with a pointer network",
    "hull": "find the convex hull of points with a pointer network",
    "delaunay": "triangulate points with a pointer network",
}


def add_parser(subparsers: Any) -> None:
    for task, summary in _SUMMARIES.items():
        parser = subparsers.add_parser(
            task, help=summary, description=f"{summary}, and check it against the exact answer"
        )
        add = parser.add_argument
        add(
            "file",
            metavar="FILE",
            help="numbers in a row or a column" if task == "sort" else "CSV, text, .npy or TSPLIB",
        )
        if task == "sort":
            add("--column", metavar="NAME", help="the column of a table, by its title or number")
        add(
            "--model",
            default=task,
            metavar="CKPT",
            help="a checkpoint or a run's folder (default: the shipped one)",
        )
        add("--beam", type=int, default=8, metavar="K", help="default: 8")
        add("--device", default="cpu")
        add("--plot", metavar="F.png", help="draw the model's answer beside the exact one")
        add("--json", action="store_true", help="print JSON, with 0-based positions")
        parser.set_defaults(run=run, task=task)


def training_options(parser: argparse.ArgumentParser, task: str) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="examples in the paper's format (default: fresh ones)")
    add("--sizes", type=int, nargs="+", metavar="N", help="one n, or the least and the most")
    add(
        "--method",
        help="teacher (the default), own, scheduled, or REINFORCE with the baseline rollout or shared",
    )
    add("--architecture", help="pointer (the default), seq2seq or seq2seq-attention")
    add("--encoder", help="lstm, bilstm or transformer")
    for flag in ("--hidden-size", "--layers", "--glimpses", "--relative"):
        add(flag, type=int, metavar="N", help="as for PointerNet")
    add("--batch-size", type=int, metavar="N", help="default: more for small n")
    add("--rate", type=float, help="the learning rate")
    add("--start-from", metavar="CKPT", help="go on from this model, in a new run")


def evaluation_options(parser: argparse.ArgumentParser, task: str) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="examples in the paper's format (default: fresh ones)")
    add("--sizes", type=int, nargs="+", metavar="N", help="each n to test")
    add("--count", type=int, metavar="N", help="fresh instances of each size (default: 1000)")
    add("--beam", type=int, metavar="K", help=f"default: {128 if task == 'tsp' else 8}")
    add("--seed", type=int, help="of the fresh instances (default: 0)")


def run(arguments: argparse.Namespace) -> None:
    from ptr_fast.files import PLOT_SUFFIXES, check_destination, checked_suffix, printable
    from ptr_fast.models import load
    from ptr_fast.tasks import task_named

    if arguments.plot is not None:
        checked_suffix(arguments.plot, PLOT_SUFFIXES)
        check_destination(arguments.plot, arguments.file)
    task: Any = task_named(arguments.task)
    x, labels = _numbers(arguments) if arguments.task == "sort" else _points(arguments.file)
    found = task.predict(load(arguments.model, arguments.device), x[None], arguments.beam)[0]
    exact = task.exact(x[None])[0]
    is_exact = bool(task.is_right(x[None], found.reshape(1, -1), exact.reshape(1, -1))[0])

    def spelt(answer: "np.ndarray") -> str:
        between = " " if all(" " not in label for label in labels) else " | "
        groups = answer if answer.ndim == 2 else [answer]
        return printable(", ".join(between.join(labels[i] for i in group) for group in groups))

    verdict = f"equals the exact answer: {'yes' if is_exact else 'no'}"
    if arguments.json:
        print(json.dumps({"indices": found.tolist(), "exact": exact.tolist(), "equals_exact": is_exact}))
    else:
        print(f"model: {spelt(found)}", *([] if is_exact else [f"exact: {spelt(exact)}"]), verdict, sep="\n")
    if arguments.plot is not None:
        task.plot(arguments.plot, x, found, f"{printable(Path(arguments.file).name)}; {verdict}")


def _numbers(arguments: argparse.Namespace) -> tuple["np.ndarray", list[str]]:
    from ptr_fast.tasks.number_file import read_numbers

    values, cells = read_numbers(arguments.file, arguments.column)
    return values[:, None], cells


def _points(path: str) -> tuple["np.ndarray", list[str]]:
    from ptr_fast import tsp

    instance = tsp.read(path)
    if instance.points is None or instance.points.shape[1] != 2:
        raise ValueError(f"{path}: expected points with two coordinates each")
    points = (
        instance.points[:, ::-1] if instance.metric == "haversine" else instance.points
    )  # east is to the right
    return points, list(instance.names or map(str, instance.ids))
