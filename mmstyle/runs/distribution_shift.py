"""Warning of new input whose values lie outside a run's training data, as they do in other units."""

from collections.abc import Sequence

import numpy as np

from mmstyle.corpus.checks import sample
from mmstyle.data import Corpus
from mmstyle.features.fitted import Features
from mmstyle.notes import Note, warn

_OF_ALL, _OF_A_COLUMN = 0.05, 0.5  # the shares of far values that draw a warning
_ENOUGH = 10  # values of one column. Among thousands of columns, a single clip is often far out in one


def warn_of_far_values(features: Features, corpus: Corpus, rows: Sequence[int]) -> None:
    """Warn of each modality that has many values far outside the training range, or a column of them."""
    examples = sample([corpus.examples[row] for row in rows])
    for name, scaler in features.scalers.items():
        far, finite = scaler.far_outside([example.modalities[name] for example in examples])
        share, by_column = far.sum() / max(1, finite.sum()), far / np.maximum(finite, 1)
        if share > _OF_ALL or (by_column[finite >= _ENOUGH] > _OF_A_COLUMN).any():
            worst, names = int(by_column.argmax()) % scaler.input_width, features.columns.get(name, [])
            column = f'"{names[worst]:.40}"' if worst < len(names) else worst + 1
            warn(
                Note(
                    "distribution shift",
                    f"{name}: {share:.0%} of its values lie far outside the training range, and {by_column.max():.0%} "
                    f"in column {column}. If its units or its extractor differ from training's, the answers "
                    "mean nothing",
                )
            )
