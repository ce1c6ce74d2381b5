import pytest


@pytest.fixture
def spec():
    """A small spec that a test may edit."""
    return {
        "seed": 3,
        "repeats": 3,
        "source": {"kind": "ar1", "phi": 0.5},
        "target": {"kind": "ar1", "phi": 0.5, "mean": 1.0, "sd": 0.5},
        "regression": {"function": "sine", "sigma": 0.5},
        "estimators": {"nw": {"kind": "nadaraya-watson", "bandwidth": 0.3}},
        "sweep": {"n_source": [100, 300], "source.phi": [0.0, 0.9]},
        "measure": {"variables": ["risk"], "nodes": 256},
    }


@pytest.fixture
def computed(tmp_path):
    """Run a spec in the test's folder; give the result and how many cells were new."""
    from markovshift import run

    def run_and_count(spec, **options):
        counts = []
        options = {"out": tmp_path, "n_jobs": 1, **options}
        result = run(spec, progress=lambda done, total: counts.append(total - done), **options)
        return result, counts[0]

    return run_and_count
