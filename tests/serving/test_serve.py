"""The server, on loopback: its API beside `predict`, and what it refuses."""

import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
import requests
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

import mmstyle
from helpers import dump, make_clips, media, mult_content, spawn, talk, train
from helpers.served import clip, left_in, served
from mmstyle import UserError
from mmstyle.serving import uploads as uploading
from mmstyle.serving.answers import Answers
from mmstyle.serving.server import secret_for


def test_eight_clients_at_once_get_the_answers_of_predict(voiced):
    files = [clip(voiced, number % 4) for number in range(8)]  # each is sent twice
    with served(voiced) as (address, uploads), ThreadPoolExecutor(8) as pool:
        answers = list(
            pool.map(
                lambda file: Client(address, verbose=False).predict(handle_file(file), "so calm", api_name="/predict"),
                files,
            )
        )
        assert left_in(uploads) == []
    assert not Path(os.environ["MMSTYLE_CACHE"]).exists()
    assert not uploads.folder.exists()
    for file, answer in zip(files, answers, strict=True):
        for missing, got in [((), answer), *answer["without"].items()]:
            (row,) = voiced.predict(file, text="so calm", missing=missing)
            assert all(got[key] == row[key] for key in row if key.startswith("p"))
        assert list(answer["without"]) == ["text", "audio"]


def test_bad_requests_are_refused_and_the_server_goes_on(voiced, monkeypatch):
    monkeypatch.setattr("mmstyle.serving.gate.MAX_BYTES", 1 << 20)
    monkeypatch.setattr("mmstyle.serving.answers.MAX_SECONDS", 3)
    Path("manifest.csv").write_text(f"file\n{clip(voiced)}\n")
    cases = [
        (media.cut(media.write_media("cut.wav", media.chord(2))), "", "^cut.wav: is cut short"),
        (media.write_media("long.wav", media.chord(4)), "", "is 4 s long, and this server takes up to 3 s"),
        ("manifest.csv", "", "^manifest.csv: cannot be read as audio or video"),
        (None, " ", "give a recording or type a sentence"),
    ]
    with served(voiced) as (address, uploads):
        client = Client(address, verbose=False)
        for file, text, cause in cases:
            with pytest.raises(AppError, match=cause):
                client.predict(file and handle_file(file), text, api_name="/predict")
        with pytest.raises(AppError, match="the speakers must be a number"):
            client.predict(handle_file("long.wav"), "turns.rttm", False, api_name="/timeline")
        with pytest.raises(AppError, match="2,001 characters"):
            client.predict(None, "a" * 2001, api_name="/predict")
        large = requests.post(f"{address}/gradio_api/upload", files={"files": ("a.wav", bytes(1 << 20) + bytes(9000))})
        assert large.status_code == 413
        assert large.json() == {"error": "the file is too large: this server takes up to 1 MB"}
        assert left_in(uploads) == []
        assert (
            client.predict(None, "so calm", api_name="/predict")["prediction"]
            == voiced.predict(clip(voiced), text="so calm", missing="audio")[0]["prediction"]
        )


def test_it_opens_no_file_and_no_url_that_a_request_names(voiced):
    visits = []
    other = HTTPServer(("127.0.0.1", 0), type("Other", (BaseHTTPRequestHandler,), {"do_GET": visits.append}))
    Thread(target=other.serve_forever, daemon=True).start()
    with other, served(voiced) as (address, uploads):
        beside = uploads.folder / "beside.wav"
        beside.write_bytes(clip(voiced).read_bytes())
        for path in (f"http://127.0.0.1:{other.server_port}/a.wav", str(clip(voiced)), str(beside)):
            for route in ("file", "proxy"):
                assert requests.get(f"{address}/gradio_api/{route}={path}", allow_redirects=False).status_code == 404
            data = [{"path": path, "meta": {"_type": "gradio.FileData"}}, ""]
            refusal = requests.post(f"{address}/gradio_api/call/predict", json={"data": data})
            assert "upload it again" in refusal.json()["error"]
        assert requests.get(address, headers={"Host": "elsewhere.invalid"}).status_code == 403
        assert requests.get(f"{address}/config").json()["analytics_enabled"] is False
        other.shutdown()
    assert visits == []


