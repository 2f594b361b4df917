"""Rewriting a batch: fill gaps, choose, and try wider gaps only for the sentences that have no good rewrite yet."""

from collections import Counter
from collections.abc import Sequence

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle_plugins.models.bart.candidates import in_gaps, whole
from mmstyle_plugins.models.bart.choosing import content, has_new_style, is_opposite, style
from mmstyle_plugins.models.bart.filling import Filling
from mmstyle_plugins.models.bart.gaps import ROUNDS, frames
from mmstyle_plugins.models.bart.lexicon import Lexicon, Sentence

_OVERSHOOT = 1.25  # the decoder gets a style a little past the target, since the kept words pull to the old one
_FINALISTS = 3  # of a sentence in a round. The language model reads only these
_TREE = 600  # pieces that it reads at once, since attention grows with their square
_SENSIBLE = 3.0  # in the target style, a rewrite may be at most this many nats less likely than its source

Ids = tuple[int, ...]


@attrs.define(eq=False)
class _Job:
    """One sentence that is to be rewritten."""

    source: Sentence
    styles: tuple[int, int]  # the one to leave, and the one to reach
    direction: Tensor  # [styles]: as for `Lexicon.read`
    fluency: dict[Ids, float] = attrs.field(factory=dict)  # log p in the target style, of the source and the finalists
    merit: dict[Ids, float] = attrs.field(factory=dict)  # the finalists' other terms

    def best(self) -> Ids | None:
        sensible = (ids for ids in self.merit if self.fluency[ids] > self.fluency[self.source.ids] - _SENSIBLE)
        return max(sensible, key=lambda ids: self.fluency[ids] + self.merit[ids], default=None)

    def is_done(self) -> bool:
        """Say whether the best rewrite so far reads better in the target style than its source does."""
        return (best := self.best()) is not None and self.fluency[best] > self.fluency[self.source.ids]


def search(lexicon: Lexicon, sources: list[list[int]], to: Tensor, strength: float, beam: int) -> list[Ids | str]:
    """Rewrite source b in the style `to[b]`, or give the reason to leave it."""
    model = lexicon.model
    # Nobody says what style a sentence has. It is taken to be the likeliest, the target aside.
    target = F.one_hot(to, model.styles.num_embeddings)
    own = model.evidence(model.stream(sources)).sum(1).masked_fill(target.bool(), -torch.inf).argmax(1)
    directions = (F.one_hot(own, target.shape[1]) - target).float()
    read = lexicon.read(sources, directions)
    pairs = list(zip(own.tolist(), to.tolist(), strict=True))
    jobs = [_Job(*fields) for fields in zip(read, pairs, directions, strict=True)]
    answers: dict[int, Ids | str] = {row: why for row, source in enumerate(read) if (why := source.reason_to_leave())}

    def towards(rows: Sequence[int], share: float) -> Tensor:
        return model.styles(own[list(rows)]).lerp(model.styles(to[list(rows)]), share * strength)

    rows = [row for row in range(len(jobs)) if row not in answers]
    if rows and model.paired:  # it knows what a rewrite of this source is, which no language model can better
        found = whole(lexicon, model.stream([sources[row] for row in rows]), towards(rows, 1), beam)
        candidates = _read(lexicon, [jobs[rows[each.row]] for each in found], found)
        for each, rewrite in sorted(zip(found, candidates, strict=True), key=lambda pair: -pair[0].log_p):
            literals = {word.pieces for word in read[rows[each.row]].words if word.literal}
            if has_new_style(rewrite) and literals <= {word.pieces for word in rewrite.words}:
                answers.setdefault(rows[each.row], rewrite.ids)
        rows = [row for row in rows if row not in answers]

    plans = {row: frames(read[row], model.pieces.gap, lexicon.negation_serves(directions[row])) for row in rows}
    for number in range(ROUNDS):
        if asked := [(row, frame) for row in rows if not jobs[row].is_done() for frame in plans[row][number]]:
            owners, gapped = zip(*asked, strict=True)
            found = in_gaps(lexicon, gapped, towards(owners, _OVERSHOOT), directions[list(owners)], beam, number > 0)
            _score(lexicon, [jobs[owners[each.row]] for each in found], found, strength)
    return [answers.get(row) or job.best() or "no rewrite" for row, job in enumerate(jobs)]


def _read(lexicon: Lexicon, jobs: Sequence[_Job], found: Sequence[Filling]) -> list[Sentence]:
    return lexicon.read([each.ids for each in found], torch.stack([job.direction for job in jobs])) if found else []


def _score(lexicon: Lexicon, jobs: Sequence[_Job], found: Sequence[Filling], strength: float) -> None:
    """Give each job its new finalists, and their scores. `jobs[i]` is the owner of `found[i]`."""
    ranked = []
    for job, each, rewrite in zip(jobs, found, _read(lexicon, jobs, found), strict=True):
        turned = has_new_style(rewrite) or is_opposite(job.source, rewrite)
        if turned and (kept := content(lexicon, job.source, rewrite)) is not None:
            merit = kept + strength * style(rewrite)
            ranked.append((each.log_p + merit, job, rewrite.ids, merit))
    unread: dict[tuple[int, int], list[tuple[Ids, _Job]]] = {}
    taken: Counter[_Job] = Counter()
    for _, job, ids, merit in sorted(ranked, key=lambda entry: -entry[0]):
        if ids not in job.merit and taken[job] < _FINALISTS:
            taken[job] += 1
            wanted = [ids] if job.merit else [ids, job.source.ids]
            job.merit[ids] = merit
            unread.setdefault(job.styles, []).extend((each, job) for each in wanted)
    for (own, goal), entries in unread.items():
        vector = lexicon.model.styles.weight[own].lerp(lexicon.model.styles.weight[goal], _OVERSHOOT)
        entries.sort(key=lambda entry: entry[0])  # those that begin alike then share a tree
        size = max(1, _TREE // max(len(ids) for ids, _ in entries))
        for part in (entries[start : start + size] for start in range(0, len(entries), size)):
            log_p = lexicon.model.fluency([ids for ids, _ in part], vector)
            for (ids, job), value in zip(part, log_p, strict=True):
                job.fluency[ids] = value
