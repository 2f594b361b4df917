"""The installed model is whole and small, opens by name, and has a card with its own scores. Whisper is not needed."""

import numpy as np

import mmstyle
from mmstyle.data import Example

CLASSES = ["angry", "fearful", "happy", "neutral", "sad"]


def test_it_is_listed_and_gives_a_probability_for_each_emotion():
    assert "emotion" in [model["name"] for model in mmstyle.list_components("ready")["ready_models"]]
    frames = np.random.default_rng(0).normal(size=(20, 4 * 512))  # in place of four blocks of Whisper's states
    (row,) = mmstyle.predict("emotion", [Example(id="1", modalities={"audio": frames})])
    assert [name for name in row if name.startswith("p_")] == [f"p_{name}" for name in CLASSES]
    assert row["prediction"] == max(CLASSES, key=lambda name: row[f"p_{name}"])


def test_it_is_small_and_its_card_is_its_own():
    run = mmstyle.load("emotion")
    assert sum(path.stat().st_size for path in run.path.iterdir()) < 3e6
    card = (run.path / "README.md").read_text(encoding="utf-8")
    assert " | ".join(f"{run.metrics['valid'][name]:.2f}" for name in ("uar", "accuracy", "confidence")) in card
