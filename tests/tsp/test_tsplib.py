import gzip

import numpy as np
import pytest

from ptr_fast import tsp

SQUARE = """NAME : square
TYPE : TSP
DIMENSION : 4
EDGE_WEIGHT_TYPE : EUC_2D
NODE_COORD_SECTION
1 0 0
2 30 40
3 30 0
4 0 40
EOF
"""
MATRIX = np.array([[0, 7, 8, 10], [7, 0, 9, 11], [8, 9, 0, 12], [10, 11, 12, 0]])


def explicit(layout, numbers):
    header = f"TYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {layout}"
    return f"{header}\nEDGE_WEIGHT_SECTION\n{numbers}\nEOF\n"


def test_published_tours_have_the_published_lengths(shared, optima):
    tours = sorted((shared / "tsplib").glob("*.opt.tour"))
    assert tours
    for path in tours:
        name = path.name.removesuffix(".opt.tour")
        instance = tsp.read(path.with_name(f"{name}.tsp"))
        assert instance.length(tsp.read_tour(path, instance)) == optima[name], name


@pytest.mark.parametrize(
    ("metric", "second", "distance"),
    [
        ("EUC_2D", "1.5 2", 3),
        ("EUC_2D", "1 1", 1),
        ("CEIL_2D", "1 1", 2),
        ("CEIL_2D", "3 4", 5),
        ("EUC_3D", "2 3 6.2", 7),
        ("MAN_2D", "1.3 -1.3", 3),
        ("MAN_3D", "1 2 -4", 7),
        ("MAX_2D", "1.4 -2.6", 3),
        ("MAX_3D", "1 2 -4", 4),
        ("ATT", "10 0", 4),
        ("ATT", "30 10", 10),
        ("GEO", "0 2.00", 223),
        ("GEO", "0 -0.30", 56),
    ],
)
def test_distance_types(saved, metric, second, distance):
    origin = " 0" * len(second.split())
    text = f"DIMENSION: 2\nEDGE_WEIGHT_TYPE: {metric}\nNODE_COORD_SECTION\n1{origin}\n2 {second}\n"
    assert tsp.read(saved(text)).distance(0, 1) == distance


@pytest.mark.parametrize(
    ("layout", "numbers"),
    [
        ("FULL_MATRIX", "0 7 8 10\n7 0 9 11 8 9\n0 12 10 11 12 0"),
        ("UPPER_ROW", "7 8 10\n9 11\n12"),
        ("LOWER_ROW", "7 8 9 10 11 12"),
        ("UPPER_DIAG_ROW", "0 7 8 10 0 9 11 0 12 0"),
        ("LOWER_DIAG_ROW", "0 7 0 8 9 0 10 11 12 0"),
        ("UPPER_COL", "7 8 9 10 11 12"),
        ("LOWER_COL", "7 8 10 9 11 12"),
        ("UPPER_DIAG_COL", "0 7 0 8 9 0 10 11 12 0"),
        ("LOWER_DIAG_COL", "0 7 8 10 0 9 11 0 12 0"),
    ],
)
def test_matrix_layouts_are_read_and_solved(saved, layout, numbers):
    instance = tsp.read(saved(explicit(layout, numbers)))
    np.testing.assert_array_equal(instance.distance(np.arange(4)[:, None], np.arange(4)), MATRIX)
    assert tsp.solve(instance).length == 38


