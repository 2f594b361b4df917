"""The opening sentences of a study's report."""

from collections.abc import Mapping

import numpy as np

from mmstyle.records.folder import RunFolder
from mmstyle.reports import wording
from mmstyle.reports.wording import figure, listed, plural
from mmstyle.studies.by_corpus import Matrix
from mmstyle.studies.comparison import Comparison
from mmstyle.studies.manifest import OTHERS
from mmstyle.studies.results import CellResult


def study_summary(comparison: Comparison, matrix: Matrix, meanings: Mapping[str, str]) -> list[str]:
    """Say what was trained on what, how good the best cell is and on whom, and which differences are real."""
    if not comparison.ranked:
        return ["No run of this study has finished with all its folds. Give the `ablate` command again."]
    results, best = comparison.results, comparison.ranked[0]
    several = len(results.cells) > 1
    subject = f"{len(results.cells):,} variants of {results.title} were each" if several else f"{results.title} was"
    data, seeds = wording.data_name(RunFolder(best.folders[0])), plural(len(results.seeds), "seed")
    data = data if len({row.source for row in results.manifest.cells}) == 1 else f"data such as {data}"
    folds = next(row.folds for row in results.manifest.cells if row.name == best.name)
    clips = wording.scored_on(best.clips(comparison.split), comparison.split, "".join(comparison.caveats()))
    if matrix.scores:
        how = f"on each of {data} and on all but one of them, with {seeds}, and tested on the corpora left out: {clips}"
    else:
        how = f"on {data} with {seeds}, and scored on {clips}" + f", in {folds} folds" * bool(folds)
    who = f'Of these, the best on validation is "{best.name}". ' if several else ""
    score = _across(matrix, best, meanings, comparison) if matrix.scores else _within(comparison, best, meanings)
    return [f"{subject} trained {how}.", who + score, *_verdicts(comparison, best, pooled=bool(matrix.scores))]


def _within(comparison: Comparison, best: CellResult, meanings: Mapping[str, str]) -> str:
    split, monitor, run = comparison.split, comparison.monitor, best.runs[0]
    trained = (x for x in comparison.results.baselines if x.values(split, monitor))
    rivals = [f"{_mean(x.values(split, monitor))} for the {x.name}" for x in trained]
    if (chance := run.metrics.baseline[split].get(monitor)) is not None:
        rivals.append(f"{figure(chance)} for {wording.constant(run.clips.baseline)}")
    metric = wording.explained(monitor, meanings, comparison.higher_is_better)
    return f"On {wording.SPLIT_WORDS[split]}, its {metric} is {_mean(best.values(split, monitor))}{_against(rivals)}."


def _across(matrix: Matrix, best: CellResult, meanings: Mapping[str, str], comparison: Comparison) -> str:
    values = matrix.values(best.name)
    trained = {x.name: matrix.mean_elsewhere(x.name, OTHERS) for x in comparison.results.baselines}
    rivals = [f"{_mean(own)} for the {name}" for name, own in trained.items() if own]
    chance = [own[matrix.metric] for own in matrix.chance.values() if matrix.metric in own]
    rivals += [f"{_mean(chance)} by chance"] if chance else []
    metric = wording.explained(matrix.metric, meanings, comparison.higher_is_better)
    text = f"On a corpus that it has not met, trained on the others, its {metric} averages "
    text += f"{_mean(matrix.mean_elsewhere(best.name, OTHERS))}{_against(rivals)}"
    within = [float(np.mean(values[name, name])) for name in matrix.corpora if (name, name) in values]
    return f"{text}; within a corpus it averages {_mean(within)}." if len(within) == len(matrix.corpora) else f"{text}."


def _verdicts(comparison: Comparison, best: CellResult, pooled: bool) -> list[str]:
    """Compare the best cell with the reference, or the runner-up with it, and with each trained baseline."""
    higher, reference, clauses = comparison.higher_is_better, comparison.reference, []
    leads = {f"the {x.name}": comparison.over_baseline(best, x) for x in comparison.results.baselines}
    leads = {f'the reference "{reference.name}"': comparison.differences.get(best.name)} | leads
    if known := [wording.verdict(lead, higher, rival) for rival, lead in leads.items() if lead]:
        clauses.append(f"it is {', and '.join(known)}")
    for second in comparison.ranked[1:2] if best is reference else ():
        if lead := comparison.differences.get(second.name):
            leads[second.name] = lead
            clauses.append(f'the next, "{second.name}", is {wording.verdict(lead, higher, "it")}')
    if not clauses:
        return []
    scale = f"in {wording.metric_name(comparison.monitor)} over all those clips, " if pooled else ""
    reason = next((f": {lead.reason}" for lead in leads.values() if lead and lead.reason), "")
    return [wording.sentence(scale + "; ".join(clauses) + reason)]


def _against(rivals: list[str]) -> str:
    return f", against {listed(rivals)}" if rivals else ""


def _mean(values: list[float]) -> str:
    return figure(float(np.mean(values)))
