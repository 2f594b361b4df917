"""The family of models that rewrite a sentence in another style."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import attrs
import numpy as np

from mmstyle._files import as_list
from mmstyle.components import blame_plugin
from mmstyle.contracts import Backbone, Batch, DataSpec, Model, Rewriter, Rewrites, RewritingTask
from mmstyle.corpus.downloads import LABEL_MEANINGS
from mmstyle.data import Corpus
from mmstyle.devices import World
from mmstyle.errors import UserError
from mmstyle.families.base import (
    ConstantBaselines,
    Row,
    Scored,
    Scorer,
    mean_metrics,
    mismatch,
    own_tokenizer,
    prediction_rows,
    require_finite,
)
from mmstyle.families.given import read_rewrites
from mmstyle.families.lines import Rewritten, report, rewrite
from mmstyle.features.batches import Split
from mmstyle.features.fitted import Features
from mmstyle.features.labels import labelled_for
from mmstyle.features.text import Pieces, PlainPieces, TextEncoder, Tokens, Writer
from mmstyle.recipe.resolve import Recipe
from mmstyle.records.run import (
    FinishedRun,
    Metrics,
    ScoredSplit,
)
from mmstyle.training.evaluation import each_clip
from mmstyle.training.monitor import require_monitored, rewrite_scores


def style_names(recipe: Recipe, spec: DataSpec) -> tuple[str, ...]:
    """Return the name to show for each style: its label, or what that stands for in a corpus that mmstyle fetches."""
    meanings = LABEL_MEANINGS.get(recipe.data.path.name.casefold() if recipe.data.path else "", {})
    return (
        tuple(meanings[label] for label in spec.label_names) if {*meanings} == {*spec.label_names} else spec.label_names
    )


class RewriteScorer(Scorer):
    """Rewrites each sentence to the style after its own, which of two styles is the other, and has it judged."""

    model: Rewriter
    task: RewritingTask

    @property
    def baseline_name(self) -> str:
        return "copy"

    @property
    def style_names(self) -> tuple[str, ...]:
        return style_names(self.recipe, self.features.spec)

    @property
    def writer(self) -> Writer:
        return cast(Writer, self.features.text)

    @cached_property
    def _fitted_task(self) -> RewritingTask:
        with blame_plugin(self.recipe.entry("task"), "fit"):
            if move := self.task.to:
                move(self.world.device)
            self.task.fit(self.splits["train"].sentences, self.splits["train"].labels)
        return self.task

    def trial(self) -> None:
        self._rewrites(self.splits["train"].thinned(3), self.world.alone())

    def ready(self) -> None:
        task = self._fitted_task
        if self.recipe.train.monitor:
            few = self.splits["valid"].thinned(3)
            copies = Rewrites(few.sentences, few.sentences, few.labels, [clip.references for clip in few.examples])
            require_monitored(self.recipe, task, task.metrics(copies, False))

    def metrics(self, name: str, final: bool = True, split: Split | None = None) -> dict[str, float]:
        _ = self._fitted_task
        probes = self._probes(name) if final else {}
        return self._task_metrics(self._rewrites(self._sample(name, split), self.world), final) | probes

    def rows(self, split: Split) -> list[Row]:
        outputs, left = self._written(split, self.world)
        report(left, [example.id for example in split.examples], "sentence")
        return self._rows(split, self._to_judge(split, outputs), left)

    def scored(self, name: str) -> Scored:
        task, split = self._fitted_task, self._sample(name)
        outputs, left = self._written(split, self.world)
        rewrites = self._to_judge(split, outputs)
        metrics = self._task_metrics(rewrites, True) | self._probes(name)
        baseline = self._task_metrics(attrs.evolve(rewrites, outputs=rewrites.sources), True)
        rows = self._rows(split, rewrites, left)
        return Scored(metrics, baseline, rows, split.sentences, rewrite_scores(task, rewrites))

    def given_metrics(self, name: str, prefix: Path) -> dict[str, float]:
        split = self.splits[name]
        outputs = read_rewrites(prefix, split, name, self.features.spec.label_names, self.recipe.data.encoding)
        _ = self._fitted_task
        return self._task_metrics(self._to_judge(split, outputs), True)

    def latents(self, split: Split) -> dict[str, np.ndarray]:
        """Return the model's [N, D] latents by name; none if it offers none."""
        if not (latents_of := self.model.latents):
            return {}

        def by_clip(batch: Batch) -> list[dict[str, np.ndarray]]:
            latents = {name: z.float().cpu().numpy() for name, z in latents_of(batch.text).items()}
            return [{name: z[row] for name, z in latents.items()} for row in range(len(batch.label))]

        clips = each_clip(self.model, by_clip, split.clips, self.recipe.train, self.world)
        return {name: require_finite(np.stack([clip[name] for clip in clips])) for name in clips[0]}

    def _sample(self, name: str, split: Split | None = None) -> Split:
        return (split or self.splits[name]).thinned(self.task.sample if name == "valid" else 0)

    def _rewrites(self, split: Split, world: World) -> Rewrites:
        return self._to_judge(split, self._written(split, world).lines)

    def _written(self, split: Split, world: World) -> Rewritten:
        return rewrite(self.model, self.writer, split.sentences, self._targets(split), self.recipe.train, world)

    def _targets(self, split: Split) -> np.ndarray:
        return (split.labels + 1) % self.task.outputs

    def _to_judge(self, split: Split, outputs: Sequence[str]) -> Rewrites:
        return Rewrites(split.sentences, outputs, self._targets(split), [clip.references for clip in split.examples])

    def _rows(self, split: Split, rewrites: Rewrites, left: dict[str, list[int]]) -> list[Row]:
        targets = [self.features.spec.label_names[target] for target in rewrites.targets]
        reasons: list[list[str]] = [[] for _ in targets]
        for reason, rows in left.items():
            for row in rows:
                reasons[row].append(reason)
        columns = {"prediction": rewrites.outputs, "target": targets, "source": rewrites.sources}
        return prediction_rows(split, columns | {"note": ["; ".join(each) for each in reasons]})

    def _probes(self, name: str) -> dict[str, float]:
        """Score a probe on each latent, fitted on validation. For validation, each half is fitted on the other."""
        valid, split = self.splits["valid"], self.splits[name]
        fitted, rows = self.latents(valid), np.arange(len(split))
        latents = fitted if split is valid else self.latents(split)
        halves = np.array_split(np.random.default_rng(0).permutation(rows), 2)
        folds: Any = [halves, halves[::-1]] if split is valid and len(rows) > 1 else [(slice(None), rows)]
        probes = {}
        for key, z in latents.items():
            hits = [self.task.probe(fitted[key][a], valid.labels[a], z[b]) == split.labels[b] for a, b in folds]
            probes[f"probe_{key}"] = float(np.concatenate(hits).mean())
        return probes


