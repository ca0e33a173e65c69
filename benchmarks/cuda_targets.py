"""Times the CUDA kernels against their peers and against the card's limits. `make gpu-bench` runs it.

The results file is rewritten after each case, so a run that is cut short keeps what it has measured.
"""

import argparse
import dataclasses
import json
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import ptr_fast as pf
from benchmarks import cuda_triton
from benchmarks.plain_pointer_net import PlainDecoder
from ptr_fast.bench import OURS, Comparison, kernels, measure
from ptr_fast.bench.comparison import assert_agree
from ptr_fast.files import atomic_path

PYTORCH = ("eager", "compiled")
# The least that the paired form needs for one tanh, in lane-cycles of a multiprocessor with 128 multiply-add
# lanes and 16 for reciprocals. Forward is bound by half a reciprocal, backward by issuing 7 instructions.
FORWARD_CYCLES, BACKWARD_CYCLES, LANES = 4, 7, 128


class Job(NamedTuple):
    comparison: Comparison
    targets: dict[tuple[str, ...], float]  # the speed-up wanted over the fastest of some peers
    lane_cycles: float = 0  # at the card's peak
    bytes_moved: float = 0  # if each input is read once and each result written once


def scores(shape: tuple[int, ...], backward: bool, dtype: torch.dtype, device: torch.device) -> Job:
    batch, steps, keys, hidden = shape
    normal = partial(torch.randn, dtype=dtype, device=device)
    inputs = [normal(batch, steps, hidden), normal(batch, keys, hidden), normal(hidden) / math.sqrt(hidden)]

    def plain(query: Tensor, key: Tensor, v: Tensor) -> Tensor:
        inside = (query[:, :, None] + key[:, None]).tanh_()
        return (inside * v).sum(-1) if torch.compiler.is_compiling() else inside @ v

    functions = {OURS: pf.additive_scores, **both_ways(plain), "Triton": cuda_triton.additive_scores}
    comparison = kernels.comparison_of("additive_scores", shape, functions, inputs, backward)
    cycles = math.prod(shape) * (FORWARD_CYCLES + backward * BACKWARD_CYCLES)
    return Job(comparison, {PYTORCH: 3, ("Triton",): 1.5}, lane_cycles=cycles)


def one_query(shape: tuple[int, ...], features: int, device: torch.device) -> Job:
    batch, _, keys, hidden = shape
    normal = partial(torch.randn, device=device)
    inputs = [
        normal(batch, hidden),
        normal(batch, keys, hidden),
        normal(batch, keys, hidden),
        normal(hidden) / hidden**0.5,
    ]
    inputs += [normal(batch, keys, features), normal(features, hidden) / features**0.5] if features else []
    mask = torch.rand(batch, keys, device=device) < 0.9
    dropped = ~mask

    def ours(query: Tensor, key: Tensor, value: Tensor, v: Tensor, *more: Tensor) -> Tensor:
        options: Any = dict(zip(("features", "feature_weight"), more, strict=False))
        return pf.additive_attention(query, key, value, v, mask, **options)[0]

    def plain(query: Tensor, key: Tensor, value: Tensor, v: Tensor, *more: Tensor) -> Tensor:
        inside = (query[:, None] + (key + more[0] @ more[1] if more else key)).tanh_()
        logits = (inside * v).sum(-1) if torch.compiler.is_compiling() else inside @ v
        return (logits.masked_fill(dropped, -math.inf).softmax(-1)[:, None] @ value)[:, 0]

    name = f"additive_attention, {features} features"
    comparison = kernels.comparison_of(name, shape, {OURS: ours, **both_ways(plain)}, inputs, True)
    return Job(comparison, {PYTORCH: 2}, bytes_moved=6 * inputs[1].nbytes)


