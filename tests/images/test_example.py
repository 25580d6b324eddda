import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "segmentation.py"


@pytest.mark.slow
def test_the_segmentation_example_learns_every_class():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scores = dict(re.findall(r"Intersection over union of (\w+): (.*)", done.stdout))
    assert list(scores) == ["ground", "ball", "crate"]
    assert min(map(float, scores.values())) > 0.85
