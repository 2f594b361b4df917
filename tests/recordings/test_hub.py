"""Pretrained models: their fingerprints, and their commits in a stand-in for Hugging Face's cache."""

import hashlib
import shutil
import socket
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from torch import nn

from mmstyle import hub

FIRST, SECOND = "a" * 40, "b" * 40


def block(*names):
    torch.manual_seed(0)
    parts = {name: nn.Linear(2, 2) for name in ("attention", "mlp", "layernorm_before", "layernorm_after")}
    return nn.ModuleList([nn.ModuleDict({name: parts[name] for name in names})])


def test_a_fingerprint_outlasts_a_new_order_of_the_weights_and_so_does_a_stored_one():
    then = block("attention", "mlp", "layernorm_before", "layernorm_after")
    now = block("attention", "layernorm_before", "layernorm_after", "mlp")
    assert hub.fingerprint(then) == hub.fingerprint(now) != hub.fingerprint(now, "a setting")
    stored = hashlib.sha256(b"".join(x.numpy().tobytes() for x in then.state_dict().values())).hexdigest()[:32]
    with hub.pinned({}, [stored]):
        assert hub.fingerprint(then) == hub.fingerprint(now, "a setting") == stored
        now[0].mlp.bias.data[0] += 1
        assert hub.fingerprint(now) != stored


def test_a_cached_model_loads_at_its_pinned_commit_without_the_network(vit, monkeypatch):
    repository = Path("hub/models--lab--vit").resolve()
    for commit in (FIRST, SECOND):
        shutil.copytree(vit, repository / "snapshots" / commit)
    (repository / "snapshots" / SECOND / "preprocessor_config.json").write_text('{"image_mean": 0.1}')
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(FIRST)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # for which the library makes a call of its own
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"it looked up {host}"))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"it connected to {address}"))

    def mean(revisions):
        with hub.pinned(revisions):
            hub.load_model("lab/vit", "key", optional=("pooler.",))
            return hub.load_preprocessor("lab/vit", "key", pictures=True)["image_mean"]

    assert mean(recorded := {}) == [0.5] * 3
    assert recorded == {"lab/vit": FIRST}
    (repository / "refs/main").write_text(SECOND)
    assert (mean(recorded), mean({})) == ([0.5] * 3, 0.1)
