"""What every module must do, whatever its kind."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from mmstyle.components import ContractError
from mmstyle.contracts import Stream
from mmstyle.errors import TrainingError, UserError
from mmstyle.kinds import KINDS, add_defaults, has_config, missing_member
from mmstyle.recipe.options import structure

VOCABULARY = 12
# Among the four clips are one with a single word, one with no word, and one with no vision.
_LENGTHS = {"text": [6, 3, 1, 0], "audio": [9, 2, 1, 3], "vision": [1, 0, 4, 2]}

Inputs = dict[str, Any]  # each a Stream or a [B, D] tensor
Call = Callable[[Any, Inputs], Inputs]


class Subject:
    """A module with random weights, and the checks that all kinds share."""

    def __init__(self, build: Callable[[], nn.Module], call: Call, inputs: Inputs) -> None:
        self.build, self.call, self.inputs = build, call, inputs
        self.module = build()
        if not isinstance(self.module, nn.Module):
            raise AssertionError("it must be a torch.nn.Module")
        for parameter in self.module.eval().parameters():  # a layer that starts at zero would hide its faults
            parameter.data += 0.1 * torch.randn_like(parameter)
        self.outputs = self._run(inputs)
        _require_finite(self.outputs, "on a clip with one step or none: clamp counts before dividing, and add an eps")

    def _run(self, inputs: Inputs, module: nn.Module | None = None) -> dict[str, Tensor]:
        """Call the module without gradients. Padded steps come back as zeros, if they are finite."""
        with torch.no_grad():
            return {name: _real(x) for name, x in self.call(self.module if module is None else module, inputs).items()}

    def _require_same(self, outputs: dict[str, Tensor], advice: str, row: Any = slice(None)) -> None:
        for name, expected in self.outputs.items():
            ours, theirs = expected[row], outputs[name]
            if ours.ndim == 3:
                steps = min(ours.shape[1], theirs.shape[1])
                ours, theirs = ours[:, :steps], theirs[:, :steps]
            if not torch.allclose(ours, theirs, atol=1e-4, rtol=1e-3):
                raise AssertionError(f"its {name} changes {advice}")

    def reads(self, name: str) -> bool:
        x = self.inputs[name]
        other = Stream(torch.randn_like(x.values), x.mask) if isinstance(x, Stream) else torch.randn_like(x)
        outputs = self._run(self.inputs | {name: other})
        return any(not torch.equal(outputs[key], self.outputs[key]) for key in outputs)

    def check(self, differentiable: list[str]) -> None:
        self._require_same(self._run(self.inputs), "from call to call in eval mode: draw noise only if `self.training`")
        self._require_same(
            self._run({name: _repadded(x) for name, x in self.inputs.items()}),
            "with the padding: use the mask in every mean, sum, softmax and convolution over time",
        )
        for clip in range(4):
            alone = {name: _one_clip(x, clip) for name, x in self.inputs.items()}
            advice = "with the other clips or the padding in its batch: take statistics within a clip's real steps"
            self._require_same(self._run(alone), advice, slice(clip, clip + 1))
        self._check_padding_in_training()
        self._check_registered()
        self._check_gradients(differentiable)
        self._check_dtypes()
        fresh = self.build().eval()
        saved = safetensors.torch.save({name: x.clone().contiguous() for name, x in self.module.state_dict().items()})
        fresh.load_state_dict(safetensors.torch.load(saved))
        self._require_same(
            self._run(self.inputs, fresh),
            "after saving and loading: make each tensor a Parameter or a buffer, and each list a ModuleList",
        )

    def _check_padding_in_training(self) -> None:
        """Compare two paddings in training mode. The same shapes and seed give the same dropout."""
        trials = [{name: _repadded(x) for name, x in self.inputs.items()} for _ in range(2)]
        results = []
        for inputs in trials:
            torch.manual_seed(1)
            results.append(self._run(inputs, copy.deepcopy(self.module).train()))
        for name, x in results[0].items():
            if not torch.allclose(x, results[1][name], atol=1e-4, rtol=1e-3):
                raise AssertionError(
                    f"in training, its {name} changes with the padding: keep it out of batch statistics"
                )

    def _check_registered(self) -> None:
        registered = {*self.module.parameters(), *self.module.modules()}
        for name, held in (item for module in self.module.modules() for item in vars(module).items()):
            members = held.values() if isinstance(held, dict) else held if isinstance(held, list | tuple) else ()
            if any(isinstance(x, nn.Parameter | nn.Module) and x not in registered for x in members):
                raise AssertionError(f"its `{name}` is neither trained nor saved: use a ModuleList or a ParameterList")

    def _check_gradients(self, differentiable: list[str]) -> None:
        module, leaves = copy.deepcopy(self.module).train(), {}
        inputs = dict(self.inputs)
        for name in differentiable:
            x = inputs[name]
            leaves[f"its input `{name}`"] = leaf = (x.values if isinstance(x, Stream) else x).clone().requires_grad_()
            inputs[name] = Stream(leaf, x.mask) if isinstance(x, Stream) else leaf
        leaves |= {f"its parameter `{name}`": p for name, p in module.named_parameters() if p.requires_grad}
        for _ in range(3):  # dropout may silence a path once
            outputs = {name: _real(x) for name, x in self.call(module, inputs).items()}
            if idle := [name for name, x in outputs.items() if name.startswith("loss") and not x.requires_grad]:
                raise AssertionError(f"its {idle[0]} trains nothing: look for `.detach()`, `.data` and `no_grad`")
            loss = sum((x * torch.randn_like(x)).sum() for x in outputs.values())
            if isinstance(loss, Tensor) and loss.requires_grad:
                loss.backward()
        for name, leaf in leaves.items():
            if leaf.grad is None or not leaf.grad.any():
                raise AssertionError(
                    f"{name} gets no gradient: use it, and look for `.detach()`, `.data` and `no_grad`"
                )
            if not leaf.grad.isfinite().all():
                raise AssertionError(f"{name} gets a non-finite gradient: add an eps before a root, log or division")

    def _check_dtypes(self) -> None:
        try:
            with torch.autocast("cpu", torch.bfloat16):
                _require_finite(self._run(self.inputs), "under bf16 autocast: compute statistics in float32")
            doubled = {name: _double(x) for name, x in self.inputs.items()}
            outputs = self._run(doubled, copy.deepcopy(self.module).double())
        except RuntimeError as error:
            raise AssertionError(f"it fails in bf16 or float64: give new tensors the input's dtype. {error}") from error
        if wrong := [name for name, x in outputs.items() if x.dtype != torch.float64 and not name.startswith("loss")]:
            raise AssertionError(
                f"its {wrong[0]} is {outputs[wrong[0]].dtype} for float64 input: keep the input's dtype"
            )

    def check_causality(self, advice: str) -> None:
        x, mask = self.inputs["text"]
        for step in range(1, x.shape[1]):
            changed = torch.cat([x[:, :step], _noise(x)[:, step:]], dim=1)
            early = {name: y[:, :step] for name, y in self._run(self.inputs | {"text": Stream(changed, mask)}).items()}
            self._require_same(early, f"with later steps at a causal site, so it sees the future: {advice}")


@contextmanager
def naming(component: type) -> Iterator[None]:
    """Seed the block, without touching the caller's generator, and put the component's name before any failure."""
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            yield
    except (AssertionError, ContractError, UserError, TrainingError) as error:
        raise AssertionError(f"{component.__name__}: {error}") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise AssertionError(f"{component.__name__}: does not follow mmstyle.contracts: it raised {cause}") from error


def make_config(component: Any, kind: str, options: Inputs) -> Any:
    with naming(component):
        if not has_config(component):
            raise AssertionError("it needs a nested `Config` class, decorated with @attrs.frozen")
        add_defaults(component, KINDS[kind].base_of(component))
        config, problems = structure(options, component.Config)
        if problems:
            raise AssertionError("; ".join(f"{key}: {problem}" for key, problem in problems))
        return config


def make_inputs(text_dim: int, modalities: Mapping[str, int] = {}, **vectors: int) -> Inputs:
    """Make random inputs for four clips. A text width of 0 gives token ids."""
    inputs: Inputs = {name: torch.randn(4, width) for name, width in vectors.items()}
    for name, width in {"text": text_dim, **modalities}.items():
        mask = torch.arange(max(_LENGTHS[name])) < torch.tensor(_LENGTHS[name])[:, None]
        inputs[name] = Stream(_noise(torch.zeros(*mask.shape, width) if width else mask.long()), mask)
    return inputs


def _noise(like: Tensor) -> Tensor:
    return torch.randn_like(like) if like.is_floating_point() else torch.randint_like(like, 1, VOCABULARY)


def _real(x: Any) -> Tensor:
    return x.values * x.mask[..., None] if isinstance(x, Stream) else x


def _repadded(x: Any) -> Any:
    if not isinstance(x, Stream):
        return x
    values, mask = torch.cat([x.values, x.values], dim=1), torch.cat([x.mask, torch.zeros_like(x.mask)], dim=1)
    padded = _noise(values)
    padded[mask] = values[mask]
    return Stream(padded, mask)


def _one_clip(x: Any, clip: int) -> Any:
    if not isinstance(x, Stream):
        return x[clip : clip + 1]
    return Stream(*(part[clip : clip + 1, : max(1, int(x.mask[clip].sum()))] for part in x))


def _double(x: Any) -> Any:
    if isinstance(x, Stream):
        return Stream(_double(x.values), x.mask)
    return x.double() if x.is_floating_point() else x


def _require_finite(outputs: dict[str, Tensor], advice: str) -> None:
    for name, x in outputs.items():
        if not x.isfinite().all():
            raise AssertionError(f"its {name} is not finite {advice}")


def require_members(built: object, kind: str) -> None:
    if fault := missing_member(built, KINDS[kind].base_of(type(built))):
        raise AssertionError(f"it {fault}")
