import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "als.py"


@pytest.mark.slow
def test_the_factorisation_beats_popularity_on_four_devices_and_leaves_no_files(tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, EXAMPLE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    model, popular = re.fullmatch(r"Recall@20 on 4 devices: (.*); of the most popular: (.*)\n", done.stdout).groups()
    assert float(model) > 2 * float(popular) > 0
    assert list(tmp_path.iterdir()) == []
