"""Rebuilding a run's recipe and model from its folder."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from loguru import logger

from mmstyle import hub
from mmstyle.contracts import Fusion
from mmstyle.contracts.tasks import AnyTask
from mmstyle.data import Corpus
from mmstyle.devices import World, pick_device, threads
from mmstyle.discovery import discover
from mmstyle.errors import TrainingError, UserError
from mmstyle.extraction.extract import extract
from mmstyle.extraction.tools import LoadedTools, Tool
from mmstyle.families.base import Scorer, own_tokenizer
from mmstyle.families.select import family_of
from mmstyle.features.batches import Split
from mmstyle.features.context import with_context
from mmstyle.features.encode import encode
from mmstyle.features.labels import require_range
from mmstyle.notes import warn
from mmstyle.recipe import files
from mmstyle.recipe.files import SET, Overrides, parse_overrides
from mmstyle.recipe.resolve import Recipe, former_defaults, resolve
from mmstyle.records.folder import RunFolder
from mmstyle.runs.changes import require_settable, require_unedited
from mmstyle.runs.distribution_shift import warn_of_far_values
from mmstyle.runs.unfinished import BestSoFar, saved_features
from mmstyle.training.build import build
from mmstyle.training.weights import load_weights, restore


def saved_recipe(
    folder: RunFolder, plugins: Iterable[object], data: files.DataPaths | None = None, overrides: Overrides = ()
) -> Recipe:
    """Read a run's recipe. Keys that are newer than the run get the values that keep its behaviour."""
    catalog = discover(plugins)
    for component, provider in folder.read_info().components.items():
        kind, _, name = component.partition(".")
        if kind in catalog and name not in catalog[kind]:
            raise UserError(
                f'{folder.path}: needs the {kind} "{name}" from the plugin {provider}. '
                "Install that, or pass its file with --plugin"
            )
    if not folder.recipe.is_file():
        raise UserError(f"{folder.recipe}: is missing")
    written = files.read(folder.recipe)
    written = written.overlaid(former_defaults(written, catalog), str(folder.recipe))
    recipe = resolve(files.with_flags(written.overlaid(parse_overrides(overrides), SET), data), catalog)
    for name in folder.edited_plugins(recipe.providers()):
        logger.warning(f"{name} has been edited since {folder.path} began")
    return recipe


class LoadedModel:
    """A run's model and features, rebuilt from its folder. An unfinished run comes with its `best` epoch so far."""

    def __init__(
        self,
        folder: RunFolder,
        plugins: Iterable[object],
        device: str | None,
        best: BestSoFar | None = None,
        overrides: Overrides = (),
    ) -> None:
        self.folder, self.info, self.world = folder, folder.read_info(), World(pick_device(device))
        self.data_changed = False  # whether any data that it has scored is not what it was trained on
        self.tools: LoadedTools = {}  # kept, so that only the first prediction loads the extractors
        self.revisions = dict(self.info.revisions)  # with those of the models that it did not record, once loaded
        saved = saved_recipe(folder, plugins)
        require_unedited(folder, saved)
        folder.verify()
        # A kernel that suited the training device may not exist on this one.
        resets = [key for key in saved.execution_keys() if key[0] != "train"]
        self.recipe = resolve(saved.written.without(resets).overlaid(parse_overrides(overrides), SET), saved.catalog)
        require_settable(folder, saved, self.recipe)
        with self.pinned():
            self.family, tokenizer = family_of(self.recipe.component(AnyTask)), own_tokenizer(self.recipe)
            self.features = saved_features(folder, self.recipe, tokenizer, self.world)
            self.assembly = build(self.recipe, self.features.spec)
            folder.require_same_bases(self.assembly.bases(tokenizer))
        if best:
            restore(self.assembly.model, best.weights, folder.checkpoint)
        else:
            load_weights(self.assembly.model, folder.weights)
        self.assembly.model.to(self.world.device).eval()

    def pinned(self) -> AbstractContextManager[None]:
        """Within the block, each pretrained model loads at the revision that the run was trained with."""
        return hub.pinned(self.revisions, self.info.fingerprints)

    def load_tools(self) -> dict[str, Tool]:
        """Build the extractors and the aligner that the run was trained with, by "kind.name". Refuse other weights."""
        tools = {}
        for component, fingerprint in self.info.data.extracted_by.items():
            kind, _, name = component.partition(".")
            with self.pinned():
                tools[component] = Tool(self.recipe, kind, name, self.world.device, self.tools)
            if tools[component].fingerprint != fingerprint:
                raise UserError(f"{component}: is not the one that the run was trained with: its fingerprint differs")
        return tools

    @property
    def text_alone(self) -> bool:
        """Whether the trained model reads no modality besides text."""
        return self.assembly.text_only or self.recipe.component(Fusion).predicts_from_text

    def extracted(self, corpus: Corpus, transcribe: bool, without: Sequence[str] = ()) -> Corpus:
        """Put a corpus's recordings through the run's own extractors. Only a run that reads words transcribes."""
        with self.pinned():
            extraction = extract(
                self.recipe,
                corpus,
                self.world.device,
                trained=self.info.data.extracted_by,
                transcribe=transcribe and self.features.spec.has_text,
                without=without,
                loaded=self.tools,
                language=sound.language if (sound := self.info.data.sound) else "",
            )
        for note in extraction.notes:
            warn(note)
        with self.pinned():
            return with_context(self.recipe.data, extraction.corpus, self.features.text.tokenizer)

    def encode(self, corpus: Corpus, rows: Sequence[int], labelled: bool = True) -> Split:
        """Encode these rows with the run's own features."""
        if labelled:
            require_range(corpus, rows, self.assembly.task)
        split = encode(self.recipe, self.features, corpus, rows, labelled=labelled, text_alone=self.text_alone)
        if not self.text_alone:
            warn_of_far_values(self.features, corpus, rows)
        return split

    def scorer(self, splits: dict[str, Split]) -> Scorer:
        built = self.assembly
        with self.pinned():
            return self.family.scorer(built.recipe, built.model, built.task, self.features, splits, self.world)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Compute on the run's own number of threads, so that its figures repeat exactly."""
        try:
            with threads(self.recipe.train.threads), self.pinned():
                yield
        except TrainingError as error:
            raise UserError(f"{self.folder.weights}: {error} on this data") from None
