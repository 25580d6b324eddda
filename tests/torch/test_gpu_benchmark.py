"""The GPU suite seldom meets a GPU, so all its code is run here, on the CPU device and on a few rows."""

import dataclasses

import pytest
import torch

from benchmarks import gpu, models
from benchmarks.workloads import CLASSES, WORKLOADS, Workload


@pytest.mark.slow
@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_every_figure_can_be_measured(tmp_path, monkeypatch, workload):
    monkeypatch.setattr(Workload, "rows", 5)
    effort = gpu.Effort(epochs=1, repeats=1, trial_seconds=0.01, warm_up_steps=1, workers=(0, 1))
    bench = gpu.Bench(dataclasses.replace(workload, batch_size=2), tmp_path, torch.device("cpu"), effort)
    figures = list(gpu.every_figure(bench))
    assert [figure.at_least for figure in figures] == [2, *[0.6] * (workload.name == "large"), 0.97, 0.8]
    assert all(figure.value > 0 for figure in figures)


@pytest.mark.slow
def test_the_resnet_has_the_parameters_of_resnet_18():
    with_1000_classes = sum(one.numel() for one in models.resnet18().parameters()) + (1000 - CLASSES) * 513
    assert with_1000_classes == 11_689_512
