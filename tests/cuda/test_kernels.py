"""Calls aimed at each CUDA kernel and at the sizes where it changes its ways. They are few enough for a sanitizer."""

import itertools
import math
import multiprocessing
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import ptr_fast as pf
from ptr_fast._extension import native
from ptr_fast.ops import dispatch
from ptr_fast.ops.sample import sample_at
from ptr_fast.verify import CASES, Case, worst_error

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
ADDITIVE = [pf.additive_scores, pf.pointer_log_probs, pf.additive_attention, pf.pointer_cross_entropy]


def check(case, device):
    error, where = worst_error(case, device)
    assert error <= 1, where


def additive_case(function, batch, steps, keys, hidden, *, scale=1.0, heads=(), features=0, slots=0, **more):
    rows = (*batch, *([steps] if steps else []))
    arguments = {
        "query": torch.randn(*rows, hidden) * scale,
        "key": torch.randn(*batch, keys, hidden) * scale,
        "v": torch.randn(*heads, hidden) / hidden**0.5,
    }
    if slots:
        arguments["candidates"] = torch.randint(-1, keys, (*rows, slots))
    slots = slots or keys
    if features:
        arguments["features"] = torch.randn(*rows, slots, features)
        arguments["feature_weight"] = torch.randn(*heads, features, hidden) / features**0.5
    if function is not pf.additive_scores:
        arguments |= {"mask": torch.rand(*rows, slots) < 0.8, "bias": torch.randn(*rows, slots)}
    if function is pf.additive_attention:
        arguments["value"] = torch.randn(*batch, keys, hidden)
    if function is pf.pointer_cross_entropy:
        arguments |= {"target": torch.randint(-1, slots, rows), "no_repeat": True, "reduction": "none"}
    bound = 1e-6 * float(arguments["v"].abs().sum(-1).max())
    if function is pf.additive_scores:
        return Case(function, arguments | more, lambda _: bound, scale > 1)
    return Case(function, arguments | more, lambda _: 2 * bound + 2e-6, True)


def cast(case, dtype):
    for name, value in case.arguments.items():
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            case.arguments[name] = value.to(dtype)
    return case


def softmax_case(function, rows, width):
    arguments = {"x": torch.randn(rows, width) * 3, "mask": torch.rand(rows, width) < 0.7}
    return Case(function, arguments, lambda _: 4e-6 if function is pf.masked_log_softmax else 1e-6, True)


def beam_case(beams, tokens, width):
    # Sums of these are exact, and tie often.
    scores, log_probs = torch.randint(-8, 1, (2, beams)) / 8, torch.randint(-999, 1, (2, beams, tokens)) / 8
    return Case(pf.beam_step, {"scores": scores, "log_probs": log_probs, "width": width}, lambda _: 0.0)