class Rewriting:
    """See `Family` for what each member does."""

    name: ClassVar[str] = "rewriting"
    fitted_on: ClassVar[tuple[str, ...]] = ("train", "valid")  # the style's judge, and the probes
    stand_in_text: ClassVar[tuple[int, int]] = (0, 16)
    scorer: ClassVar[type[Scorer]] = RewriteScorer
    refusals: ClassVar[Mapping[str, str]] = {
        "export": "rewrites sentences by a search, which is no single graph. "
        "To call it from another program: mmstyle serve",
        "cross": "is for models that predict, and this one rewrites sentences",
        "perturb": "is for models that predict, and this one rewrites sentences",
    }

    def check(self, recipe: Recipe) -> None:
        model, name = recipe.component(Model), recipe.use["model"]
        if not model.rewrite:
            raise mismatch(recipe, "predicts labels", "rewrites")
        if recipe.component(Backbone).tokenizer and not model.tokenizer:
            raise recipe.error(f'use.backbone: "{recipe.use["backbone"]}" reads word pieces, but "{name}" writes words')
        if recipe.data.vectors:
            raise recipe.error(f'data.vectors: the model "{name}" learns its own embedding')

    def text_encoder(self, recipe: Recipe, corpus: Corpus, train: Sequence[int]) -> TextEncoder:
        if not (tokenizer := own_tokenizer(recipe)):
            size = recipe.component(RewritingTask).vocabulary(recipe.config("task"))
            return Tokens.fit([corpus.examples[row] for row in train], size, recipe.data.tokens)
        if not tokenizer.decode:
            raise UserError(f"{recipe.entry('model')}: to write text, its tokenizer needs `decode(ids)`")
        return (PlainPieces if tokenizer.plain else Pieces).fit(tokenizer)

    def training_split(self, features: Features, split: Split) -> Split:
        # A style with no training sentence could be neither written nor judged.
        if missing := [name for index, name in enumerate(features.spec.label_names) if index not in split.labels]:
            raise UserError(f'no training sentence has the style "{missing[0]:.80}"')
        if not any(example.references for example in split.examples):
            return split
        writer, unpaired = cast(Writer, features.text), np.zeros(0, np.int64)
        targets = [
            writer.encode_target(e.references[0], e.sentence) if e.references else unpaired for e in split.examples
        ]
        return Split(split.examples, attrs.evolve(split.clips, targets=targets))

    def prediction_input(self, recipe: Recipe, spec: DataSpec, corpus: Corpus) -> tuple[Corpus, bool]:
        if corpus.label_kind is None:
            raise UserError("it has no styles to rewrite from; name the style to write with: mmstyle transfer")
        return labelled_for(recipe, corpus), True

    def transfer(self, scorer: Any, lines: Any, to: str | int, strength: float, beam: int | None) -> list[str]:
        spec = scorer.features.spec
        names = scorer.style_names
        exact = {name: index for each in (names, spec.label_names) for index, name in enumerate(each)}
        styles = {name.casefold(): index for name, index in exact.items()} | exact
        if (style := styles.get(str(to), styles.get(str(to).casefold()))) is None:
            raise UserError(f'--to: the run knows no style "{to}"; its styles are: {", ".join(names)}')
        if not 0 <= strength <= 10:
            raise UserError(f"--strength: must be from 0 to 10, not {strength}")
        if beam is not None and not 1 <= beam <= 100:
            raise UserError(f"--beam: must be from 1 to 100, not {beam}")
        lines = as_list(lines)
        if odd := [(number, line) for number, line in enumerate(lines, 1) if not isinstance(line, str)]:
            raise UserError(f"line {odd[0][0]} is {odd[0][1]!r:.40}, not text")
        limit = max(spec.longest, scorer.writer.least_limit)
        if not strength:
            return list(lines)
        targets, train, search = np.full(len(lines), style), scorer.recipe.train, {"strength": strength, "beam": beam}
        written, left = rewrite(scorer.model, scorer.writer, lines, targets, train, scorer.world, limit, **search)
        report(left, [str(number) for number in range(1, len(lines) + 1)])
        return written

    def baseline_recipes(self, recipe: Recipe) -> dict[str, str]:
        return {}

    def constant_baselines(self, scorer: Scorer, folds: Sequence[Corpus]) -> ConstantBaselines:
        return ConstantBaselines()

    def pool(self, recipe: Recipe, task: Any, split: str, folds: Sequence[FinishedRun]) -> tuple[ScoredSplit, Metrics]:
        parts = [fold.clips.splits[split] for fold in folds]  # each was scored by its own fold's judges
        sizes = [len(part.id) for part in parts]
        return ScoredSplit.joined(parts), mean_metrics([fold.metrics.splits[split] for fold in folds], sizes)