@pytest.mark.parametrize(
    "content",
    [
        SQUARE.replace("\n", "\r\n"),
        SQUARE.replace("\n", "\r"),
        "\ufeff" + SQUARE,
        SQUARE.lower(),
        SQUARE.replace(" : ", ":").replace(" ", "\t"),
        SQUARE.replace("\n", "  \n\n "),
        SQUARE.removesuffix("\nEOF\n"),
        SQUARE.replace("30", "3.0e+01").replace("SECTION", "SECTION :"),
        SQUARE + "anything after the end\n",
        "COMMENT : one\nCOMMENT : two\n" + SQUARE,
        "COMMENT : Köln\n".encode("latin-1") + SQUARE.encode(),
        gzip.compress(SQUARE.encode()),
    ],
)
def test_spellings_of_one_file(saved, content):
    instance = tsp.read(saved(content))
    assert (instance.name, instance.metric) == ("square", "EUC_2D")
    assert instance.points.tolist() == [[0, 0], [30, 40], [30, 0], [0, 40]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SQUARE.replace("4 0 40\nEOF\n", ""), "line 8: .* after 3 of 4 cities"),
        (SQUARE.replace(" 40\nEOF\n", ""), "line 9: expected an id and 2 coordinates"),
        (SQUARE.replace("EOF", "5 1 1"), "line 10: .* has 5 cities"),
        (SQUARE.replace("3 30 0", "3 nan 0"), "line 8: 'nan' is not a finite number"),
        (SQUARE.replace("3 30 0", "3 1e999 0"), "line 8: '1e999' is not a finite number"),
        (SQUARE.replace("3 30 0", "three 30 0"), "line 8: expected numbers"),
        (SQUARE.replace("3 30 0", "2 30 0"), "line 8: city 2 appears twice"),
        (SQUARE.replace("3 30 0", "3 1e30 0"), "too large"),
        (SQUARE.replace(": 4", ": 1000000000000"), "line 3: .* limit of 10,000,000"),
        (SQUARE.replace(": 4", ": four"), "line 3: DIMENSION"),
        (SQUARE.replace(": TSP", ": ATSP"), "line 2: .* asymmetric"),
        (SQUARE.replace(": TSP", ": CVRP"), "line 2: TYPE is CVRP"),
        (SQUARE.replace("EUC_2D", "XRAY1"), "line 4: EDGE_WEIGHT_TYPE XRAY1"),
        (SQUARE.replace("EOF", "FIXED_EDGES_SECTION\n1 9\n-1"), "line 11: there is no city 9"),
        (SQUARE.replace("EOF", "EDGE_DATA_SECTION\n1 2\n-1"), "line 10: EDGE_DATA_SECTION"),
        (SQUARE[: SQUARE.index("NODE")], "line 4: .* without NODE_COORD_SECTION"),
        (explicit("UPPER_ROW", "7 8 10\n9 11"), "line 7: .* after 5 of 6 distances"),
        (explicit("UPPER_ROW", "7").replace(": 4", ": 9000000"), "after 1 of"),
        (explicit("FULL_MATRIX", "0 1 1 1\n1 0 2 1\n1 1 0 1\n1 1 1 0"), "line 7: asymmetric"),
        (gzip.compress(SQUARE.encode())[:-12], "gzip data is truncated"),
    ],
)
def test_faults_name_the_line_and_cause(saved, content, message):
    with pytest.raises(ValueError, match=f"cities.txt: .*{message}"):
        tsp.read(saved(content))


def test_fixed_edges_and_tours_use_the_files_own_ids(saved, tmp_path):
    text = SQUARE.replace("\n1 0", "\n70 0").replace("EOF", "FIXED_EDGES_SECTION\n70 2\n-1\nEOF")
    instance = tsp.read(saved(text))
    tour = tsp.solve(instance)
    assert (tour.order.tolist(), tour.length) == ([0, 1, 3, 2], 160)
    tour.write(tmp_path / "a.tour")
    assert (tmp_path / "a.tour").read_text().endswith("DIMENSION : 4\nTOUR_SECTION\n70\n2\n4\n3\n-1\nEOF\n")
    assert tsp.read_tour(tmp_path / "a.tour", instance).tolist() == [0, 1, 3, 2]


@pytest.mark.parametrize(
    ("ids", "message"), [("1 2 3", "has 3 cities"), ("1 2 2 4", "2 appears twice"), ("1 2 3 5", "no city 5")]
)
def test_a_tour_must_fit_its_instance(saved, ids, message):
    with pytest.raises(ValueError, match=message):
        tsp.read_tour(saved(f"TOUR_SECTION\n{ids}\n-1\n", "a.tour"), tsp.read(saved(SQUARE)))
