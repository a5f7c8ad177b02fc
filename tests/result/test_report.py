"""How a summary is laid out."""

from fastlinreg._result.report import Report, Table


def test_decimal_points_line_up():
    rows = [["a", "-138.4"], ["b", "0.1145"], ["c", "1,200"], ["d", "8.5e-18"], ["e", "nan"]]
    assert Report("", [], [Table(["", "value"], rows)], []).text().splitlines() == [
        "         value",
        "a   -138.4",
        "b      0.1145",
        "c  1,200",
        "d      8.5e-18",
        "e          nan",
    ]
