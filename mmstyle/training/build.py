"""The build stage: from a recipe and the data's widths to a task and a model, after any fallbacks."""

from functools import partial

import attrs
from torch import nn

from mmstyle import hub
from mmstyle.components import construct
from mmstyle.contracts import (
    Backbone,
    BackboneContext,
    DataSpec,
    EncoderContext,
    Fusion,
    Model,
    ModelContext,
    Normalizer,
    NormSite,
    Tokenizer,
    VoiceEncoder,
)
from mmstyle.contracts.tasks import AnyTask
from mmstyle.devices import World
from mmstyle.errors import UserError, suggest
from mmstyle.features.context import CONTEXT
from mmstyle.kinds import KINDS
from mmstyle.nn.transformer import PlainNorm
from mmstyle.notes import Note
from mmstyle.ops.dispatch import unfused
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import (
    PretrainedModel,
)
from mmstyle.registry import C, loadable
from mmstyle.training.calibration import add_calibration
from mmstyle.training.monitor import set_monitor
from mmstyle.training.weights import bases


@attrs.frozen
class Assembly:
    recipe: Recipe  # after fallbacks
    task: AnyTask
    model: Model
    sites: list[tuple[NormSite, Normalizer]]  # each normalizer in the model
    parts: list[tuple[str, nn.Module]]  # each component that is a module, with its kind

    @property
    def fuses(self) -> bool:
        """Whether the fusion changes either of its taps."""
        fusion = self.recipe.component(Fusion)
        return fusion.before is not Fusion.before or fusion.after is not Fusion.after

    @property
    def text_only(self) -> bool:
        """Whether the other modalities reach the model neither through a fusion nor directly."""
        return not self.fuses and not (self.model.reads_modalities and self.recipe.data.modalities != ())

    @property
    def notes(self) -> tuple[Note, ...]:
        fusions = [module for module in self.model.modules() if isinstance(module, Fusion)]
        fallbacks = (Note("fallback", text) for text in self.recipe.notes)
        data, unread = self.recipe.data, []
        if (
            data.context.turns
            and data.context.use == "style"
            and (self.text_only or CONTEXT not in (data.modalities or [CONTEXT]))
        ):
            advice = f'choose a fusion, and list "{CONTEXT}" in any data.modalities'
            unread = [Note("unused context", f"the earlier turns do not reach this model: {advice}")]
        return (*fallbacks, *unread, *(Note("fusion", text) for fusion in fusions for text in fusion.notes))

    def bases(self, tokenizer: Tokenizer | None) -> dict[str, PretrainedModel]:
        """Describe the pretrained models that a run depends on and does not hold, by role."""
        pieces = tokenizer.fingerprint if tokenizer else ""
        return {role: PretrainedModel(x.name, x.fingerprint, pieces) for role, x in bases(self.model).items()}

    def parameter_counts(self) -> dict[str, int]:
        parameters = list(self.model.parameters())
        return {
            "total": sum(p.numel() for p in parameters),
            "trainable": sum(p.numel() for p in parameters if p.requires_grad),
        }


def build(recipe: Recipe, data: DataSpec, world: World | None = None) -> Assembly:
    """Build the task and the model. With a `world`, the weights follow from `train.seed` and go to its device."""
    with hub.sharing_weights(), unfused():
        while True:
            recipe = _fall_back_unbuilt(recipe, data)
            if world:  # again after a fallback, so that the weights are those that the saved recipe gives
                world.seed(recipe.train.seed)
            assembly = _assemble(recipe, data)
            # Only the built norms know: at a ratio of 0, or in a backbone without sites, none reads the style.
            unread = not any(module.needs_style for _, module in assembly.sites)
            if not (unread and _fusion_style(recipe) and recipe.component(Fusion).fallback):
                break
            del assembly  # two of a large model may not fit in memory
            recipe = _fall_back(recipe, Fusion, "no norm in the backbone reads its style")

    model, groups = assembly.model, assembly.model.parameter_groups()
    for name in recipe.train.freeze:
        for parameter in groups.get(name, ()):
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        check_groups(assembly)
        raise recipe.error("train.freeze: leaves nothing to train")
    if assembly.fuses and "fusion" not in dict(assembly.parts):
        raise recipe.error(f'use.fusion: the model "{recipe.use["model"]}" takes no fusion')
    if "encoder" in recipe.use and "encoder" not in dict(assembly.parts):
        raise recipe.error(f'use.encoder: the model "{recipe.use["model"]}" takes no encoder')
    if world:
        model.to(world.device)
    return assembly


