"""Files in the shapes that samplers, simulations and loggers write. All the data are made up."""

import bz2
import gzip
import io
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

from markovshift.cli.inputs import read_tables, trajectories
from markovshift.diagnostics.runs import read_runs
from markovshift.errors import Notice
from markovshift.tables.matrix import read_matrix
from markovshift.tables.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::markovshift.errors.Notice")

N = 400
AB = np.random.default_rng(0).normal(size=(N, 2)).round(3)
SHUFFLE = np.random.default_rng(1).permutation(N)
KEPT = np.flatnonzero(np.random.default_rng(2).random(N) < 0.6)
HOURS = pd.date_range("1999-12-20", periods=N, freq="h")
DAYS = pd.date_range("1999-06-01", periods=N)
MONTHS = pd.date_range("1985-03-01", periods=N, freq="MS")


def lines(pattern, values=AB):
    return "".join(pattern.format(*row, i=i, t=i / 5) + "\n" for i, row in enumerate(values))


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def runs(content, name="t.txt", columns=(), **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return trajectories(read_tables([name], ReadOptions(**options)), columns, None, False)

    return runs


def assert_whole(found, names=("a", "b"), values=AB):
    assert found.names == names
    assert_array_equal(found.values, values)
    assert found.joined.all()


STAMPED = "".join(
    f'"{t}",{i},{a},{b}\n' for i, (t, (a, b)) in enumerate(zip(HOURS, AB, strict=True))
)
TOA5 = '"TOA5","Pier","CR6","77","OS9","CPU:p.CR6","4","Hourly"\n"TIMESTAMP","RECORD","a","b"\n'
GRACE = '# gmx energy\n@    title "E"\n@    xaxis  label "Time (ns)"\n@TYPE xy\n'
SAME = {
    "xvg": GRACE + '@ s0 legend "a"\n@ s1 legend "b"\n' + lines("  {t:9.4f} {} {}") + "&\n",
    "old xvg": '@TYPE xy\n@ legend string 0 "a"\n@ legend string 1 "b"\n' + lines("{i} {} {}"),
    "plumed": "#! FIELDS time a b\n#! SET min_a -pi\n#! SET max_a pi\n" + lines(" {t} {} {}"),
    "toa5": TOA5 + '"TS","RN","Deg C","m/s"\n"","","Avg","Avg"\n' + STAMPED,
    "toa5, one line of units": TOA5 + '"TS","RN","mV","1"\n' + STAMPED,
    "unknown logger": TOA5.replace("TOA5", "XR9") + "TS,RN,ppm,ppb\n,,Smp,Max\n,,,2m\n" + STAMPED,
    "commented names and units": "#a b\n#m/s hPa\n" + lines("{} {}"),
    "names above settings": "#a\tb\n#sampler=walk\n#n=2\n" + lines("{}\t{}"),
    "buoy": "#hh a b\n#hr degT m/s\n" + lines("{t} {} {}"),
    "openmm": '#"Step","a","b"\n' + lines("{i}00,{},{}"),
    "lammps": "# Time-averaged data for fix 2\n# TimeStep a b\n" + lines("{i}0 {} {}"),
    "bzip2": bz2.compress(("a,b\n" + lines("{},{}")).encode()),
    "xz": lzma.compress(("a,b\n" + lines("{},{}")).encode()),
}


@pytest.mark.parametrize("kind", SAME)
def test_each_program_gives_the_same_run(runs, kind):
    assert_whole(runs(SAME[kind]))


def test_a_lone_series_is_named_by_its_axis_and_sets_are_not_joined(runs):
    text = GRACE + '@    yaxis  label "RMSD (nm)"\n' + lines("{t} {}")
    assert_whole(runs(text), ("RMSD (nm)",), AB[:, :1])
    with pytest.raises(ValueError, match="second set"):
        runs(text + "&\n" + lines("{t} {}"))


@pytest.mark.parametrize("again", [0, 150, 199])
def test_a_restarted_clock_breaks_the_run(runs, again):
    rows = lines("{t} {} {}").splitlines(keepends=True)
    head = ["#! FIELDS time a b\n"]
    found = runs("".join(head + rows[:200] + head + rows[again:]), columns=["b"])
    assert found.edges.tolist() == [0, 200, 600 - again]
    with pytest.raises(ValueError, match="FIELDS change"):
        runs("".join([*head, *rows, "#! FIELDS time b a\n", *rows]))


def test_an_outage_shows_in_the_time_though_the_record_number_runs_on(runs):
    times = HOURS.where(np.arange(N) < 90, HOURS + pd.Timedelta("2D"))
    frame = pd.DataFrame({"TIMESTAMP": times, "RECORD": range(N), "a": AB[:, 0]})
    assert runs(frame).edges.tolist() == [0, 90, N]


@pytest.mark.parametrize("separator", " ,\t")
@pytest.mark.parametrize(
    "title",
    [
        ["Ridge", "45.10 7.20 900 m version 1"],
        ["Ridge top", "45.1 7.2"],
        ["45.1 N 7.2 E 900 m 1 2 3 4"],
        ["Ridge", "1 2 3 4 5 6 rev 2"],
        ["Ridge top Italy"],
    ],
)
def test_a_title_above_a_table_without_names(runs, title, separator):
    wide = np.random.default_rng(0).normal(size=(60, 8)).round(2)
    text = "\n".join([*title, lines(" ".join(["{}"] * 8), wide)]).replace(" ", separator)
    assert_array_equal(runs(text).values, wide)


COUNTS = np.random.default_rng(3).geometric(0.2, N)
WEIGHTED = np.column_stack([COUNTS, AB[:, 0] ** 2, AB])


@pytest.mark.parametrize(
    "header", ["#   weight  minuslogpost a b", "weight -log(like) a b", "# mult minusloglike a b"]
)
def test_a_row_counts_as_its_weight(runs, header):
    found = runs(f"{header}\n" + lines("{:.6E} {} {} {}", WEIGHTED))
    assert_whole(found, values=AB.repeat(COUNTS, axis=0))


@pytest.mark.parametrize(
    ("chain", "names"),
    [("fit_2.txt", "fit"), ("fit.1.txt", "fit"), ("fit.txt", "fit"), ("9_100__3.txt", "9_100_")],
)
def test_a_paramnames_file_marks_the_weights(runs, chain, names):
    Path(f"{names}.paramnames").write_text("a \t \\alpha_s\nb*  \\beta\n\n")
    Path("f.paramnames").write_text("another\n")
    text = lines("{:.0f} {} {} {}", WEIGHTED)
    assert_whole(runs(text, chain), values=AB.repeat(COUNTS, axis=0))
    assert_whole(runs("# made by a sampler\n" + text, chain), values=AB.repeat(COUNTS, axis=0))
    with pytest.raises(ValueError, match="pass --weights 1"):  # the names are another file's
        runs(text, "fitting.txt")
    with pytest.raises(ValueError, match="calls for 4"):
        runs(lines("{:.0f} {} {}", WEIGHTED), chain)


def test_other_weights_are_named_by_the_user_or_refused(runs):
    frame = pd.DataFrame({"a": AB[:, 0], "b": AB[:, 1], "weight": COUNTS - (COUNTS == 3) * 2})
    with pytest.raises(ValueError, match="pass --weights weight"):
        runs(frame)
    assert len(runs(frame, columns=["a", "weight"])) == N
    with pytest.raises(ValueError, match="pass --weights 1"):
        runs(lines("{:.0f} {} {} {}", WEIGHTED))
    with pytest.warns(Notice, match="pass --weights 1"):
        runs(lines("{:.0f} {}", WEIGHTED[:, :2]))
    assert_whole(runs(frame, weights="weight"), values=AB.repeat(frame["weight"], axis=0))
    for scale, message in [(0.37, "line 2: weights must be whole"), (1e12, "the limit")]:
        with pytest.raises(ValueError, match=message):
            runs(frame.assign(weight=scale * COUNTS), weights="weight")


def test_a_clock_runs_on_while_a_weighted_row_stays(runs):
    frame = pd.DataFrame({"step": COUNTS.cumsum(), "n": COUNTS, "a": AB[:, 0]})
    assert runs(frame, weights="n").joined.all()


@pytest.mark.parametrize(
    ("chain", "index"),
    [("CODAchain2.txt", "CODAindex.txt"), ("m1.out", "m.ind"), ("fit_chain1.txt", "fit_index.txt")],
)
def test_codas_index_names_the_parameters(runs, chain, index):
    text = "".join(f"{1001 + 5 * i}  {x}\n" for column in AB.T for i, x in enumerate(column))
    with pytest.raises(ValueError, match=f"line {N + 1}: the counter in column 1 restarts"):
        runs(text, chain)
    assert runs(text, chain, columns=["2"]).edges.tolist() == [0, N, 2 * N]
    Path(index).write_text(f"year 1 {N}\nb[1,2]\t{N + 1} {2 * N}\n")
    assert_whole(runs(text, chain), ("year", "b[1,2]"))
    with pytest.raises(ValueError, match="cut short"):
        runs(text + "9 9\n", chain)


STAN = "# stan_version_major = 2\n# method = {}\n"


def test_stans_parameters_are_read_whole_whatever_they_are_called(runs):
    values = np.column_stack([np.sort(AB[:, 0]), AB[:, 1], np.arange(N) // 200])
    values[[5, 90], 1] = -np.inf, np.inf
    text = STAN.format("sample (Default)") + "lp__,year,month,run\n" + lines("-1,{},{},{}", values)
    assert_whole(runs(text), ("year", "month", "run"), values)


@pytest.mark.parametrize(
    "head",
    [
        STAN.format("optimize") + "lp__,x__,a\n",
        STAN.format("variational") + "lp__,log_g__,a\n",
        STAN.format("pathfinder") + "lp_approx__,lp__,a\n",
        STAN.format("laplace") + "log_p__,log_q__,a\n",
        "lp__,log_g__,a\n",
    ],
)
def test_stans_other_methods_make_no_chain(runs, head):
    with pytest.raises(ValueError, match="not a chain"):
        runs(head + lines("0,{},{}"))


WORKDAYS = pd.bdate_range("2001-01-01", periods=N)
MINUTES = pd.date_range("2020-02-28 02:00", periods=N, freq="10min")
DATES = {
    "year, month": {"yyyy": MONTHS.year, "mm": MONTHS.month},
    "month, short year": {"p": MONTHS.month, "q": MONTHS.year % 100 + 100 * (MONTHS.year > 1999)},
    "day, month, year": {"Tag": DAYS.day, "Monat": DAYS.month, "Jahr": DAYS.year},
    "day of the year": {"j": DAYS.year, "doy": DAYS.day_of_year},
    "redundant": {"y": DAYS.year, "m": DAYS.month, "d": DAYS.day, "j": DAYS.day_of_year},
    "hours": {"y": HOURS.year, "m": HOURS.month, "d": HOURS.day, "h": HOURS.hour},
    "hhmm": {
        "y": MINUTES.year,
        "j": MINUTES.day_of_year,
        "hm": 100 * MINUTES.hour + MINUTES.minute,
    },
    "packed": {"p": DAYS.strftime("%Y%m%d")},
    "dd/mm/yy": {"p": DAYS.strftime("%d/%m/%y")},
    "mm/dd/yy hh:mm": {"p": HOURS.strftime("%m/%d/%y %H:%M")},
    "dd.mm.yy": {"p": DAYS.strftime("%d.%m.%y")},
    "yy-mm-dd": {"p": DAYS.strftime("%y-%m-%d")},
    "dd-Mon-yy": {"p": DAYS.strftime("%d-%b-%y")},
    "Mon-yy": {"p": MONTHS.strftime("%b-%y")},
    "date and time": {"p": HOURS.strftime("%Y-%m-%d"), "q": HOURS.strftime("%I:%M %p")},
    "yymmdd": {"p": (DAYS + pd.Timedelta(days=3000)).strftime("%y%m%d")},
    "mm/yyyy": {"p": MONTHS.strftime("%m/%Y")},
    "1985M03": {"p": MONTHS.strftime("%YM%m")},
    "ctime": {"p": HOURS.strftime("%a %b %d %H:%M:%S %Y")},
    "am and pm": {"p": HOURS.strftime("%m/%d/%y %I:%M:%S %p")},
    "named months": {"y": MONTHS.year, "m": MONTHS.strftime("%B")},
    "date and hour": {"p": HOURS.strftime("%Y-%m-%d"), "h": HOURS.hour},
    "date and month": {"p": DAYS.strftime("%Y-%m-%d"), "m": DAYS.month},
    "seconds": {"time": np.arange(N) / 10},
}


@pytest.mark.parametrize("kind", DATES)
def test_dates_are_known_by_their_values(runs, kind):
    frame = pd.DataFrame(DATES[kind]).assign(a=AB[:, 0], b=AB[:, 1])
    assert_whole(runs(frame))
    assert_whole(runs(frame[::-1]))
    assert_array_equal(runs(frame.iloc[KEPT]).joined, np.diff(KEPT) == 1)
    with pytest.raises(ValueError, match="not in time order"):
        runs(frame.iloc[SHUFFLE])


@pytest.mark.parametrize(
    "clock",
    [
        {"y": WORKDAYS.year, "m": WORKDAYS.month, "d": WORKDAYS.day, "w": WORKDAYS.day_of_week + 1},
        {"p": WORKDAYS.strftime("%Y%m%d")},
        {"p": MONTHS.year},
        {"p": DAYS, "w": DAYS.strftime("%a")},
        {"p": (1985 + np.arange(N) / 12).round(2)},
    ],
)
def test_working_days_and_coarse_or_rounded_years_are_no_state(runs, clock):
    assert_whole(runs(pd.DataFrame(clock).assign(a=AB[:, 0], b=AB[:, 1])))


def test_states_that_resemble_parts_of_a_date_are_kept(runs, rng):
    renewals = np.cumsum(rng.random(N) < 0.3)
    age = np.arange(N) - np.searchsorted(renewals, renewals)
    frame = pd.DataFrame(
        {"n": renewals, "age": age, "year": AB[:, 0], "month": rng.integers(1, 13, N)}
    )
    assert runs(frame).names == ("n", "age", "year", "month")


def test_a_state_that_goes_round_is_kept_beside_a_date(runs, rng):
    frame = pd.DataFrame({"date": DAYS, "seat": np.cumsum(rng.random(N) < 0.3) % 4, "a": AB[:, 0]})
    assert runs(frame).names == ("seat", "a")


def test_each_subjects_clock_starts_its_own_piece(runs):
    frame = pd.DataFrame({"id": np.arange(N) // 50, "t": np.arange(N) % 50, "a": AB[:, 0]})
    assert runs(frame).edges.tolist() == list(range(0, N + 1, 50))


def test_uneven_times_are_checked_for_order_but_a_variable_named_time_is_not(runs, rng):
    frame = pd.DataFrame({"time": rng.exponential(size=N).cumsum(), "a": AB[:, 0], "b": AB[:, 1]})
    assert_whole(runs(frame))
    with pytest.raises(ValueError, match="not in time order"):
        runs(frame.iloc[SHUFFLE])
    assert runs(frame.assign(time=rng.lognormal(size=N))).names == ("time", "a", "b")


@pytest.mark.parametrize("clock", [HOURS[:24].strftime("%H:%M"), np.arange(24) ** 3])
def test_any_column_can_be_named_as_the_clock(runs, clock):
    frame = pd.DataFrame({"c": clock, "a": AB[:24, 0], "s": ["up", "down"] * 12})
    with pytest.raises(ValueError, match="not in time order"):
        runs(frame.iloc[SHUFFLE[SHUFFLE < 24]], clock="c")
    with pytest.raises(ValueError, match="neither numbers nor times"):
        runs(frame, clock="s")


@pytest.mark.parametrize("stations", [[1, 2, 3, 4], [101, 205, 317, 400], list("wxyz")])
@pytest.mark.parametrize(
    "clock", [{"date": DAYS}, {"step": range(N)}, {"y": MONTHS.year, "m": MONTHS.month}]
)
def test_stations_that_share_their_times_are_not_one_run(runs, clock, stations):
    frame = pd.DataFrame(clock).iloc[np.arange(N) // 4].assign(s=stations * (N // 4), a=AB[:, 0])
    with pytest.raises(ValueError, match="pass --runs s;"):
        runs(frame)


def test_hashes_stay_apart(runs):
    assert len(runs(pd.DataFrame({"state": 2**60 + COUNTS % 3})).states()) == 3


def test_subjects_and_their_visits_are_not_joined_like_years_and_quarters(runs):
    frame = pd.DataFrame(
        {"who": np.arange(N) // 4 + 1, "visit": np.arange(N) % 4 + 1, "a": AB[:, 0]}
    )
    assert runs(frame).edges.tolist() == list(range(0, N + 1, 4))


@pytest.mark.parametrize("index", [None, HOURS])
def test_parquet_keeps_an_unnamed_index_as_csv_does(runs, index):
    frame = pd.DataFrame(AB, index, ["a", "b"])
    for save in (pd.DataFrame.to_parquet, pd.DataFrame.to_csv):
        assert_whole(runs(save(frame)))
        assert_array_equal(runs(save(frame.iloc[KEPT])).joined, np.diff(KEPT) == 1)
        with pytest.raises(ValueError, match="not in time order"):
            runs(save(frame.iloc[SHUFFLE]))


def test_parquets_lists_and_structs_become_columns(runs):
    nested = {"v": list(AB), "s": [{"x": a} for a in AB[:, 0]], "tags": [[1] * n for n in COUNTS]}
    with pytest.warns(Notice, match=r"left out tags \(nested\)"):
        found = runs(pd.DataFrame(nested).to_parquet())
    assert_whole(found, ("v[0]", "v[1]", "s.x"), AB[:, [0, 1, 0]])


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize(
    "attrs",
    [{"units": "days since 0001-01-01", "calendar": "noleap"}, {"units": "months since 1960-1-1"}],
)
def test_netcdf_in_any_calendar(runs, attrs, engine):
    times = np.arange(N) + 0.5
    variables = {"a": ("T", AB[:, 0]), "b": ("T", AB[:, 1]), "edges": (("T", "nv"), AB)}
    dataset = xr.Dataset(variables, {"T": ("T", times, attrs | {"bounds": "edges"})})
    assert_whole(runs(bytes(dataset.to_netcdf(engine=engine))))
    holed = runs(bytes(dataset.isel(T=KEPT).to_netcdf(engine=engine)))
    assert_array_equal(holed.joined, np.diff(KEPT) == 1)


@pytest.mark.parametrize(
    "text",
    [
        "coordinate real general\n% made up\n2 2 4\n1 1 0.9\n1 2 0.1\n2 1 0.1\n2 2 0.9",
        "coordinate real symmetric\n2 2 3\n1 1 0.9\n2 1 0.1\n2 2 0.9\n",
        "array real general\n2 2\n0.9\n0.1\n0.1\n0.9\n",
    ],
)
def test_matrix_market(read, runs, text):
    content = gzip.compress(f"%%MatrixMarket matrix {text}".encode())
    assert_array_equal(read_matrix(read(content)) @ np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    with pytest.raises(ValueError, match="pass --matrix"):
        runs(content)


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "Скорость"), ("cp1250", "šťáva")])
def test_an_encoding_is_named_by_the_user(runs, encoding, name):
    content = (f"{name},b\n" + lines("{},{}")).encode(encoding)
    with pytest.warns(Notice, match="--encoding"):
        runs(content)
    assert_whole(runs(content, encoding=encoding), (name, "b"))
    for wrong, message in [("utf-8", "not utf-8"), ("base64", "must name a text encoding")]:
        with pytest.raises(ValueError, match=message):
            runs(content, encoding=wrong)


def test_lines_are_skipped_on_request(runs):
    text = "1,2,3\n" * 500 + "a,b\n7,8\n" + lines("{},{}") + "9,9\nThe end\n\n"
    assert_whole(runs(text, header=501, skip=502, skip_last=2))
    assert_whole(runs(text, skip=502, skip_last=2), ("column 1", "column 2"))


def coded(values, code, rows=slice(3, None, 7)):
    values = np.array(values, float)
    values[rows] = code
    return pd.DataFrame({"a": AB[:, 0], "b": values})


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (coded(3 + AB[:, 1], -200), "-200"),
        (coded(3 + AB[:, 1], -200, slice(50, 90)), "-200"),
        (coded(1000 + 200 * AB[:, 1], -200), "-200"),
        (coded(20 + 5 * AB[:, 1], 6553.5), "6553.5"),
        (coded(AB[:, 1], 9.96921e36, [5, 6]), "9.96921e+36"),
        (coded(AB[:, 1], -327.68, [5, 60]), "-327.68"),
        (coded(COUNTS % 5 + 1, 99), "99"),
        (coded(COUNTS % 2, -9), "-9"),
        (coded(5 * AB[:, 1].clip(0), -9.9), "-9.9"),
        (coded(coded(AB[:, 1], -888)["b"], -1e6, [0]), "-888"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_that_recurs_far_from_the_rest_is_refused(runs, frame, code):
    with pytest.raises(ValueError, match="lies far from the rest") as refusal:
        runs(frame)
    assert f"--missing {code};" in str(refusal.value)
    assert len(runs(frame, keep=code)) == N
    assert len(runs(frame, missing=code)) == (frame["b"] != float(code)).sum()


def test_two_codes_in_single_precision(runs):
    file = io.BytesIO()
    np.save(file, coded(coded(AB[:, 1], -99.9)["b"], -88.8, [1, 9]).to_numpy(np.float32))
    with pytest.raises(ValueError, match=r"--missing -88\.8"):
        runs(file.getvalue(), missing="-99.9")
    assert runs(file.getvalue(), missing=["-99.9", "-88.8"]).values.min() > -5


def test_rain_levels_limits_and_heavy_tails_are_data(read, rng):
    for _ in range(20):
        columns = {
            "rain": rng.gamma(0.5, 9, N).round(1) * (rng.random(N) < 0.3),
            "power": rng.normal(230, 3, N) * (rng.random(N) < 0.7),
            "dose": rng.choice([0, 1, 10, 100], N),
            "clipped": rng.normal(80, 15, N).clip(max=99),
            "sticky": rng.standard_cauchy(N // 8).repeat(8),
            "counts": rng.negative_binomial(0.3, 0.01, N),
            "two modes": rng.normal(rng.choice([-50, 50], N)).round(),
        }
        table = read(pd.DataFrame(columns).to_csv(index=False))
        assert_array_equal(table.frame(table.columns), pd.DataFrame(columns))


def test_ordinary_states_are_never_taken_for_clocks_or_codes(runs, rng):
    for trial in range(30):
        phi, levels = rng.choice([0, 0.9, 0.999]), rng.choice([4, 7, 12, 24, 30, 60])
        z = lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=N))
        renewed = np.maximum.accumulate(np.arange(N) * (rng.random(N) < 0.2))
        states = {
            "levels": np.digitize(z, np.linspace(-2, 2, levels - 1)) + 1,
            "ring": np.cumsum(rng.choice([-1, 0, 1], N, p=rng.dirichlet([1, 3, 3]))) % levels,
            "large": (z * 10 ** rng.integers(1, 5) + 10 ** rng.integers(3, 9)).round(),
            "near 2000": (2000 + 20 * z).round(),
            "age": np.arange(N) - renewed,
            "rain": z.clip(0).round(1),
        }
        frame = pd.DataFrame(states)
        assert_whole(runs(frame.assign(date=DAYS) if trial % 2 else frame), tuple(states), frame)


def test_absent_hours_are_seen_though_a_weekday_moves_with_the_date(runs):
    times = pd.date_range("2011-01-01", periods=N + 3, freq="h").delete([30, 31, 200])
    parts = {"day": times.normalize(), "hr": times.hour, "weekday": times.day_of_week}
    assert runs(pd.DataFrame(parts).assign(a=AB[:, 0])).edges.tolist() == [0, 30, 198, N]


@pytest.mark.parametrize(
    ("title", "pattern"),
    [
        ("1 1", "{:8.3f} {:8.3f}"),
        ("The fourth pier\n0.5 1.5", "{:.4e} {:.4e}"),
        ("72503 -73.8", "{} {}"),
        ("1950,2020", "{},{}"),
    ],
)
def test_a_title_with_as_many_numbers_as_a_row(runs, title, pattern):
    with pytest.warns(Notice, match="is a title"):
        assert_array_equal(runs(f"{title}\n{lines(pattern)}").values, AB)


@pytest.mark.parametrize("first", ["0 0", "900.125 -700.375", "1.5 2"])
def test_a_chains_first_state_is_no_title(runs, first):
    assert len(runs(f"{first}\n{lines('{} {}')}")) == N + 1


def test_a_logs_table_starts_below_its_last_sentence(runs):
    log = (
        "Engine (2 Aug)\nmass 1 1.0\n  1 by 2 processor grid\nfix all nve\nMemory used = 3 Mbytes\n"
    )
    log += "Step a b\n" + lines("{i}0 {} {}")
    assert_whole(runs(log))
    log += "Loop time of 1.2 on 4 procs\n" + "Pair | 0.4 | 0.4\n" * 44
    for skipped in (0, 7):
        with pytest.raises(ValueError, match="--skip-last 45"):
            runs(log, skip_last=skipped)
    assert_whole(runs(log, skip_last=45))


@pytest.mark.parametrize("separator", ", \t;")
def test_rs_row_names_have_no_name_and_show_the_absent_rows(runs, separator):
    text = '"a" "b"\n' + "".join(f'"{i + 1}" {AB[i, 0]} {AB[i, 1]}\n' for i in KEPT)
    found = runs(text.replace(" ", separator))
    assert found.names == ("a", "b")
    assert_array_equal(found.joined, np.diff(KEPT) == 1)


RENEWED = np.maximum.accumulate(np.arange(N) * (np.random.default_rng(4).random(N) < 0.05))


@pytest.mark.parametrize(
    "states",
    [
        {"days_since_rain": np.arange(N) - RENEWED},
        {"wait": (np.arange(N) - RENEWED) / 2},
        {"changepoint": np.repeat([1890, 1891, 1892], [90, 200, 110])},
        {"Weight": 100 + 10 * COUNTS, "LogP": AB[:, 1]},
        {"weight": np.random.default_rng(5).binomial(8, 0.4, N) + 1},
    ],
    ids=lambda states: next(iter(states)),
)
def test_ages_stuck_years_and_real_weights_are_states(runs, states):
    frame = pd.DataFrame(states).assign(a=AB[:, 0])
    assert_whole(runs(frame), tuple(frame), frame)


def test_a_thinned_count_divides_stacked_runs_of_unequal_lengths(runs):
    frame = pd.DataFrame({"Gen": 500 * np.r_[:110, :170, :120], "a": AB[:, 0]})
    assert runs(frame).edges.tolist() == [0, 110, 280, N]


@pytest.mark.parametrize("lengths", [COUNTS[:60] % 7 + 1, np.full(30, 12), np.full(30, 4)])
@pytest.mark.parametrize("first", [1, 2001])
def test_a_panel_has_a_run_for_each_unit(lengths, first):
    firm = 101 + np.repeat(np.arange(len(lengths)), lengths)
    wave = first + np.concatenate([np.arange(length) for length in lengths])
    panel = pd.DataFrame({"half": firm // 8, "firm": firm, "wave": wave, "a": AB[: len(firm), 0]})
    for x in (
        panel.set_index(["firm", "wave"])["a"],
        panel.assign(firm=firm % 8).set_index(["half", "firm", "wave"]),
        panel.drop(columns="half").rename(columns={"firm": "run"}),
    ):
        found = read_runs(x)
        assert found.names == ("a",)
        assert_array_equal(np.diff(found.edges), lengths)


@pytest.mark.parametrize(
    "index", [[MONTHS.year, MONTHS.month], [np.arange(N).astype(str), np.arange(N)]]
)
def test_years_and_levels_that_never_repeat_name_no_runs(index):
    assert read_runs(pd.Series(AB[:, 0], index)).joined.all()


def test_an_unnamed_array_along_x():
    assert len(read_runs(xr.DataArray(AB[:, 0], {"x": np.arange(N)}))) == N


def test_walkers_are_runs_and_records_are_steps():
    walkers = xr.DataArray(AB, dims=["step", "walker"])
    assert_array_equal(read_runs(walkers).values[:, 0], AB.T.ravel())
    assert_whole(read_runs([{"a": a, "b": b} for a, b in AB]))


def test_the_years_of_a_panel_of_short_runs_are_its_clock(runs):
    lengths = COUNTS[:70] % 6 + 3
    firm = np.repeat(np.arange(70), lengths)
    year = np.concatenate([np.arange(2000, 2000 + length) for length in lengths])
    panel = pd.DataFrame({"run": firm, "year": year, "a": AB[: len(firm), 0]})
    assert_array_equal(np.diff(runs(panel[["year", "a"]]).edges), lengths)
    with pytest.raises(ValueError, match="not in time order"):
        runs(panel.sample(frac=1, random_state=0).sort_values("run", kind="stable"))
