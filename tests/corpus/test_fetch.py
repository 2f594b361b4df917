"""Downloads, against a server of our own on loopback."""

import gzip
import hashlib
import http.server
import threading
from pathlib import Path

import pytest

from mmstyle.corpus import _http, downloads

CONTENT = b"\x80\x04 the corpus" + bytes(range(256)) * 4
TARGET = Path("data/mosi/mosi_data.pkl")


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.file`, with ranges. Each request takes the next of `server.faults`."""

    def do_GET(self):
        server, asked = self.server, self.headers["Range"]
        server.ranges.append(asked)
        fault = server.faults.pop(0) if server.faults else {}
        if "replace" in fault:
            server.file.write_bytes(fault["replace"])
        if "status" in fault or not server.file.exists():
            return self.send_error(fault.get("status", 404))
        content = server.file.read_bytes()
        tag = f'"{hashlib.sha256(content).hexdigest()}"'
        ranged = asked and not fault.get("no ranges") and self.headers.get("If-Range", tag) == tag
        start = fault.get("start", int(asked[6:-1])) if ranged else 0
        body = gzip.compress(content) if fault.get("gzip") else content[start:]
        self.send_response(200 if not ranged else 206 if body else 416)
        if ranged:
            self.send_header("Content-Range", f"bytes {f'{start}-{len(content) - 1}' if body else '*'}/{len(content)}")
        if fault.get("gzip"):
            self.send_header("Content-Encoding", "gzip")
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: fault.get("cut")])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.file, server.faults, server.ranges = tmp_path / "served", [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        root = f"http://127.0.0.1:{server.server_port}"
        copy = downloads.Download("mosi/mosi_data.pkl", f"{root}/gone", hashlib.sha256(CONTENT).hexdigest())
        unsummed = downloads.Download("plain/file", f"{root}/gone", None)
        monkeypatch.setattr(
            downloads, "COPIES", {"mosi": [copy], "plain": [unsummed], "yelp": downloads.COPIES["yelp"]}
        )
        monkeypatch.setattr(_http, "PAUSES", (0, 0))
        monkeypatch.setenv("MMSTYLE_MIRROR", root)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.fixture
def served(server):
    """The file that the server gives."""
    return server.file


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        ([{"cut": 500}], [None, "bytes=500-"]),
        ([{"cut": 200}] * 4, [None, "bytes=200-", "bytes=400-", "bytes=600-", "bytes=800-"]),
        ([{"cut": 500}, {"status": 503}], [None, "bytes=500-", "bytes=500-"]),
        ([{"cut": 500}, {"no ranges": True}], [None, "bytes=500-"]),
        ([{"cut": 500}, {"start": 400}], [None, "bytes=500-", None]),
        ([{"cut": 500, "replace": CONTENT[::-1]}, {"replace": CONTENT}], [None, "bytes=500-"]),
        ([{"gzip": True}], [None]),
    ],
    ids=["cut", "cut more often than it retries", "busy", "no ranges", "another range", "replaced", "compressed"],
)
@pytest.mark.parametrize("name", ["mosi", "plain"])
def test_a_download_that_is_cut_resumes(name, faults, ranges, server, cli):
    server.file.write_bytes(CONTENT)
    server.faults += faults
    status, stdout, _ = cli("data", "fetch", name)
    assert status == 0
    assert server.ranges == ranges
    assert [path.read_bytes() for path in Path(stdout.strip()).parent.iterdir()] == [CONTENT]


def test_the_next_command_goes_on_from_what_one_that_gave_up_has_kept(server, cli):
    server.file.write_bytes(CONTENT)
    server.faults += [{"cut": 500}, {"status": 503}, {"status": 503}]
    status, _, stderr = cli("data", "fetch", "mosi")
    assert status == 2
    assert "500 bytes are kept" in stderr
    assert not TARGET.exists()
    assert cli("data", "fetch", "mosi")[0] == 0
    assert server.ranges[3:] == ["bytes=500-"]
    assert TARGET.read_bytes() == CONTENT


@pytest.mark.parametrize("kept", [b"other bytes", CONTENT, CONTENT + b"more"], ids=["wrong", "whole", "too long"])
def test_whatever_was_kept_the_right_file_arrives(kept, served, cli):
    served.write_bytes(CONTENT)
    TARGET.parent.mkdir(parents=True)
    TARGET.with_name(f".{TARGET.name}.partial").write_bytes(kept)
    assert cli("data", "fetch", "mosi")[0] == 0
    assert [path.read_bytes() for path in TARGET.parent.iterdir()] == [CONTENT]


def test_a_server_that_never_gets_further_is_given_up(server, cli):
    server.file.write_bytes(CONTENT)
    server.faults += [{"cut": 500, "no ranges": True}] * 9
    assert cli("data", "fetch", "plain")[0] == 2
    assert len(server.ranges) == 3
    assert not list(Path("data/plain").iterdir())


def test_a_copy_of_several_files_gives_their_folder(served, cli):
    served.write_bytes(b"the food was good .\n")
    assert cli("data", "fetch", "yelp")[1] == f"{Path('data/yelp').resolve()}\n"
    assert len(list(Path("data/yelp/references").iterdir())) == 8


def test_a_download_is_checked_put_in_place_and_not_repeated(served, cli):
    served.write_bytes(CONTENT)
    assert cli("data", "fetch", "mosi")[:2] == (0, f"{TARGET.resolve()}\n")
    served.unlink()
    assert cli("data", "fetch", "mosi")[0] == 0
    assert TARGET.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "404"), (b"<html>Quota", "HTML page"), (CONTENT[:5], "checksum")]
)
def test_a_bad_download_leaves_nothing_and_says_where_the_file_goes(content, cause, served, cli):
    if content:
        served.write_bytes(content)
    status, _, stderr = cli("data", "fetch", "mosi")
    assert (status, cause in stderr, f"put it at {TARGET.resolve()}" in stderr) == (2, True, True)
    assert not list(TARGET.parent.iterdir())


def test_a_file_of_the_users_own_is_left_alone(served, cli):
    served.write_bytes(CONTENT)
    TARGET.parent.mkdir(parents=True)
    TARGET.write_bytes(b"mine")
    assert cli("data", "fetch", "mosi")[0] == 2
    assert TARGET.read_bytes() == b"mine"


def test_an_unknown_name_gets_the_nearest(served, cli):
    assert 'did you mean "mosi"' in cli("data", "fetch", "mosii")[2]
