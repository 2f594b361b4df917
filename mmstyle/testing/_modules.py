"""Checks of the components that are torch modules."""

from typing import Any

from torch import Tensor, nn

from mmstyle.contracts import BackboneContext, DataSpec, Fusion, FusionContext, NormSite, Stream
from mmstyle.testing._subject import VOCABULARY, Inputs, Subject, make_config, make_inputs, naming
from mmstyle.training.guards import require_shape, require_tap

_DIM, _STYLE_DIM = 16, 6
_MODALITIES = {"audio": 4, "vision": 3}  # stand-in data. Plugins' tests rely on these names


def check_normalizer(component: Any, **options: Any) -> None:
    """Check a normalizer's shapes, padding, causality, gradients, dtypes, saving and loading.

    Args:
        component: the normalizer's class. It may refuse a causal site.
        options: for its `Config`.
    """
    config = make_config(component, "normalizer", options)

    def call(norm: Any, inputs: Inputs) -> Inputs:
        x, mask = inputs["text"]
        return {"output": Stream(require_shape("forward", norm(x, inputs["style"], mask), x.shape), mask)}

    for causal in (False, True):
        site = NormSite(_DIM, _STYLE_DIM, layer=1, layers=2, causal=causal)
        with naming(component):
            if causal and _refuses(component, config, site):
                return
            subject = Subject(lambda site=site: component(config, site), call, make_inputs(_DIM, style=_STYLE_DIM))  # type: ignore[misc]
            styled = subject.module.needs_style
            if styled and not component.needs_style:
                raise AssertionError("set `needs_style = True` on the class: it is read before any instance exists")
            subject.check(["text", "style"] if styled else ["text"])
            if not styled and subject.reads("style"):
                raise AssertionError("it reads the style: set `needs_style = True`, or it will be given None")
            if causal:
                subject.check_causality("refuse `site.causal` with a ValueError, or use earlier steps only")


def check_backbone(component: type, **options: Any) -> None:
    """Check a backbone as `check_normalizer` does a norm, on token ids, and that style reaches its norms.

    Args:
        component: the backbone's class. Causality is checked if one of its sites claims it.
        options: for its `Config`.
    """
    config, sites = make_config(component, "backbone", options), list[NormSite]()
    data = DataSpec(0, VOCABULARY, {}, False, "number", ())

    def norm(site: NormSite) -> nn.Module:
        sites.append(site)
        return _StyledNorm(site)

    def call(backbone: Any, inputs: Inputs) -> Inputs:
        mask = inputs["text"].mask
        x = require_shape("embed", backbone.embed(inputs["text"]), (*mask.shape, backbone.embed_dim))
        states = require_shape("forward", backbone(x, inputs["style"], mask), (*mask.shape, backbone.dim))
        return {"output": Stream(states, mask)}

    with naming(component):
        context = BackboneContext(data, _STYLE_DIM, norm)
        subject = Subject(lambda: component(config, context), call, make_inputs(0, style=_STYLE_DIM))
        subject.check(["style"] if sites else [])
        if any(site.causal for site in sites):
            subject.check_causality("hide later steps from attention, or build its sites with `causal=False`")


def check_fusion(component: type[Fusion], **options: Any) -> None:
    """Check a fusion's two taps and its losses, on streams of unequal lengths and on empty ones.

    Args:
        component: the fusion's class. It is given the modalities `audio` and `vision`.
        options: for its `Config`.
    """
    config = make_config(component, "fusion", options)
    pooled_dim = _DIM if component.reads_pooled else 0
    context = FusionContext(DataSpec(_DIM, 0, _MODALITIES, False, "number", ()), _DIM, _DIM, pooled_dim)

    def call(fusion: Any, inputs: Inputs) -> Inputs:
        text, others = inputs["text"], {name: inputs[name] for name in _MODALITIES}
        before, clips = require_tap("before", fusion.before(text, others)), len(text.mask)
        shifted = Stream(require_shape("before", before.values, text.values.shape), text.mask)
        after = require_tap("after", fusion.after(inputs["pooled"], shifted, others))
        outputs = {
            "text": shifted,
            "output": require_shape("after (see `out_dim`)", after.values, (clips, fusion.out_dim)),
        }
        if (width := component.style_dim(config)) or before.style is not None:
            outputs["style"] = require_shape("before's style (see `style_dim`)", before.style, (clips, width))
        losses = (before.losses | after.losses).items()
        return outputs | {f'loss "{name}"': require_shape(f'the loss "{name}"', x, (clips,)) for name, x in losses}

    with naming(component):
        if not issubclass(component, Fusion):
            raise AssertionError("it must be a subclass of mmstyle.contracts.Fusion")
        subject = Subject(lambda: component(config, context), call, make_inputs(_DIM, _MODALITIES, pooled=pooled_dim))
        subject.check([name for name in ("text", "pooled") if subject.reads(name)])


class _StyledNorm(nn.Module):
    def __init__(self, site: NormSite) -> None:
        super().__init__()
        self.norm, self.shift = site.base_norm(), nn.Linear(site.style_dim, site.dim)

    def forward(self, x: Tensor, style: Tensor | None, mask: Tensor) -> Tensor:
        if style is None or mask is None:
            raise AssertionError("it must pass `style` and `mask` on to each of its norms")
        return self.norm(x) + self.shift(style)[:, None]


def _refuses(component: type, config: Any, site: NormSite) -> bool:
    try:
        component(config, site)
    except ValueError:
        return True
    return False
