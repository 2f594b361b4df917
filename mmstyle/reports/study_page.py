"""The report of a study."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from mmstyle.records.folder import RunFolder
from mmstyle.reports import answers, plots, wording
from mmstyle.reports.page import Section, render
from mmstyle.reports.study_summary import study_summary
from mmstyle.studies.by_corpus import Matrix, corpus_table
from mmstyle.studies.comparison import NOISE, Comparison, Table
from mmstyle.studies.manifest import OTHERS
from mmstyle.studies.results import CellResult, Results

CASES = 8
MATRICES = 6  # drawn; the table has every cell's


def study_page(results: Results, plugins: Sequence[object] = (), extra: Sequence[Section] = ()) -> str:
    """Render the tables, the differences, the best cell's answers and the case studies, and then `extra`."""
    comparison, matrix = Comparison(results), Matrix(results)
    meanings = wording.task_meanings(RunFolder(comparison.lead.folders[0]), plugins) if comparison.ranked else {}
    sections = [_matrix(matrix, meanings)] if matrix.scores else []
    table = comparison.table()
    about = "Here each corpus is tested after training on all the others, and their clips are pooled."
    sections.append(Section("Results", about * bool(matrix.scores), table, terms=_terms(comparison, table, meanings)))
    sections += _differences(comparison)
    if not matrix.scores and (by_corpus := corpus_table(comparison)):
        sections.append(Section("Each corpus", table=by_corpus))
    cells = [*results.cells, *results.singles]
    sections += [Section(f"Failed: {cell.name}", error) for cell in cells for error in dict.fromkeys(cell.errors)]
    sections += _answers(comparison)
    if not all(cell.text_only for cell in results.cells):
        sections += _case_studies(comparison)
    cautions = [wording.sentence(caveat) for caveat in comparison.caveats()] + matrix.cautions()
    if lacking := sum(row["status"] != "ok" for row in results.rows):
        cautions.append(f"{lacking:,} of its {len(results.rows):,} runs failed or have not finished.")
    title = f"{'Cross-corpus study' if matrix.corpora else 'Study'} {results.title}"
    return render(title, study_summary(comparison, matrix, meanings), cautions, [*sections, *extra])


def _terms(comparison: Comparison, table: Table, meanings: Mapping[str, str]) -> list[tuple[str, str]]:
    terms = [
        ("cell", "one variant of the recipe, named by the settings that it changes"),
        ("runs", "how many seeds trained it. A seed fixes the random start and the order of the clips"),
    ]
    if not comparison.ranked:
        return terms
    constant = comparison.lead.runs[0].clips.baseline
    metrics = (name.partition(" ")[2] for name in table.header if name.startswith(("valid ", "test ")))
    return [
        *terms,
        ("valid, test", "the clips that choose epochs and ranks, and those that take no part in any choice"),
        *wording.metric_terms(metrics, meanings),
        (
            "Δ",
            f"the difference from the reference, with its 95% interval. {NOISE} marks an interval that includes zero",
        ),
        *((x.name, "a simple model, trained on the same clips and inputs") for x in comparison.results.baselines),
        (f"{constant} baseline", wording.constant(constant)),
    ]


def _differences(comparison: Comparison) -> list[Section]:
    if not (differences := comparison.differences | comparison.baselines):
        return []
    better = "higher" if comparison.higher_is_better else "lower"
    label = f"difference in {comparison.split} {comparison.monitor} ({better} is better)"
    text = f"Against the reference, {comparison.reference.name}."
    if any(difference.interval for difference in differences.values()):
        text += " Grey intervals include zero: they are inside the noise."
    if not all(difference.interval for difference in differences.values()):
        text += " An open circle has no interval, and so no verdict; the notes above say why."
    return [Section("Differences", text, picture=plots.intervals(differences, label))]


