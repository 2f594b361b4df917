"""Our parsers as functions of bytes. Each raises if its parser does anything but read well or refuse well.

To refuse well is to raise a `UserError` that we worded. One that only wraps an IndexError, say, names no cause.
"""

import contextlib
import copy
import csv
import functools
import io
import pickle
import traceback
import warnings
from pathlib import Path

import numpy as np

from helpers.corpora import by_split, make_clips, mmsa_content, mult_content, write_files
from mmstyle import UserError
from mmstyle.corpus.read import read
from mmstyle.data import split_named
from mmstyle.discovery import discover
from mmstyle.features.vectors import read_vectors
from mmstyle.recipe import files
from mmstyle.recipe.resolve import resolve

_ACCIDENTS = (LookupError, AttributeError, TypeError, ArithmeticError, AssertionError, StopIteration, NameError)
_catalog = functools.cache(discover)


@contextlib.contextmanager
def refusing_well():
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            yield
    except UserError as error:
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        # A broken pickle fails in many ways inside the unpickler, and "cannot be read as a pickle" is the cause.
        unpickling = any(frame.name == "load_pickle" for frame in traceback.extract_tb(cause.__traceback__))
        if isinstance(cause, (*_ACCIDENTS, RuntimeWarning)) and not unpickling:
            raise cause from None
        _require_short(error, 10_000)


def _require_short(error, limit):
    assert len(str(error)) < limit, "the message repeats too much of the file"


@functools.cache
def _recipe(media):
    settings = {"use.data": "auto"} | ({"extract.modalities.audio": "logmel"} if media else {})
    return resolve(files.read("quickstart", settings), _catalog())


def _corpus(path, media=False):
    """Read data, and check what later stages rely on. None if it is refused."""
    with refusing_well():
        _, corpus = read(_recipe(media), Path(path))
        for example in corpus.examples:
            assert isinstance(example.id, str), "an id is not text"
            assert all(isinstance(word, str) for word in example.words or ()), "a word is not text"
            for name, frames in example.modalities.items():
                assert not frames.size or frames.shape[1:] == (corpus.modalities[name],), "a clip has another width"
            for media_ in example.media.values():
                assert 0 <= media_.start < (media_.end or np.inf), "a stretch of a recording is empty"
        assert corpus.fingerprint
        return corpus
    return None


def table(data):
    """Any bytes as a table. Then as cells that a spreadsheet saves, which must come back as they are."""
    Path("fuzzed.csv").write_bytes(data)
    _corpus("fuzzed.csv")
    cells = data[1:].decode(errors="ignore").split("|")[:8]
    rows = [[cell, str(row), "train"] for row, cell in enumerate(cells)]
    dialect = data[0] if data else 0
    quoting = csv.QUOTE_ALL if dialect & 4 else csv.QUOTE_MINIMAL
    csv.writer(text := io.StringIO(), delimiter=",;\t,"[dialect & 3], quoting=quoting).writerows(
        [["text", "label", "split"], *rows]
    )
    Path("fuzzed.csv").write_bytes(text.getvalue().encode())
    # A TSV's quotes may be bare, so a cell that holds tabs and a line end cannot be told from two rows.
    if (corpus := _corpus("fuzzed.csv")) and not (dialect & 3 == 2 and any("\t" in cell for cell in cells)):
        got = [(list(example.words), example.label) for example in corpus.examples]
        assert got == [(cell.split(), row) for row, cell in enumerate(cells)], "a saved table is misread"


def manifest(data):
    Path("fuzzed.csv").write_bytes(data)
    _corpus("fuzzed.csv", media=True)


def _among(name, data, others):
    """Read a folder that has this file beside a recording and these others."""
    folder = Path(f"with {Path(name).name}")
    write_files({folder / own: content for own, content in ({"a.wav": ""} | others | {name: data}).items()})
    _corpus(folder, media=True)


def json_lines(data):
    _among("metadata.jsonl", data, {})


def label_studio(data):
    _among("export.json" if data.startswith(b"[") else "export.csv", data, {})


