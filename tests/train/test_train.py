import json
import shutil
import sys
from pathlib import Path

import filelock
import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from ptr_fast.cli.main import main
from ptr_fast.tasks.task import Task
from ptr_fast.train import loop, train
from ptr_fast.train.optimizers import Muon


class Sort(Task):
    learning_rate = 0.03

    def __init__(self, interrupt_after=None):
        self.steps_left = interrupt_after

    def model(self):
        return pf.PointerNet(1, 16)

    def loss(self, model, rng, device):
        if self.steps_left is not None:
            self.steps_left -= 1
            if self.steps_left < 0:
                raise KeyboardInterrupt
        x = torch.randn(32, int(rng.integers(3, 5)), 1)
        return model(x, x[..., 0].argsort())

    def validate(self, model, device):
        x = torch.randn(200, 4, 1, generator=torch.Generator().manual_seed(0))
        return {"error": (model.decode(x).indices != x[..., 0].argsort()).float().mean()}


def test_a_task_is_learned_and_reported(tmp_path):
    metrics = train(Sort(), tmp_path, steps=150)
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert metrics["error"] < 0.15 and rows[-1] == metrics
    assert Sort().validate(pf.load(tmp_path), "cpu")["error"] == min(row["error"] for row in rows)
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_resumed_run_equals_one_that_never_stopped(tmp_path, monkeypatch):
    train(Sort(), tmp_path / "whole", steps=8, seed=3)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        train(Sort(interrupt_after=3), tmp_path / "broken", steps=8, seed=3)
    train(Sort(), tmp_path / "broken", resume=True)
    for name in ("state.safetensors", "model.safetensors"):
        whole, broken = (
            pf.models.checkpoint.read_file(tmp_path / run / name)[1] for run in ("whole", "broken")
        )
        assert_close(whole, broken, atol=0, rtol=0)


def test_a_state_in_format_1_resumes(tmp_path):
    """The fixture was written once, after 150 steps, and must never be regenerated."""
    shutil.copy(Path(__file__).parent / "fixtures/format1_state.safetensors", tmp_path / "state.safetensors")
    metrics = train(Sort(), tmp_path, resume=True, steps=151)
    assert metrics["step"] == 151 and metrics["error"] < 0.15


def test_a_run_resumes_after_its_metric_is_renamed(tmp_path):
    train(Sort(), tmp_path, steps=1)
    renamed = type("Sort", (Sort,), {"validate": lambda *_: {"mistakes": 0.5}})
    assert train(renamed(), tmp_path, resume=True, steps=2)["mistakes"] == 0.5


def test_a_missing_extra_is_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "filelock", None)
    monkeypatch.delitem(sys.modules, "ptr_fast.train.loop")
    monkeypatch.delattr(pf.train, "loop")
    assert main(["train", "sort", "--out", str(tmp_path)]) == 2
    assert "install the train extra" in capsys.readouterr().err


def test_runs_are_never_overwritten_or_mixed_up(tmp_path):
    with pytest.raises(FileNotFoundError, match="no run to resume"):
        train(Sort(), tmp_path, resume=True)
    with pytest.raises(TypeError, match="only these can be saved"):
        train(type("Foreign", (Sort,), {"model": lambda _: torch.nn.Linear(1, 1)})(), tmp_path)
    train(Sort(), tmp_path, minutes=1e-6)
    with pytest.raises(FileExistsError, match="already holds a run"):
        train(Sort(), tmp_path, steps=1)
    with pytest.raises(ValueError, match="a run of Sort, not of Other"):
        train(type("Other", (Sort,), {})(), tmp_path, resume=True)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(FileExistsError, match="another process"):
        train(Sort(), tmp_path, resume=True)


@pytest.mark.parametrize("shape", [(20, 48), (48, 20)])
def test_muon_steps_along_the_gradient_made_orthogonal(shape):
    matrix = torch.nn.Parameter(torch.zeros(shape))
    matrix.grad = torch.randn(shape)
    Muon([matrix], lr=1 / (0.2 * 48**0.5)).step()
    left, _, right = torch.linalg.svd(matrix.grad, full_matrices=False)
    assert torch.linalg.matrix_norm(matrix + left @ right, 2) < 0.35


def test_the_command_trains_a_model_that_solves(tmp_path, capsys):
    assert main(["train", "tsp", "--out", str(tmp_path), "--steps", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["step"] == 1
    assert sorted(pf.tsp.solve(torch.rand(9, 2), model=tmp_path, beam=2, polish=False).order) == list(
        range(9)
    )
    assert main(["train", "tsp", "--out", str(tmp_path / "other"), "--device", "abacus"]) == 2
    assert "device 'abacus' cannot be used" in capsys.readouterr().err
