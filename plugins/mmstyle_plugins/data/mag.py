import attrs

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Source
from mmstyle_plugins.data._labels import with_one_hot_rows
from mmstyle_plugins.data._splits import splits_of
from mmstyle_plugins.data._tuples import examples_of, holds_clips


class MagBert(Reader):
    """MAG-BERT's pickles: splits that list ((words, visual, acoustic), label, id)."""

    @attrs.frozen
    class Config:
        pass

    @staticmethod
    def recognises(source: Source) -> bool:
        return any(holds_clips(clips, features=3) for clips in splits_of(source.pickle, list).values())

    def __init__(self, config: Config, source: Source) -> None:
        self.splits = splits_of(source.pickle, list)

    def read(self) -> Corpus:
        examples = [e for split, clips in self.splits.items() for e in examples_of(clips, split, words_at=0)]
        return Corpus(with_one_hot_rows(examples))