def annotations(data):
    """A TextGrid, ELAN's file or Audacity's labels, by the first byte."""
    _among({b"F": "a.TextGrid", b"<": "a.eaf"}.get(data[:1], "a.txt"), data, {})


def kaldi(data):
    """Three files, parted by zero bytes: the recordings, the segments and the labels."""
    recordings, segments, labels = [*data.split(b"\0", 2), b"", b""][:3]
    _among("wav.scp", recordings, {"segments": segments, "utt2emo": labels})


def iemocap(data):
    _among("dialog/EmoEvaluation/Ses01F_impro01.txt", data, {"dialog/wav/Ses01F_impro01.wav": ""})


def lines(data):
    """Three files, parted by zero bytes: training lines, test lines and their references."""
    train, test, reference = [*data.split(b"\0", 2), b"", b""][:3]
    Path("lines").mkdir(exist_ok=True)
    for name, content in {"train.0": train, "train.1": b"good", "test.0": test, "reference.0": reference}.items():
        Path("lines", name).write_bytes(content)
    if corpus := _corpus("lines"):
        tested = [example for example in corpus.examples if split_named(example.split) == "test"]
        assert all(example.references for example in tested), "a test line has lost its reference"


def vectors(data):
    Path("vectors.txt").write_bytes(data)
    with refusing_well():
        found, width = read_vectors(Path("vectors.txt"), {"good", "bad", "the", "1", "."})
        assert all(vector.shape == (width,) and np.isfinite(vector).all() for vector in found.values()), "a bad vector"


def recipe(data):
    """A recipe that is accepted must be saved, and give the same settings when it is read back."""
    Path("fuzzed.toml").write_bytes(data)
    try:
        first = resolve(files.read("fuzzed.toml"), _catalog())
    except UserError as error:
        _require_short(error, 100 * len(data) + 10_000)  # it lists each fault
        return
    Path("saved.toml").write_bytes(first.toml().encode())
    assert resolve(files.read("saved.toml"), _catalog()).tables() == first.tables(), "a saved recipe differs"


def pickles(data):
    Path("fuzzed.pkl").write_bytes(data)
    _corpus("fuzzed.pkl")


@functools.cache
def _layouts():
    clips = make_clips(4, {"audio": 2, "vision": 1})

    def entry(clip, *features):
        return (features[0], *clip["streams"].values(), *features[1:]), np.array([[clip["label"]]]), clip["id"]

    return [
        mult_content(clips, steps=6, text_width=2),
        mmsa_content(clips, 2),
        mmsa_content(clips, 2, aligned=False),
        {split: [entry(clip, clip["words"]) for clip in part] for split, part in by_split(clips).items()},  # MAG-BERT
        [entry(clip, np.arange(2), clip["words"]) for clip in clips],  # MISA
    ]


_CHANGES = [
    *(lambda x, other=other: other for other in (None, 0, -1.5, np.nan, "a b", b"\xff", [], {}, [None], 10**30)),
    lambda x: x[:0],
    lambda x: x[:1],
    lambda x: x[0],
    lambda x: [x],
    lambda x: x[..., :0],
    lambda x: x[:, :0],
    lambda x: x[..., None],
    lambda x: x.T,
    lambda x: x.tolist(),
    lambda x: x * 1e300,
    lambda x: x * np.nan,
    *(lambda x, kind=kind: np.asarray(x).astype(kind) for kind in (object, str, bytes, bool, np.uint8, complex)),
]


def _changed(content, route, change):
    """Follow `route` into the containers, and change or delete what it ends at."""
    if not route or not isinstance(content, dict | list | tuple) or not content:
        return change(content)
    copied = dict(content) if isinstance(content, dict) else list(content)
    place = list(content)[route[0] % len(content)] if isinstance(content, dict) else route[0] % len(content)
    if route[0] >= 240:
        del copied[place]
    else:
        copied[place] = _changed(content[place], route[1:], change)
    return tuple(copied) if isinstance(content, tuple) else copied


