"""The same sound gives the same samples: from any channel layout, with any offset, whole, in stretches or in blocks."""

import io
import os
import threading
from pathlib import Path

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.media import chord, cut, write_media
from mmstyle.data import BadMedia, Media
from mmstyle.media import seeking
from mmstyle.media.decoding import probe
from mmstyle.media.streaming import open_sound

VOICE, OTHER = chord(2, 44_100), np.random.default_rng(0).normal(0, 0.1, 88_200).astype(np.float32)


def written(*channels, name="a.wav"):
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(channels)]
    return write_media(name, np.stack(channels), rate=44_100, layout=layout, codec="pcm_f32le")


def streamed(source, **options):
    with open_sound(source) as stream:
        return np.concatenate(list(stream.blocks(**options)), axis=-1)


def close(ours, expected, tolerance=1e-5):
    return ours.shape == expected.shape and np.abs(ours - expected).max() < tolerance


@pytest.mark.parametrize(
    "channels",
    [(VOICE, -VOICE), (VOICE + 0.1,), (VOICE - 0.2, 0.3 - VOICE), (VOICE, -VOICE, *[0 * VOICE] * 4)],
    ids=["opposite phase", "offset", "both", "surround"],
)
def test_opposite_phase_and_an_offset_change_nothing(channels):
    for stretch in ((), (0.5, 1.25)):
        expected = Media(written(VOICE, name="plain.wav"), *stretch).sound()
        assert close(Media(written(*channels), *stretch).sound(), expected)


def test_a_channel_is_picked_and_unrelated_channels_are_averaged():
    path = written(VOICE, OTHER)
    for channel, samples in ((0, VOICE), (1, OTHER), (None, (VOICE + OTHER) / 2)):
        assert close(Media(path, channel=channel).sound(44_100), samples - samples.mean())
    with pytest.raises(BadMedia, match="has 2 channels, so it has no channel 2"):
        Media(path, channel=2).sound()


def test_an_array_sounds_like_its_file():
    path, both = written(VOICE, OTHER), np.stack([VOICE, OTHER])
    for array in (both, both.T, both.astype(np.float64).tolist(), (both * 2**15).astype(np.int16)):
        media = Media.from_array(array, 44_100)
        assert close(media.sound(), Media(path).sound(), 1e-4)
        assert close(attrs.evolve(media, start=0.5, channel=1).sound(), Media(path, 0.5, channel=1).sound(), 1e-4)
    assert close(Media.from_array((VOICE * 128 + 128.5).astype(np.uint8), 44_100).sound(44_100), VOICE, 0.005)


@pytest.mark.parametrize(
    ("array", "rate", "cause"),
    [
        (VOICE * 32768, 16_000, "divide them by 32768"),
        ([1, 2, 3], 16_000, "int64, which does not say where full scale is"),
        ([0.1, np.nan], 16_000, "NaN"),
        ([], 16_000, "empty"),
        (["a"], 16_000, "not numbers"),
        (np.zeros((80, 300)), 16_000, r"shape \(80, 300\)"),
        (VOICE, 44.1, "sampling_rate is 44.1"),
        (VOICE, None, "sampling_rate is None"),
    ],
)
def test_an_array_that_is_no_sound_is_refused_with_the_cause(array, rate, cause):
    with pytest.raises(BadMedia, match=cause):
        Media.from_array(array, rate)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(0.01, 3), st.sampled_from([8000, 16_000, 44_100]))
def test_blocks_of_any_length_join_to_the_whole(seconds, rate):
    media = Media.from_array(VOICE - VOICE.mean(), 44_100)
    assert close(streamed(media.source, rate=rate, seconds=seconds), media.sound(rate))


def test_blocks_keep_channels_apart_and_holes_in_place():
    path, both = written(VOICE, OTHER), np.stack([VOICE, OTHER])
    assert np.array_equal(streamed(path, rate=44_100, apart=True), both)
    assert np.array_equal(streamed(io.BytesIO(path.read_bytes()), rate=44_100, channel=1), OTHER)
    assert close(streamed(path, apart=True)[0], streamed(path, channel=0))
    assert close(streamed(written(VOICE, -VOICE), rate=44_100), VOICE)
    path = write_media("a.mkv", [(0, chord(1)), (3.5, chord(1))])
    assert close(streamed(path), np.concatenate([chord(1), np.zeros(40_000), chord(1)]), 1e-4)


def test_a_cut_file_gives_what_it_has_before_it_is_called_cut():
    blocks = []
    with pytest.raises(BadMedia, match="cut short"), open_sound(cut(write_media("a.wav", chord(5)))) as stream:
        blocks.extend(stream.blocks())
    assert sum(map(len, blocks)) == pytest.approx(40_000, abs=100)


def test_a_pipe_gives_blocks_before_it_is_closed():
    content, heard, early = write_media("a.wav", chord(6)).read_bytes(), threading.Event(), []
    reading, writing = os.pipe()

    def speak():
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content[: len(content) // 2])
            pipe.flush()
            early.append(heard.wait(20))
            pipe.write(content[len(content) // 2 :])

    (speaker := threading.Thread(target=speak)).start()
    with os.fdopen(reading, "rb") as pipe, open_sound(pipe) as stream:
        blocks = [heard.set() or block for block in stream.blocks()]
    speaker.join()
    assert early == [True]
    assert close(np.concatenate(blocks), chord(6), 1e-4)


@pytest.mark.parametrize(
    ("ending", "codec", "options"),
    [("mp3", "libmp3lame", {}), ("mp3", "libmp3lame", {"write_xing": "0"}), ("aac", "aac", {}), ("mpg", "mp2", {})],
)
def test_a_stretch_of_a_file_without_an_index_is_that_of_the_whole(ending, codec, options):
    sound = chord(8, 44_100) * np.linspace(0.2, 1, 352_800)
    path = write_media(f"a.{ending}", sound, rate=44_100, codec=codec, **options)
    whole, before = Media(path).sound(44_100), len(seeking._indexes)
    for start in np.arange(0.2, 7, 0.37):
        expected = whole[round(start * 44_100) :][:22_050]
        part = Media(path, start, start + 0.5).sound(44_100)
        assert np.linalg.norm(part - expected) < 0.05 * np.linalg.norm(expected)
    assert len(seeking._indexes) - before == (ending != "mpg")  # it was read once for all of them


def test_a_cut_is_found_between_ogg_pages_and_before_an_mp4s_index():
    content = write_media("a.ogg", chord(4, 48_000), rate=48_000, codec="libopus").read_bytes()
    Path("a.ogg").write_bytes(content[: content.index(b"OggS", len(content) // 2)])
    with pytest.raises(BadMedia, match="is cut short"):
        probe(Path("a.ogg"))
    for share in (0.5, 0.99):
        with pytest.raises(BadMedia, match="cut short"):
            probe(cut(write_media("a.mp4", chord(4), codec="aac"), share))


@pytest.mark.parametrize(
    ("name", "options"), [("a.aiff", {}), ("a.au", {}), ("a.mka", {}), ("a.wav", {"rf64": "always"})]
)
def test_a_cut_of_a_tenth_of_a_second_is_found_where_the_size_is_stated(name, options):
    path = write_media(name, chord(4), codec="pcm_s16le" if options else "pcm_s16be", **options)
    assert probe(path).seconds == pytest.approx(4, abs=0.05)
    with pytest.raises(BadMedia, match="is cut short"):
        probe(cut(path, 0.975))
