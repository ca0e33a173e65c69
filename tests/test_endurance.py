"""Long use, and a disk that fills."""

import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import ptr_fast as pf
from ptr_fast.cli.main import main


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.slow
def test_a_hundred_thousand_calls_leave_no_memory_behind():
    query, key, v = (torch.randn(shape, requires_grad=True) for shape in ((2, 3, 8), (2, 5, 8), (8,)))
    mask, target = torch.ones(2, 1, 5, dtype=torch.bool), torch.zeros(2, 3, dtype=torch.int64)
    model = pf.PointerNet(8, 8, glimpses=1, end_token=True, relative=1)

    def refused():
        with pytest.raises(IndexError):
            pf.pointer_cross_entropy(query, key, v, target + 9)

    calls = [
        lambda: pf.additive_scores(query, pf.prepare_keys(key), v).sum().backward(),
        lambda: pf.pointer_log_probs(query, key, v, mask).sum().backward(),
        lambda: pf.additive_attention(query, key, key, v, mask, dropout_p=0.1)[0].sum().backward(),
        lambda: pf.pointer_cross_entropy(query, key, v, target, mask).backward(),
        lambda: pf.masked_softmax(key).sum().backward(),
        lambda: pf.masked_log_softmax(key).sum().backward(),
        lambda: pf.masked_sample(key)[1].sum().backward(),
        lambda: pf.beam_step(key[..., 0], key, 3)[0].sum().backward(),
        lambda: model.decode(key, beam=2),
        refused,
    ]
    for rounds in (500, 10_000):
        before = resident_bytes()
        for call in calls * rounds:
            call()
    assert resident_bytes() - before < 2e6


@contextmanager
def files_of_at_most(size):
    """Writing past the limit fails part way, as on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_harms_no_saved_run(tmp_path, capsys):
    run = ["train", "sort", "--out", str(tmp_path), "--sizes", "3", "--batch-size", "2"]
    assert main([*run, "--steps", "1"]) == 0
    saved = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with files_of_at_most(100):
        assert main([*run, "--steps", "2", "--resume"]) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == saved
    assert main([*run, "--steps", "2", "--resume"]) == 0


def test_a_full_disk_still_leaves_the_tour_on_stdout(tmp_path, capsys):
    with files_of_at_most(10):
        assert main(["tsp", "--random", "9", "--out", str(tmp_path / "a.tour")]) == 2
    assert "tour: " in capsys.readouterr().out and not list(tmp_path.iterdir())
