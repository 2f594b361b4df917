"""Damaging the clips of a split before they are scored, with the registered perturbations."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import partial

import attrs
import numpy as np

from mmstyle.components import ContractError, blame_plugin, construct
from mmstyle.contracts import Perturbation, PerturbationContext
from mmstyle.data import Corpus
from mmstyle.errors import UserError, suggest
from mmstyle.features.batches import OnDemand, Split
from mmstyle.registry import loadable
from mmstyle.runs.load import LoadedModel

KIND, TEXT = "perturbation", "text"
MAX_LEVEL = 1e6


@attrs.frozen
class Damage:
    """One `NAME:MODALITY:LEVEL`."""

    name: str
    modality: str
    level: float

    @classmethod
    def parse(cls, text: str) -> "Damage":
        name, _, rest = text.partition(":")
        modality, _, number = rest.rpartition(":")
        try:
            level = float(number)
        except ValueError:
            level = math.nan
        if not (name and modality and 0 <= level <= MAX_LEVEL):
            raise UserError(
                f"--perturb {text:.80}: expected NAME:MODALITY:LEVEL, with a level from 0 to {MAX_LEVEL:,.0f}"
            )
        return cls(name, modality, level)


def streams(loaded: LoadedModel, split: Split) -> dict[str, PerturbationContext]:
    """Describe each modality that the run's clips have, text first."""
    others = {name: PerturbationContext(name, "frames") for name in split.clips.others}
    if not loaded.features.spec.has_text:
        return others
    return {TEXT: PerturbationContext(TEXT, "words" if split.clips.text[0].ndim == 1 else "vectors")} | others


def sweep(loaded: LoadedModel, split: Split) -> Iterator[Damage]:
    """Yield each registered perturbation at each of its `levels`, on each modality that it can damage."""
    for modality, context in streams(loaded, split).items():
        for name, component in loadable(loaded.recipe.catalog, Perturbation).items():
            try:
                _build(loaded, name, context)
            except UserError as error:
                if isinstance(error.__cause__, ValueError):  # it is not for this stream
                    continue
                raise
            yield from (Damage(name, modality, level) for level in component.levels)


def perturbed(loaded: LoadedModel, split: Split, damages: Sequence[Damage]) -> Split:
    """Apply the damages in their order. Frames are damaged only when a batch reads them."""
    if damages and (refusal := loaded.family.refusals.get("perturb")):
        raise UserError(f"--perturb: {refusal}")
    contexts, examples, clips = streams(loaded, split), split.examples, split.clips
    # Words go first, since the frames that follow word pieces are laid out again for them.
    for turn, damage in sorted(enumerate(damages), key=lambda pair: pair[1].modality != TEXT):
        if damage.modality not in contexts:
            advice = suggest(damage.modality, contexts)
            raise UserError(f'--perturb: the run reads no modality "{damage.modality}"; {advice}')
        context, rows = contexts[damage.modality], range(len(clips))
        repeats = sum((other.name, other.modality) == (damage.name, damage.modality) for other in damages[:turn])
        apply = partial(_apply, loaded, _build(loaded, damage.name, context, damage.level), damage, repeats)
        if context.form == "frames":
            frames = OnDemand(partial(apply, clips.others[damage.modality]), rows)
            clips = attrs.evolve(clips, others=clips.others | {damage.modality: frames})
        elif context.form == "vectors":
            clips = attrs.evolve(clips, text=[apply(clips.text, row) for row in rows])
        else:
            words = [np.array(example.words or (), object) for example in examples]
            examples = [attrs.evolve(examples[row], words=apply(words, row).tolist()) for row in rows]
            clips = attrs.evolve(loaded.encode(Corpus(examples), rows, labelled=False).clips, labels=clips.labels)
    return Split(split.examples, clips)


def _build(loaded: LoadedModel, name: str, context: PerturbationContext, level: float = 0) -> Perturbation:
    registry = loaded.recipe.catalog[KIND]
    if name not in registry:
        raise UserError(f'--perturb: unknown perturbation "{name}"; {suggest(name, (e.name for e in registry))}')
    if level > (highest := loaded.recipe.component(Perturbation, name).max_level):
        raise UserError(f"--perturb {name}: its level goes from 0 to {highest:g}, and not to {level:g}")
    return construct(loaded.recipe.selecting(KIND, name), Perturbation, context)


def _apply(
    loaded: LoadedModel, perturbation: Perturbation, damage: Damage, repeats: int, clips: Sequence[np.ndarray], row: int
) -> np.ndarray:
    """Damage one clip. Its draws depend neither on its batch nor on the level, so curves are smooth and runs pair."""
    steps, stream = clips[row], zlib.crc32(ascii((damage.name, damage.modality, repeats)).encode())
    rng = np.random.default_rng([loaded.recipe.train.seed, stream, row])
    with blame_plugin(loaded.recipe.catalog[KIND][damage.name], "__call__"):
        result = perturbation(steps.copy(), damage.level, rng)
        if not isinstance(result, np.ndarray) or result.shape != steps.shape:
            raise ContractError(f"__call__ must give an array of its input's shape, {list(steps.shape)}")
        if steps.dtype == object and not all(isinstance(word, str) for word in result):
            raise ContractError('__call__ must give a string for each word, and "" for one that is lost')
        if steps.dtype != object and not np.isfinite(result).all():
            raise ContractError("__call__ gave values that are not finite")
        return result.astype(steps.dtype, copy=False)