def test_a_secret_is_needed_for_the_page_and_the_api(voiced, monkeypatch):
    monkeypatch.delenv("MMSTYLE_SECRET", raising=False)
    assert secret_for("127.0.0.1") == secret_for("::1") == ""
    made = [secret_for(address) for address in ("0.0.0.0", "0.0.0.0", "::", "192.0.2.1")]
    assert len(set(made)) == 4
    assert min(map(len, made)) > 20
    monkeypatch.setenv("MMSTYLE_SECRET", "a/b")
    with pytest.raises(UserError, match="becomes part of a link"):
        secret_for("0.0.0.0")
    monkeypatch.setenv("MMSTYLE_SECRET", "fixed-0")
    call = media.write_media("call.wav", talk.conversation(["ann", "bob"])[0], layout="stereo")
    with served(voiced) as (link, _):
        address = link.removesuffix("/fixed-0/")
        for path in ("/", "/config", "/form.js", "/fixed-1/", "/fixed-", "/é/", "/gradio_api/info"):
            assert requests.get(address + path).status_code == 403
        for path in ("/answer", "/gradio_api/upload", "/gradio_api/call/predict"):
            assert "needs its secret" in requests.post(address + path).json()["error"]
        assert requests.get(link[:-1], headers={"Host": "colleague.invalid"}).url == link
        answer = Client(link, verbose=False).predict(handle_file(call), "channels", False, api_name="/timeline")
    rows = mmstyle.timeline(voiced, call, speakers="channels", words=False)
    assert answer["rows"] == [row | {"file": "call.wav"} for row in rows]
    assert len(rows) == 2


def test_no_features_of_an_upload_are_mapped_since_windows_could_not_delete_them(voiced, monkeypatch, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    answers = Answers(voiced._loaded)
    monkeypatch.setattr("mmap.mmap", None)
    assert answers.predict(answers.opened(clip(voiced), "a.wav"), "so calm")["prediction"]
    assert list(folder.iterdir()) == []


def test_uploads_that_nobody_asks_about_are_deleted(monkeypatch, tmp_path):
    monkeypatch.setattr(uploading, "MAX_WAITING", 2)
    uploads = uploading.Uploads(tmp_path)
    with open(__file__, "rb") as file:  # noqa: PTH123
        paths = [uploads.add("../a.wav", file) for _ in range(3)]
    assert [Path(path).exists() for path in paths] == [False, True, True]
    monkeypatch.setattr(uploading, "LIFETIME", -1)
    uploads.sweep()
    assert list(tmp_path.iterdir()) == []


def test_the_command_listens_on_loopback_and_ends_cleanly(rewriter, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with spawn("serve", rewriter.path, "--port", 0) as process:
        try:
            address = re.fullmatch(r"serving at (http://127\.0\.0\.1:\d+)\n", process.stdout.readline())[1]
            answer = Client(address, verbose=False).predict("The food was bad.", "positive", 0.5, api_name="/rewrite")
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait() == 0 or os.name == "nt"
    assert [answer["rewrite"]] == rewriter.transfer("The food was bad.", "positive", strength=0.5)
    assert not list(tmp_path.glob("mmstyle-uploads-*")) or os.name == "nt"


def test_what_cannot_be_served_is_refused(rewriter):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="cannot listen on"):
        mmstyle.serve(rewriter.path, port=taken.getsockname()[1])
    with pytest.raises(UserError, match="reads the word vectors of its data file"):
        mmstyle.serve(train(dump("d.pkl", mult_content(make_clips(16)))).path)
