"""Which clips `eval` scores: never those that the run trained on, wherever they now stand."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mmstyle.corpus.identity import with_keys
from mmstyle.corpus.read import read
from mmstyle.corpus.saved_splits import saved_splits, splits_in_run
from mmstyle.data import Corpus, split_named
from mmstyle.errors import UserError, suggest
from mmstyle.features.labels import encode_labels, labelled_for, show_label
from mmstyle.notes import Note, warn
from mmstyle.records.run import SavedSplits
from mmstyle.runs.load import LoadedModel

ALL = "all"  # the name under which data without a valid or a test split is scored

Rows = dict[str, list[int]]  # by split


def clips_to_score(loaded: LoadedModel, corpus: Corpus, path: Path | None, split: str | None) -> tuple[Corpus, Rows]:
    """Return the corpus with its features, and the rows of each split to score.

    Args:
        loaded: the run.
        corpus: labelled clips, as they were read.
        path: where they are from; None for the run's own data.
        split: the one split that the user asks for, if any.
    """
    names = ["valid", "test"] if path or loaded.recipe.train.evaluate_test else ["valid"]
    names = [split_named(split) or split] if split else names
    corpus, saved, at_home = with_keys(corpus), loaded.folder.read_splits(), path in (None, loaded.recipe.data.path)
    if saved is None or saved.key is None:  # a run that knows its clips by their rows alone
        _require_known_classes(loaded, corpus, _chosen(corpus, names, None))
        if _is_own_data(loaded, extracted := _extracted(loaded, corpus)) or at_home:
            return _by_row(loaded, extracted, saved, names, split)
        saved = _with_recovered_keys(loaded, saved)

    then = splits_in_run(corpus, saved)
    keys, trained_with = {clip.key for clip in corpus.examples}, set(saved.key or ())
    is_copy = trained_with <= keys and len(keys - trained_with) <= len(loaded.info.data.skipped)
    own = at_home or is_copy
    marks = [clip.split for clip in corpus.examples]
    if own:  # moved, reordered or edited, its clips keep the splits that they had
        corpus = corpus.with_splits([before or mark for before, mark in zip(then, marks, strict=True)])
    rows = _chosen(corpus, names, split)
    if not own or "train" not in rows:
        asked = {row for found in rows.values() for row in found}
        asked |= {row for row, mark in enumerate(marks) if path and (mark is None or mark in rows)}
        rows = _without_trained(corpus, rows, then, sorted(asked))
    _require_known_classes(loaded, corpus, rows)

    scored = {corpus.examples[row].key: name for name, found in rows.items() for row in found}
    wanted = [clip for clip in corpus.examples if clip.key in scored or clip.split in loaded.family.fitted_on]
    # The run's own data is extracted whole, since only then can its fingerprint be compared. It is in the cache.
    subset = Corpus(wanted, corpus.label_names, corpus.columns) if corpus.has_media and not own else corpus
    extracted = loaded.extracted(subset, transcribe=not corpus.has_text)
    if not _is_own_data(loaded, extracted) and at_home:
        new = sum(clip.split is None for clip in extracted.examples) if ALL not in rows else 0
        text = "the data has changed since this run was trained; its clips keep the splits that they had"
        warn(Note("data changed", text + f", and {new:,} new ones are in none" * bool(new)))
    if own and loaded.info.caveat:
        warn(Note("caveat", loaded.info.caveat))
    rows = {name: [row for row, clip in enumerate(extracted.examples) if scored.get(clip.key) == name] for name in rows}
    if not any(rows.values()):
        raise UserError("every clip to score was skipped")
    return extracted, {name: found for name, found in rows.items() if found}


def _chosen(corpus: Corpus, names: Sequence[str], split: str | None) -> Rows:
    rows = {name: found for name in names if (found := corpus.rows(name))}
    if split and not rows:
        raise UserError(f'--split: it has no "{split}" split')
    return rows or {ALL: list(range(len(corpus.examples)))}


def _without_trained(corpus: Corpus, rows: Rows, then: Sequence[str | None], asked: Sequence[int]) -> Rows:
    """Leave the training clips out of `rows`, and say how many of the `asked` rows are such."""
    kept = {name: [row for row in found if then[row] != "train"] for name, found in rows.items()}
    trained = [row for row in asked if then[row] == "train"]
    if not any(kept.values()):
        raise UserError(
            f"the run trained on all {len(trained):,} of these clips, so a score on them would say nothing. "
            "For its answers to them, use `mmstyle predict`"
        )
    if trained:
        text = f"{len(trained):,} of {len(asked):,} clips are left out, since the run trained on them"
        warn(Note("trained clips", text, tuple(corpus.examples[row].id for row in trained)))
    if tuned := sum(then[row] == "valid" for name in kept if name != "valid" for row in kept[name]):
        warn(Note("validation clips", f"{tuned:,} of the scored clips were the run's validation clips"))
    return {name: found for name, found in kept.items() if found}


def _require_known_classes(loaded: LoadedModel, corpus: Corpus, rows: Rows) -> None:
    """Refuse labels that the run cannot be scored on, before any time goes into their recordings."""
    spec, scored = loaded.features.spec, [row for found in rows.values() for row in found]
    labels = ((row, corpus.examples[row].label) for row in scored if spec.label_kind == "class")
    if unknown := {row: label for row, label in labels if isinstance(label, str) and label not in spec.label_names}:
        (row, first), counts = next(iter(unknown.items())), Counter(unknown.values())
        listed = ", ".join(f"{name:.40} ({count:,})" for name, count in counts.most_common(20))
        raise UserError(
            f'{corpus.name(row)}: the run knows no class "{first:.80}"; {suggest(first, spec.label_names)}\n'
            f"{len(unknown):,} clips have such classes: {listed}. Give them the run's names with "
            "--set data.classes.rename.OLD=NEW, or leave them out with --set 'data.classes.drop=[\"NAME\"]'"
        )
    encode_labels(corpus, scored, spec)


def _extracted(loaded: LoadedModel, corpus: Corpus) -> Corpus:
    return loaded.extracted(corpus, transcribe=not corpus.has_text)


def _is_own_data(loaded: LoadedModel, extracted: Corpus) -> bool:
    same = _is_as_trained(loaded, extracted)
    loaded.data_changed |= not same
    return same


def _is_as_trained(loaded: LoadedModel, extracted: Corpus) -> bool:
    if extracted.fingerprint == loaded.info.data.fingerprint:
        return True
    # The fingerprint of extracted frames also changes with the decoder, and with the place of the extractor's model.
    # A run without keys has nothing else to go by than its rows' ids and speakers, and the labels that it scored.
    saved, clips = loaded.folder.read_splits(), extracted.examples
    if not loaded.info.data.extracted_by or (saved and saved.key) or not loaded.folder.clips.exists():
        return False
    if saved and (saved.id, saved.speaker) != ([clip.id for clip in clips], [clip.speaker for clip in clips]):
        return False
    corpus = extracted.with_splits(saved.split) if saved else extracted
    return len(corpus.rows("train")) == loaded.info.data.clips["train"] and all(
        [(clips[row].id, show_label(clips[row].label)) for row in corpus.rows(name)]
        == list(zip(scored.id, scored.label, strict=True))
        for name, scored in loaded.folder.read_clips().splits.items()
    )


def _by_row(
    loaded: LoadedModel, corpus: Corpus, saved: SavedSplits | None, names: Sequence[str], split: str | None
) -> tuple[Corpus, Rows]:
    """Split the own data of a run that has no keys."""
    same = _is_own_data(loaded, corpus)
    if loaded.folder.packed and (loaded.info.split_by or not corpus.rows("valid")):
        raise UserError("this pack was trained on it, and does not record on which clips. Score the run's own folder")
    if saved and not same:
        raise UserError(
            "its rows have changed, and the run knows its clips only by their rows, so training clips could be "
            "scored as test clips. Put the data back as it was, or train again"
        )
    if not same:
        warn(Note("data changed", "the data has changed since this run was trained"))
    corpus = corpus.with_splits(saved.split) if saved else corpus
    return corpus, _chosen(corpus, names, split)


def _with_recovered_keys(loaded: LoadedModel, saved: SavedSplits | None) -> SavedSplits:
    """Find the keys of a run that stored none in its own data, if that is still as it was."""
    try:
        own = _extracted(loaded, with_keys(labelled_for(loaded.recipe, read(loaded.recipe)[1])))
        if _is_as_trained(loaded, own):
            return saved_splits(own.with_splits(saved.split) if saved else own)
    except UserError:
        pass
    text = "the run does not record its clips, and its own data is gone or changed, so it may have trained on these"
    warn(Note("trained clips", text))
    return SavedSplits([], [], [], [])
