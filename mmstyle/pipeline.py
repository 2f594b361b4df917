"""The stages in their order, and one trial batch: all that can be refused before training starts."""

import importlib.util
from collections.abc import Iterator
from functools import partial
from itertools import chain

import attrs
import torch

from mmstyle.contracts import Fusion
from mmstyle.corpus.checks import centred, repeats
from mmstyle.corpus.read import read
from mmstyle.corpus.splits import Splitting
from mmstyle.data import Corpus
from mmstyle.devices import World
from mmstyle.errors import prefix_errors
from mmstyle.extraction.augmentation import augment
from mmstyle.extraction.extract import Extraction, extract, with_suggested_extraction
from mmstyle.extraction.speech import count_without_speech, describe_sound, training_language
from mmstyle.extraction.tools import LoadedTools
from mmstyle.families.base import Family, Scorer, own_tokenizer
from mmstyle.families.select import select
from mmstyle.features.batches import Split
from mmstyle.features.context import with_context
from mmstyle.features.encode import encode, fit_features
from mmstyle.features.fitted import Features
from mmstyle.features.labels import require_range
from mmstyle.features.text import WordVectors
from mmstyle.features.unknown import unknown_text
from mmstyle.notes import Note
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import (
    DataInfo,
    Inputs,
    SavedSplits,
    TrainingSound,
)
from mmstyle.training.build import Assembly, build, check_groups
from mmstyle.training.guards import build_loop, check_outputs
from mmstyle.training.trainer import Trainer


@attrs.frozen
class Prepared:
    """A run that is ready to train."""

    assembly: Assembly
    corpus: Corpus
    features: Features
    splits: dict[str, Split]  # with labels; without test if the recipe says so
    trainer: Trainer
    scorer: Scorer
    family: Family
    extraction: Extraction
    splitting: Splitting | None  # how the splits were made, unless they are the data's own
    choice: str  # one line on the task, and why it is that one
    warnings: tuple[Note, ...]  # about the recipe
    sound: TrainingSound | None
    notes: tuple[Note, ...] = ()  # what a reader of the results should know: fallbacks, and how the data was handled

    def inputs(self) -> Inputs:
        text = self.features.text
        data = DataInfo(
            fingerprint=self.corpus.fingerprint,
            vectors=text.fingerprint if isinstance(text, WordVectors) else None,
            clips={name: len(split) for name, split in self.splits.items()},
            warnings=self.corpus.warnings(),
            extracted_by=self.extraction.tools,
            skipped=list(self.extraction.skipped),
            sound=self.sound,
        )
        return Inputs(data, self.assembly.bases(text.tokenizer))


def prepare(recipe: Recipe, world: World, corpus: Corpus | None = None, saved: SavedSplits | None = None) -> Prepared:
    """Read the data, fit the features, build the model and try one batch. Writes only to the cache.

    A study reads once for all its cells: it passes the `corpus`, and a recipe that has its reader selected.
    A run that goes on passes the splits that it `saved`.
    """
    check_setting(recipe, world)
    if corpus is None:
        recipe, corpus = read(recipe)

    selection = select(with_suggested_extraction(recipe, corpus), corpus, saved)
    recipe, family = selection.recipe, selection.family
    family.check(recipe)

    with prefix_errors(recipe.data_name):
        tools: LoadedTools = {}
        extraction = extract(recipe, selection.corpus, world.device, loaded=tools)  # after select's quick refusals
        corpus, rows = extraction.corpus, extraction.rows(selection.rows)
        if recipe.data.context.turns:
            corpus = with_context(recipe.data, corpus, own_tokenizer(recipe), training=True)
        features, splits = _encode(recipe, family, corpus, rows)
        augmented = augment(recipe, features, splits["train"], splits["valid"], world.device, tools)
        features = augmented.features
        sound = describe_sound(recipe, corpus.examples, rows["train"])
        if sound and sound.speech and features.spec.has_text:
            language = extraction.language
            if language is None:  # from all the clips, so that all the folds of a study share the answer
                language = training_language(recipe, corpus.examples, world.device, tools)
            sound = attrs.evolve(sound, language=language)
        tools.clear()

    assembly = build(_settled(recipe, features), features.spec, world)
    recipe, model, task = assembly.recipe, assembly.model, assembly.task
    warnings = (*(Note("unused key", text) for text in check_groups(assembly)), *extraction.hints)
    with prefix_errors(recipe.data_name):
        require_range(corpus, chain(*rows.values()), task)

    if splits["train"].clips.shares is not None and not task.soft_labels:
        raise recipe.error(f'data.raters: the task "{recipe.use["task"]}" cannot train on the shares of votes')

    trainer = Trainer(model, task, partial(build_loop, recipe), recipe.train, world, augmented.train)
    scorer = family.scorer(recipe, model, task, features, splits, world)
    with check_outputs(recipe, assembly.parts, task.outputs):
        scorer.trial()

    splitting, choice = selection.splitting, selection.choice
    prepared = Prepared(
        assembly, corpus, features, splits, trainer, scorer, family, extraction, splitting, choice, warnings, sound
    )
    return attrs.evolve(prepared, notes=(*_notes(prepared, rows), *augmented.notes))


