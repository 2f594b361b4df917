"""Each way in which a recording can be misread, on files that are made here."""

import http.server
import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.media import chord, cut, grey, write_media
from mmstyle.data import BadMedia, Media, cut_at_pauses
from mmstyle.media import decoding
from mmstyle.media.decoding import probe

FORMATS = [
    ("wav", "pcm_s16le", {}),
    ("wav", "pcm_u8", {}),
    ("wav", "pcm_s24le", {}),
    ("wav", "pcm_f32le", {}),
    ("flac", "flac", {}),
    ("mp3", "libmp3lame", {}),
    ("opus", "libopus", {}),
    ("m4a", "aac", {"movflags": "faststart"}),
    ("webm", "libopus", {}),
    ("mkv", "flac", {}),
    ("aiff", "pcm_s16be", {}),
    ("avi", "pcm_s16le", {}),
]


def error(ours, expected):
    """Relative to the expected signal, and away from the ends."""
    inner = slice(400, min(len(ours), len(expected)) - 400)
    return np.linalg.norm(ours[inner] - expected[inner]) / np.linalg.norm(expected[inner])


def times(path, start=0.0, end=None, rate=1000):
    return {round(time, 3): round(picture.mean()) for time, picture in Media(path, start, end).pictures(rate)}


@pytest.mark.parametrize(("ending", "codec", "options"), FORMATS)
def test_every_format_gives_the_sound_on_time_and_is_refused_when_cut(ending, codec, options):
    path = write_media(f"a.{ending}", chord(4, 48_000), rate=48_000, codec=codec, **options)
    assert probe(path).seconds == pytest.approx(4, abs=0.05)
    wave = Media(path).sound()
    assert len(wave) == pytest.approx(64_000, abs=400)
    assert error(wave, chord(4)) < 0.15
    part = Media(path, 2.25, 3.5).sound()
    assert len(part) == 20_000
    if ending not in ("webm", "mkv"):  # whose times are whole milliseconds
        assert error(part, chord(4)[36_000:]) < 0.15
    assert np.linalg.norm(part) == pytest.approx(np.linalg.norm(wave[36_000:56_000]), rel=0.02)
    with pytest.raises(BadMedia, match="is cut short"):
        probe(cut(path))


@pytest.mark.parametrize(
    ("ending", "codec", "options"), [("aac", "aac", {}), ("mp3", "libmp3lame", {"write_xing": "0"})]
)
def test_a_length_that_is_only_guessed_is_no_sign_of_a_cut(ending, codec, options):
    loud = np.random.default_rng(0).normal(0, 0.2, 32_000)
    path = write_media(f"a.{ending}", np.concatenate([np.zeros(64_000), loud]), codec=codec, **options)
    assert probe(path).seconds == pytest.approx(6, abs=0.2)


