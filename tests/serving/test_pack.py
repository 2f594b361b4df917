"""A pack answers as its run does, tells nothing of its data, and opens by folder, by name and from the hub."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

import mmstyle
from helpers import ROOT, make_clips, plugin, train, write_npz, write_vectors
from helpers.media import tiny_whisper, write_media
from mmstyle import UserError
from mmstyle.records.folder import PACKED_FILES

SENTENCES = ["zebras quarrel beneath marmalade", "quietly orbit seven walruses"]
SPEAKERS = ["Ottoline", "Barnabas", "Thaddeus", "Perpetua", "Cornelius", "Wilhelmina"]
BARE = {"use.backbone": "identity", "use.fusion": "none", "model.predictor.pool": "mean"}


def planted_corpus(folder):
    """Tones, whose every name is one that nothing else would hold."""
    lines, time = ["id,file,utterance,label,speaker"], np.arange(4000) / 16_000
    for number in range(24):
        speaker, high = SPEAKERS[number % 6], number // 6 % 2
        file = f"wardsix/{speaker}_visit{number}.wav"
        write_media(folder / file, 0.3 * np.sin(2 * np.pi * (200 + 900 * high + 7 * number) * time))
        lines.append(f"casefile{number},{file},{SENTENCES[number % 2]},{['low', 'high'][high]},{speaker}")
    (folder / "admissions.csv").write_text("\n".join(lines))
    return folder / "admissions.csv"


def content(folder):
    return b"".join(path.read_bytes() for path in sorted(Path(folder).iterdir())).lower()


def test_a_pack_tells_nothing_of_its_data_and_answers_alike_elsewhere(cli, tmp_path, monkeypatch):
    data, whisper = planted_corpus(tmp_path / "clinicnorth"), tiny_whisper(tmp_path / "hiddenmodels" / "encoder")
    settings = {"extractor.whisper.name": whisper, "extractor.whisper.block": 2, "data.table.text": "utterance"}
    settings |= {"augment.copies": 0}
    run = train(data, settings, "stt_recordings", out="secretrun")
    status, _, warnings = cli("pack", "secretrun", "--out", "packed")
    assert status == 0
    assert sorted(path.name for path in Path("packed").iterdir()) == sorted(PACKED_FILES)

    planted = [*SENTENCES, *SPEAKERS, "clinicnorth", "wardsix", "admissions", "casefile", "hiddenmodels", "secretrun"]
    planted = [text.lower().encode() for text in (*planted, str(tmp_path), str(ROOT))]
    assert [text for text in planted if text in content("packed")] == []
    everything = b"".join(path.read_bytes() for path in Path("secretrun").rglob("*.*")).lower()
    assert sum(text in everything for text in planted) > 10  # so the search can find them
    for text in (warnings, Path("packed/README.md").read_text(encoding="utf-8")):
        assert "8 words of the data" in text
        assert "extractor.whisper.name" in text

    wanted, scores = run.predict(data), run.evaluate(data)
    shutil.move("packed", "moved")
    shutil.rmtree("secretrun")
    monkeypatch.setenv("MMSTYLE_CACHE", str(tmp_path / "empty"))
    moved = mmstyle.load("moved", overrides={"extractor.whisper.name": shutil.move(whisper, tmp_path / "copy")})
    for got, row in zip(moved.predict(data), wanted, strict=True):
        assert got == pytest.approx(row, abs=1e-5)
    assert moved.evaluate(data)["test"] == pytest.approx(scores["test"], abs=1e-5)  # no training clip is scored
    for command in (["eval", "moved"], ["report", "moved"]):
        assert "is a pack" in cli(*command)[2]
    assert "already exists" in cli("pack", "moved", "--out", "moved", "--set", "extractor.whisper.name=copy")[2]


def test_a_pack_of_words_alone_keeps_no_digest_by_which_to_guess_a_sentence():
    Path("lines.csv").write_text("text,label\n" + "".join(f"film {n} was fine,{'ab'[n % 2]}\n" for n in range(30)))
    run = train("lines.csv", BARE)
    folder = mmstyle.pack(run.path, "packed")
    assert json.loads((folder / "pack.json").read_text())["keys"] == {}
    with pytest.raises(UserError, match="was trained on it"):
        mmstyle.evaluate(folder, data="lines.csv")
    assert mmstyle.predict(folder, ["fine film"]) == run.predict(["fine film"])


def test_set_changes_only_what_the_weights_do_not_depend_on(cli, tiny_bert):
    data = write_npz("clips.npz", make_clips(24))
    run = train(data, {"backbone.pretrained.name": shutil.copytree(tiny_bert, "bert")}, "bert_frozen_mosi", out="run")
    wanted = cli("predict", "run", data)[1]
    mmstyle.pack(run.path, "packed")
    shutil.move("bert", "elsewhere")
    for folder in ("run", "packed"):
        assert cli("predict", folder, data, "--set", "backbone.pretrained.name=elsewhere")[:2] == (0, wanted)
    status, _, message = cli("eval", "run", "--set", "train.lr=9")
    assert status == 2
    assert "train.lr = " in message
    assert "backbone.pretrained.name" in message  # among the keys that may change


def test_a_pack_asks_for_its_vectors_only_for_new_words(tmp_path):
    vectors = write_vectors(tmp_path / "vectors.txt")
    run = train(write_npz("clips.npz", make_clips(24)), BARE | {"data.vectors": str(vectors)})
    folder, wanted = mmstyle.pack(run.path, "packed"), run.predict(["good film", "good xylophone"])
    assert str(tmp_path).lower().encode() not in content(folder)
    vectors = shutil.move(vectors, "renamed.txt")
    assert mmstyle.predict(folder, ["good film"]) == run.predict(["good film"])
    with pytest.raises(UserError, match="vectors file"):
        mmstyle.predict(folder, ["good xylophone"])
    assert mmstyle.predict(folder, ["good film", "good xylophone"], overrides={"data.vectors": vectors}) == wanted


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    """Two packs that answer differently."""
    folder = tmp_path_factory.mktemp("packs")
    runs = [train(settings=BARE, seed=seed, out=folder / f"run{seed}") for seed in (0, 1)]
    return [mmstyle.pack(run.path, folder / f"pack{seed}") for seed, run in enumerate(runs)]


def answer(run, **arguments):
    return mmstyle.predict(run, ["a good film"], **arguments)[0]["prediction"]


READY = """
import mmstyle

