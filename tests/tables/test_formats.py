import gzip
import io
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from markovshift.errors import Notice
from markovshift.tables import options
from markovshift.tables.read import read_table

FRAME = pd.DataFrame({"a": [1.234, 2.345, np.nan, 7.125], "b": [5.0, 6, 7, 8]})


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


FORMATS = {
    "gzip": lambda: gzip.compress(FRAME.to_csv(index=False).encode()),
    "npy": lambda: saved(lambda file: np.save(file, FRAME.to_numpy().astype(">f8"))),
    "structured npy": lambda: saved(lambda file: np.save(file, FRAME.to_records(index=False))),
    "parquet": lambda: saved(FRAME.to_parquet),
    "xlsx": lambda: saved(lambda file: FRAME.to_excel(file, index=False, startrow=2, startcol=1)),
    "netcdf 4": lambda: bytes(FRAME.to_xarray().drop_vars("index").to_netcdf(engine="h5netcdf")),
    "netcdf 3": lambda: bytes(FRAME.to_xarray().drop_vars("index").to_netcdf(engine="scipy")),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_numbers_whatever_its_name(read, kind):
    table = read(FORMATS[kind]())
    assert_array_equal(table.frame(table.columns), FRAME)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_cut_short_is_refused(read, kind):
    content = FORMATS[kind]()
    with pytest.raises(ValueError, match=r"t\.csv: "):
        read(content[: len(content) // 2])


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_a_decimal_mark_meant_for_a_text_file_changes_no_other(read, kind):
    assert read(FORMATS[kind](), verbatim=True, decimal="comma").numbers("a")[0] == 1.234


def test_typed_columns_keep_their_kinds(read):
    days = pd.date_range("2024-01-01", periods=4, tz="UTC")
    frame = FRAME.assign(s=pd.Categorical(["u", "v", None, "u"]), day=days, on=True)
    table = read(saved(frame.to_parquet))
    assert list(map(table.kind, table.columns[2:])) == ["label", "time", "number"]
    with pytest.raises(ValueError, match="row 1: 'u' in column 's' is not a number"):
        table.numbers("s")
    assert list(read(saved(lambda file: np.save(file, [b"u", b"v"]))).labels("column 1")) == [
        "u",
        "v",
    ]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMATS["gzip"]())))
    table = read_table("-")
    assert (table.name, table.columns) == ("standard input", ["a", "b"])


def test_an_arviz_posterior_becomes_a_long_table(tmp_path, rng):
    theta = rng.normal(size=(2, 5, 3))
    posterior = xr.Dataset({"theta": (("chain", "draw", "school"), theta)})
    posterior.to_netcdf(tmp_path / "fit.nc", group="posterior", engine="h5netcdf")
    table = read_table(tmp_path / "fit.nc")
    assert table.columns == ["chain", "theta[0]", "theta[1]", "theta[2]"]
    assert_array_equal(table.frame(table.columns[1:]), theta.reshape(10, 3))


def test_a_workbook_is_read_past_its_cover_page(read):
    def write(file):
        with pd.ExcelWriter(file) as book:
            pd.DataFrame(columns=["Exported today"]).to_excel(book, sheet_name="About", index=False)
            pd.concat([FRAME] * 3).to_excel(book, sheet_name="Summer", index=False)
            (2 * FRAME).to_excel(book, sheet_name="Winter", index=False)

    with pytest.warns(Notice, match="sheet 'Summer' is read"):
        assert len(read(saved(write))) == 12
    assert read(saved(write), sheet="Winter").numbers("b")[0] == 10
    with pytest.raises(ValueError, match="did you mean 'Winter'"):
        read(saved(write), sheet="winter")


def test_a_missing_extra_is_named(read, monkeypatch):
    content = FORMATS["xlsx"]()
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ValueError, match=r"pip install 'markovshift\[excel\]'"):
        read(content)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: np.save(file, np.array([{}, {}])), "allow_pickle"),
        (lambda file: np.save(file, np.zeros((2, 3, 4))), r"shape \(2, 3, 4\)"),
        (lambda file: np.savez(file, np.zeros(3)), "zip archive"),
        (lambda file: file.write(b"\xd0\xcf\x11\xe0" + bytes(9)), "save it as .xlsx"),
    ],
)
def test_what_is_no_table_is_refused(read, write, message):
    with pytest.raises(ValueError, match=message):
        read(saved(write))


def test_the_size_limit_counts_what_is_unpacked(read, monkeypatch):
    def archive(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed:
            packed.writestr("xl/workbook.xml", text)

    monkeypatch.setattr(options, "MAX_BYTES", 1000)
    text = b"1\n" * 600
    for content in [text, gzip.compress(text), saved(archive)]:
        with pytest.raises(ValueError, match="more than 1,000 bytes"):
            read(content)


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ("# num_warmup = 5\n# save_warmup = 1\n# thin = 2\n", 3),
        ("#   num_warmup = 4 (Default)\n#   save_warmup = true\n", 4),
        ("# warmup=2\n# save_warmup=1\n# thin=1\n", 2),
        ("# num_warmup = 4\n# save_warmup = false (Default)\n", 0),
        ("# num_warmup = 4\n# save_warmup = 1\n# algorithm = fixed_param\n", 0),
    ],
)
@pytest.mark.filterwarnings("ignore::markovshift.errors.Notice")
def test_stans_saved_warm_up_is_left_out(read, settings, first):
    rows = [f"-1.5,{i}\n" for i in range(8)]
    rows.insert(first, "# Adaptation terminated\n# 0.05, 0.07\n")
    table = read(settings + "lp__,mu\n" + "".join(rows) + "# \n#  Elapsed Time: 1\n")
    assert table.numbers("mu").tolist() == list(range(first, 8))


def test_the_public_files_agree_with_a_plain_reader(data):
    for name in ["wind.csv", "bike_hour.csv", "logistic_output_1.csv"]:
        table = read_table(data / name)
        lines = [line for line in (data / name).read_text().splitlines() if line[0] != "#"]
        assert table.columns == lines[0].split(",")
        last = [float(line.rsplit(",", 1)[1]) for line in lines[1:]]
        assert_array_equal(table.numbers(table.columns[-1]), last)
