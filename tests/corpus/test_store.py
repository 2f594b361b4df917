"""Frames on disk: the store, mapped npz files, and how little of them a run reads."""

import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import mmstyle
from helpers import make_clips, outcome, train, write_npz
from mmstyle.data import Corpus, Example, Source
from mmstyle.features.scaler import Scaler
from mmstyle.storage.store import Store, on_disk
from mmstyle_plugins.data import npz


@given(st.lists(arrays(np.float32, array_shapes(min_dims=2, max_dims=2)), min_size=1, max_size=4))
def test_frames_come_back_as_they_went_in_with_the_same_warnings(clips):
    writer = Store(name := uuid.uuid4().hex)
    for row, frames in enumerate(clips):
        writer.put(str(row), frames, {"row": row})
    writer.flush()
    reader = Store(name)
    for row, frames in enumerate(clips):
        np.testing.assert_array_equal(reader[str(row)], frames)
        assert reader[str(row)].details == {"row": row}
        stored, held = (Corpus([Example(id="a", modalities={"x": x})]) for x in (reader[str(row)], frames))
        assert on_disk(stored.examples[0].modalities["x"])
        assert stored.warnings() == held.warnings()


def test_a_cut_shard_and_an_unflushed_clip_count_as_absent():
    store = Store("s")
    store.put("cut", np.ones((50, 4)))
    store.flush()
    (shard,) = store.folder.glob("*.npy")
    store.put("whole", np.ones((2, 4)))
    store.flush()
    store.put("unflushed", np.ones((2, 4)))
    folder = store.folder
    del store
    (folder / shard.name).write_bytes(shard.read_bytes()[:-8])
    assert [key for key in ("cut", "whole", "unflushed") if key in Store("s")] == ["whole"]


@pytest.mark.parametrize("settings", [{}, {"data.windows.audio": 2}])
def test_a_mapped_file_trains_to_the_same_run(settings, monkeypatch):
    path = write_npz("clips.npz", make_clips())
    held = train(path, settings)
    monkeypatch.setattr(npz, "MAP_FROM", 0)
    assert on_disk(npz.Npz(None, Source(path)).read().examples[0].modalities["audio"])
    mapped = train(path, settings)
    assert outcome(mapped.path) == outcome(held.path)
    assert held.evaluate() == mapped.evaluate()


def test_a_flipped_byte_in_a_mapped_file_is_refused(monkeypatch):
    clips = make_clips()
    content = bytearray(write_npz("clips.npz", clips).read_bytes())
    content[content.index(clips[3]["streams"]["audio"].tobytes())] ^= 1
    Path("clips.npz").write_bytes(content)
    monkeypatch.setattr(npz, "MAP_FROM", 0)
    with pytest.raises(mmstyle.UserError, match="CRC"):
        mmstyle.inspect_data("clips.npz")


def test_checking_a_recipe_does_not_copy_mapped_frames(monkeypatch):
    path = write_npz("wide.npz", make_clips(200), modalities={"audio": np.ones((200, 100, 1000), np.float32)})
    monkeypatch.setattr(npz, "MAP_FROM", 0)
    mmstyle.check("quickstart")  # so that imports are not counted
    tracemalloc.start()
    mmstyle.check("quickstart", data=path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5


def test_scoring_a_split_standardises_that_split_alone(monkeypatch):
    run, seen, scale = train(write_npz("clips.npz", make_clips(40, {"audio": 4}))), [], Scaler.__call__
    monkeypatch.setattr(Scaler, "__call__", lambda self, clip: seen.append(1) or scale(self, clip))
    run.evaluate(split="test")
    assert len(seen) == 10
