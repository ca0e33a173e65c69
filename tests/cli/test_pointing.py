import json
from pathlib import Path

import pytest

import ptr_fast as pf
from ptr_fast.cli.main import main
from ptr_fast.tasks.number_file import read_numbers

CAMPUS = Path(__file__).parents[3] / "shared/data/points/points.csv"


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, text, *options, status=0):
        (tmp_path / "input.txt").write_bytes(text.encode())
        assert main([command, str(tmp_path / "input.txt"), *options]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_sort_prints_the_numbers_as_they_were_spelt(run):
    assert run("sort", "3e2 -1.50 7 7 120") == "model: -1.50 7 7 120 3e2\nequals the exact answer: yes\n"


def test_hull_skips_duplicates_and_collinear_points(run, tmp_path):
    text = "name,x,y\nA,0,0\nB,500,0\nC,1000,0\nD,1000,2\nE,0,2\nF,300,1\nG,0,0\n"
    printed = run("hull", text, "--plot", str(tmp_path / "hull.png"))
    assert printed == "model: A C D E\nequals the exact answer: yes\n"
    assert (tmp_path / "hull.png").read_bytes().startswith(b"\x89PNG")


def test_delaunay_as_json(run, tmp_path):
    result = json.loads(
        run("delaunay", "0 0\n10 1\n4 9\n5 3\n5 3\n", "--json", "--plot", str(tmp_path / "d.svg"))
    )
    assert (
        sorted(map(sorted, result["indices"])) == [[0, 1, 3], [0, 2, 3], [1, 2, 3]] and result["equals_exact"]
    )
    assert result["exact"] == result["indices"]


@pytest.mark.parametrize("command", ["hull", "delaunay"])
@pytest.mark.parametrize(
    "text", ["x,y\n1,2\n", "x,y\n1,2\n1,2\n1,2\n", "x,y\n1,2\n3,4\n", "x,y\n0,0\n2,2\n1,1\n3,3\n"]
)
def test_points_with_no_area(run, command, text, tmp_path):
    assert "equals the exact answer" in run(command, text, "--plot", str(tmp_path / "flat.png"))


def test_a_wrong_answer_is_called_wrong(run, tmp_path):
    model = pf.PointerNet(1, 4)
    model.pointer.v.data.zero_()  # all ties, so it keeps the order
    pf.save(model, tmp_path / "model.safetensors")
    printed = run("sort", "5 3 8 1 9 2 7 4 6", "--model", str(tmp_path))
    assert printed.endswith("exact: 1 2 3 4 5 6 7 8 9\nequals the exact answer: no\n")


@pytest.mark.skipif(not CAMPUS.exists(), reason="needs the campus outline")
def test_the_campus(capsys):
    assert main(["hull", str(CAMPUS), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    found, exact = set(result["indices"]), set(result["exact"])
    assert len(exact) == 12 and len(found ^ exact) <= 1 and result["equals_exact"] == (found == exact)


@pytest.mark.parametrize(
    "text",
    [
        "3 1.5 -2",
        "3,1.5,-2",
        "[3, 1.5, -2]",
        "{3, 1.5, -2}",
        "x = np.array([3,\n  1.5, -2])\n",
        "numbers: 3 1.5 -2",
        "3, 1,5, -2",
        "red fig 3\npear 1.5\nsour red plum -2\n",
        "name,price\n#1 fig,3\npear,1.5\nplum,-2\nTotal,2.5\n",
        "Prices 2024\n3\n1.5\n-2\n",
        "Fruit by price,\nname,price\nfig,3\npear,1.5\nplum,-2\n",
        "3;1,5;-2",
        "3 1,5 -2",
        "3\n1.5\n-2\n",
        "3 1.5\n-2\n",
        "\ufeffPrices 2024\r\n\r\nprice\r\n3\r\n\r\n1.5\r\n-2\r\n",
        'price\n"3"\n"1,5"\n"-2"\n',
        "price\n3\n1,5\n-2\n",
        "name,price\nfig,3\npear,1.5\nred plum,-2\n",
        ",price\n0,3\n1,1.5\n2,-2\n",
        "name\tprice\t\nfig\t3\t\npear\t1,5\t\nplum\t-2\t\n",
    ],
)
def test_numbers_as_people_save_them(text, tmp_path):
    (tmp_path / "numbers.txt").write_bytes(text.encode())
    assert read_numbers(tmp_path / "numbers.txt")[0].tolist() == [3, 1.5, -2]


def test_a_column_by_title_or_number(run):
    for column in ("B", "2"):
        assert run("sort", "a,b\n5,9\n7,4\n", "--column", column).startswith("model: 4 9\n")
    assert run("sort", "unit price\n9\n4\n", "--column", "unit price").startswith("model: 4 9\n")


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("sort", "", "found no numbers"),
        ("sort", "1\ntwo\n3\n", "line 2"),
        ("sort", "1\nnan\n3\n", "not a finite number"),
        ("sort", "3,1\n2,7\n", "part of the numbers"),
        ("sort", "1 000\n2 500\n950\n", "part of the numbers"),
        ("sort", "1,200; 950; 3,400", "thousands"),
        ("sort", "name,price\nfig,n/a\npear,2\nplum,3\n", "line 2"),
        ("sort", "price\nabout 5\n3\n4\n", "line 2"),
        ("sort", "$5\n3\n4\n", "line 1"),
        ("sort", "price\nN/A\n3\n4\n", "line 2"),
        ("sort", "price\n3\n#DIV/0!\n4\n", "line 3"),
        ("sort", "price\n(500)\n300\n", "line 2"),
        ("sort", "id,price\n1,5\n2,3\n3,\n", "line 4, column 2"),
        ("sort", "name,2024\na,3\nb,1\n", "could be a header"),
        ("sort", "1700000000000000100 1700000000000000001", "beyond 16 digits"),
        (
            "delaunay",
            "x,y\n0,0\n" + "".join(f"600000.00{i},4800000.00{i * i % 7}\n" for i in range(9)),
            "too close",
        ),
        ("sort", "a,b\n5,9\n7,4\n", "--column"),
        ("sort", "name,price\nfig,\npear,2\nplum,3\n", "line 2"),
        ("hull", "x,y,z\n1,2,3\n4,5,6\n", "two coordinates"),
    ],
)
def test_mistakes_are_one_line(run, command, text, message):
    error = run(command, text, status=2)
    assert message in error and error.count("\n") == 1
