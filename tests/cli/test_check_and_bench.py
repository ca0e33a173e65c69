import json
import re

import pytest
import torch

from ptr_fast.bench import OURS, Comparison, kernels, measure
from ptr_fast.cli.main import main
from ptr_fast.ops.dispatch import has_kernels
from ptr_fast.verify import CASES, MODEL_CASES, Case


def test_check_passes_and_names_every_op(capsys):
    assert main(["check", "--cases", "1"]) == 0
    report = capsys.readouterr().out
    assert all(name in report for name in [*CASES, *MODEL_CASES, "baseline"])


def test_check_fails_on_a_wrong_kernel(monkeypatch, capsys):
    def only_ours_is_wrong(seed, dtype):
        return Case(lambda x: x + has_kernels(x), {"x": torch.ones(1)}, lambda _: 0.1)

    monkeypatch.setitem(CASES, "beam_step", only_ours_is_wrong)
    assert main(["check", "--cases", "1"]) == 1
    assert "FAILED: result 0" in capsys.readouterr().out


def test_bench_reports_the_shape_asked_for(tmp_path, capsys):
    plot = tmp_path / "speed.png"
    assert (
        main(
            [
                "bench",
                "--shape",
                "2,3,4,5",
                "--op",
                "additive_attention",
                "--no-compile",
                "--json",
                "--plot",
                str(plot),
            ]
        )
        == 0
    )
    rows = json.loads(capsys.readouterr().out)
    assert [(row["name"], row["shape"]) for row in rows] == [
        ("additive_attention", "2×3×4×5"),
        ("additive_attention + backward", "2×3×4×5"),
    ]
    assert all(row["speedup"] == row["seconds"]["eager"] / row["seconds"][OURS] for row in rows)
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_bench_knows_every_op_and_its_shape(capsys):
    for op, (usual, *_) in kernels.SHAPES.items():
        assert main(["bench", "--op", op, "--shape", ",".join("3" * len(usual)), "--no-compile"]) == 0
        assert re.search(rf"{op} .*% (division|exp|memory)", capsys.readouterr().out)
    assert main(["bench", "--op", "beam_step", "--shape", "3,3"]) == 2
    assert "the shape of beam_step is B,K,S" in capsys.readouterr().err
    for option, cause in (("--op=topk", "choose from additive_scores"), ("--device=meta", "cannot be used")):
        assert main(["bench", option]) == 2 and cause in capsys.readouterr().err


def test_contenders_that_disagree_are_not_timed():
    with pytest.raises(AssertionError):
        measure(Comparison("", "", {OURS: lambda: torch.ones(2), "peer": lambda: torch.zeros(2)}))
