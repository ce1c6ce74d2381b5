"""The names that the docstrings' examples take for granted."""

import numpy as np
import pytest

import markovshift as ms


@pytest.fixture(autouse=True)
def _names(doctest_namespace):
    doctest_namespace.update(np=np, ms=ms)
