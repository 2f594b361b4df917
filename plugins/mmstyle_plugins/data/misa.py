import re
from pathlib import Path

import attrs

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Source, split_named
from mmstyle_plugins.data._labels import with_one_hot_rows
from mmstyle_plugins.data._tuples import examples_of, holds_clips


class MISA(Reader):
    """MISA's folder of train.pkl, dev.pkl and test.pkl, or one such file."""

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        if not source.path.is_dir():
            return holds_clips(source.pickle, features=4)
        # Other layouts may have a pickle for each split too, and theirs are dicts. The smallest file tells.
        files = sorted(_split_files(source.path), key=lambda path: path.stat().st_size)
        return bool(files) and not isinstance(Source(files[0]).pickle, dict)

    def __init__(self, config: Config, source: Source) -> None:
        self.source = source

    def read(self) -> Corpus:
        folder, examples = self.source.path.is_dir(), []
        for source in map(Source, _split_files(self.source.path)) if folder else [self.source]:
            if source.pickle != [] and not holds_clips(source.pickle, features=4):
                cause = source.fault or "is not a list of ((word ids, visual, acoustic, words), label, id)"
                raise ValueError(f"{source.path.name} {cause}")
            # A file's name is all that tells its split: dev.pkl, or mosi_dev.pkl.
            split = split_named(re.split(r"[\W_]", source.path.stem)[-1])
            examples += examples_of(source.pickle, split, words_at=3)
        return Corpus(with_one_hot_rows(examples))


def _split_files(folder: Path) -> list[Path]:
    found = [path for path in folder.iterdir() if path.suffix.lower() == ".pkl" and split_named(path.stem)]
    return sorted(found, key=lambda path: ("train", "valid", "test").index(str(split_named(path.stem))))
