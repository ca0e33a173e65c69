"""`ptr-fast bench`"""

import argparse
import dataclasses
import json
import math
from typing import Any

from ptr_fast.files import PLOT_SUFFIXES, check_destination, checked_suffix

LARGEST_PEER_TENSOR = 2**30  # elements; eager PyTorch holds three of them in its backward pass
_SIZES = {4: "B,T,S,H", 2: "rows,S", 3: "B,K,S"}


def add_parser(subparsers: Any) -> None:
    summary = "time the kernels against eager and compiled PyTorch on this machine"
    parser = subparsers.add_parser("bench", help=summary, description=summary)
    add = parser.add_argument
    add(
        "--op",
        action="append",
        help="such as additive_scores or beam_step; may be repeated (default: all, or the first that fits --shape)",
    )
    add(
        "--shape",
        action="append",
        type=_shape,
        metavar="B,T,S,H",
        help="batch, queries, keys, hidden; rows,S for softmax and sampling; B,K,S for beam_step; may be repeated",
    )
    add("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    add("--device", default="cpu")
    add("--no-compile", action="store_true", help="leave out torch.compile, which takes seconds a row")
    add("--plot", metavar="F.png")
    add("--json", action="store_true")
    parser.set_defaults(run=run)


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.lower().replace("x", ",").replace("×", ",").split(",")
    if len(sizes) not in _SIZES or not all(size.strip().isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not two to four positive sizes, such as 128,48,48,128")
    shape = tuple(map(int, sizes))
    if math.prod(shape) > LARGEST_PEER_TENSOR:
        raise argparse.ArgumentTypeError(
            f"PyTorch would run out of memory: the product may be at most {LARGEST_PEER_TENSOR:,}"
        )
    return shape


def _cases(ops: list[str] | None, shapes: list[tuple[int, ...]] | None) -> list[tuple[str, tuple[int, ...]]]:
    from ptr_fast.bench import kernels

    rank = {op: len(usual[0]) for op, usual in kernels.SHAPES.items()}
    if unknown := [op for op in ops or () if op not in rank]:
        raise ValueError(f"there is no op named {unknown[0]!r}; choose from {', '.join(rank)}")
    if shapes is None:
        return [(op, shape) for op in ops or rank for shape in kernels.SHAPES[op]]
    if ops is None:
        return [(next(op for op in rank if rank[op] == len(shape)), shape) for shape in shapes]
    cases = [(op, shape) for op in ops for shape in shapes]
    for op, shape in cases:
        if rank[op] != len(shape):
            raise ValueError(
                f"the shape of {op} is {_SIZES[rank[op]]}, but {kernels.label(shape)} has {len(shape)} sizes"
            )
    return cases


def run(arguments: argparse.Namespace) -> None:
    import torch
    from tqdm import tqdm

    from ptr_fast.bench import kernels, measure, tables
    from ptr_fast.ops import build_info, dispatch

    if arguments.plot:
        checked_suffix(arguments.plot, PLOT_SUFFIXES)
        check_destination(arguments.plot)
    device = dispatch.usable_device(arguments.device)
    given = kernels.Inputs(getattr(torch, arguments.dtype), device)
    rows = [
        (op, shape, backward)
        for op, shape in _cases(arguments.op, arguments.shape)
        for backward in ((False,) if op in kernels.FORWARD_ONLY else (False, True))
    ]
    measurements = [
        measure(kernels.named(op, shape, backward, given, compiled=not arguments.no_compile), seconds=1.5)
        for op, shape, backward in tqdm(rows, disable=None, leave=False)
    ]
    cpu = f"{torch.get_num_threads()} threads, {build_info()['cpu']}"
    title = (
        f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else cpu}, torch {torch.__version__}"
    )
    if arguments.json:
        print(json.dumps([dataclasses.asdict(m) | {"speedup": m.speedup} for m in measurements]))
    else:
        print(f"{title}\n\n{tables.table(measurements)}")
    if arguments.plot:
        tables.plot(measurements, arguments.plot, title)
