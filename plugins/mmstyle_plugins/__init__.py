"""The built-in components. They register as any other package would, and lazily."""

from mmstyle import hookimpl
from mmstyle.registry import Registries


@hookimpl
def mmstyle_register(registry: Registries) -> None:
    here = __name__
    registry.normalizers.add("layernorm", f"{here}.normalizers.layernorm:LayerNorm", default=True)
    registry.normalizers.add("adain", f"{here}.normalizers.adain:AdaIN")
    registry.normalizers.add("sadlan", f"{here}.normalizers.sadlan:SAdLaN")

    registry.fusion.add("none", f"{here}.fusion.none:TextOnly", default=True)
    registry.fusion.add("style", f"{here}.fusion.style:StyleEncoder")

    registry.backbones.add("transformer", f"{here}.backbones.transformer:Transformer", default=True)

    registry.loops.add("supervised", f"{here}.loops.supervised:Supervised", default=True)

    registry.models.add("predictor", f"{here}.models.predictor:Predictor", default=True)

    registry.tasks.add("sentiment", f"{here}.tasks.sentiment:Sentiment")
    registry.tasks.add("classification", f"{here}.tasks.classification:Classification")
    registry.tasks.add("multilabel", f"{here}.tasks.multilabel:Multilabel")

    registry.data.add("npz", f"{here}.data.npz:Npz")
    registry.data.add("mult", f"{here}.data.mult:MulT")
    registry.data.add("synthetic", f"{here}.data.synthetic:Synthetic")
