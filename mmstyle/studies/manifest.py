"""study.json: a study's cells, and where their runs are."""

from pathlib import Path

import attrs

from mmstyle import upgrade
from mmstyle.records.folder import RunFolder
from mmstyle.records.io import read_record, write_record

MANIFEST = "study.json"
OTHERS = "others"  # in a cross-corpus study's files: trained on every corpus but the tested one


@attrs.frozen
class Row:
    """A cell, or a baseline that is trained like one."""

    name: str
    folder: str
    seeds: list[int]
    varied: dict[str, str] = attrs.field(factory=dict)  # its columns in results.csv
    notes: list[str] = attrs.field(factory=list)
    text_only: bool = False
    folds: int = 0  # how many runs make one seed; 0 without folds
    source: str = ""  # the same for rows that read the same data in the same way
    modalities: list[str] = attrs.field(factory=list)  # those that it reads besides text
    corpora: list[str] = attrs.field(factory=list)  # these two are as in `Cell`
    trained_on: tuple[str, str] | None = None

    @property
    def fold_folders(self) -> list[str]:
        """The folders that hold a cell.toml and its runs: one for each fold."""
        return [f"{self.folder}/fold-{fold}" for fold in range(self.folds)] or [self.folder]

    def runs(self, seed: int) -> list[str]:
        """Name one seed's run folders, within the study."""
        return [f"{parent}/seed-{seed}" for parent in self.fold_folders]

    def pooled(self, seed: int) -> str:
        """Name the file that holds one seed's figures over all its folds."""
        return f"{self.folder}/seed-{seed}.pooled.json"

    def finished_seeds(self, study: Path) -> list[int]:
        """List the seeds of which any run has finished."""
        return [seed for seed in self.seeds if any(RunFolder(study / run).finished for run in self.runs(seed))]


@attrs.frozen
class Manifest:
    title: str
    cells: list[Row]
    reference: str
    baselines: list[Row] = attrs.field(factory=list)
    by_speaker: dict[str, dict[str, float]] = attrs.field(factory=dict)  # the metrics of the speaker's name alone
    errors: dict[str, str] = attrs.field(factory=dict)  # why a run failed, if it has no failure file
    singles: list[Row] = attrs.field(factory=list)  # in a cross-corpus study: each cell again, on each corpus alone

    def __attrs_post_init__(self) -> None:
        if self.reference not in [cell.name for cell in self.cells]:
            raise ValueError("its reference is none of its cells")

    @property
    def seeds(self) -> list[int]:
        return sorted({seed for cell in self.cells for seed in cell.seeds})

    @classmethod
    def read(cls, study: Path) -> "Manifest":
        return read_record(study / MANIFEST, cls, upgrade.study)

    def write(self, study: Path) -> None:
        write_record(study / MANIFEST, self)
