import json
import pickle

import matplotlib.image
import numpy as np
import pytest

from ptr_fast import tsp

STOPS = 'Nr;Name;x;y;note\n10;Köln;0;0;"a;b"\n20;$\\bad{$;1,5;2;\n30;C;1,5;0;007\n40;D;0;2;\n'


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_csv_holds_the_users_own_rows(saved, tmp_path, encoding):
    tsp.solve(saved(STOPS.encode(encoding))).write(tmp_path / "route.csv")
    lines = STOPS.splitlines(keepends=True)
    assert (tmp_path / "route.csv").read_text(encoding) == "".join(lines[row] for row in (0, 1, 3, 2, 4))


def test_json_and_tour_use_ids_and_names(saved, tmp_path):
    tour = tsp.solve(saved(STOPS))
    tour.write(tmp_path / "route.json")
    result = json.loads((tmp_path / "route.json").read_text())
    assert (result["cities"], result["length"], result["order"]) == (4, 7, [0, 2, 1, 3])
    assert (result["ids"], result["names"][0]) == ([10, 30, 20, 40], "Köln")
    tour.write(tmp_path / "route.tour")
    assert "TOUR_SECTION\n10\n30\n20\n40\n-1" in (tmp_path / "route.tour").read_text()


def test_csv_of_an_array_loses_no_digit(tmp_path):
    points = np.random.default_rng(0).random((20, 2))
    tour = tsp.solve(points, polish=False)
    tour.write(tmp_path / "route.csv")
    again = tsp.read(tmp_path / "route.csv")
    np.testing.assert_array_equal(again.points, points[tour.order])
    np.testing.assert_array_equal(again.ids, tour.order + 1)


def test_plot_draws_the_tour_and_takes_names_as_text(saved, tmp_path):
    tsp.solve(saved(STOPS, "$\\bad{$.csv")).plot(tmp_path / "route.png")
    pixels = matplotlib.image.imread(tmp_path / "route.png")[..., :3]
    assert (np.ptp(pixels, axis=2) > 0.3).sum() > 1000


def test_a_failed_write_keeps_the_old_file(saved):
    tour = tsp.solve(distances=1 - np.eye(4))
    plot, sheet = saved("old", "route.png"), saved("old", "route.xlsx")
    with pytest.raises(ValueError, match="no coordinates"):
        tour.plot(plot)
    with pytest.raises(ValueError, match="must end in"):
        tour.write(sheet)
    assert [path.read_text() for path in plot.parent.iterdir()] == ["old", "old"]


def test_tours_can_go_to_other_processes():
    tour = pickle.loads(pickle.dumps(tsp.solve([[0, 0], [3, 0], [0, 4]])))
    assert tour.instance.length(tour.order) == 12