@mmstyle.hookimpl
def mmstyle_register(registry):
    registry.ready_models.add("mood", {!r}, "Mood from words.")
"""


def test_a_ready_model_opens_by_name_unless_a_folder_has_it(cli, packs):
    plugins = plugin(READY.format(str(packs[0])))
    assert answer("mood", plugins=plugins) == answer(packs[0]) != answer(packs[1])
    assert "Mood from words." in cli("list", "ready", "--plugin", *plugins)[1]
    with pytest.raises(UserError, match='did you mean "mood"'):
        answer("moods", plugins=plugins)
    with pytest.raises(UserError, match='"mood" is registered twice'):
        answer("mood", plugins=plugins * 2)
    shutil.copytree(packs[1], "mood")
    assert answer("mood", plugins=plugins) == answer(packs[1])


@pytest.fixture
def hub(packs, tmp_path, monkeypatch):
    """A stand-in for the hub's downloads, on loopback. Gives the paths that it was asked for."""
    old, new, asked = "a" * 40, "b" * 40, []
    other = tmp_path / "other"
    other.mkdir()
    commits = {"lab/mood": {old: packs[0], new: packs[1]}, "lab/other": {new: other}}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            repository, _, rest = self.path[1:].partition("/resolve/")
            revision, _, name = rest.partition("/")
            commit, body = {"main": new, "v1": old}.get(revision, revision), b""
            if repository not in commits:
                headers = {"X-Error-Code": "RepoNotFound"}
            elif commit not in commits[repository]:
                headers = {"X-Error-Code": "RevisionNotFound"}
            elif not (path := commits[repository][commit] / name).is_file():
                headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            else:
                body = path.read_bytes()
                headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
            self.send_response(200 if body else 404)
            for header in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        assert huggingface_hub.hf_hub_url("lab/mood", "pack.json").startswith(address)
        yield asked
        server.shutdown()


def test_a_pack_loads_from_the_hub_at_a_revision_and_then_offline(cli, hub, packs, monkeypatch):
    assert answer("hf://lab/mood") == answer(packs[1])
    assert answer("hf://lab/mood@v1") == answer(Path("hf://lab/mood@v1")) == answer(packs[0])
    assert {path.rpartition("/")[2] for path in hub if "/resolve/" in path} == set(PACKED_FILES)
    for address, cause in {
        "lab/none": "no such model",
        "lab/mood@v9": 'no revision "v9"',
        "lab/other": "not a whole pack",
        "mood": "expected hf://OWNER/NAME",
    }.items():
        status, _, message = cli("eval", f"hf://{address}")
        assert (status, f"hf://{address}: " in message, cause in message) == (2, True, True), message

    hub.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert answer("hf://lab/mood") == answer(packs[1])
    with pytest.raises(UserError, match="not in the cache"):
        answer("hf://lab/new")
    assert hub == []
