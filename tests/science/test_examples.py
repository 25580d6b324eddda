import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def output_of(name):
    done = subprocess.run([sys.executable, EXAMPLES / name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_forecast_beats_assuming_no_change():
    ours, unchanged = map(float, re.findall(r"([\d.]+) K", output_of("weather_forecast.py")))
    assert ours < unchanged / 3


@pytest.mark.slow
def test_the_classifier_finds_the_types_and_their_genes():
    output = output_of("cell_classifier.py")
    assert float(re.search(r"held-out cells: (.*)", output)[1]) > 0.95
    assert [int(gene) // 20 for gene in re.findall(r"gene(\d+)", output)] == [0, 1, 2, 3]
