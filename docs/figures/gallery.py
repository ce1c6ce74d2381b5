"""Run the built-in experiments, and rewrite their figures and the tables of docs/gallery.md.

python docs/figures/gallery.py [EXPERIMENT | TUTORIAL ...]
"""

import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import xarray as xr

import markovshift as ms
from markovshift.chains.catalogue import builtin_files
from markovshift.experiments.analysis import as_frame
from markovshift.experiments.analysis import mean_over_repeats as mean
from markovshift.experiments.analysis import standard_error as error

FIGURES = Path(__file__).resolve().parent
PAGE = FIGURES.parent / "gallery.md"
HEADINGS = {
    "estimators_nw_bandwidth": "h",
    "n_source": "n",
    "place": "target",
    "regression_beta": "β",
    "source_marginal_a": "a",
    "source_phi": "φ",
    "target_epsilon": "ε",
    "target_law_df": "ν",
}


def plus_minus(value, standard_error):
    """Text such as 0.512 ± 0.004: three digits at most, and the error rounded up."""
    places = max(0, -math.floor(max(math.log10(standard_error), math.log10(value) - 2)))
    return f"{value:.{places}f} ± {math.ceil(standard_error * 10**places) / 10**places:.{places}f}"


def measured(result, variable="risk"):
    values = result[variable]
    return xr.apply_ufunc(plus_minus, mean(values), error(values), vectorize=True)


def rates(result, over="n_source"):
    fit = ms.fit_rate(result, over)
    return xr.apply_ufunc(plus_minus, fit.rate, fit.standard_error, vectorize=True)


def quickstart(result):
    result = result.sel(n_source=[1000, 10_000, 100_000])
    nw = result.sel(estimator="nw")
    return {
        "Nadaraya–Watson": measured(nw),
        "its bound": nw.risk_bound,
        "local k-NN": measured(result.sel(estimator="local")),
        "gap": result.gap_source,
        "estimated": measured(result, "gap_source_estimate"),
        "runs flagged": 1 - mean(result.gap_source_reliable),
    }


def alpha_family(result):
    result = result.sel(estimator="nw")
    return {"α": result.alpha, "rate": rates(result), "theory": result.rate}


def exact_risks(sizes):
    def columns(result):
        result = result.sel(estimator="nw", n_source=sizes)
        return {
            "simulated": measured(result),
            "exact": result.exact_risk,
            "bound": result.risk_bound,
        }

    return columns


def kernel_transfer(result):
    small = result.sel(h=[0.001, 0.003])
    return {
        "α": result.alpha,
        "slope of ρ": -ms.fit_rate(small, "h", variable="rho").slope,
        "slope of the bound": -ms.fit_rate(small, "h", variable="transfer_bound").slope,
        "bound / ρ at h = 0.1": (result.transfer_bound / result.rho).sel(h=0.1),
    }


def prediction_error(result):
    result = result.sel(estimator="nw", horizon=[1, 30, 300])
    return {
        "prediction error": measured(result, "prediction_error"),
        "risk": measured(result),
        "bound": result.prediction_error_bound,
    }


def tails(result):
    fitted = rates(result)
    return {
        **({} if "g" in result.dims else {"g": result.density_ratio_exponent}),
        "theory": result.rate,
        "independent": fitted.sel(draws="independent"),
        "Markov": fitted.sel(draws="markov"),
    }


def against_theory(result):
    g = {} if "g" in result.dims else {"g": result.density_ratio_exponent}
    return {**g, "rate": rates(result), "theory": result.rate}


def near_manifold(result):
    result = result.sel(estimator="nw")
    early, late = (result.sel(n_target=part) for part in (slice(1000), slice(10_000, None)))
    return {
        "rate up to n = 1,000": rates(early, "n_target"),
        "rate from n = 10,000": rates(late, "n_target"),
        "theory, in the limit": result.rate,
    }


def smoothness(result):
    fitted, columns = rates(result), {}
    for degree, name in enumerate(result.estimator.values):
        columns[f"degree {degree}"] = fitted.sel(estimator=name)
        columns[f"theory for {degree}"] = result.rate.sel(estimator=name)
    return columns


def reweighting(result):
    risks = measured(result)
    return {
        f"φ = {phi:g}, n = {n}": risks.sel(source_phi=phi, n_source=n)
        for phi in result.source_phi.values
        for n in (100, 800)
    }


def two_sample(result):
    n = xr.DataArray(result.n_source.values, dims="n")
    together = result.sel(n_source=n, n_target=n).assign_coords(n=n)
    alone = result.sel(n_source=10_000, n_target=[100, 1000, 10_000, 100_000])
    return {
        "both sizes growing": rates(together, "n"),
        "theory": result.rate.sel(n_target=100),
        "the target alone, beside 10,000 source rows": rates(alone, "n_target"),
    }


def gap_estimators(result):
    return {
        "gap": result.gap_source,
        "estimated": measured(result, "gap_source_estimate"),
        "coverage": mean(result.gap_source_covered),
        "runs flagged": 1 - mean(result.gap_source_reliable),
    }


COLUMNS = {
    "quickstart": quickstart,
    "alpha-family": alpha_family,
    "singular-target": alpha_family,
    "finite-chain": exact_risks([5, 150, 5000]),
    "reversibility": exact_risks([100, 1000, 10_000]),
    "kernel-transfer": kernel_transfer,
    "warm-start": exact_risks([10, 200, 10_000]),
    "prediction-error": prediction_error,
    "exponential-tails": tails,
    "pareto-tails": tails,
    "cantor-weights": alpha_family,
    "near-manifold": near_manifold,
    "infinite-rho": lambda result: against_theory(result.sel(estimator="nw")),
    "nonlinear-source": against_theory,
    "smoothness": smoothness,
    "reweighting": reweighting,
    "two-sample": two_sample,
    "gap-estimators": gap_estimators,
}


def markdown(columns):
    data = xr.Dataset({name: values.reset_coords(drop=True) for name, values in columns.items()})
    frame = as_frame(data, sorted(data.dims, key=lambda dim: dim == "estimator"))
    header = [HEADINGS.get(name, name) for name in frame]
    rows = [header, ["---"] * len(header), *frame.itertuples(index=False)]
    cells = ((f"{v:.3g}" if isinstance(v, float) else str(v) for v in row) for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def tutorial(name):
    """Run a tutorial's own code, and keep the figures that it saves and shows."""
    text = (FIGURES.parent / "tutorials" / f"{name}.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
        for figure in re.findall(r"\]\(\.\./figures/(.+?)\)", text):
            shutil.copyfile(Path(folder, figure), FIGURES / figure)


def main(names):
    tutorials = [page.stem for page in sorted((FIGURES.parent / "tutorials").glob("*.md"))]
    for name in names or [*tutorials, *builtin_files("experiments")]:
        if name in tutorials:
            tutorial(name)
            continue
        result = ms.run(name, out=FIGURES.parents[1] / "results")
        if result.attrs["failed_cells"]:
            sys.exit(f"{name} has failed cells")
        ms.plots.save_figure(ms.plots.plot_result(result), FIGURES / f"{name}.png")
        place = re.compile(rf"(?<=<!-- {name} -->\n\n)(\|.*\n)+")
        page, found = place.subn(markdown(COLUMNS[name](result)), PAGE.read_text(encoding="utf-8"))
        if found != 1:
            sys.exit(f"{PAGE} needs one table under <!-- {name} -->")
        PAGE.write_text(page, encoding="utf-8")
        print(name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