def _encode(
    recipe: Recipe, family: Family, corpus: Corpus, rows: dict[str, list[int]]
) -> tuple[Features, dict[str, Split]]:
    """Fit the features to the training rows, and encode each split with them."""
    features, train = fit_features(recipe, corpus, rows["train"], family.text_encoder(recipe, corpus, rows["train"]))
    trained, validated = ({corpus.examples[row].speaker for row in rows[name]} for name in ("train", "valid"))
    if len(validated) == 1 and None not in validated and not validated & trained:
        features = attrs.evolve(features, spec=attrs.evolve(features.spec, one_new_speaker=True))
    splits = {"train": family.training_split(features, train)}
    return features, splits | {name: encode(recipe, features, corpus, rows[name]) for name in rows if name != "train"}


def _settled(recipe: Recipe, features: Features) -> Recipe:
    """Fill in the keys that the data and the machine have decided, so that the saved recipe repeats the run."""
    return attrs.evolve(
        recipe,
        data=attrs.evolve(recipe.data, modalities=tuple(features.spec.modalities)),
        train=attrs.evolve(recipe.train, threads=recipe.train.threads or torch.get_num_threads()),
    )


def _notes(prepared: Prepared, rows: dict[str, list[int]]) -> Iterator[Note]:
    assembly, features = prepared.assembly, prepared.features
    if prepared.splitting:
        yield prepared.splitting.note()
    yield from assembly.notes
    yield from (Note("cut batches", text) for text in _cut_batches(assembly, prepared.trainer))
    yield from prepared.extraction.notes
    for name, split in prepared.splits.items():
        if name != "train" and prepared.sound and prepared.sound.speech:
            yield from count_without_speech(assembly.recipe, name, split.examples)
    yield from unknown_text(features.text, prepared.splits)
    yield from (Note("task", text) for text in assembly.task.notes)
    yield from repeats(prepared.corpus, rows)
    if any(isinstance(part, Fusion) and part.averages_frames for _, part in assembly.parts):
        framewise = (name for name, scaler in features.scalers.items() if not scaler.windows)
        for name in centred(prepared.splits["train"].examples, framewise):
            yield Note(
                "zero mean",
                f'{name} averages to zero in each clip, so the fusion "{assembly.recipe.use["fusion"]}", which only '
                "averages frames, sees nothing of it. Use features that were not z-scored clip by clip, or "
                "another fusion",
            )
    if not features.spec.has_text:
        yield Note("no text", "no clip has text, so the model answers from the other modalities")


def check_setting(recipe: Recipe, world: World) -> None:
    """Refuse what the recipe asks of this machine, if the machine lacks it."""
    train, vectors = recipe.train, recipe.data.vectors
    cuda = world.device.type == "cuda"
    if train.precision == "fp16" and not cuda:
        raise recipe.error('train.precision: "fp16" needs a CUDA device; elsewhere use "bf16" or "fp32"')
    if train.cuda_graph and not cuda:
        raise recipe.error("train.cuda_graph: needs a CUDA device")
    if train.cuda_graph and (world.size > 1 or train.precision == "fp16"):
        raise recipe.error('train.cuda_graph: works on one rank, in "fp32" or "bf16"')
    if train.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise recipe.error("train.tensorboard: needs TensorBoard: pip install tensorboard")
    if vectors and not vectors.is_file():
        raise recipe.error(f"data.vectors: there is no file {vectors}")


def _cut_batches(assembly: Assembly, trainer: Trainer) -> list[str]:
    """Return a note for each component whose losses span the batch, if it will not see the batch as it is."""
    train = assembly.recipe.train
    causes = {
        "train.micro_batch_size cuts the batch": 0 < train.micro_batch_size < train.batch_size,
        "each rank sees only its share of the batch": trainer.world.size > 1,
        "train.cuda_graph fills a short batch with copies of a clip": train.cuda_graph,
    }
    cause = " and ".join(text for text, applies in causes.items() if applies)
    spans = {
        "model": assembly.model.batch_losses,
        "task": assembly.task.batch_losses,
        "loop": trainer.loop.batch_losses,
    }
    spans["fusion"] = any(isinstance(part, Fusion) and part.batch_losses for _, part in assembly.parts)
    return [
        f'the losses of the {kind} "{assembly.recipe.use[kind]}" depend on the other clips of a batch, and {cause}: '
        "its gradient is not the whole batch's"
        for kind in spans
        if cause and spans[kind]
    ]
