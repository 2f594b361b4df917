"""Damaging the clips of a split before they are scored, with the registered perturbations."""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import attrs
import numpy as np

from mmstyle.components import ContractError, blame_plugin, construct
from mmstyle.contracts import Perturbation, PerturbationContext
from mmstyle.data import Corpus
from mmstyle.errors import UserError, suggest
from mmstyle.extraction.extract import extract_again
from mmstyle.extraction.perturbed_sound import FixedChange
from mmstyle.features.batches import OnDemand, Split
from mmstyle.features.encode import encode, sound_modalities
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
        if not (name and modality and abs(level) <= MAX_LEVEL):
            raise UserError(f"--perturb {text:.80}: expected NAME:MODALITY:LEVEL, such as background:audio:10")
        return cls(name, modality, level)


def streams(loaded: LoadedModel, split: Split) -> dict[str, PerturbationContext]:
    """Describe each modality that the run's clips have, text first."""
    others = {name: PerturbationContext(name, "frames") for name in split.clips.others}
    if not loaded.features.spec.has_text:
        return others
    return {TEXT: PerturbationContext(TEXT, "words" if split.clips.text[0].ndim == 1 else "vectors")} | others


def sweep(loaded: LoadedModel, split: Split) -> Iterator[Damage]:
    """Yield each registered perturbation at each of its `levels`, on each modality that it can damage."""
    components, heard = loadable(loaded.recipe.catalog, Perturbation), _heard(loaded, split)
    for modality, context in streams(loaded, split).items():
        for name, component in components.items():
            if component.of_sound and modality not in heard:
                continue
            if modality != TEXT and not any(len(clip) >= component.min_frames for clip in split.clips.others[modality]):
                continue
            try:
                _build(loaded, name, attrs.evolve(context, form="sound") if component.of_sound else context)
            except UserError as error:
                if isinstance(error.__cause__, ValueError):  # it is not for this stream
                    continue
                raise
            yield from (Damage(name, modality, level) for level in component.levels)


def perturbed(loaded: LoadedModel, split: Split, damages: Sequence[Damage]) -> Split:
    """Apply the damages in their order, those of sound first. Frames are damaged only when a batch reads them."""
    if damages and (refusal := loaded.family.refusals.get("perturb")):
        raise UserError(f"--perturb: {refusal}")
    contexts = streams(loaded, split)
    of_sound = [damage for damage in damages if _component(loaded, damage, contexts).of_sound]
    damages = [damage for damage in damages if damage not in of_sound]
    changed = _with_changed_sound(loaded, split, of_sound)
    examples, clips = changed.examples, changed.clips
    # Words go next, since the frames that follow word pieces are laid out again for them.
    for turn, damage in sorted(enumerate(damages), key=lambda pair: pair[1].modality != TEXT):
        context, rows = contexts[damage.modality], range(len(clips))
        repeats = sum((other.name, other.modality) == (damage.name, damage.modality) for other in damages[:turn])
        apply = partial(_apply, loaded, _build(loaded, damage.name, context), damage, repeats)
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


def _component(loaded: LoadedModel, damage: Damage, modalities: Collection[str]) -> type[Perturbation]:
    """Return a damage's perturbation, after checking its name, its modality and its level."""
    name, registry = damage.name, loaded.recipe.catalog[KIND]
    if name not in registry:
        raise UserError(f'--perturb: unknown perturbation "{name}"; {suggest(name, (e.name for e in registry))}')
    if damage.modality not in modalities:
        advice = suggest(damage.modality, modalities)
        raise UserError(f'--perturb: the run reads no modality "{damage.modality}"; {advice}')
    component = loaded.recipe.component(Perturbation, name)
    low, high = component.min_level, min(component.max_level, MAX_LEVEL)
    if not low <= damage.level <= high:
        raise UserError(f"--perturb {name}: takes a level from {low:,g} to {high:,.7g}, and not {damage.level:g}")
    return component


def _heard(loaded: LoadedModel, split: Split) -> list[str]:
    """Name the modalities of these clips that were extracted from sound which is still at hand."""
    recorded = all(example.media for example in split.examples)
    return [name for name in sound_modalities(loaded.recipe) if recorded and name in split.clips.others]


def _with_changed_sound(loaded: LoadedModel, split: Split, damages: Sequence[Damage]) -> Split:
    """Extract the clips again from their damaged sound. Their words stay as they were given or first heard."""
    recipe, heard, steps = loaded.recipe, _heard(loaded, split), defaultdict(list)
    for damage in damages:
        if damage.modality not in heard:
            advice = f'try "{heard[0]}"' if heard else "it needs a run on recordings, and the recordings"
            raise UserError(
                f'--perturb {damage.name}: changes sound, and "{damage.modality}" comes from none here; {advice}'
            )
        if damage.level != recipe.component(Perturbation, damage.name).neutral_level:
            steps[damage.modality].append((damage.name, damage.level))
    if not steps or loaded.text_alone:
        return split
    changes = {modality: FixedChange(recipe, own, modality) for modality, own in steps.items()}
    with loaded.pinned():
        corpus = extract_again(recipe, split.examples, changes, loaded.world.device, loaded.tools)
    encoded = encode(recipe, loaded.features, corpus, range(len(split)), labelled=False)
    return Split(encoded.examples, attrs.evolve(encoded.clips, labels=split.clips.labels))


def _build(loaded: LoadedModel, name: str, context: PerturbationContext) -> Perturbation:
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