@pytest.mark.parametrize(
    ("ending", "codec", "options"),
    [
        ("caf", "pcm_s16le", {}),
        ("w64", "pcm_s16le", {}),
        ("asf", "pcm_s16le", {}),
        ("mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_a_cut_is_found_where_ffmpeg_takes_the_length_from_what_is_left(ending, codec, options):
    path = write_media(f"a.{ending}", chord(4), codec=codec, **options)
    assert probe(path).seconds == pytest.approx(4, abs=0.1)
    with pytest.raises(BadMedia, match="is cut short"):
        probe(cut(path))


@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_f32le"])
@pytest.mark.parametrize(
    ("layout", "gains"),
    [("stereo", [1, 1]), ("5.1", [0, 0, 1, 0, 0, 0]), ("5.1", [1, 1, 0, 0, 0, 0]), ("5.1", [1] * 6)],
)
def test_mono_stereo_and_surround_copies_are_equally_loud(layout, gains, codec):
    path = write_media("a.wav", np.outer(gains, chord(1, 48_000)), rate=48_000, layout=layout, codec=codec)
    assert error(Media(path).sound(), chord(1)) < 1e-3


def test_a_data_stream_is_passed_over():
    def timecode(file):
        file.metadata["timecode"] = "01:00:00:00"

    path = write_media("a.mov", chord(1), [(i / 25, grey(100)) for i in range(25)], prepare=timecode)
    with av.open(str(path)) as file:
        assert "data" in [stream.type for stream in file.streams]
    assert probe(path).pictures
    assert error(Media(path).sound(), chord(1)) < 1e-3


def test_sound_that_starts_late_or_has_a_hole_stays_at_its_time():
    path = write_media("a.mkv", [(0.5, chord(1)), (2.5, chord(1))], [(0, grey(0)), (3.4, grey(0))])
    expected = np.concatenate([np.zeros(8000), chord(1), np.zeros(16_000), chord(1)])
    assert Media(path).sound() == pytest.approx(expected, abs=1e-3)
    assert Media(path, 2, 3).sound() == pytest.approx(expected[32_000:48_000], abs=1e-3)


def test_with_a_variable_frame_rate_a_flash_keeps_its_time():
    moments = [*np.arange(0, 1, 0.02), 1.0, 1.5, 2.0, 2.5, 3.0]
    path = write_media("a.mp4", pictures=[(time, grey(250 * (time == 2))) for time in moments])
    assert [time for time, level in times(path).items() if level > 200] == [2.0]
    assert list(times(path, rate=2)) == [0, 0.5, 1, 1.5, 2, 2.5, 3]


@pytest.mark.parametrize(
    ("matrix", "shape", "corner"),
    [
        ((0, 1, -1, 0), (48, 32), (0, -1)),
        ((-1, 0, 0, -1), (32, 48), (-1, -1)),
        ((0, -1, 1, 0), (48, 32), (-1, 0)),
        ((-1, 0, 0, 1), (32, 48), (0, -1)),
        ((1, 0, 0, -1), (32, 48), (-1, 0)),
        ((0, 1, 1, 0), (48, 32), (0, 0)),
        ((0, -1, -1, 0), (48, 32), (-1, -1)),
    ],
)
def test_a_phones_rotation_and_mirroring_are_applied(matrix, shape, corner):
    """The track's matrix (a, b, c, d) shows the point (x, y) at (ax + cy, bx + dy), with y downwards."""
    picture = grey(0)
    picture[:8, :8] = 250
    content = bytearray(write_media("a.mp4", pictures=[(0, picture)]).read_bytes())
    a, b, c, d = matrix
    place = content.index(b"tkhd") + 44
    content[place : place + 20] = np.array([a << 16, b << 16, 0, c << 16, d << 16], ">i4").tobytes()
    Path("a.mp4").write_bytes(content)
    ((_, upright),) = Media("a.mp4").pictures(1)
    assert upright.shape[:2] == shape
    assert upright[corner].min() > 200


@pytest.mark.parametrize("ending", ["mp4", "mkv", "ts"])
def test_a_seek_does_not_give_the_keyframe_before(ending):
    path = write_media(f"a.{ending}", pictures=[(i / 25, grey(2 * i)) for i in range(110)])
    found = times(path, 3, 3.2)
    assert list(found) == [0, 0.04, 0.08, 0.12, 0.16]
    assert list(found.values()) == pytest.approx([150, 152, 154, 156, 158], abs=3)


def test_a_file_without_sound_says_so_and_one_without_video_has_no_pictures():
    silent, blind = write_media("a.mp4", pictures=[(0, grey(0))]), write_media("a.wav", chord(1))
    assert not probe(silent).sound
    with pytest.raises(BadMedia, match="has no sound"):
        Media(silent).sound()
    assert times(blind) == {}


def test_an_albums_cover_is_no_video():
    def cover(file):
        stream = file.add_stream("png", width=48, height=32, pix_fmt="rgb24", time_base=Fraction(1, 25))
        stream.disposition = av.stream.Disposition.attached_pic
        return stream.encode(av.VideoFrame.from_ndarray(grey(9), format="rgb24")) + stream.encode()

    path = write_media("a.mp3", chord(1), codec="libmp3lame", prepare=cover)
    with av.open(str(path)) as file:
        assert file.streams.video
    assert not probe(path).pictures


def test_neither_a_name_nor_a_playlist_opens_anything_else():
    asked, other = [], write_media("other.ts", chord(1), codec="mp2").resolve()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(other.read_bytes())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/other.ts"
        for name, target in (("remote.m3u8", url), ("local.m3u8", other)):
            Path(name).write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n")
        Path("list.wav").write_text("ffconcat version 1.0\nfile other.ts\n")
        try:
            for name in (url, "remote.m3u8", "local.m3u8", "list.wav"):
                with pytest.raises(BadMedia):
                    Media(name).sound()
            assert asked == []
            av.open(url).close()  # as FFmpeg would, left to itself
            assert asked
        finally:
            server.shutdown()


def test_the_limits_are_named(monkeypatch):
    path = write_media("a.mkv", chord(4), [(0, grey(0))])
    monkeypatch.setattr(decoding, "MAX_SECONDS", 2)
    with pytest.raises(BadMedia, match="limit of 2 s"):
        Media(path).sound()
    assert len(Media(path, 2, 4).sound()) == 32_000
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    with pytest.raises(BadMedia, match="48 × 32; the limit is 1,000 pixels"):
        probe(path)


def test_damage_inside_a_file_and_samples_that_are_no_numbers_are_refused():
    content = bytearray(write_media("a.m4a", chord(4), codec="aac").read_bytes())
    content[3000:12_000] = np.random.default_rng(0).bytes(9000)
    Path("a.m4a").write_bytes(content)
    with pytest.raises(BadMedia, match=r"damaged|cannot be read"):
        Media("a.m4a").sound()
    with pytest.raises(BadMedia, match="NaN"):
        Media(write_media("a.wav", np.full(1600, np.nan), codec="pcm_f32le")).sound()


@given(st.integers(1, 5000), st.floats(1, 10))
def test_pieces_cover_the_sound_and_none_is_too_long_or_a_scrap(samples, seconds):
    wave = np.random.default_rng(samples).normal(size=samples)
    pieces = cut_at_pauses(wave, 100, seconds)
    lengths = [len(piece) for _, piece in pieces]
    assert np.array_equal(np.concatenate([piece for _, piece in pieces]), wave)
    assert [start * 100 for start, _ in pieces] == pytest.approx(np.cumsum([0, *lengths[:-1]]))
    assert max(lengths) <= seconds * 100
    assert len(pieces) == 1 or min(lengths) >= int(seconds * 100) // 3


def test_long_sound_is_cut_in_its_pause():
    wave = np.ones(4000)
    wave[2200:2230] = 0
    assert 22 < cut_at_pauses(wave, 100, 30)[1][0] < 22.3
