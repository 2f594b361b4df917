"""Building a recipe's task and model, and taking the fallbacks that its components declare."""

from functools import partial
from typing import Any

import attrs
from torch import nn

from mmstyle.contracts import BackboneContext, DataSpec, Fusion, ModelContext, NormSite, Task, Tokenizer
from mmstyle.engine.weights import bases
from mmstyle.errors import UserError
from mmstyle.experiments.guards import construct
from mmstyle.nn.transformer import PlainNorm
from mmstyle.recipe.resolve import Recipe


@attrs.frozen
class Assembly:
    recipe: Recipe  # after fallbacks
    task: Task
    model: Any
    sites: list[tuple[NormSite, nn.Module]]  # each normalizer in the model
    parts: list[tuple[str, nn.Module]]  # each component that is a module, with its kind

    @property
    def text_only(self) -> bool:
        """Whether the fusion leaves both taps as they are."""
        fusion = self.recipe.component("fusion")
        return fusion.before is Fusion.before and fusion.after is Fusion.after

    @property
    def rewrites(self) -> bool:
        return bool(writes(self.recipe))

    @property
    def notes(self) -> tuple[str, ...]:
        fusions = [module for module in self.model.modules() if isinstance(module, Fusion)]
        return (*self.recipe.notes, *(note for fusion in fusions for note in fusion.notes))

    def base(self, tokenizer: Tokenizer | None) -> dict[str, str] | None:
        """The pretrained model that a run depends on and does not hold."""
        for base in bases(self.model):
            return {"name": base.name, "weights": base.fingerprint, "tokenizer": getattr(tokenizer, "fingerprint", "")}
        return None

    def parameter_counts(self) -> dict[str, int]:
        parameters = list(self.model.parameters())
        return {
            "total": sum(p.numel() for p in parameters),
            "trainable": sum(p.numel() for p in parameters if p.requires_grad),
        }


def tokenizer_of(recipe: Recipe) -> Tokenizer | None:
    backbone = recipe.component("backbone")
    return backbone.tokenizer(recipe.config("backbone")) if hasattr(backbone, "tokenizer") else None


def writes(recipe: Recipe) -> int:
    """How many words the model may write: 0, unless the task is to rewrite."""
    task = recipe.component("task")
    return task.vocabulary(recipe.config("task")) if hasattr(task, "vocabulary") else 0


def check_pairing(recipe: Recipe) -> None:
    """Refuse a model and a task of different families, and what a model that rewrites would ignore."""
    model, task = recipe.use["model"], recipe.use["task"]
    if hasattr(recipe.component("model"), "rewrite") != bool(writes(recipe)):
        does, wants = ("predicts labels", "rewrites") if writes(recipe) else ("rewrites sentences", "predictions")
        raise recipe.error(f'use.model, use.task: the model "{model}" {does}, but the task "{task}" judges {wants}')
    if writes(recipe) and hasattr(recipe.component("backbone"), "tokenizer"):
        raise recipe.error(f'use.backbone: "{recipe.use["backbone"]}" reads word pieces, but "{model}" writes words')
    if writes(recipe) and recipe.data.vectors:
        raise recipe.error(f'data.vectors: the model "{model}" learns its own embedding')


def assemble(recipe: Recipe, data: DataSpec) -> Assembly:
    fusion, model_class = recipe.component("fusion"), recipe.component("model")
    if not issubclass(fusion, Fusion):
        raise UserError(f"{recipe.entry('fusion')}: must be a subclass of mmstyle.contracts.Fusion")
    style_dim = fusion.style_dim(recipe.config("fusion"))
    own_style = hasattr(model_class, "style_dim") and model_class.style_dim(recipe.config("model"))
    needs_style = getattr(recipe.component("normalizer"), "needs_style", False)
    if fusion.fallback and not data.modalities:
        return assemble(_fall_back(recipe, "fusion", "there is no modality besides text"), data)
    if needs_style and not (style_dim or own_style):
        return assemble(_fall_back(recipe, "normalizer", "the fusion emits no style"), data)

    sites: list[tuple[NormSite, nn.Module]] = []
    parts: list[tuple[str, nn.Module]] = []

    def build(kind: str, context: Any) -> Any:
        part = construct(recipe, kind, context)
        if not isinstance(part, nn.Module):
            raise UserError(f"{recipe.entry(kind)}: must be a torch.nn.Module")
        parts.append((kind, part))
        return part

    def norm(site: NormSite) -> nn.Module:
        if needs_style and not site.style_dim:  # an encoder that makes the style cannot take it too
            return PlainNorm(site)
        module = build("normalizer", site)
        module.parameter_group = "norm"
        sites.append((site, module))
        return module

    task = construct(recipe, "task", data)
    context = ModelContext(
        data,
        task.outputs,
        backbone=lambda: build("backbone", BackboneContext(data, style_dim, norm)),
        fusion=partial(build, "fusion"),
        reads_pooled=fusion.reads_pooled,
        norm=norm,
    )
    model = build("model", context)
    # Only the built norms know: at a ratio of 0, or in a backbone without sites, none reads the style.
    if style_dim and fusion.fallback and not any(getattr(module, "needs_style", False) for _, module in sites):
        return assemble(_fall_back(recipe, "fusion", "no norm in the backbone reads its style"), data)

    groups = model.parameter_groups()
    for name in recipe.train.freeze:
        for parameter in groups.get(name, ()):
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise recipe.error("train.freeze: leaves nothing to train")
    assembly = Assembly(recipe, task, model, sites, parts)
    if not assembly.text_only and "fusion" not in dict(parts):
        raise recipe.error(f'use.fusion: the model "{recipe.use["model"]}" takes no fusion')
    return assembly


def _fall_back(recipe: Recipe, kind: str, reason: str) -> Recipe:
    name, other = recipe.use[kind], getattr(recipe.component(kind), "fallback", None)
    if other is None or (kind, other) in recipe.chosen:
        raise recipe.error(f'{kind} "{name}" cannot be used here: {reason}, and it declares no fallback that works')
    return recipe.selecting(kind, other, f'{kind} "{name}" falls back to "{other}": {reason}')
