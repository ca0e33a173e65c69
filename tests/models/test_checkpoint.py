import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import ptr_fast as pf

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def saved(tmp_path):
    pf.save(pf.PointerNet(2, 8), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize(
    "config", [{"glimpses": 2, "clip": 5, "layers": 2}, {"encoder": "transformer", "heads": 2}], ids=str
)
def test_round_trip(config, dtype, tmp_path):
    model, x = pf.PointerNet(3, 8, **config).to(dtype), torch.rand(2, 5, 3).to(dtype)
    pf.save(model, tmp_path / "model.safetensors")
    random_state = torch.get_rng_state()
    loaded = pf.load(tmp_path)
    assert torch.equal(random_state, torch.get_rng_state())
    assert loaded.config == model.config and not loaded.training
    assert_close(loaded.decode(x, beam=2), model.decode(x, beam=2), atol=0, rtol=0)
    loaded.loss(x, model.decode(x).indices).backward()
    assert all(parameter.grad is not None for parameter in loaded.parameters())


@pytest.mark.parametrize("encoder", ["lstm", "transformer"])
def test_format_1_opens_with_the_same_meaning(encoder):
    """The fixtures were written once and must never be regenerated."""
    x, order = torch.linspace(0, 1, 10).sin().view(1, 5, 2), torch.tensor([[3, 0, 4, 1, 2]])
    expected = json.loads((FIXTURES / "format1.json").read_text())[encoder]
    found = pf.load(FIXTURES / f"format1_{encoder}.safetensors").log_likelihood(x, order)
    assert found.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["groups", "seq2seq"])
def test_format_1_keeps_the_meaning_of_end_tokens(name):
    """These fixtures too must never be regenerated."""
    x, order = torch.linspace(0, 1, 10).sin().view(1, 5, 2), torch.tensor([[3, 0, 4, 3]])
    expected = json.loads((FIXTURES / "format1_end_tokens.json").read_text())[name]
    found = pf.load(FIXTURES / f"format1_{name}.safetensors").log_likelihood(x, order)
    assert found.item() == pytest.approx(expected, abs=1e-4)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        pf.save(pf.PointerNet(2, 8), saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def with_header(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["ptr_fast"]) | changes
    path.write_bytes(
        safetensors.torch.save(safetensors.torch.load(path.read_bytes()), {"ptr_fast": json.dumps(header)})
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole safetensors file"),
        (lambda path: path.write_bytes(b""), "not a whole safetensors file"),
        (lambda path: torch.save({}, path), "not a whole safetensors file"),
        (lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path), "ptr_fast did not write it"),
        (lambda path: with_header(path, format_version=99), "format 99, from a newer release"),
        (lambda path: with_header(path, model="Oracle"), "holds a Oracle"),
        (
            lambda path: with_header(path, config={"input_size": 2, "hidden_size": 10**6}),
            "do not fit its config",
        ),
        (lambda path: with_header(path, config={"colour": 2}), "cannot be loaded"),
        (lambda path: path.unlink(), "does not exist, and is none of the shipped models: .*tsp"),
    ],
)
def test_bad_files_are_named(saved, damage, message):
    damage(saved)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        pf.load(saved)


def test_only_known_models_are_saved(tmp_path):
    with pytest.raises(TypeError, match="model is a Linear"):
        pf.save(torch.nn.Linear(2, 2), tmp_path / "model.safetensors")


def test_loading_does_not_wait_for_the_compiler():
    code = """
import sys, ptr_fast as pf
for model in [*sys.argv[1:], "tsp-large"]:
    pf.load(model)
    assert "torch._dynamo" not in sys.modules, model
"""
    fixtures = Path(__file__).parent.glob("fixtures/*.safetensors")
    subprocess.run([sys.executable, "-c", code, *fixtures], cwd=Path(__file__).parents[2], check=True)
