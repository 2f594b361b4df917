import attrs
import numpy as np

from mmstyle.contracts import Reader
from mmstyle.data import Corpus, Example, Source
from mmstyle.recipe import option

_OPINIONS = {"awful": -2, "dreadful": -2, "dull": -1, "weak": -1, "fine": 1, "decent": 1, "great": 2, "superb": 2}
_OPENINGS = ("", "well", "honestly", "i think", "if you ask me")
_SUBJECTS = ("the film", "the plot", "the cast", "that ending", "the music")
_ENDINGS = ("", "really", "to be honest", "from start to finish")


class Synthetic(Reader):
    """A seeded synthetic corpus: words give an opinion, a sarcastic voice reverses it, a smile adds to it."""

    needs_path = False

    @attrs.frozen
    class Config:
        clips: int = option(1200, 10, 1_000_000)  # how many clips to make: 70% train, 15% valid, 15% test
        seed: int = option(0, 0, 2**32 - 1)  # the seed that the data is generated from

    @staticmethod
    def recognises(source: Source) -> bool:
        return False

    def __init__(self, config: Config, source: None) -> None:
        self.config = config

    def read(self) -> Corpus:
        rng = np.random.default_rng(self.config.seed)
        sarcasm_sounds, smile_looks = rng.normal(size=8), rng.normal(size=6)
        examples = []
        for row in range(self.config.clips):
            opinion = str(rng.choice(list(_OPINIONS)))
            parts = rng.choice(_OPENINGS), rng.choice(_SUBJECTS), "was", opinion, rng.choice(_ENDINGS)
            words = " ".join(parts).split()
            sarcastic, smile = rng.random() < 0.3, rng.uniform(-1, 1)
            audio = 2 * sarcastic * sarcasm_sounds + rng.normal(size=(len(words), 8))
            vision = 2 * smile * smile_looks + rng.normal(size=(len(words), 6))
            share = row / self.config.clips
            examples.append(
                Example(
                    id=f"synthetic-{row}",
                    words=words,
                    modalities={"audio": audio, "vision": vision},
                    label=round(_OPINIONS[opinion] * (-1 if sarcastic else 1) + smile, 2),
                    split="train" if share < 0.7 else "valid" if share < 0.85 else "test",
                )
            )
        return Corpus(examples)
