"""`ptr-fast check`"""

import argparse
from collections.abc import Iterator
from typing import Any


def add_parser(subparsers: Any) -> None:
    summary = "show the build, and check every kernel against float64 on this machine's devices"
    parser = subparsers.add_parser("check", help=summary, description=summary)
    parser.add_argument(
        "--cases", type=int, default=20, metavar="N", help="random calls of each op in each dtype"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import importlib.metadata

    import torch

    from ptr_fast.ops import build_info, checks, dispatch
    from ptr_fast.verify import CASES, MODEL_CASES, worst_error

    seeds, info = range(checks.check_count("--cases", arguments.cases)), build_info()
    version = importlib.metadata.version("ptr_fast")
    print(f"ptr_fast {version}, torch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"CPU kernels in use: {info['cpu']}; CUDA kernels: {info['cuda'] or 'not built'}")
    print("The largest error of each op, as a share of what is allowed:")
    failures = 0
    for label, device in _back_ends():
        for name, case in (CASES | MODEL_CASES if device == "cpu" else CASES).items():
            (share, where), seed, dtype = max(
                (
                    (worst_error(case(seed, dtype), device), seed, dtype)
                    for dtype in (dispatch.KERNEL_DTYPES if name in CASES else [torch.float32])
                    for seed in seeds
                ),
                key=lambda outcome: outcome[0],
            )
            failures += share > 1
            verdict = f"FAILED: {where}, {dtype}, case {seed}" if share > 1 else "ok"
            print(f"  {label:9} {name:22} {share:5.2f}  {verdict}", flush=True)
    print(f"{failures} checks failed." if failures else "All kernels agree with their references.")
    return int(failures > 0)


def _back_ends() -> Iterator[tuple[str, str]]:
    """(label, device) for each instruction set, switched on in turn, and each GPU."""
    import torch

    from ptr_fast.ops import build_info, dispatch

    for name in dispatch.instruction_sets():
        with dispatch.instruction_set(name):
            yield name, "cpu"
    for index in range(torch.cuda.device_count() if build_info()["cuda"] else 0):
        yield f"cuda:{index}", f"cuda:{index}"
