import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from markovshift.errors import Notice

pytestmark = pytest.mark.filterwarnings("ignore::markovshift.errors.Notice")

NAN = np.nan
CLEAN = "temp,load\n-1.5,1234.5\n0.25,987.0\n3.0,2000.75\n"
VALUES = [[-1.5, 1234.5], [0.25, 987.0], [3.0, 2000.75]]
ROWS = CLEAN.split("\n", 1)[1]


def numbers(table):
    return table.frame(table.columns).to_numpy()


SAME_TABLE = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "  temp     load\n  -1.5   1234.5\n  0.25 \t  987.0  \n   3.0  2000.75\n",
    "space after comma": CLEAN.replace(",", ", "),
    "space before quote": '"temp", "load"\n"-1.5", "1234.5"\n"0.25", "987"\n"3", "2000.75"\n',
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": 'temp,load\n"-1,5","1234,5"\n"0,25",987\n3,"2000,75"\n',
    "quoted thousands": 'temp,load\n-1.5,"1,234.5"\n0.25,987\n3,"2,000.75"\n',
    "thousands points": "temp;load\n-1,5;1.234,5\n0,25;987\n3;2.000,75\n",
    "thousands spaces": "temp;load\n-1,5;1\u202f234,5\n0,25;987\n3;2 000,75\n",
    "thousands apostrophes": "temp;load\n-1.5;1'234.5\n0.25;987\n3;2’000.75\n",
    "typographic minus": CLEAN.replace("-", "−"),
    "accountant's minus": CLEAN.replace("-1.5", "(1.5)"),
    "exponents": "temp,load\n-1.5E+00,1.2345D+03\n25%,+987\n3.,2000.75\n",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "title": "Turbine 4\n" + CLEAN,
    "title and gap": "Turbine 4, north field\n\n" + CLEAN,
    "padded title": "Turbine 4,\n,\n" + CLEAN,
    "title over spaces": "Load of turbine 4\n" + CLEAN.replace(",", " "),
    "title with numbers": "Turbine 4 7 2024\n" + CLEAN.replace(",", " "),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "units": "temp,load\n°C,kW\n" + ROWS,
    "dashes for units": "temp,load\n-,-\n" + ROWS,
    "comments": '# a "quote\n#tight, too\n' + CLEAN.replace("\n0", '\n# "mid\n#1,2\n0') + "# end",
    "numpy's header": "# temp,load\n" + ROWS,
    "code fence": f"```csv\n{CLEAN}```\n",
    "double spaced": CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n0", "\n,\n   \n0") + ",\n,\n\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "empty cells after the data only": "temp,load\n" + ROWS.replace("\n", ",\n"),
    "names in another case": " Temp ,LOAD\n" + ROWS,
    "padding with NUL": CLEAN.replace("987.0", "987.0\0\0"),
    "total": CLEAN + "Total,4222.25\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
@pytest.mark.parametrize("verbatim", [False, True])
def test_a_file_as_people_save_it_gives_the_clean_table(read, text, verbatim):
    table = read(text, verbatim)
    if verbatim and (len(table) > 3):
        table = table.take(table.cells.iloc[:, 0].str.contains(r"\d").to_numpy())
    assert table.columns == [table.column("temp"), table.column("load")]
    assert_array_equal(numbers(table), VALUES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize("name", ["°C", "é", "€", "Größe", "µm", "a–b"])
def test_short_files_in_every_encoding(read, encoding, name):
    assert read(f"{name};y\n1,5;2\n".encode(encoding)).columns == [name, "y"]


def test_a_late_accent_in_windows_1252(read):
    table = read(("s,x\n" + "a,1\n" * 100_000 + "é,2\n").encode("windows-1252"))
    assert table.labels("s")[-1] == "é"


@pytest.mark.parametrize("verbatim", [False, True])
@pytest.mark.parametrize("decimal", ".,")
def test_numbers_are_read_to_the_last_bit(read, rng, verbatim, decimal):
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-300, 300, 3000)
    values[:2000] = rng.normal(size=2000)
    values[-3:] = 5e-324, 1.7976931348623157e308, 2.2250738585072011e-308
    text = "x\n" + "\n".join(map(repr, values.tolist())).replace(".", decimal)
    assert_array_equal(read(text, verbatim).numbers("x"), values)


