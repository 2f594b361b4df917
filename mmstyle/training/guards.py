"""Checking the tensors that components return, on a trial batch and on the first step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from torch import Tensor

from mmstyle.components import ContractError, blame_plugin, construct
from mmstyle.contracts import Fusion, Loop, LoopContext, Output, Step, Tap
from mmstyle.recipe.resolve import Recipe
from mmstyle.registry import Entry


def require_shape(what: str, x: Any, shape: Any) -> Tensor:
    if not isinstance(x, Tensor) or x.shape != tuple(shape):
        got = f"the shape {list(x.shape)}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
        raise ContractError(f"{what} gave {got}, but must give a tensor of shape {list(shape)}")
    return x


def require_tap(what: str, tap: Any) -> Tap:
    if not isinstance(tap, Tap):
        raise ContractError(f"{what} gave a {type(tap).__name__}, but must give a mmstyle.contracts.Tap")
    return tap


def build_loop(recipe: Recipe, context: LoopContext) -> Loop:
    loop = construct(recipe, Loop, context)
    vars(loop)["step"] = _first_watched(recipe.entry("loop"), loop.step)
    return loop


def _first_watched(entry: Entry, step: Callable[[Step], Any]) -> Callable[[Step], Any]:
    """Wrap a loop's step so that its first call is checked. A loop cannot be tried without training."""
    tried = False

    def watched(batches: Step) -> Any:
        nonlocal tried
        if tried:
            return step(batches)
        tried = True
        with blame_plugin(entry, "step"):
            logged = step(batches)
            if not isinstance(logged, dict) or not logged:
                raise ContractError(f"step gave {logged!r:.40}, but must give the scalars to log, by name")
            for name, scalar in logged.items():
                require_shape(f'step, for "{name}",', scalar, ())
        return logged

    return watched


@contextmanager
def check_outputs(recipe: Recipe, parts: list[tuple[str, Any]], outputs: int) -> Iterator[None]:
    """Check each result of these modules, for a trial batch. A wrong shape might otherwise broadcast, silently."""

    def before(fusion: Fusion, tap: Any, text: Any, _: Any) -> None:
        require_shape("before", require_tap("before", tap).values, text.values.shape)
        if (width := fusion.style_dim(recipe.config("fusion"))) or tap.style is not None:
            require_shape("before's style (see `style_dim`)", tap.style, (len(text.mask), width))
        _losses(tap, len(text.mask))

    def after(fusion: Fusion, tap: Any, pooled: Tensor, *_: Any) -> None:
        require_shape("after (see `out_dim`)", require_tap("after", tap).values, (len(pooled), fusion.out_dim))
        _losses(tap, len(pooled))

    def predicted(_: Any, output: Any, batch: Any) -> None:
        if not isinstance(output, Output):
            raise ContractError(f"forward gave a {type(output).__name__}, but must give a mmstyle.contracts.Output")
        require_shape("forward", output.values, (len(batch.label), outputs))

    checks: dict[str, dict[str, Callable[..., object]]] = {
        "normalizer": {"forward": lambda _, y, x, *__: require_shape("forward", y, x.shape)},
        "backbone": {
            "embed": lambda self, y, text: require_shape(
                "embed (see `embed_dim`)", y, (*text.mask.shape, self.embed_dim)
            ),
            "forward": lambda self, y, x, *_: require_shape("forward (see `dim`)", y, (*x.shape[:2], self.dim)),
        },
        "encoder": {
            "forward": lambda self, y, x, *_: require_shape("forward (see `dim`)", y, (*x.shape[:2], self.dim))
        },
        "fusion": {"before": before, "after": after},
        "model": {"forward": predicted},
    }

    def watched(entry: Entry, part: Any, name: str, check: Callable[..., Any]) -> Callable[..., Any]:
        method = attrgetter(name)(part)

        def call(*arguments: Any, **named: Any) -> Any:
            with blame_plugin(entry, name):
                result = method(*arguments, **named)
                check(part, result, *arguments, *named.values())
            return result

        return call

    patched = [(kind, part, name, check) for kind, part in parts for name, check in checks[kind].items()]
    for kind, part, name, check in patched:
        setattr(part, name, watched(recipe.entry(kind), part, name, check))
    try:
        yield
    finally:
        for _, part, name, _ in patched:
            delattr(part, name)


def _losses(tap: Tap, clips: int) -> None:
    for name, loss in tap.losses.items():
        require_shape(f'the loss "{name}"', loss, (clips,))
