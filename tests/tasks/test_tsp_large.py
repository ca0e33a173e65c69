import ptr_fast as pf
from ptr_fast.models.round_pointer import RoundPointer
from ptr_fast.tasks import task_named, tsp_large
from ptr_fast.train import train


def test_a_short_run_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(tsp_large, "CITIES", 60)
    monkeypatch.setattr(tsp_large, "OPEN_CITIES_A_STEP", 200)
    monkeypatch.setattr(tsp_large, "RoundPointer", lambda: RoundPointer(width=16, stages=2, layers=1))
    before = train(task_named("tsp-large"), tmp_path / "before", steps=1)
    after = train(task_named("tsp-large"), tmp_path / "after", steps=100)
    assert after["held_out_loss"] < 0.7 * before["held_out_loss"]
    assert after["gap_percent"] < before["gap_percent"]
    assert pf.load(tmp_path / "after").config["width"] == 16
