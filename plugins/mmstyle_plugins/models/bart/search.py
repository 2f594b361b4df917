"""Rewriting a batch: write each sentence anew, and fill gaps in those that have no good rewrite yet."""

from collections import Counter
from collections.abc import Sequence

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor

from mmstyle_plugins.models.bart.candidates import in_gaps, whole
from mmstyle_plugins.models.bart.choosing import content, is_forced, is_small_edit, is_turned, style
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
    polar: bool  # the styles are opposites, as in sentiment: negations mark one of them
    fluency: dict[Ids, float] = attrs.field(factory=dict)  # log p in the target style, of the source and the finalists
    merit: dict[Ids, float] = attrs.field(factory=dict)  # the finalists' other terms

    def is_met_by(self, rewrite: Sentence) -> bool:
        return is_turned(self.source, rewrite) and not (self.polar and is_forced(self.source, rewrite))

    def best(self) -> Ids | None:
        sensible = (ids for ids in self.merit if self.fluency[ids] > self.fluency[self.source.ids] - _SENSIBLE)
        return max(sensible, key=lambda ids: self.fluency[ids] + self.merit[ids], default=None)

    def is_done(self) -> bool:
        """Say whether the best rewrite so far reads better in the target style than its source does."""
        return (best := self.best()) is not None and self.fluency[best] > self.fluency[self.source.ids]


def search(lexicon: Lexicon, sources: list[list[int]], to: Tensor, strength: float, beam: int) -> list[Ids | str]:
    """Rewrite source b in the style `to[b]`, or give the reason to leave it."""
    jobs = _jobs(lexicon, sources, to)
    answers: dict[_Job, Ids | str] = {job: why for job in jobs if (why := job.source.reason_to_leave())}
    if lexicon.model.paired and (asked := [job for job in jobs if job not in answers]):
        answers |= _write_anew(lexicon, asked, strength, beam)
    # Where a model that has learned from pairs finds no rewrite, wider gaps give mostly nonsense.
    for number in range(1 if lexicon.model.paired else ROUNDS):
        _fill_gaps(lexicon, [job for job in jobs if job not in answers and not job.is_done()], number, strength, beam)
    return [answers.get(job) or job.best() or "no rewrite" for job in jobs]


def sure_rewrites(lexicon: Lexicon, sources: list[list[int]], to: Tensor, beam: int) -> dict[int, Ids]:
    """Return the rewrites that are fit to learn from, by their sources' rows.

    The source has a strong marker, the narrowest gaps serve, and little but the markers is lost.
    """
    jobs = _jobs(lexicon, sources, to)
    _fill_gaps(lexicon, [job for job in jobs if job.source.is_clear()], 0, 1.0, beam)
    best = {row: ids for row, job in enumerate(jobs) if job.is_done() and (ids := job.best())}
    read = _read(lexicon, [jobs[row] for row in best], list(best.values()))
    return {row: new.ids for row, new in zip(best, read, strict=True) if is_small_edit(jobs[row].source, new)}


def _jobs(lexicon: Lexicon, sources: list[list[int]], to: Tensor) -> list[_Job]:
    model = lexicon.model
    # Nobody says what style a sentence has. It is taken to be the likeliest, the target aside.
    target = F.one_hot(to, model.styles.num_embeddings)
    own = model.evidence(model.stream(sources)).sum(1).masked_fill(target.bool(), -torch.inf).argmax(1)
    directions = (F.one_hot(own, target.shape[1]) - target).float()
    pairs = zip(own.tolist(), to.tolist(), strict=True)
    polar = [lexicon.negation_serves(each) or lexicon.negation_serves(-each) for each in directions]
    return [_Job(*fields) for fields in zip(lexicon.read(sources, directions), pairs, directions, polar, strict=True)]


def _towards(lexicon: Lexicon, styles: Sequence[tuple[int, int]], share: float) -> Tensor:
    """Return the vectors that lie this share of the way from each first style to the second: [N, style_dim]."""
    vectors, (own, goal) = lexicon.model.styles.weight, zip(*styles, strict=True)
    return vectors[list(own)].lerp(vectors[list(goal)], share)


def _write_anew(lexicon: Lexicon, jobs: Sequence[_Job], strength: float, beam: int) -> dict[_Job, Ids]:
    """Let a model that has learned from pairs read each source whole. Return the rewrites that pass."""
    text, counts = lexicon.model.stream([job.source.ids for job in jobs]), lexicon.model.counts.cpu()
    found = whole(lexicon, text, _towards(lexicon, [job.styles for job in jobs], _OVERSHOOT * strength), beam)
    likeliest = {each.row: each.log_p for each in sorted(found, key=lambda each: each.log_p)}
    read, ranked = _read(lexicon, [jobs[each.row] for each in found], [each.ids for each in found]), []
    for each, rewrite in zip(found, read, strict=True):
        source = jobs[each.row].source
        # No pair can have taught it another way to say a word that the training text lacks.
        fixed = {w.pieces for w in source.words if w.literal or (w.lettered and not counts[list(w.pieces)].all())}
        kept = fixed <= {word.pieces for word in rewrite.words}
        if kept and jobs[each.row].is_met_by(rewrite) and each.log_p > likeliest[each.row] - _SENSIBLE:
            # People's pairs may teach it to say a fact in other words. So a lost word counts against, and is no bar.
            loses = content(lexicon, source, rewrite) is None
            ranked.append((each.log_p + strength * style(rewrite) - _SENSIBLE * loses, jobs[each.row], rewrite.ids))
    return {job: ids for _, job, ids in sorted(ranked, key=lambda entry: entry[0])}  # each job's best comes last


def _fill_gaps(lexicon: Lexicon, jobs: Sequence[_Job], number: int, strength: float, beam: int) -> None:
    """Fill the frames of the round with this number, and give each job its finalists."""
    gap = lexicon.model.pieces.gap
    plans = {job: frames(job.source, gap, lexicon.negation_serves(job.direction))[number] for job in jobs}
    if asked := [(job, frame) for job in jobs for frame in plans[job]]:
        owners, gapped = zip(*asked, strict=True)
        vectors = _towards(lexicon, [job.styles for job in owners], _OVERSHOOT * strength)
        found = in_gaps(lexicon, gapped, vectors, torch.stack([job.direction for job in owners]), beam, number > 0)
        _score(lexicon, [owners[each.row] for each in found], found, strength)


def _read(lexicon: Lexicon, jobs: Sequence[_Job], rewrites: Sequence[Sequence[int]]) -> list[Sentence]:
    return lexicon.read(rewrites, torch.stack([job.direction for job in jobs])) if jobs else []


def _score(lexicon: Lexicon, jobs: Sequence[_Job], found: Sequence[Filling], strength: float) -> None:
    """Give each job its new finalists, and their scores. `jobs[i]` is the owner of `found[i]`."""
    ranked = []
    for job, each, rewrite in zip(jobs, found, _read(lexicon, jobs, [each.ids for each in found]), strict=True):
        if job.is_met_by(rewrite) and (kept := content(lexicon, job.source, rewrite)) is not None:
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
    for styles, entries in unread.items():
        vector = _towards(lexicon, [styles], _OVERSHOOT)[0]
        entries.sort(key=lambda entry: entry[0])  # those that begin alike then share a tree
        size = max(1, _TREE // max(len(ids) for ids, _ in entries))
        for part in (entries[start : start + size] for start in range(0, len(entries), size)):
            log_p = lexicon.model.fluency([ids for ids, _ in part], vector)
            for (ids, job), value in zip(part, log_p, strict=True):
                job.fluency[ids] = value
