import pytest
from numpy.testing import assert_array_equal

from markovshift.tables.matrix import looks_like_matrix, read_matrix

pytestmark = pytest.mark.filterwarnings("ignore::markovshift.errors.Notice")


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("0.25,0.75\n0.5,0.5\n", [0, 1]),
        ("0,25;0,75\n0,5;0,5\n", [0, 1]),
        ("1/4 3/4\n1/2 1/2\n", [0, 1]),
        ("1/4,3/4\n0.5,0.5\n", [0, 1]),
        ("25%,75%\n50%,50%\n", [0, 1]),
        ("a,b\n0.25,0.75\n0.5,0.5\n", ["a", "b"]),
        ("a,0.25,0.75\nb,0.5,0.5\n", ["a", "b"]),
        (",a,b\na,0.25,0.75\nb,0.5,0.5\n", ["a", "b"]),
        ("from,a,b\na,1/4,3/4\nb,1/2,1/2\n", ["a", "b"]),
        ('"a" "b"\n"a" 0.25 0.75\n"b" 0.5 0.5\n', ["a", "b"]),
        ("Weather\n\nfrom,a,b\na,0.25,0.75\nb,0.5,0.5\n", ["a", "b"]),
        ("from,to a,to b\na,0.25,0.75\nb,0.5,0.5\n", ["to a", "to b"]),
        ("0,1\n0.25,0.75\n0.5,0.5\n", ["0", "1"]),
        (",0,1\n0,0.25,0.75\n1,0.5,0.5\n", ["0", "1"]),
        ("from,3,8\n3,0.25,0.75\n8,0.5,0.5\n", ["3", "8"]),
        (",3,8\n3,0.25,0.75\n8,0.5,0.5\n", ["3", "8"]),
    ],
)
def test_every_way_to_label_a_matrix(read, text, states):
    matrix = read_matrix(read(text))
    assert_array_equal(matrix, [[0.25, 0.75], [0.5, 0.5]])
    assert list(matrix.index) == list(matrix.columns) == states
    assert looks_like_matrix(read(text))


@pytest.mark.parametrize(
    ("text", "first"), [("0,1\n1,0\n", [0, 1]), ("0,1\n0.3333333333,0.6666666667\n", [0, 1])]
)
def test_a_first_row_that_counts_is_still_a_row(read, text, first):
    assert read_matrix(read(text)).iloc[0].tolist() == first


def test_each_side_keeps_its_own_order(read):
    assert read_matrix(read(",a,b\nb,0.1,0.9\na,0.6,0.4\n")).loc["a", "b"] == 0.4
    assert read_matrix(read("A,B,from\n0.1,0.9,b\n0.6,0.4,a\n")).loc["A", "B"] == 0.4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n0.5,0.5\n0.5,0.5\n0.5,0.5\n", "square, but this has 3 rows and 2 columns"),
        ("a,b\n0.5,0.5\n1,\n", "line 3: a missing value in column 'b'"),
        ("0.5,0.5,0\n0.5,half,0\n0,0,1\n", "line 2: 'half'"),
        (",0.5,0.5\n0.5,0.5,0\n0,0,1\n", "line 1: a missing value"),
    ],
)
def test_a_faulty_matrix_is_refused_with_the_place(read, text, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(read(text))


def test_trajectories_do_not_look_like_matrices(read):
    assert not looks_like_matrix(read("a,b\n" + "0.25,0.75\n" * 50))
    assert not looks_like_matrix(read("a,b\n-1.5,2.5\n0.3,0.7\n"))


@pytest.mark.parametrize("margin", [("1", "1.0"), ("rare", "")])
def test_a_last_column_of_totals_or_remarks_is_no_state(read, margin):
    text = ",a,b,more\na,0.9,0.1,{}\nb,0.2,0.8,{}\n"
    with pytest.warns(UserWarning, match="'more' is no state"):
        assert read_matrix(read(text.format(*margin))).to_numpy().tolist() == [
            [0.9, 0.1],
            [0.2, 0.8],
        ]
    with pytest.raises(ValueError, match="is square"):
        read_matrix(read(text.format(0.001, 0.002)))
