"""Comparing a study's cells: ranks, differences from the reference, and the table that shows them."""

import attrs
import numpy as np

from mmstyle.studies.origins import require_unmixed, versions_line
from mmstyle.studies.results import CellResult, Results
from mmstyle.studies.statistics import Difference, Estimate, judge, paired
from mmstyle.studies.units import Unit, counted, sampled_units

NOISE = "n.s."
_SHOWN = 2  # metrics in the table beside the monitored one, in the task's order; results.csv has them all
_UNRECORDED = "these runs do not record their speakers; give the `ablate` command again"


@attrs.frozen
class Table:
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


class Comparison:
    """`differences` are the cells' from the reference, and `baselines` the trained baselines'."""

    def __init__(self, results: Results) -> None:
        require_unmixed(results.origins)
        self.results, self.reference = results, results.reference
        scored = [cell for cell in results.cells if cell.runs]
        self.ranked: list[CellResult] = []
        self.differences: dict[str, Difference] = {}
        self.baselines: dict[str, Difference] = {}
        if not scored:
            return
        self.lead = self.reference if self.reference.runs else scored[0]
        self.monitor, self.higher_is_better = self.lead.runs[0].clips.monitor, self.lead.runs[0].clips.higher_is_better
        self.split = "test" if all("test" in cell.runs[0].metrics.splits for cell in scored) else "valid"
        self.ranked = sorted(
            (cell for cell in scored if cell.pairs_with(self.lead, "valid")),
            key=self._validation,
            reverse=self.higher_is_better,
        )
        self.units, self.comparisons = self._units(), max(1, len(results.cells) - 1)
        estimates = self._estimates([cell for cell in scored if cell is not self.reference], exact=False)
        self.differences = judge(estimates, self.comparisons)
        # A baseline gets the cells' correction, and does not add to it.
        for name, estimate in self._estimates(results.baselines, exact=True).items():
            self.baselines[name] = judge(estimates | {name: estimate}, self.comparisons)[name]

    def _units(self) -> list[Unit] | None:
        """Return the reference's `sampled_units`; None if its runs do not record their speakers."""
        cells = (cell for cell in self.results.cells if cell.pairs_with(self.reference, self.split))
        splits = [run.clips.splits[self.split] for cell in cells for run in cell.runs]
        if not (recorded := [clips for clips in splits if clips.speaker]):
            return None
        clips = max(recorded, key=lambda clips: any(clips.speaker or ()))
        # Over folds, one clip may be validated several times.
        return sampled_units(clips, clips.id if self.split == "valid" else range(len(clips.id)))

    def _estimates(self, cells: list[CellResult], exact: bool) -> dict[str, Estimate]:
        estimates = {}
        for cell in (cell for cell in cells if cell.pairs_with(self.reference, self.split)):
            scores, reference = cell.scores(self.split), self.reference.scores(self.split)
            unjudged = Estimate(float(scores.mean() - reference.mean()), reason=_UNRECORDED)
            estimates[cell.name] = paired(scores, reference, self.units, exact) if self.units else unjudged
        return estimates

    def over_baseline(self, cell: CellResult, baseline: CellResult) -> Difference | None:
        """Return a cell's difference from a trained baseline, with the correction that the cells get."""
        if not (self.units and cell.pairs_with(baseline, self.split) and cell.pairs_with(self.reference, self.split)):
            return None
        estimate = paired(baseline.scores(self.split), cell.scores(self.split), self.units, exact=True)
        others = self._estimates([x for x in self.results.cells if x.runs and x is not self.reference], exact=False)
        return judge(others | {"": attrs.evolve(estimate, mean=-estimate.mean)}, self.comparisons)[""]

    def _validation(self, cell: CellResult) -> float:
        return round(float(np.mean(cell.values("valid", self.monitor))), 12)

    def table(self) -> Table:
        cells = self.results.cells
        if not self.ranked:
            return Table(["cell", "runs"], [[cell.name, _runs(cell)] for cell in cells], ["No seed has finished."])
        lead = self.lead.runs[0]
        scored = lead.metrics.splits[self.split]
        others = lead.clips.headline or [name for name in scored if name != self.monitor][:_SHOWN]
        columns = [("valid", self.monitor), *((self.split, n) for n in [self.monitor, *others] if n in scored)]
        columns = list(dict.fromkeys(columns))
        header = ["cell", "rank", "runs", *(f"{split} {name}" for split, name in columns)]
        header += [f"Δ {self.split} {self.monitor} [95%]", "parameters", "seconds"]

        rows, order = [], list(map(self._validation, self.ranked))
        for cell in [*cells, *self.results.baselines]:
            rank = str(order.index(self._validation(cell)) + 1) if cell in self.ranked else ""  # ties share one
            row = [cell.name, rank, _runs(cell), *(spread(cell.values(*column)) for column in columns)]
            if cell.runs:
                row += [self._difference(cell), f"{cell.runs[0].metrics.parameters['trainable']:,}"]
                row += [f"{np.mean([run.seconds for run in cell.runs]):.0f}"]
            rows.append(row + [""] * (len(header) - len(row)))
        constant = {"speaker's name alone": self.results.manifest.by_speaker}
        for title, metrics in (constant | {f"{lead.clips.baseline} baseline": lead.metrics.baseline}).items():
            figures = (f"{metrics[s][name]:.3f}" if name in metrics.get(s, ()) else "" for s, name in columns)
            rows += [[title, "", "", *figures, "", "", ""]] if metrics else []
        return Table(header, rows, self._notes())

    def caveats(self) -> list[str]:
        """Return what must be said beside the cells' scores, such as that they are for voices that were heard."""
        runs = (run for cell in self.results.cells for run in cell.runs)
        return list(dict.fromkeys(run.metrics.caveat for run in runs if run.metrics.caveat))

    def _notes(self) -> list[str]:
        results, differences = self.results, self.baselines | self.differences
        rows = [*results.cells, *results.baselines]
        first = "Mean ± standard deviation over seeds. " if len(results.seeds) > 1 else ""
        first += "A seed's folds are pooled by clip. " if any(cell.folds for cell in results.manifest.cells) else ""
        first += f"Ranked on validation {self.monitor}. Δ is the paired difference from {self.reference.name}."
        if self.units and any(difference.interval for difference in differences.values()):
            first += f" Its interval covers the choice of seeds and of the {counted(self.units)}"
            first += " (the data names no speakers)" if all(kind == "clip" for kind, _ in self.units) else ""
            first += f", and is corrected for {self.comparisons:,} comparisons" if self.comparisons > 1 else ""
            first += f". {NOISE}: inside the noise."
        notes = [first]
        for reason in dict.fromkeys(filter(None, (difference.reason for difference in differences.values()))):
            names = [name for name, difference in differences.items() if difference.reason == reason]
            notes.append(f"No verdict{'' if len(names) == len(differences) else ' on ' + '; '.join(names)}: {reason}.")
        for caveat in self.caveats():  # a note on how the splits were made may have said it
            notes += [] if any(caveat in note for row in rows for note in row.notes) else [f"{caveat.capitalize()}."]
        if results.manifest.by_speaker:
            notes.append("The speaker's name is a row because speakers are shared: a model may gain by knowing them.")
        if keys := results.unplanned_differences():
            notes.append(f"Besides what the study varies, its runs differ in {', '.join(keys)}.")
        for note in dict.fromkeys(note for row in rows for note in row.notes):
            having = [row for row in rows if note in row.notes]
            everywhere = len(results.cells) > 1 and all(cell in having for cell in results.cells)
            notes.append(f"In {'every cell' if everywhere else '; '.join(row.name for row in having)}: {note}.")
        notes += [f"The {row.name} failed: {row.errors[0]}" for row in results.baselines if row.errors]
        return [*notes, versions_line(results.infos.values())]

    def _difference(self, cell: CellResult) -> str:
        if not (d := (self.baselines if cell in self.results.baselines else self.differences).get(cell.name)):
            return "reference" if cell is self.reference else "not paired"
        if d.interval is None:
            return f"{d.mean:+.3f}, no verdict"
        return f"{d.mean:+.3f} [{d.interval[0]:+.3f}, {d.interval[1]:+.3f}]" + ("" if d.different else f" {NOISE}")


def _runs(cell: CellResult) -> str:
    count = str(cell.seeds) if len(cell.runs) == cell.seeds else f"{len(cell.runs)} of {cell.seeds}"
    return f"{count}, {len(cell.errors)} failed" if cell.errors else count


def spread(values: list[float]) -> str:
    """Show the mean and the standard deviation over seeds."""
    if len(values) < 2:
        return f"{values[0]:.3f}" if values else ""
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"