def check_groups(assembly: Assembly) -> list[str]:
    """Refuse a parameter group that no component knows, and give a warning for each that this model only lacks."""
    recipe, groups, warnings = assembly.recipe, assembly.model.parameter_groups(), []
    for key, names in (("freeze", recipe.train.freeze), ("group_lr", recipe.train.group_lr)):
        for name in (name for name in names if name not in groups):
            if name not in (known := {*groups, *_declared_groups(recipe)}):
                origin = recipe.written.origin(("train", key))
                raise UserError(f'{origin}: train.{key}: there is no parameter group "{name}"; {suggest(name, known)}')
            warnings.append(f'train.{key}: "{name}" has no effect, since this model has no such parameters')
    return warnings


def _declared_groups(recipe: Recipe) -> set[str]:
    kinds: list[type[Model | Backbone | Fusion]] = [Model, Backbone, Fusion]
    return {name for kind in kinds for found in loadable(recipe.catalog, kind).values() for name in found.group_names}


def _fusion_style(recipe: Recipe) -> int:
    return recipe.component(Fusion).style_dim(recipe.config("fusion"))


def _fall_back_unbuilt(recipe: Recipe, data: DataSpec) -> Recipe:
    """Take the fallbacks that can be known without building anything."""
    fusion, model_style = recipe.component(Fusion), recipe.component(Model).style_dim
    if not issubclass(fusion, Fusion):
        raise UserError(f"{recipe.entry('fusion')}: must be a subclass of mmstyle.contracts.Fusion")
    if fusion.fallback and not data.modalities:
        return _fall_back_unbuilt(_fall_back(recipe, Fusion, "there is no modality besides text"), data)
    has_style = _fusion_style(recipe) or (model_style and model_style(recipe.config("model")))
    if recipe.component(Normalizer).needs_style and not has_style:
        return _fall_back_unbuilt(_fall_back(recipe, Normalizer, "the fusion emits no style"), data)
    return recipe


def _fall_back(recipe: Recipe, base: type[Fusion | Normalizer], reason: str) -> Recipe:
    kind = base._kind
    name, other = recipe.use[kind], recipe.component(base).fallback
    if other is None or (kind, other) in recipe.chosen:
        raise recipe.error(f'{kind} "{name}" cannot be used here: {reason}, and it declares no fallback that works')
    return recipe.selecting(kind, other, f'{kind} "{name}" falls back to "{other}": {reason}')


def _assemble(recipe: Recipe, data: DataSpec) -> Assembly:
    sites: list[tuple[NormSite, Normalizer]] = []
    parts: list[tuple[str, nn.Module]] = []

    def part(base: type[C], context: object) -> C:
        module, kind = construct(recipe, base, context), base._kind
        if not isinstance(module, nn.Module):
            raise UserError(f"{recipe.entry(kind)}: must be a torch.nn.Module")
        parts.append((kind, module))
        return module

    def norm(site: NormSite) -> nn.Module:
        if recipe.component(Normalizer).needs_style and not site.style_dim:
            return PlainNorm(site)  # an encoder that makes the style cannot take it too
        module = part(Normalizer, site)
        vars(module)["parameter_group"] = KINDS["normalizer"].group
        sites.append((site, module))
        return module

    def encoder(modality: str, style_dim: int) -> tuple[str, VoiceEncoder]:
        extractor = recipe.config("extractor", recipe.extract.extractors[modality])
        context = EncoderContext(modality, data.modalities[modality], extractor, style_dim, norm)
        return modality, part(VoiceEncoder, context)

    task = construct(recipe, AnyTask, data)
    set_monitor(recipe, task)
    context = ModelContext(
        data,
        task.outputs,
        backbone=lambda: part(Backbone, BackboneContext(data, _fusion_style(recipe), norm)),
        fusion=partial(part, Fusion),
        reads_pooled=recipe.component(Fusion).reads_pooled,
        norm=norm,
        loss=task.loss,
        encoder=partial(encoder, data.encoded) if data.encoded else None,
    )
    model = part(Model, context)
    add_calibration(model, task)
    return Assembly(recipe, task, model, sites, parts)
