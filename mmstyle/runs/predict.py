"""A finished run's predictions for new input: a file or folder, or clips in memory."""

from collections.abc import Sequence

from mmstyle._files import StrPath
from mmstyle.data import Corpus
from mmstyle.errors import prefix_errors
from mmstyle.families.base import Row
from mmstyle.features.unknown import unknown_input
from mmstyle.notes import Note, warn
from mmstyle.runs.inputs import Input, heard, read_inputs
from mmstyle.runs.load import LoadedModel
from mmstyle.runs.missing_modalities import with_missing


def predict_rows(loaded: LoadedModel, data: Input, missing: Sequence[str] = (), text: str | None = None) -> list[Row]:
    """Return a row of a predictions file for each clip. Those of recordings also have the words and the file."""
    inputs = read_inputs(loaded, data, text, missing)
    rows = [row for name, corpus in inputs for row in corpus_rows(loaded, name, corpus, missing)]
    if not (loaded.recipe.extract.reads_media and any(corpus.has_media for _, corpus in inputs)):
        return rows
    examples = (example for _, corpus in inputs for example in corpus.examples)
    return [row | heard(example) for row, example in zip(rows, examples, strict=True)]


def corpus_rows(loaded: LoadedModel, name: StrPath, corpus: Corpus, missing: Sequence[str]) -> list[Row]:
    """Predict the clips of a corpus whose recordings have been extracted. `name` is for messages."""
    with prefix_errors(name):
        corpus = with_missing(loaded.features, corpus, missing, needed=not loaded.text_alone)
        corpus, labelled = loaded.family.prediction_input(loaded.recipe, loaded.features.spec, corpus)
        split = loaded.encode(corpus, range(len(corpus.examples)), labelled)
    if loaded.recipe.data.by_speaker:
        warn(
            Note(
                "scaled by speaker",
                "this run scales by speaker, so each answer depends on that speaker's other clips here. "
                "They must vary as in training: if all are angry, anger looks like that person's usual voice",
            )
        )
    for warning in unknown_input(loaded.features.text, split):
        warn(warning)
    with loaded.running():
        return loaded.scorer({}).rows(split)
