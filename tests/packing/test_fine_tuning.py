import json
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "fine_tuning.py"


@pytest.mark.slow
def test_a_run_that_is_stopped_and_resumed_learns_the_same_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for folder, *options in (("unbroken",), ("broken", "--steps", "27"), ("broken",)):
        monkeypatch.setattr(sys, "argv", ["fine_tuning.py", str(tmp_path / folder), *options])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    stops = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Stopped")]
    assert stops == [f"Stopped at step {step} of 72." for step in (72, 27, 72)]
    unbroken, broken = (tmp_path / folder / "run/checkpoint-72" for folder in ("unbroken", "broken"))
    assert (unbroken / "model.safetensors").read_bytes() == (broken / "model.safetensors").read_bytes()
    losses = [entry["loss"] for entry in json.loads((broken / "trainer_state.json").read_text())["log_history"]]
    assert losses[-1] < losses[0] / 3
