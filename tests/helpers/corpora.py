"""Small synthetic corpora in each layout."""

import functools
import io
import os
import pickle
import wave
from pathlib import Path

import numpy as np

import mmstyle
from mmstyle.corpus.read import read
from mmstyle.discovery import discover
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve

WORDS = ["good", "bad", "film", "plot", "very", "the", "was", "awful", "superb", "fine"]


def make_clips(count=40, widths=None, seed=0):
    """Word-aligned clips, with values that float16 holds exactly. Half are train."""
    rng = np.random.default_rng(seed)
    clips = []
    for row in range(count):
        words = [str(word) for word in rng.choice(WORDS, rng.integers(1, 7))]
        streams = {
            name: rng.normal(size=(len(words), width)).astype(np.float16).astype(np.float32)
            for name, width in ({"audio": 4, "vision": 3} if widths is None else widths).items()
        }
        split = "train" if row < count / 2 else "valid" if row < count * 3 / 4 else "test"
        label = float(rng.integers(-12, 13)) / 4
        clips.append({"id": f"v{row}[0]", "words": words, "streams": streams, "label": label, "split": split})
    return clips


def write_npz(path, clips, **changes):
    arguments = {
        "text": [" ".join(clip["words"]) for clip in clips],
        "modalities": {name: [clip["streams"][name] for clip in clips] for name in clips[0]["streams"]},
        **{key: [clip[key] for clip in clips] for key in ("id", "label", "split")},
    }
    return mmstyle.save_npz(path, **arguments | changes)


def word_vectors(width=6):
    values = np.random.default_rng(1).normal(size=(len(WORDS), width)).astype(np.float16).astype(np.float32)
    return dict(zip(WORDS, values, strict=True))


def write_vectors(path, vectors=None):
    lines = [f"{word} {' '.join(map(repr, values.tolist()))}\n" for word, values in (vectors or word_vectors()).items()]
    Path(path).write_text("".join(lines))
    return Path(path).resolve()


def by_split(clips, valid="valid"):
    return {valid if s == "valid" else s: [c for c in clips if c["split"] == s] for s in ("train", "valid", "test")}


def padded(arrays, steps, side, dtype=np.float32):
    result = np.zeros((len(arrays), steps, arrays[0].shape[1]), dtype)
    for row, array in enumerate(arrays):
        start = {"left": steps - len(array), "right": 0, "both": (steps - len(array)) // 2}[side]
        result[row, start : start + len(array)] = array
    return result


def mult_content(clips, steps=10, side="left", dtype=np.float32, text_width=6):
    vectors, content = word_vectors(text_width), {}
    for split, part in by_split(clips).items():
        content[split] = {
            "text": padded([np.array([vectors[w] for w in c["words"]]) for c in part], steps, side, dtype),
            **{n: padded([c["streams"][n] for c in part], steps, side, dtype) for n in part[0]["streams"]},
            "labels": np.array([c["label"] for c in part]).reshape(-1, 1, 1),
            "id": np.array([[c["id"].encode(), b"0", b"1"] for c in part]),
        }
    return content


def mmsa_content(clips, text_width=6, aligned=True):
    """With [CLS] and [SEP] steps, and text that is not zero where it is padded."""
    content = {}
    for split, part in by_split(clips).items():
        mask = np.array([np.arange(10) < len(c["words"]) + 2 for c in part], float)
        content[split] = {
            "raw_text": np.array([" ".join(c["words"]) for c in part]),
            "id": [c["id"].replace("[0]", "$_$0") for c in part],
            "regression_labels": np.array([c["label"] for c in part]),
            "classification_labels": np.zeros(len(part)),
            "text": np.random.default_rng(0).normal(size=(len(part), 10, text_width)),
            "text_bert": np.stack([mask * 7, mask, 0 * mask], axis=1),
        }
        for name in part[0]["streams"]:
            frames = [np.pad(c["streams"][name], [(1, 1), (0, 0)]) for c in part]
            content[split][name] = padded(frames, 10 if aligned else 25, "right")
            if not aligned:
                content[split][f"{name}_lengths"] = [len(clip) for clip in frames]
    return content


def dump(path, content, protocol=4):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(pickle.dumps(content, protocol))
    return Path(path).resolve()


def write_lines(folder, styles=None, pattern="{split}.{style}", counts=(24, 6, 6)):
    """The `lines` layout. `styles` gives each style's telling word."""
    Path(folder).mkdir(exist_ok=True)
    for style, word in (styles or {"0": "bad", "1": "good"}).items():
        for split, count in zip(("train", "dev", "test"), counts, strict=True):
            lines = [f"the {['film', 'plot'][i % 2]} was {'very ' * (i % 3)}{word} .\n" for i in range(count)]
            Path(folder, pattern.format(split=split, style=style)).write_text("".join(lines))
    return Path(folder).resolve()


_catalog = functools.cache(discover)


def read_data(data, settings=None, *, new=False):
    """Read a path, or several, as a recipe for recordings does. With `new`, as a finished run reads its input."""
    written = files.read("quickstart", {"use.data": "auto", "extract.modalities.audio": "logmel"} | (settings or {}))
    if new:
        return read(resolve(written, _catalog()), Path(data).absolute(), every_row=True)[1]
    return read(resolve(files.with_flags(written, data), _catalog()))[1]


def write_files(contents):
    """Write text files by path. A list of paths gives files that only have to exist."""
    for name, content in (contents if isinstance(contents, dict) else dict.fromkeys(contents, "")).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def silence(seconds, channels=1, rate=8000):
    """A WAV file's bytes."""
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(bytes(2 * channels * round(seconds * rate)))
    return content.getvalue()


def stretches(corpus):
    """Each clip's file from the working folder, its start, its end and its label."""
    return [(os.path.relpath(e.recording.path), e.recording.start, e.recording.end, e.label) for e in corpus.examples]
