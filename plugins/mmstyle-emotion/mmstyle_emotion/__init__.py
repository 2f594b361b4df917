"""Registers the pack in `model/` as the ready model `emotion`."""

from pathlib import Path

import mmstyle
from mmstyle.registry import Registries


@mmstyle.hookimpl
def mmstyle_register(registry: Registries) -> None:
    summary = "Emotion in the voice, learnt from actors. For non-commercial use, and not for decisions about people."
    registry.ready_models.add("emotion", Path(__file__).parent / "model", summary)
