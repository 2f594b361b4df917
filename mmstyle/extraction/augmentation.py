"""The augment stage: perturbed copies of the training clips' sound, kept if they do not falsify the labels."""

from collections.abc import Sequence

import attrs
import numpy as np
import torch

from mmstyle.contracts import DataSpec
from mmstyle.data import Corpus
from mmstyle.extraction.extract import extract_again
from mmstyle.extraction.perturbed_sound import TrainingCopy
from mmstyle.extraction.tools import LoadedTools
from mmstyle.features.batches import Clips, Split
from mmstyle.features.encode import sound_modalities
from mmstyle.features.fitted import Features
from mmstyle.nn.linear_path import LinearPath
from mmstyle.notes import Note
from mmstyle.recipe.resolve import Recipe

_PROBED_CLIPS = 600  # of the training split, and of validation
_BATCH = 16
# Copies are clearly worse if they lower R² on clean validation by this much, and by this many standard errors.
_LEAST_LOSS, _STANDARD_ERRORS = 0.04, 2.0


@attrs.frozen(eq=False)
class Augmented:
    """What the augment stage gives."""

    features: Features  # whose training range takes in the copies
    train: Split  # the training clips, and any copies after them
    notes: tuple[Note, ...] = ()


def augment(
    recipe: Recipe, features: Features, train: Split, valid: Split, device: torch.device, loaded: LoadedTools
) -> Augmented:
    """Add `augment.copies` perturbed copies of each training clip. No other split gets any."""
    config = recipe.augment
    modalities = [name for name in sound_modalities(recipe) if name in features.scalers]
    if not (config.copies and config.use and modalities and all(example.media for example in train.examples)):
        return Augmented(features, train)
    corpora: list[Corpus] = []
    for number in range(1, config.copies + 1):
        changes = {name: TrainingCopy(recipe, number, name) for name in modalities}
        corpora.append(extract_again(recipe, train.examples, changes, device, loaded))
    copies = [features.encode(corpus, range(len(train)), recipe.data.vectors) for corpus in corpora]

    if config.check and (loss := _loss_from_copies(features.spec, modalities, train, copies, valid)):
        text = (
            f"the augmented copies are not used: they lower a linear model's R² on clean validation by {loss:.2f}, "
            "as if the labels were of loudness, pace or quality. Name the harmless perturbations in augment.use, "
            "or keep these with augment.check=false"
        )
        return Augmented(features, train, (Note("augmentation dropped", text),))
    scalers = {
        name: features.scalers[name].covering([clip.modalities[name] for copy in corpora for clip in copy.examples])
        for name in modalities
    }
    return Augmented(attrs.evolve(features, scalers=features.scalers | scalers), train.with_copies(copies))


def _loss_from_copies(
    spec: DataSpec, modalities: list[str], train: Split, copies: Sequence[Clips], valid: Split
) -> float:
    """Return by how much the copies lower ridge regression's R² on clean validation; 0 unless they clearly do."""
    spec = attrs.evolve(spec, modalities={name: spec.modalities[name] for name in modalities})
    rows = np.random.default_rng(0).permutation(len(train))[:_PROBED_CLIPS].tolist()
    clean = Split([train.examples[row] for row in rows], train.clips.select(rows))
    valid, errors = valid.thinned(_PROBED_CLIPS), []
    for split in (clean, clean.with_copies([copy.select(rows) for copy in copies])):
        probe = LinearPath(spec, len(spec.label_mean)).eval()
        probe.fit(map(split.training_batch, _batches(len(split))))
        targets = probe.targets(torch.from_numpy(valid.labels))
        predictions = torch.cat([probe(valid.clips.batch(batch)) for batch in _batches(len(valid))])
        errors.append((predictions - targets).square().sum(1) / targets.square().sum(1).mean().clamp(min=1e-12))
    excess = errors[1] - errors[0]  # [validation clips]
    standard_error = float(excess.std(correction=0)) / len(excess) ** 0.5
    return float(excess.mean()) if excess.mean() > max(_LEAST_LOSS, _STANDARD_ERRORS * standard_error) else 0.0


def _batches(clips: int) -> list[list[int]]:
    return [list(range(start, min(start + _BATCH, clips))) for start in range(0, clips, _BATCH)]
