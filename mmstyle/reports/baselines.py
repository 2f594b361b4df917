"""The simple models that a lone run is compared with. A study has trained them already."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from loguru import logger

from mmstyle._files import StrPath
from mmstyle.contracts.tasks import AnyTask
from mmstyle.errors import TrainingError, UserError
from mmstyle.families.select import family_of
from mmstyle.records.folder import RunFolder
from mmstyle.records.run import FinishedRun
from mmstyle.runs.load import saved_recipe
from mmstyle.runs.train import run
from mmstyle.studies.baselines import baseline_recipes
from mmstyle.studies.cells import write_cell
from mmstyle.studies.manifest import Row


def trained_baselines(
    folder: RunFolder, data: StrPath | None, plugins: Sequence[object], device: str | None, text_only: bool = False
) -> dict[str, FinishedRun]:
    """Train each baseline on a run's own data and splits, and return it by its name. Nothing of it is kept.

    One is left out if it cannot be trained, as when the data is gone, or if the data is no longer the run's.
    """
    found, own = {}, folder.read_finished()
    try:
        ours = saved_recipe(folder, plugins, data)
    except UserError as error:  # a search's report needs none of its plugins otherwise
        logger.warning(f"the report has no trained baseline: {error}")
        return {}
    family, modalities = family_of(ours.component(AnyTask)), () if text_only else ours.data.modalities or ()
    for name, written, recipe in baseline_recipes(ours, ours.written, family, modalities):
        if name == ours.use["model"]:
            continue
        logger.info(f"training the {name} baseline on the same clips, to compare the run with")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            write_cell(Row(name, "cell", []), written, recipe, Path(scratch))
            source, out = Path(scratch, "cell", "cell.toml"), RunFolder(Path(scratch, "run"))
            try:
                run(source, data=recipe.data.path, out=out.path, device=device, plugins=plugins)
            except (UserError, TrainingError) as error:
                logger.warning(f"the report has no {name} baseline: {error}")
                continue
            simple, same_data = out.read_finished(), out.read_info().data.fingerprint
        same_clips = [x.id for x in simple.clips.splits.values()] == [x.id for x in own.clips.splits.values()]
        if same_clips and same_data == folder.read_info().data.fingerprint:
            found[name] = simple
    return found
