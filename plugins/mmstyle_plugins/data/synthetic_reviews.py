import attrs
import numpy as np

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Source
from mmstyle.recipe import option

_SUBJECTS = ("food", "service", "pizza", "coffee", "room", "music", "salad", "menu", "bar", "staff")
_OPINIONS = {
    "negative": ("awful", "terrible", "slow", "bland", "dirty", "bad"),
    "positive": ("great", "wonderful", "fast", "tasty", "lovely", "good"),
}
_OPENINGS = ("", "", "honestly ,", "i think", "today", "we found that")
_DEGREES = ("", "", "very", "really", "extremely")
_PLACES = ("", "", "here", "again", "at {}", "at {} 's")


class SyntheticReviews(Reader):
    """A seeded synthetic corpus of one-line reviews, negative and positive, with made-up names in some."""

    needs_path = False

    @attrs.frozen
    class Config:
        sentences: int = option(4000, 20, 1_000_000)  # how many sentences to make: 80% train, 10% valid, 10% test
        seed: int = option(0, 0, 2**32 - 1)  # the seed that the data is generated from

    @staticmethod
    def recognises(source: Source) -> bool:
        return False

    def __init__(self, config: Config, source: None) -> None:
        self.config = config

    def read(self) -> Corpus:
        rng, styles = np.random.default_rng(self.config.seed), list(_OPINIONS)
        examples = []
        for row in range(self.config.sentences):
            style, other = styles[row % 2], styles[1 - row % 2]
            opening, subject, degree, place = map(rng.choice, (_OPENINGS, _SUBJECTS, _DEGREES, _PLACES))
            place, end = place.format("".join(rng.choice(list("bdklmnaeiou"), 6))), rng.choice([".", ".", "!", ""])
            frame = " ".join(f"{opening} the {subject} was {degree} {{}} {place} {end}".split())
            share = row / self.config.sentences
            split = "train" if share < 0.8 else "valid" if share < 0.9 else "test"
            examples.append(
                Example(
                    id=f"synthetic-{row}",
                    words=frame.format(rng.choice(_OPINIONS[style])).split(),
                    label=style,
                    split=split,
                    references=tuple(map(frame.format, _OPINIONS[other])) if split == "test" else (),
                )
            )
        return Corpus(examples, styles)
