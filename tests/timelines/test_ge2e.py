"""The GE2E embedder with random weights, and how it gets its makers' weights."""

import hashlib
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers.audio_utils import mel_filter_bank

from helpers.media import CPU, chord
from mmstyle import UserError
from mmstyle.contracts import MediaContext
from mmstyle_plugins.embedders import _resemblyzer
from mmstyle_plugins.embedders.ge2e import GE2E, mel_filters


def test_an_embedding_depends_on_neither_its_batch_nor_the_loudness():
    network = torch.nn.ModuleDict({"lstm": torch.nn.LSTM(40, 256, 3), "linear": torch.nn.Linear(256, 256)})
    torch.save({"model_state": {name: 4 * x for name, x in network.state_dict().items()}}, "a.pt")
    embedder = GE2E(GE2E.Config(Path("a.pt")), MediaContext(CPU))
    together = embedder.embed([chord(0.5), chord(3)])
    assert embedder.embed([chord(0.5) / 20]) == pytest.approx(together[:1], abs=1e-4)
    assert not np.allclose(*together, atol=1e-3)
    assert mel_filters() == pytest.approx(mel_filter_bank(201, 40, 0, 8000, 16_000, "slaney", "slaney"), abs=1e-7)


def test_without_the_package_the_weights_come_from_its_wheel_and_are_checked(monkeypatch, tmp_path):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", absent)
    for name, value in {"TORCH_HOME": tmp_path, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    with zipfile.ZipFile("Resemblyzer-0.1.4-py3-none-any.whl", "w") as wheel:
        wheel.writestr(_resemblyzer.MEMBER, b"weights")
        wheel.writestr(
            "Resemblyzer-0.1.4.dist-info/METADATA", "Metadata-Version: 2.1\nName: Resemblyzer\nVersion: 0.1.4\n"
        )
        wheel.writestr("Resemblyzer-0.1.4.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    with pytest.raises(UserError, match=r"(?s)checksum.*pip install --no-deps resemblyzer"):
        _resemblyzer.checkpoint()
    assert list(tmp_path.glob("hub/checkpoints/*")) == []
    monkeypatch.setattr(_resemblyzer, "SHA256", hashlib.sha256(b"weights").hexdigest())
    assert _resemblyzer.checkpoint().read_bytes() == b"weights"