def layouts(data):
    """A sound pickle of a known layout, with up to four of its parts changed. Six bytes choose each change."""
    content = copy.copy(_layouts()[data[0] % len(_layouts()) if data else 0])
    for start in range(1, min(len(data) - 5, 25), 6):
        kind, depth, *route = data[start : start + 6]
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # it does not suit that part
            content = _changed(content, route[: 1 + depth % 4], _CHANGES[kind % len(_CHANGES)])
    pickles(pickle.dumps(content, 4))


def seeds():
    """Give sound inputs for each target to start from."""
    return {
        table: [
            b'text,label,split\r\n"good, very",1.5,train\r\nbad,-1,test\r\n',
            b"id;Utterance;Emotion;Speaker\n1;oh no;joy+fear;Ann\n2;fine;joy;Bo\n",
            b"video_id\tclip_id\ttext\tlabel\tmode\na\t1\tso so\t0,5\tvalid\n",
            b"text,happy,sad,anger,surprise,disgust,fear\nhm,0,1,0,0,0,0.3\n",
        ],
        manifest: [
            b"file,start,end,label,speaker\na.wav,0,1.5,joy,Ann\nb\\c.mp4,0:01,1:00:02.5,fear,Bo\n",
            b"audio_file,vision_path,text,label,split\n~/a.wav,a.mp4,hello,1,train\n",
            b"wav,begin,duration,channel,spk\na,0 days 00:00:01.5,2,0,05\na,NaT,,1,Unknown\n",
        ],
        json_lines: [b'{"audio": {"path": "a.wav"}, "offset": 1, "duration": 2.5, "labels": ["joy"]}\n' * 2],
        label_studio: [
            b'audio,id,label\n/data/upload/1/0a1b2c3d-a.wav,1,"[{""start"": 0, ""end"": 1, ""labels"": [""joy""]}]"\n',
            b'[{"data": {"audio": "/data/upload/1/a.wav"}, "annotations": [{"result": [{"from_name": "tone", '
            b'"value": {"start": 0, "end": 1, "channel": 0, "labels": ["joy"]}}]}]}]',
        ],
        annotations: [
            b"0.5\t1.5\tjoy\n\\\t100\t900\n2\t2\tcough\n",
            b'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n2\n<exists>\n1\n"IntervalTier"\n"emotion"\n'
            b'0\n2\n2\n0\n1\n"joy"\n1\n2\n""\n',
            b'<A><MEDIA_DESCRIPTOR TIME_ORIGIN="5"/><TIME_SLOT TIME_SLOT_ID="s" TIME_VALUE="0"/>'
            b'<TIME_SLOT TIME_SLOT_ID="e" TIME_VALUE="900"/><TIER TIER_ID="mood@B"><ANNOTATION><X ANNOTATION_ID="a" '
            b'TIME_SLOT_REF1="s" TIME_SLOT_REF2="e"><ANNOTATION_VALUE>joy</ANNOTATION_VALUE></X>'
            b"</ANNOTATION></TIER></A>",
        ],
        kaldi: [b"r a.wav\n\0u r 0 1.5\nv r 2 -1 0\n\0u joy\nv fear\n"],
        iemocap: [b"% A\n[1.0 - 2.5]\tSes01F_impro01_F000\txxx\t[2.5, 2.0, 3.0]\nC-E1:\tAnger; Fear;\t()\n"],
        lines: [b"bad food .\nslow\n\0it was bad .\nrude\n\0it was bad .\tit was good .\nrude\tkind\n", b"a\0b\0c\n"],
        vectors: [b"good 0.1 -2e-3\nbad 1 2\n. . . 3 4\n", b"2 3\nthe\t1 2 3 \n1 4 5 6\n"],
        recipe: [(files.BUNDLED / f"{name}.toml").read_bytes() for name in files.bundled_names() if "/" not in name],
        pickles: [pickle.dumps(content, protocol) for content in _layouts() for protocol in (2, 5)],
        layouts: [bytes([layout]) for layout in range(len(_layouts()))],
    }
