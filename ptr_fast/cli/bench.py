"""`ptr-fast bench`"""

import argparse
import json
from typing import Any

OPS = ("additive_scores", "pointer_log_probs", "additive_attention", "pointer_cross_entropy")
SHAPES = [(128, 48, 48, 128), (16, 1, 400, 512)]
LARGEST_PEER_TENSOR = 2**30  # elements; eager PyTorch holds three of them in its backward pass


def add_parser(subparsers: Any) -> None:
    summary = "time the kernels against eager and compiled PyTorch on this machine"
    parser = subparsers.add_parser("bench", help=summary, description=summary)
    parser.add_argument(
        "--op", action="append", choices=OPS, help="may be repeated (default: additive_scores)"
    )
    parser.add_argument(
        "--shape",
        action="append",
        type=_shape,
        metavar="B,T,S,H",
        help="batch, queries, keys, hidden; may be repeated",
    )
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes seconds a row"
    )
    parser.add_argument("--plot", metavar="F.png")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=run)


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.lower().replace("x", ",").replace("×", ",").split(",")
    if len(sizes) != 4 or not all(size.strip().isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not four positive sizes, such as 128,48,48,128")
    shape = tuple(map(int, sizes))
    if shape[0] * shape[1] * shape[2] * shape[3] > LARGEST_PEER_TENSOR:
        raise argparse.ArgumentTypeError(
            f"PyTorch would run out of memory: B·T·S·H may be at most {LARGEST_PEER_TENSOR:,}"
        )
    return shape


def run(arguments: argparse.Namespace) -> None:
    import dataclasses
    import itertools

    import torch
    from tqdm import tqdm

    from ptr_fast.bench import kernels, measure, tables
    from ptr_fast.ops import build_info, dispatch

    device = dispatch.usable_device(arguments.device)
    options = {
        "dtype": getattr(torch, arguments.dtype),
        "device": device,
        "compiled": not arguments.no_compile,
    }
    rows = list(itertools.product(arguments.op or OPS[:1], arguments.shape or SHAPES, (False, True)))
    measurements = [
        measure(kernels.additive(*row, **options)) for row in tqdm(rows, disable=None, leave=False)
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
