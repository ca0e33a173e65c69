import json
import signal

import numpy as np
import pytest

from ptr_fast import tsp
from ptr_fast.cli.main import main
from ptr_fast.tsp import search


@pytest.fixture
def stops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stops.csv").write_text("name,x,y\nDepot,0,0\nMill,3,4\nInn,3,0\nFarm,0,4\n")
    return "stops.csv"


def test_prints_the_tour_and_each_stage(stops, capsys, tmp_path):
    assert main(["tsp", stops, "--out", "route.csv", "--plot", "route.png"]) == 0
    printed = capsys.readouterr().out
    for line in ("tour: Depot -> Inn -> Mill -> Farm\n", "start (", "after polish: 14\n", "length: 14\n"):
        assert line in printed
    assert (tmp_path / "route.csv").read_text() == "name,x,y\nDepot,0,0\nInn,3,0\nMill,3,4\nFarm,0,4\n"
    assert (tmp_path / "route.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("start", ["mill", "2"])
def test_an_open_path_from_a_chosen_city(stops, capsys, start):
    assert main(["tsp", stops, "--open", "--start", start, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["order"], result["length"], result["closed"]) == ([1, 3, 0, 2], 10, False)


def test_random_cities_follow_the_seed(capsys):
    assert main(["tsp", "--random", "150", "--seed", "3", "--no-polish", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    points = np.random.default_rng(3).random((150, 2))[result["order"]]
    assert result["length"] == pytest.approx(np.linalg.norm(points - np.roll(points, 1, 0), axis=1).sum())
    assert (result["cities"], len(result["stages"])) == (150, 2) and result["seconds"] >= 0


def test_ctrl_c_delivers_the_best_tour_so_far(stops, capsys, monkeypatch):
    monkeypatch.setattr(search, "wait", lambda *_, **__: signal.default_int_handler(signal.SIGINT, None))
    assert main(["tsp", "--random", "50000", "--time-limit", "3600", "--out", "best.tour", "--json"]) == 130
    result = json.loads(capsys.readouterr().out)
    assert tsp.read_tour("best.tour").tolist() == result["order"]
    assert result["length"] < 1.5 * 0.7124 * 50_000**0.5


def test_ctrl_c_during_the_plot_does_not_lose_the_tour(stops, capsys, monkeypatch):
    monkeypatch.setattr(tsp.Tour, "plot", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert main(["tsp", stops, "--plot", "route.png"]) == 130
    assert "tour: Depot -> Inn -> Mill -> Farm\n" in capsys.readouterr().out


def test_a_written_tour_can_be_continued(stops, capsys):
    assert main(["tsp", "--random", "200", "--no-polish", "--out", "first.tour", "--json"]) == 0
    first = json.loads(capsys.readouterr().out)
    assert main(["tsp", "--random", "200", "--initial-tour", "first.tour", "--json"]) == 0
    given, polished = json.loads(capsys.readouterr().out)["stages"]
    assert given == {"name": "given tour", "length": first["length"]}
    assert polished["length"] < given["length"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.tsp"], "missing.tsp: No such file"),
        (["--random", "0"], "no cities"),
        (["--random", "1000000000000"], "limit"),
        (["stops.csv", "--time-limit", "-1"], "time limit"),
        (["stops.csv", "--start", "Castle"], "no city has the name or id 'Castle'"),
        (["stops.csv", "--out", "stops.csv"], "it is the input file"),
        (["stops.csv", "--out", "nowhere/a.tour"], "does not exist"),
        (["stops.csv", "--plot", "a.xyz"], "must end in"),
    ],
)
def test_a_mistake_is_one_line(stops, capsys, arguments, message):
    assert main(["tsp", *arguments]) == 2
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and message in err


def test_bad_usage_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["tsp"])
    assert capsys.readouterr().err.count("\n") == 1
