import gzip
import io

import numpy as np
import pytest

from ptr_fast import tsp

POINTS = [[1.5, 2.25], [-3, 4], [1200.5, 6]]


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2.25\n-3,4\n1200.5,6",
        "\ufeffX,Y\r\n1.5, 2.25\r\n\r\n-3, 4\r\n,\r\n1200.5, 6\r\n",
        "  1.5   2.25\n-3\t4\n1.2005e3 6\n",
        "1,5;2,25\n-3;4\n1.200,5;6\n",
        "1,5 2,25\n-3 4\n1200,5 6\n",
        '"1,5","2,25"\n-3,4\n"1200,5",6\n',
        '1.5,2.25\n−3,4\n"1,200.5",6\n',
        "name|y|x|demand\nA|2.25|1.5|7\nB|4|-3|8\nTotal|6|1200.5|9\n",
        "Store 1\t1.5\t2.25\nStore 2\t-3\t4\nStore 3\t1200.5\t6\n",
        "1 1.5 2.25\n2 -3 4\n3 1200.5 6\n",
        "3\n1.5 2.25\n-3 4\n1200.5 6\n",
        ",0,1\n0,1.5,2.25\n1,-3,4\n2,1200.5,6\n",
        "# y x\n2.25 1.5\n# 9 9\n4 -3\n6 1200.5\n",
        "My stops,,\n\nid,X (m),Y (m)\n,m,m\n7,1.5,2.25\n3,-3,4\n9,1200.5,6\nTotal,1199,12.25\n",
        'name,x,y\n"A, the\nfirst",1.5,2.25\nB,-3,4,\nC,1200.5,6\n',
        "name,x,y,kg\nA,1.5,2.25,5\nB,-3,4,5\nC,1200.5,6,5\nTotal,,,15\n",
        "Type: delivery\nroad_section,x,y\nA,1.5,2.25\nB,-3,4\nC,1200.5,6\n",
        "name,x,y,2023,2024\nA,1.5,2.25,7,7\nB,-3,4,8,8\nC,1200.5,6,9,1\n",
        "| x | y |\n|---|--:|\n| 1.5 | 2.25 |\n| -3 | 4 |\n| 1200.5 | 6 |\n",
        gzip.compress(b"1.5,2.25\n-3,4\n1200.5,6"),
    ],
)
def test_spellings_of_one_table(saved, content):
    instance = tsp.read(saved(content))
    assert (instance.points.tolist(), instance.metric) == (POINTS, "euclidean")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "found no cities"),
        ("x,y\n", "found no cities"),
        ("x,y\n1,2\nnan,3\n", "line 3, column 1: 'nan'"),
        ("x,y\n1,2\n3\n4,5\n", "line 3, column 2: a number is missing"),
        ("name,x,y\nA,n/a,n/a\nB,1,2\nC,3,4\n", "line 2, column 2: 'n/a'"),
        ("1.5,oops\n1,2\n3,4\n", "line 1: expected a header"),
        ("4\n1 2\n3 4\n", "line 1: expected a header"),
        ("name,x,y\nA,1,2\nB,5,3,4\nC,5,6\n", "line 3: found 4 cells"),
        ('name,x,y\nZ,0,0\n"A,1,2\nB,3,4\n"C",5,6\n', "quote"),
        ("1,234\t5\n2,500\t6\n", "line 1, column 1: .* decimal or a thousands mark"),
        ("17,1.5,2.5\n4,3.5,4.5\n", "add a header"),
        ("1.5,2.5,10\n3.5,4.5,10\n", "add a header"),
        ("a,b,c\n1.5,2,3\n4,5,6\n", "cannot tell which"),
        ("from_lat,from_lon,to_lat,to_lon\n1,2,3,4\n", "columns 1 and 3 could each be the latitude"),
        ("lat,lon\n10,20\n120,30\n", "line 3, column 1: '120' is not a latitude"),
        ("0 1 2 3\n1 0 4 5\n2 4 0 6\n3 5 7 0\n", "asymmetric"),
        ("x;y\n950;1.200\n1.400;30\n", "line 3, column 1: .* decimal or a thousands mark"),
        ("0,1\n0.3,0.4\n0.5,0.2\n0.7,0.1\n", "line 1 could be a city, or the column numbers"),
        ('"lon" "lat"\n"1" 10 60\n"2" 11 61\n"3" 10 62\n', "line 1 names latitude and longitude"),
        ("lat;lon\n60,10\n61,11\n62,10\n", "line 1 names latitude and longitude"),
        ("1,2\n3,4\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_doubtful_tables_are_refused(saved, content, message):
    with pytest.raises(ValueError, match=message):
        tsp.read(saved(content))


@pytest.mark.parametrize(
    "header",
    [
        "Longitude,Latitude",
        "lng,lat",
        "stopLon,stop_lat",
        "Long. (°),Lat. (°)",
        "GPSLongitude,GPSLatitude",
        "longitud,latitud",
        "# Lon (deg), Lat (deg)",
        "# lon lat\n# exported today\n",
    ],
)
def test_latitude_and_longitude_mean_kilometres(saved, header):
    instance = tsp.read(saved(f"{header}\n179.5,0\n-179.5,0\n10,90\n"))
    degree = 6371.0088 * np.pi / 180
    assert instance.distance(0, [1, 2]) == pytest.approx([degree, 90 * degree])


def test_three_dimensions(saved):
    assert tsp.read(saved("x,y,z\n0,0,0\n2,3,6\n")).distance(0, 1) == 7


@pytest.mark.parametrize(
    "content",
    [
        "0,1,2,7\n1,0,4,3\n2,4,0,5\n7,3,5,0\n",
        ",A,B,C,D\nA,0,1,2,7\nB,1,0,4,3\nC,2,4,0,5\nD,7,3,5,0\n",
        ",W,X,Y,Z\nW,0,1,2,7\nX,1,0,4,3\nY,2,4,0,5\nZ,7,3,5,0\n",
        "Reno,Long Beach,Napa,Yuma\n0,1,2,7\n1,0,4,3\n2,4,0,5\n7,3,5,0\n",
        ",1,2,3,4\n1,0,1,2,7\n2,1,0,4,3\n3,2,4,0,5\n4,7,3,5,0\n",
    ],
)
def test_a_square_table_holds_distances(saved, content):
    assert tsp.solve(saved(content)).length == 1 + 3 + 5 + 2


def test_npy(saved):
    def npy(array):
        buffer = io.BytesIO()
        np.save(buffer, array)
        return buffer.getvalue()

    assert tsp.read(saved(npy(np.float32(POINTS)))).points.tolist() == POINTS
    assert tsp.read(saved(npy(1 - np.eye(5)))).length(range(5)) == 5
    for content in (npy(np.array([{}], dtype=object)), npy(np.zeros((9, 2)))[:-8]):
        with pytest.raises(ValueError, match=r"cities\.txt"):
            tsp.read(saved(content))


def test_repeated_points_in_a_real_outline(shared):
    tour = tsp.solve(shared / "points" / "points.csv")
    assert sorted(tour.order) == list(range(32))
    assert tour.length == pytest.approx(tsp.solve(np.unique(tour.instance.points, axis=0)).length)


def test_a_decimal_comma_in_one_column_explains_the_points_in_another(saved):
    assert tsp.read(saved("x;y\n950;1,5\n1.234;2\n")).points.tolist() == [[950, 1.5], [1234, 2]]


@pytest.mark.parametrize("first", ["101", ""])
def test_names_do_not_depend_on_the_first_one(saved, first):
    assert tsp.read(saved(f"name,x,y\n{first},1,2\nDepot,3,4\n")).names == [first, "Depot"]


def test_x_is_not_taken_for_the_latitude(saved):
    with pytest.raises(ValueError, match="name the columns latitude and longitude"):
        tsp.solve(saved("X,Y\n10,60\n20,60\n"), metric="haversine")


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_rows_go_back_with_the_mark_they_came_with(saved, tmp_path, mark):
    content = f"{mark}name,x,y\nKöln,1,2\n"
    tsp.solve(saved(content)).write(tmp_path / "route.csv")
    assert (tmp_path / "route.csv").read_bytes() == content.encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,1,2,3\n1,0,50,70\n2,50,0,40\n3,70,40,0\n", "line 1 could be labels or distances"),
        (",1,2\nB,3,4\nC,5,9\nD,7,1\n", "line 1 could be a header or a city"),
        ("stop,east,north\nDepot,,\nB,3,4\nC,5,9\nD,7,1\n", "line 2: the coordinates are missing"),
        ("stop name x y kg\nA 1 2 30\nB 3 4 50\n", "line 1 has more titles"),
    ],
)
def test_what_could_drop_add_or_shift_a_city_is_refused(saved, content, message):
    with pytest.raises(ValueError, match=message):
        tsp.read(saved(content))


def test_cities_on_a_line_are_still_a_matrix(saved):
    assert len(tsp.read(saved("0,1,2,3\n1,0,1,2\n2,1,0,1\n3,2,1,0\n"))) == 4


def test_hemispheres_and_z_order(saved):
    assert tsp.read(saved("lat,NS,lon,EW\n10,N,20,W\n30,s,40,E\n")).points.tolist() == [[10, -20], [-30, 40]]
    assert tsp.read(saved("x,y,Z-order\n1,2,7\n3,4,8\n")).points.tolist() == [[1, 2], [3, 4]]
