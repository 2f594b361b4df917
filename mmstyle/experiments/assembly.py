"""Building a recipe's task and model, and taking the fallbacks that its components declare."""

from typing import Any

import attrs
from torch import nn

from mmstyle.contracts import BackboneContext, DataSpec, Fusion, ModelContext, NormSite, Task, Tokenizer
from mmstyle.engine.weights import bases
from mmstyle.recipe.resolve import Recipe


@attrs.frozen
class Assembly:
    recipe: Recipe  # after fallbacks
    task: Task
    model: Any
    sites: list[tuple[NormSite, nn.Module]]  # each normalizer in the model

    @property
    def text_only(self) -> bool:
        """Whether the fusion leaves both taps as they are."""
        fusion = self.recipe.component("fusion")
        return fusion.before is Fusion.before and fusion.after is Fusion.after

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


def builder(recipe: Recipe, kind: str) -> Any:
    """A function from a context to the recipe's component. One that cannot work there raises ValueError."""
    component, config = recipe.component(kind), recipe.config(kind)

    def build(context: Any) -> Any:
        try:
            return component(config, context)
        except ValueError as error:
            raise recipe.error(f'{kind} "{recipe.use[kind]}" cannot be used here: {error}') from error

    return build


def assemble(recipe: Recipe, data: DataSpec) -> Assembly:
    fusion = recipe.component("fusion")
    style_dim = fusion.style_dim(recipe.config("fusion"))
    if fusion.fallback and not data.modalities:
        return assemble(_fall_back(recipe, "fusion", "there is no modality besides text"), data)
    if not style_dim and getattr(recipe.component("normalizer"), "needs_style", False):
        return assemble(_fall_back(recipe, "normalizer", "the fusion emits no style"), data)

    sites: list[tuple[NormSite, nn.Module]] = []
    normalizer = builder(recipe, "normalizer")

    def norm(site: NormSite) -> nn.Module:
        module = normalizer(site)
        module.parameter_group = "norm"
        sites.append((site, module))
        return module

    task = builder(recipe, "task")(data)
    context = ModelContext(
        data,
        task.outputs,
        backbone=lambda: builder(recipe, "backbone")(BackboneContext(data, style_dim, norm)),
        fusion=builder(recipe, "fusion"),
        reads_pooled=fusion.reads_pooled,
    )
    model = builder(recipe, "model")(context)
    # Only the built norms know: at a ratio of 0, or in a backbone without sites, none reads the style.
    if style_dim and fusion.fallback and not any(getattr(module, "needs_style", False) for _, module in sites):
        return assemble(_fall_back(recipe, "fusion", "no norm in the backbone reads its style"), data)

    groups = model.parameter_groups()
    for name in recipe.train.freeze:
        for parameter in groups.get(name, ()):
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise recipe.error("train.freeze: leaves nothing to train")
    return Assembly(recipe, task, model, sites)


def _fall_back(recipe: Recipe, kind: str, reason: str) -> Recipe:
    name, other = recipe.use[kind], getattr(recipe.component(kind), "fallback", None)
    if other is None or (kind, other) in recipe.chosen:
        raise recipe.error(f'{kind} "{name}" cannot be used here: {reason}, and it declares no fallback that works')
    return recipe.selecting(kind, other, f'{kind} "{name}" falls back to "{other}": {reason}')
