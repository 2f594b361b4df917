"""The VAE's training: multi-task and adversarial losses on its two latents.

John et al. (2019), Disentangled Representation Learning for Non-Parallel Text Style Transfer.
https://arxiv.org/abs/1808.04339
"""

from typing import Any

import attrs
import torch
import torch.nn.functional as F
from loguru import logger
from torch import Tensor

from mmstyle.contracts import Batch, Loop, LoopContext, Losses, Step
from mmstyle.recipe import option

_COLLAPSED = 0.1  # nats a sentence; telling two styles apart takes ln 2 = 0.69


class Adversarial(Loop):
    """The poster's two steps: the adversaries learn to read the latents, then all else learns to blind them.

    J = J_AE + λ·J_mul(s) − λ·H(style | content) + λ·J_mul(c) − λ·H(words | style), each λ its own option.
    """

    @attrs.frozen
    class Config:
        reconstruction: float = option(1.0, 0, 1e6)  # the weight of −log p(x | s, c)
        kl_style: float = option(0.03, 0, 1e6)  # λ_kl for the style latent
        kl_content: float = option(0.03, 0, 1e6)  # λ_kl for the content latent
        style: float = option(1.0, 0, 1e6)  # J_mul(s): the style latent predicts the label
        words: float = option(0.3, 0, 1e6)  # J_mul(c): the content latent predicts the bag of words
        style_entropy: float = option(1.0, 0, 1e6)  # J_adv(s): the content latent hides the label
        words_entropy: float = option(0.03, 0, 1e6)  # J_adv(c): the style latent hides the words
        anneal: float = option(0.5, 0, 1)  # the share of all steps over which the KL weights rise from 0

    def __init__(self, config: Config, context: LoopContext) -> None:
        self.config, self.model, self.progress = config, context.model, context.progress
        groups = self.model.parameter_groups()
        if "adversary" not in groups:
            raise ValueError('it trains a model with adversaries, such as "vae"')
        if not any(parameter.requires_grad for parameter in groups["adversary"]):
            raise ValueError("its adversaries cannot be frozen; set the two entropy weights to 0")
        others = [parameter for name, group in groups.items() if name != "adversary" for parameter in group]
        self.step_1 = context.update(context.optimizer(groups["adversary"]), self.adversary_losses)
        self.step_2 = context.update(context.optimizer(others), self.overall_losses)
        self.latents: Any = None
        self.reuse = False

    def adversary_losses(self, batch: Batch) -> Losses:
        model = self.model
        # Step 1 leaves the encoder as it is, so step 2 can use the same pass. Not with micro-batches, which
        # are there to save the memory that it holds.
        with torch.set_grad_enabled(self.reuse):
            z = model.encode(batch.text)
        self.latents = z if self.reuse else None
        return {
            "style_adversary": _cross_entropy(model.style_adversary(z.c.detach()), batch.label),
            "words_adversary": _cross_entropy(model.words_adversary(z.s.detach()), model.bag_of_words(batch.text)),
        }

    def overall_losses(self, batch: Batch) -> Losses:
        model, z, self.latents = self.model, self.latents or self.model.encode(batch.text), None
        kl_style, kl_content = z.kl()
        return {
            "reconstruction": model.reconstruction(z, batch),
            "kl_style": kl_style,
            "kl_content": kl_content,
            "style": _cross_entropy(model.style_head(z.s), batch.label),
            "words": _cross_entropy(model.words_head(z.c), model.bag_of_words(batch.text)),
            "style_entropy": _entropy(model.style_adversary(z.c)),
            "words_entropy": _entropy(model.words_adversary(z.s)),
        }

    def weights(self) -> dict[str, float | Tensor]:
        config = self.config
        rise = (self.progress / config.anneal).clamp(max=1) if config.anneal else 1.0
        return {
            "reconstruction": config.reconstruction,
            "kl_style": config.kl_style * rise,
            "kl_content": config.kl_content * rise,
            "style": config.style,
            "words": config.words,
            "style_entropy": -config.style_entropy,
            "words_entropy": -config.words_entropy,
        }

    def step(self, step: Step) -> dict[str, Tensor]:
        self.reuse, weights = len(step) == 1, self.weights()
        adversaries, terms = self.step_1(step), self.step_2(step, weights)
        return {"loss": torch.stack([weights[name] * term for name, term in terms.items()]).sum()} | terms | adversaries

    def end_epoch(self, losses: dict[str, float]) -> None:
        for latent in ("style", "content"):
            if (kl := losses[f"kl_{latent}"]) < _COLLAPSED:
                logger.warning(
                    f"posterior collapse: the {latent} latent holds {kl:.3f} nats a sentence, so the decoder learns "
                    f"next to nothing from it. Lower loop.adversarial.kl_{latent}, or raise loop.adversarial.anneal"
                )


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Compute −Σ t·log y, for a class's index or a distribution t."""
    return F.cross_entropy(logits.float(), target, reduction="none")


def _entropy(logits: Tensor) -> Tensor:
    log_y = logits.float().log_softmax(-1)
    return -(log_y.exp() * log_y).sum(-1)
