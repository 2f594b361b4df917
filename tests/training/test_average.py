"""The moving average of the weights."""

import pytest
import torch

import mmstyle
from helpers import RESUMABLE, history, interrupted, outcome, train
from mmstyle.training.average import Average


def test_it_is_the_decayed_mean_of_the_steps_and_gives_the_weights_back():
    model, values = torch.nn.Linear(1, 1, bias=False), [3.0, -1.0, 4.0, 0.5]
    average = Average(model, 0.8)
    for step, value in enumerate(values, 1):
        model.weight.data.fill_(value)
        average.update(step)
    shares = [0.8**age for age in reversed(range(len(values)))]
    with average.applied():
        assert model.weight.item() == pytest.approx(sum(map(float.__mul__, shares, values)) / sum(shares))
    assert model.weight.item() == 0.5


def test_it_changes_what_is_validated_and_saved_but_not_the_training_and_resumes_exactly(monkeypatch):
    settings = RESUMABLE | {"train.average": 0.9}
    plain, averaged = train(settings=RESUMABLE, out="plain"), train(settings=settings, out="averaged")
    assert history("plain")[-1]["loss"] == history("averaged")[-1]["loss"]
    assert plain.metrics["valid"] != averaged.metrics["valid"]
    assert averaged.metrics["valid"] in [pytest.approx(line["valid"]) for line in history("averaged")]
    interrupted(monkeypatch, 5, settings=settings)
    mmstyle.resume("run")
    assert outcome("run") == outcome("averaged")
