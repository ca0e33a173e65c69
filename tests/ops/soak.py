"""A long run of random calls against float64: python tests/ops/soak.py [--cases N] [--ops OP...] [--device D]

It can be stopped at any time, and goes on from there unless the kernels, the ops or the judge have changed.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path

import torch

from ptr_fast._extension import native
from ptr_fast.files import atomic_path
from ptr_fast.ops import dispatch
from ptr_fast.verify import CASES, worst_error

BATCH = 250
DTYPES = [torch.float32] * 3 + [torch.bfloat16, torch.float16]


def fingerprint(device):
    package = Path(dispatch.__file__).parent.parent
    files = [Path(native.__file__), *sorted(package.glob("ops/*.py")), *sorted(package.glob("verify/*.py"))]
    return f"{device} {torch.__version__} {hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()}"


def failure(op, seed, device):
    """The periods have no common factor, so that every combination comes up."""
    dtype, names, threads = DTYPES[seed % 5], dispatch.instruction_sets(), (3, 2, *[1] * 9)[seed % 11]
    name = names[seed % 7 % len(names)]
    torch.set_num_threads(threads)
    with dispatch.instruction_set(name):
        share, where = worst_error(CASES[op](seed, dtype), device)
    return (
        share > 1
        and f"{op}, case {seed}, {dtype}, {name}, {threads} threads: {where} at {share:.2f} of its bound"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000, help="for each op")
    parser.add_argument("--ops", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--state", type=Path, default=Path("build/soak.json"))
    options = parser.parse_args(arguments)

    options.state.parent.mkdir(parents=True, exist_ok=True)
    runs = json.loads(options.state.read_text()) if options.state.exists() else {}
    run = runs.setdefault(fingerprint(options.device), {op: {"done": 0, "failures": []} for op in CASES})
    while run[op := min(options.ops, key=lambda op: run[op]["done"])]["done"] < options.cases:
        seeds = range(run[op]["done"], min(run[op]["done"] + BATCH, options.cases))
        for found in filter(None, (failure(op, seed, options.device) for seed in seeds)):
            print(found, flush=True)
            run[op]["failures"].append(found)
        run[op]["done"] = seeds.stop
        with atomic_path(options.state) as draft:
            draft.write_text(json.dumps(runs, indent=1))
    for op in options.ops:
        print(
            f"{op}: {run[op]['done']} cases, {len(run[op]['failures'])} failed",
            *run[op]["failures"],
            sep="\n  ",
        )
    return any(run[op]["failures"] for op in options.ops)


if __name__ == "__main__":
    sys.exit(main())
