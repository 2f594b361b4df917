"""The report of a study."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mmstyle.reports import plots
from mmstyle.reports.page import Section, render
from mmstyle.studies.comparison import Comparison, Table
from mmstyle.studies.results import CellResult, Results

CASES = 8


def study_page(results: Results, extra: Sequence[Section] = ()) -> str:
    """Render the table, the differences and the case studies, and then the `extra` sections."""
    comparison = Comparison(results)
    sections = [Section("Results", table=comparison.table())]
    if differences := comparison.differences | comparison.baselines:
        better = "higher" if comparison.higher_is_better else "lower"
        label = f"difference in {comparison.split} {comparison.monitor} ({better} is better)"
        text = f"Against {results.reference.name}."
        if any(difference.interval for difference in differences.values()):
            text += " Grey intervals include zero: they are inside the noise."
        if not all(difference.interval for difference in differences.values()):
            text += " An open circle has no interval, and so no verdict; the notes above say why."
        sections.append(Section("Differences", text, picture=plots.intervals(differences, label)))
    sections += [Section(f"Failed: {row['run']}", row["note"]) for row in results.rows if row["status"] == "failed"]
    if not all(cell.text_only for cell in results.cells):
        sections += _case_studies(comparison)
    lines = [f"{len(results.cells)} cells, with seeds {', '.join(map(str, results.seeds))}."]
    return render(f"Study {results.title}", lines, [*sections, *extra])


def _case_studies(comparison: Comparison) -> list[Section]:
    """List the clips that style helped most, as in section 5.1.3 of the STT paper, and those that it hurt most."""
    ranked = comparison.ranked
    plain = next((cell for cell in (comparison.reference, *ranked) if cell.text_only and cell.runs), None)
    styled = next((c for c in ranked if plain and not c.text_only and c.pairs_with(plain, comparison.split)), None)
    if plain is None or styled is None:
        return [Section("Case studies", "These need a finished text-only cell and a finished cell that reads more.")]

    split = comparison.split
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
        header = ["words", "clip", "label", "text only", "with style", f"gain in {comparison.monitor}"]
        sections.append(Section(f"Clips that style {verb} most", text, Table(header, rows, []) if rows else None))
    return sections


def _prediction(cell: CellResult, split: str, clip: int) -> str:
    return _shown([run.clips.splits[split].prediction[clip] for run in cell.runs])


def _shown(values: list[float] | list[str]) -> str:
    """Return the mean of scores, or the commonest of classes."""
    if isinstance(values[0], str):
        return str(Counter(values).most_common(1)[0][0]) or "(none)"
    return f"{np.mean(np.array(values)):+.2f}"