def softmax(width: int, dtype: torch.dtype, device: torch.device, elements: int = 2**27) -> Job:
    shape = (elements // width, width)
    comparison = kernels.named("masked_softmax", shape, False, kernels.Inputs(dtype, device), compiled=False)
    moved = math.prod(shape) * (2 * dtype.itemsize + 1)
    comparison.contenders["copy"] = copier(moved, device)
    comparison.check = lambda ours, theirs: None if theirs is None else assert_agree(ours, theirs)
    targets = {("copy",): 0.8 if width <= 32768 else 0.55} if width >= 4096 else {}
    return Job(comparison, targets, bytes_moved=moved)


def decoding(shape: tuple[int, int], beam: int, device: torch.device) -> Job:
    model, x = pf.PointerNet(2, 128, glimpses=1, clip=10.0).to(device), torch.rand(*shape, 2, device=device)

    @torch.no_grad()
    def plain() -> Tensor:
        decoder = PlainDecoder(model, x)
        return (decoder.beam(beam) if beam > 1 else decoder.one_each(sample=False))[1]

    contenders = {OURS: lambda: model.decode(x, beam=beam).log_prob, "eager": plain}
    return Job(Comparison(f"decode, beam {beam}", kernels.label(shape), contenders, device), {("eager",): 5})


def both_ways(plain: Callable[..., Tensor]) -> dict[str, Callable[..., Tensor]]:
    return {"eager": plain, "compiled": kernels.compiled_afresh(plain)}


def copier(bytes_moved: int, device: torch.device) -> Callable[[], None]:
    source, target = torch.randint(256, (2, bytes_moved // 32 * 16), dtype=torch.uint8, device=device)

    def copy() -> None:
        target.copy_(source)

    return copy


def jobs(device: torch.device) -> Iterator[Callable[[], Job]]:
    """One case for each target comes first."""
    float32, bfloat16 = torch.float32, torch.bfloat16
    for backward in (False, True):
        yield partial(scores, (64, 256, 256, 256), backward, float32, device)
    for width in (256, 4096, 32768, 50257, 1_000_000):
        for dtype in (float32, bfloat16):
            yield partial(softmax, width, dtype, device)
    for beam in (1, 5):
        yield partial(decoding, (512, 100), beam, device)
    for shape in ((16, 1, 400, 512), (256, 1, 400, 512)):
        for features in (0, 1, 32):
            yield partial(one_query, shape, features, device)
    for shape, dtype in (
        ((64, 256, 256, 256), bfloat16),
        ((64, 100, 400, 512), float32),
        ((2, 2048, 2048, 128), float32),
    ):
        for backward in (False, True):
            yield partial(scores, shape, backward, dtype, device)
    for shape in ((512, 5, 100), (64, 8, 50257)):
        yield lambda shape=shape: Job(
            kernels.named("beam_step", shape, given=kernels.Inputs(device=device)), {}
        )
    for shape in ((4096, 100), (256, 50257)):
        yield lambda shape=shape: Job(
            kernels.named("masked_sample", shape, given=kernels.Inputs(device=device)), {}
        )


def result_of(job: Job, lane_cycles_a_second: float, bytes_a_second: float) -> dict[str, Any]:
    measurement = measure(job.comparison, seconds=1)
    ours = measurement.seconds[OURS]
    speedups = [
        {"over": peers, "measured": min(measurement.seconds[peer] for peer in peers) / ours, "target": target}
        for peers, target in job.targets.items()
    ]
    floor = max(job.lane_cycles / lane_cycles_a_second, job.bytes_moved / bytes_a_second)
    return dataclasses.asdict(measurement) | {"speedups": speedups, "share_of_peak": floor / ours or None}


def summary_of(result: dict[str, Any]) -> str:
    parts = [f"{name} {1e3 * seconds:.3f} ms" for name, seconds in result["seconds"].items()]
    for speedup in result["speedups"]:
        measured, target = speedup["measured"], speedup["target"]
        parts.append(
            f"{measured:.2f}× {'/'.join(speedup['over'])} ({'meets' if measured >= target else 'MISSES'} {target})"
        )
    parts += [f"{result['share_of_peak']:.0%} of peak"] if result["share_of_peak"] else []
    return f"{result['name']} {result['shape']}: {', '.join(parts)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=5.5, help="no case starts after this")
    arguments = parser.parse_args()
    deadline, device = time.monotonic() + 60 * arguments.minutes, torch.device("cuda")
    torch.manual_seed(0)

    card = torch.cuda.get_device_properties(device)
    lane_cycles_a_second = card.multi_processor_count * LANES * card.clock_rate * 1e3
    bytes_a_second = (
        2**31 / measure(Comparison("copy", "", {OURS: copier(2**31, device)}, device)).seconds[OURS]
    )
    report: dict[str, Any] = {
        "card": card.name,
        "torch": torch.__version__,
        "copy_bytes_a_second": bytes_a_second,
        "lane_cycles_a_second": lane_cycles_a_second,
        "results": [],
        "failures": [],
    }
    for make in jobs(device):
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("no time was left")
            report["results"].append(result_of(make(), lane_cycles_a_second, bytes_a_second))
            print(summary_of(report["results"][-1]), flush=True)
        except Exception as error:  # time on a card is scarce, so one case does not end the run
            report["failures"].append(f"{make}: {error!r}")
            print(report["failures"][-1], flush=True)
        with atomic_path(arguments.out) as path:
            path.write_text(json.dumps(report, indent=1))
    raise SystemExit(bool(report["failures"]))


if __name__ == "__main__":
    main()
