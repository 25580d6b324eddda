import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "segmentation_3d.py"


@pytest.mark.slow
def test_the_model_finds_the_balls_in_scans_that_it_has_not_seen():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert float(re.fullmatch(r"Dice on 3 held-out scans: (.*)\n", done.stdout)[1]) > 0.75
