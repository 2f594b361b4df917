"""Runs behind a server on loopback. The fixtures are made once for the tests of the API and of the page."""

import csv

import pytest

import mmstyle
from helpers import SMALL, TINY, media
from mmstyle import testing
from mmstyle.serving.answers import Answers
from mmstyle.serving.server import listening

MARKUP = "<img src=x onerror=alert(1)> **${1+1}**"


@pytest.fixture(scope="session")
def voiced(tmp_path_factory):
    """A run on synthetic recordings that reads words too, with markup for the name of a class."""
    folder = tmp_path_factory.mktemp("voiced")
    manifest = testing.synthetic_recordings(folder, clips=30)
    with manifest.open(newline="") as file:
        rows = [
            row | {"text": f"so {row['label']} today", "label": row["label"].replace("sad", MARKUP)}
            for row in csv.DictReader(file)
        ]
    with manifest.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    settings = {
        "extract.modalities.audio": "logmel",
        "augment.copies": 0,
        "aligner.whisper.name": str(media.tiny_whisper(folder / "whisper")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMSTYLE_CACHE", str(folder / "cache"))
        return mmstyle.run("stt_recordings", data=manifest, overrides=TINY | settings, out=folder / "run", device="cpu")


@pytest.fixture(scope="session")
def rewriter(tmp_path_factory):
    settings = TINY | SMALL["vae_quickstart"] | {"train.evaluate_test": False}
    return mmstyle.run("vae_quickstart", overrides=settings, out=tmp_path_factory.mktemp("vae") / "run", device="cpu")


def served(run):
    return listening(Answers(run._loaded), "127.0.0.1", 0)


def clip(run, number=0):
    return run.path.parent / "clips" / f"{number}.wav"


def left_in(uploads):
    return [path for path in uploads.folder.rglob("*") if path.is_file() and path.stat().st_size]