SHAPES = {
    "tiles": {"batch": (2,), "steps": 70, "keys": 132, "hidden": 40},
    "ragged tiles": {"batch": (), "steps": 67, "keys": 71, "hidden": 35},
    "tiles with heads": {"batch": (3, 3), "heads": (3,), "steps": 20, "keys": 40, "hidden": 8},
    "a chunk for each head": {"batch": (2, 2), "heads": (2,), "steps": 70, "keys": 64, "hidden": 4},
    "one query": {"batch": (2,), "steps": 0, "keys": 50, "hidden": 136},
    "wide rows": {"batch": (), "steps": 2, "keys": 4100, "hidden": 3},
    "features": {"batch": (2,), "heads": (2,), "steps": 3, "keys": 21, "hidden": 132, "features": 34},
    "candidates": {"batch": (2,), "steps": 70, "keys": 30, "hidden": 8, "features": 5, "slots": 18},
    "five leading dimensions": {"batch": (2, 2, 3, 2), "steps": 2, "keys": 5, "hidden": 4},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("function", ADDITIVE)
def test_additive_ops(gpu, function, shape):
    check(additive_case(function, **SHAPES[shape]), gpu)


@pytest.mark.parametrize("empty", ["keys", "hidden"])
@pytest.mark.parametrize("shape", ["tiles with heads", "features", "candidates"])
@pytest.mark.parametrize("function", ADDITIVE)
def test_empty_tensors_are_never_read(gpu, function, shape, empty):
    check(additive_case(function, **SHAPES[shape] | {empty: 0}), gpu)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("shape", ["tiles", "ragged tiles", "one query", "candidates"])
def test_half_types(gpu, shape, dtype):
    check(cast(additive_case(pf.additive_attention, **SHAPES[shape]), dtype), gpu)


@pytest.mark.parametrize("hidden", [1, 2, 36])
@pytest.mark.parametrize("reach", [1e-4, 0.24, 0.3, 9, 16.99, 17.5, 60])
def test_both_forms_up_to_their_limits(gpu, reach, hidden):
    """Evenly spread values give sums that cancel and, at the limit, products that overflow."""
    case = additive_case(pf.additive_scores, (), 40, 70, hidden, scale=reach)
    for name in ("query", "key"):
        case.arguments[name].uniform_(-reach, reach)[0] = reach
    check(case, gpu)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("shape", ["ragged tiles", "one query", "features"])
def test_masked_keys_and_values_change_no_bit(gpu, shape, poison):
    case = additive_case(pf.additive_attention, **SHAPES[shape])
    case.arguments["mask"][..., ::3] = False

    def run():
        arguments = {name: tensor.to(gpu).detach() for name, tensor in case.arguments.items()}
        leaves = [t.requires_grad_() for t in arguments.values() if t.is_floating_point()]
        context, _ = pf.additive_attention(**arguments)
        return context, *torch.autograd.grad(context.square().sum(), leaves)

    clean = run()
    for name in {"key", "value", "features"} & case.arguments.keys():
        case.arguments[name][..., ::3, :] = poison
    assert all(map(torch.equal, clean, run()))


@pytest.mark.parametrize("shape", ["ragged tiles", "one query", "candidates"])
def test_nan_in_a_kept_key_shows(gpu, shape):
    case = additive_case(pf.additive_scores, **SHAPES[shape])
    case.arguments["key"][..., 1, 2] = math.nan
    check(case, gpu)


@pytest.mark.parametrize("bad", [-2, 6, 2**40])
@pytest.mark.parametrize("function", ADDITIVE)
def test_a_candidate_out_of_range_makes_its_row_nan(gpu, function, bad):
    arguments = additive_case(function, (), 3, 6, 8, slots=4).arguments
    arguments["candidates"][1, 2] = bad
    if "target" in arguments:
        arguments["target"] = torch.tensor([0, 0, 0])
    arguments = {name: a.to(gpu) if isinstance(a, torch.Tensor) else a for name, a in arguments.items()}
    leaves = [arguments[name].requires_grad_() for name in ("query", "key")]
    out = function(**arguments)
    out = out[0] if isinstance(out, tuple) else out
    grad, _ = torch.autograd.grad(out, leaves, torch.ones_like(out))
    assert out[1].isnan().all()
    assert not out[::2].isnan().any() and not grad[::2].isnan().any()


def test_a_target_out_of_range_makes_its_row_nan(gpu):
    query, key, v = (torch.randn(shape, device=gpu, requires_grad=True) for shape in [(3, 8), (5, 8), (8,)])
    loss = pf.pointer_cross_entropy(query, key, v, torch.tensor([0, 5, 4], device=gpu), reduction="none")
    (grad,) = torch.autograd.grad(loss.sum(), query)
    assert loss.isnan().tolist() == grad.isnan().any(-1).tolist() == [False, True, False]


@pytest.mark.parametrize("width", [8, 33, 256, 260, 1023, 1024, 4097, 16388, 32768, 32772, 40001])
@pytest.mark.parametrize("function", [pf.masked_softmax, pf.masked_log_softmax])
def test_softmax_widths(gpu, function, width):
    check(softmax_case(function, 2, width), gpu)


def test_softmax_segments_that_are_masked_or_nan(gpu):
    case = softmax_case(pf.masked_log_softmax, 3, 33000)
    case.arguments["mask"][0, :20000] = case.arguments["mask"][1] = False
    case.arguments["x"][2, 30000:] = math.nan
    check(case, gpu)


@pytest.mark.parametrize("width", [4, 100, 1024, 1025, 40000])
def test_sampling_inverts_the_distribution(gpu, width):
    possible = torch.linspace(1, width - 2, min(8, width - 2)).long()
    mask = torch.zeros(1, width, dtype=torch.bool).index_fill_(1, possible, True)
    middles = (torch.arange(len(possible), dtype=torch.float64) + 0.5) / len(possible)
    uniform = torch.cat([middles, torch.tensor([0, 1 - 2**-53], dtype=torch.float64)])
    logits = torch.full((1, width), 3.0, device=gpu).expand(len(uniform), -1)
    index, log_prob = sample_at(logits, mask.to(gpu), uniform.to(gpu))
    assert index.tolist() == [*possible.tolist(), 1, width - 2]
    assert log_prob.tolist() == pytest.approx([-math.log(len(possible))] * len(uniform), abs=1e-6)


@pytest.mark.parametrize(
    ("beams", "tokens", "width"),
    [
        (1, 100, 1),
        (5, 409, 5),
        (3, 683, 40),
        (4, 2500, 512),
        (3, 3000, 513),
        (2, 3000, 2500),
        (2, 1100, 2300),
    ],
)
def test_beam_widths(gpu, beams, tokens, width):
    check(beam_case(beams, tokens, width), gpu)


@pytest.mark.parametrize("name", CASES)
def test_random_calls(gpu, name):
    for seed in range(1000, 1006):
        check(CASES[name](seed, DTYPES[seed % 3]), gpu)


def cases_with_barriers(file):
    if file == "beam_step.cu":
        return [beam_case(4, 2500, 512), beam_case(5, 409, 5), beam_case(5, 409, 1)]
    if file == "rows.cuh":
        return [
            softmax_case(pf.masked_softmax, 2, 4097),
            additive_case(pf.additive_attention, **SHAPES["wide rows"]),
        ]
    shape = SHAPES["features" if "direct" in file else "tiles"]
    return [additive_case(pf.additive_scores, **shape), additive_case(pf.additive_attention, **shape)]


def passes_in_a_fork(work):
    """Without a barrier a kernel may also stray, and the sanitizer then ends the process."""

    def quietly():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        work()

    child = multiprocessing.get_context("fork").Process(target=quietly)
    child.start()
    child.join()
    return child.exitcode == 0


BARRIERS = [
    (path.name, number)
    for path in sorted((Path(__file__).parents[2] / "csrc/cuda").iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if line.strip().startswith(("__syncthreads();", "__syncwarp();")) and "without it, only" not in line
]
needs_emulator = pytest.mark.skipif(pf.build_info()["cuda"] != ["emulated"], reason="tests the emulator")


@needs_emulator
@pytest.mark.parametrize("file", sorted({file for file, _ in BARRIERS}))
def test_emulated_runs_catch_each_dropped_barrier(file):
    cases = cases_with_barriers(file)

    def run_without(line):
        native.drop_barrier(file, line)
        for case, device in itertools.product(cases, dispatch.instruction_sets()):
            with dispatch.instruction_set(device):
                check(case, "cpu")

    lines = [0] + [line for its_file, line in BARRIERS if its_file == file]
    assert [line for line in lines if passes_in_a_fork(partial(run_without, line))] == [0]


@needs_emulator
def test_emulated_runs_catch_an_index_off_by_one():
    """The emulator's CMakeLists.txt builds this copy of the extension, with one `<` turned into `<=`."""
    faulty = Path(os.environ["PTR_FAST_TEST_EXTENSION"]) / "off_by_one"
    script = "import swap_extension, torch, ptr_fast; ptr_fast.PointerNet(2, 8).decode(torch.rand(1, 5, 2))"
    ran = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PTR_FAST_TEST_EXTENSION": str(faulty)},
        capture_output=True,
        text=True,
    )
    assert ran.returncode != 0
    assert "heap-buffer-overflow" in ran.stderr and "advance_rows" in ran.stderr