def test_random_tables_in_random_dialects(read, rng):
    dialects = [(s, d) for s, d in itertools.product(",;\t ", ".,") if s != d]
    for _ in range(150):
        separator, decimal = dialects[rng.integers(len(dialects))]
        shape = rng.integers(2, 12), rng.integers(1, 5)
        values = rng.normal(scale=rng.choice([1, 100]), size=shape).round(2)
        values[1:][rng.random((shape[0] - 1, shape[1])) < 0.1] = NAN
        lines = [separator.join(f"{v:.2f}".replace(".", decimal) for v in row) for row in values]
        if rng.random() < 0.7 or (shape[1] == 1 and decimal == ","):
            lines.insert(0, separator.join("abcd"[: shape[1]]))
        if rng.random() < 0.3 and (shape[1] > 1 or lines[0] == "a"):
            lines[:0] = ["Results of the second trial", ""]
        text = "\n".join(lines)
        assert_array_equal(numbers(read(text)), values, err_msg=text)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (ROWS, VALUES),
        ("A title\n" + ROWS, VALUES),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("0\n0.5\n1.5\n", [[0], [0.5], [1.5]]),
        ("0,1\n0.5,1.5\n", [[0, 1], [0.5, 1.5]]),
        ("NA,1.5\n2,3\n4,5\n", [[NAN, 1.5], [2, 3], [4, 5]]),
        ("1,5\n2,25\n-0,5\n", [[1.5], [2.25], [-0.5]]),
        ("1,7\n2,3\n3,9\n", [[1, 7], [2, 3], [3, 9]]),
        ("100 200\n300 400\n500 600\n", [[100, 200], [300, 400], [500, 600]]),
        ("4.5\n", [[4.5]]),
    ],
)
def test_no_header_loses_no_row(read, text, values):
    table = read(text)
    assert table.header is None
    assert_array_equal(numbers(table), values)


def test_pandas_numbered_columns_are_names(read):
    with pytest.warns(Notice, match="line 1 is read as column names"):
        assert len(read("0,1\n0.1234567891,0.5\n-1.25,2.5\n")) == 2
    assert len(read("0,1\n0.1234567891,0.5\n-1.25,2.5\n", header=0)) == 3
    assert read(",0\n0,7\n1,5\n2,7\n").numbers("0").tolist() == [7, 5, 7]


def test_r_writes_no_name_above_its_row_names(read):
    table = read('"a" "b"\n"1" 0.5 7\n"2" 1.5 8\n"3" 2.5 9\n')
    assert table.numbers("a").tolist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("wind speed\n1\n2\n3\n", [1, 2, 3]),
        ("Wind at the mast\nspeed\n1\n2\n3\n", [1, 2, 3]),
        ("x\n1\n2\n\n3\n4\n\n\n", [1, 2, NAN, 3, 4]),
        ("x,\n1,\n2,\n\n3,\n,\n4,\n", [1, 2, NAN, 3, NAN, 4]),
        ("x\n1\n# why\n2\n", [1, 2]),
        ('x\n1\n""\n2\n', [1, NAN, 2]),
        ("x\n#N/A\n1\n#DIV/0!\n2\n", [NAN, 1, NAN, 2]),
        ("x\n\n1\n\n2\n\n3\n\n", [1, 2, 3]),
        ("1\n\n2\n\n3\n", [1, 2, 3]),
        ("x\n\n1\n\n2\n\n\n\n3\n", [1, 2, NAN, 3]),
    ],
)
def test_one_column(read, text, values):
    assert_array_equal(numbers(read(text)), np.array(values)[:, None])


def test_many_rows_of_bare_separators_are_missing_steps(read):
    assert np.isnan(numbers(read("a,b\n" + "1.5,2\n,\n" * 20 + "3,4\n"))).sum() == 40
    stamped = "step,b\n" + "".join(f"{i},2.5\n,\n" for i in range(20))
    assert len(read(stamped)) == 20


@pytest.mark.parametrize(
    "word", ["", "NA", "n/a", "NaN", "-nan", "null", "None", "#N/A", "#VALUE!", ".", "-", "?"]
)
def test_spellings_of_a_missing_value(read, word):
    assert_array_equal(read(f"a,b\n1,2\n{word},3\n4,5\n").numbers("a"), [1, NAN, 4])


def test_a_code_for_missing_values(read):
    with pytest.warns(Notice, match="pass --missing -999"):
        read("a\n1\n-999.0\n4\n").numbers("a")
    assert_array_equal(read("a\n1\n-999.0\n4\n", missing="-999").numbers("a"), [1, NAN, 4])
    assert_array_equal(read("a\n1\nlost\n4\n5\n", missing="lost").numbers("a"), [1, NAN, 4, 5])


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1-5", "0", "6+", "0", "1-5", "0"],
        ["None", "Light", "None", "None", "Light"],
        ["+", "-", "-", "+", "-"],
        ["#f00", "#0f0", "#f00", "#0f0"],
        ["state 1", "state 2", "state 1", "state 2"],
        ["light rain", "dry", "light rain", "dry"],
        ["m", "m", "s", "s"],
    ],
)
def test_labels_stay_labels(read, labels):
    table = read("\n".join(["weather", *labels]))
    assert table.kind("weather") == "label"
    assert list(table.labels("weather")) == labels


def test_labels_without_a_header(read):
    rain = ["6+", "", "1-5", *["0", "0", "0", "1-5", "6+"] * 5]
    assert len(read("\n".join(rain))) == len(read("\n".join(["rain", *rain]))) == len(rain)
    assert list(read("A\nC\nA\nC\n").labels("column 1")) == list("ACAC")