def _matrix(matrix: Matrix, meanings: Mapping[str, str]) -> Section:
    corpora, pictures = matrix.corpora, []
    chance = np.array([matrix.chance.get(name, {}).get(matrix.metric, np.nan) for name in corpora])
    for cell in matrix.cells[:MATRICES]:
        values = matrix.values(cell)
        means = [[np.mean(values.get((train, test), np.nan)) for test in corpora] for train in [*corpora, OTHERS]]
        title = cell if len(matrix.cells) > 1 else wording.metric_name(matrix.metric)
        pictures.append(plots.matrix(np.array(means), [*corpora, "all the others"], corpora, chance, title))
    text = "Each row trains on one corpus, or on all but the tested one. The diagonal, in bold, is within a corpus."
    terms = wording.metric_terms([matrix.metric], meanings)
    return Section("From one corpus to another", text, matrix.table(), pictures, terms=terms)


def _answers(comparison: Comparison) -> list[Section]:
    """Show the answers of the best cell, pooled over its folds and seeds, unless they are sentences."""
    if not comparison.ranked:
        return []
    best, split = comparison.ranked[0], comparison.split
    clips = best.runs[0].clips
    if clips.label_kind == "class" and not set(best.clips(split).prediction) <= set(clips.label_names):
        return []
    pooled = ["folds"] * (len(best.folders) > len(best.runs)) + [f"{len(best.runs)} seeds"] * (len(best.runs) > 1)
    whose = f"For {best.name}{', pooled over its ' * bool(pooled)}{' and '.join(pooled)}."
    folders = list(map(RunFolder, best.folders))
    return [answers.predictions(best.runs, split, whose), *answers.confidence(folders, split, whose)]


def _case_studies(comparison: Comparison) -> list[Section]:
    """List the clips that the other modalities helped most, as in section 5.1.3 of the STT paper, and hurt most."""
    ranked = comparison.ranked
    plain = next((cell for cell in (comparison.reference, *ranked) if cell.text_only and cell.runs), None)
    styled = next((c for c in ranked if plain and not c.text_only and c.pairs_with(plain, comparison.split)), None)
    if plain is None or styled is None:
        return []

    split, rows_by_name = comparison.split, {row.name: row for row in comparison.results.manifest.cells}
    more = wording.listed(rows_by_name[styled.name].modalities) or "the other modalities"
    gain = (styled.scores(split).mean(0) - plain.scores(split).mean(0)) * (1 if comparison.higher_is_better else -1)
    lots = np.random.default_rng(0).random(len(gain))  # classes tie often, and files are often sorted by class
    sections = []
    for verb, signed in (("helped", gain), ("hurt", -gain)):
        rows = [
            [
                styled.clips(split).words[i] or "(no raw words in the data)",
                styled.clips(split).id[i],
                _shown([styled.clips(split).label[i]]),
                _prediction(plain, split, i),
                _prediction(styled, split, i),
                f"{gain[i]:+.2f}",
            ]
            for i in np.lexsort((lots, -signed))[:CASES]
            if signed[i] > 0
        ]
        text = (
            f"{styled.name}, the best on validation of the cells that read more than text, against {plain.name}: "
            f"it {verb} {np.sum(signed > 0):,} of {len(gain):,} {split} clips. Predictions are over all seeds."
        )
        header = ["words", "clip", "label", "text only", f"with {more}", f"gain in {comparison.monitor}"]
        sections.append(Section(f"Clips that {more} {verb} most", text, Table(header, rows, []) if rows else None))
    return sections


def _prediction(cell: CellResult, split: str, clip: int) -> str:
    return _shown([run.clips.splits[split].prediction[clip] for run in cell.runs])


def _shown(values: list[float] | list[str]) -> str:
    """Return the mean of scores, or the commonest of classes."""
    if isinstance(values[0], str):
        return str(Counter(values).most_common(1)[0][0]) or "(none)"
    return f"{np.mean(np.array(values)):+.2f}"