@pytest.mark.parametrize("word", ["oops", "1.5.2", "1_000", "12 kg", "1,2,3"])
@pytest.mark.parametrize("row", [0, 7, 999])
def test_a_stray_word_is_an_error_with_its_line(read, word, row):
    cells = [str(i % 2) for i in range(1000)]
    cells[row] = word
    table = read("# made by hand\ns;x\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert table.kind("x") == "number"
    with pytest.raises(ValueError, match=rf"t\.csv, line {row + 3}: '{word}' in column 'x'"):
        table.numbers("x")


def test_lines_are_counted_through_comments_and_quoted_line_breaks(read):
    table = read('Title\n\nnote,x\n"two\n\n# lines",1\n# gone\n\nb,2\nc,3\nd,inf\n')
    assert table.cells["note"][0] == "two\n\n# lines"
    with pytest.raises(ValueError, match="line 11: 'inf' in column 'x' is not finite"):
        table.numbers("x")


@pytest.mark.parametrize(
    "text",
    [
        "x;y\n1,234;7\n2,345;8\n",
        "x;y\n1.234;7\n2.345;8\n",
        "x\ty\n1.234\t7\n987\t8\n",
        'x,y\n"1,234",7\n"2,345",8\n',
    ],
)
def test_an_ambiguous_mark_is_never_guessed(read, text):
    with pytest.raises(ValueError, match=r"line 2: '1[.,]234' .* ambiguous; pass --decimal point"):
        read(text).numbers("x")
    both = {read(text, decimal=mark).numbers("x")[0] for mark in ("point", "comma")}
    assert both == {1.234, 1234}
    assert read(text).numbers("y").tolist() == [7, 8]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("x;y\n1.234;0,5\n2.345;8\n", 1234),
        ("x\ty\n1.234\t0,5\n2.345\t8\n", 1234),
        ("x;y\n1,234;0,5\n2,345;8\n", 1.234),
        ('x,y\n"1,234",0.5\n"2,345",8\n', 1234),
        ('x,y\n"1,234",5\n987,8\n', 1234),
        ("x\ty\n1.234\t5\n2.345\t8\n", 1.234),
        ("x,y\n1.234,5\n2.345,8\n", 1.234),
        ("x;y\n" + "1,234;5\n" * 400 + "1,5;5\n", 1.234),
    ],
)
def test_other_cells_settle_the_mark(read, text, first):
    assert read(text).numbers("x")[0] == first


def test_one_number_or_two_is_never_guessed(read):
    text = "4,5\n2,25\n7,5\n"
    with pytest.raises(ValueError, match=r"line 1, '4,5', may be one number or 2; pass --decimal"):
        read(text)
    assert numbers(read(text, decimal="comma")).tolist() == [[4.5], [2.25], [7.5]]
    assert numbers(read(text, separator="comma")).tolist() == [[4, 5], [2, 25], [7, 5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("# only\n\n", "no data"),
        ('{"x": [1, 2, 3]}', "JSON"),
        ("a,b\n", "a header but no data"),
        ("a,b\n1.5,2\n3,4,5\n6,7\n8,9\n", "line 3 has more than the table's 2 cells"),
        ("a,b\n" + "1.5,2\n" * 400 + "3,4,5,6\n", "line 402 has more than"),
        ("a,b\n1.5,2,3,4\n3,4\n6,7\n8,9\n", "line 2 has more than"),
        ("a,b\n1,5,2,5\n3,5,4,5\n7,5,1,5\n", "line 1 has 2 names, but line 2 has 4 cells"),
        ("t,x\n1,0,5\n2,0,7\n3,1,5\n", "line 1 has 2 names, but line 2 has 3 cells"),
        ("a b c\n" + "1 2 3\n" * 20 + "1 3\n", "line 22 has fewer than 3 cells"),
        ("a,b\n" + "1,2\n" * 400 + '3,"4\n5,6\n', "line 402 opens a quote"),
        ("a,b\n1,2\n3\x004,5\n", "line 3 holds a NUL"),
        ("a,b\n1,2\n".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (",".join(["1.5"] * 20_001), "20,001 columns, and the limit is 20,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_is_refused_with_the_place(read, content, message):
    with pytest.raises(ValueError, match=rf"t\.csv: .*{message}"):
        read(content)


def test_the_header_option_settles_a_preamble_with_numbers(read):
    text = "rows,3\nsite,x\na,1\nb,2\na,3\n"
    with pytest.raises(ValueError, match=r"line 2: 'x' .* --header"):
        read(text).numbers("column 2")
    assert read(text, header=2).numbers("x").tolist() == [1, 2, 3]


def test_damaged_text_gives_a_table_or_a_message(read, rng):
    pieces = [*',;\t "#.-\n\n\n', "1", "2.5", "a", "NA", "\r", "\0", "é", "1,234", "```", "\x1f"]
    outcomes = set()
    for _ in range(400):
        text = "".join(pieces[i] for i in rng.integers(len(pieces), size=rng.integers(1, 25)))
        try:
            table = read(text)
            table.frame(table.columns, [n for n in table.columns if table.kind(n) == "label"])
            outcomes.add("read")
        except ValueError as error:
            outcomes.add(repr(text) if error.__cause__ or "t.csv" not in str(error) else "refused")
    assert outcomes == {"read", "refused"}
