"""From a recipe as written to typed options for each selected component."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar, get_args, get_origin

import attrs
import tomli_w

from mmstyle import upgrade
from mmstyle.errors import UserError, suggest
from mmstyle.recipe.files import ROW, SET, VARY, Key, RawRecipe, show_value, shown
from mmstyle.recipe.options import execution_keys, structure, unstructure
from mmstyle.recipe.tables import (
    AUTO,
    AugmentConfig,
    CorpusConfig,
    DataConfig,
    ExtractConfig,
    SplitConfig,
    TrainConfig,
    UseConfig,
)
from mmstyle.registry import C, Catalog, Entry

T = TypeVar("T")
Name = tuple[str, str]  # a kind and a component of it

_INCIDENTAL = {("train", key) for key in ("threads", "checkpoint_minutes", "tensorboard")}
_INCIDENTAL |= {("data", key) for key in ("path", "vectors", "origin", "encoding")} | {("use", "data")}
_INCIDENTAL |= {("extract", "jobs")}


@attrs.frozen
class Recipe:
    """A checked recipe. `use` lacks the task and the reader until the data has settled them."""

    written: RawRecipe
    catalog: Catalog
    train: TrainConfig
    data: DataConfig
    use: dict[str, str]
    chosen: frozenset[Name] = frozenset()  # all that was selected, before fallbacks too
    notes: tuple[str, ...] = ()  # the fallbacks taken
    extract: ExtractConfig = attrs.field(factory=ExtractConfig, kw_only=True)
    split: SplitConfig = attrs.field(factory=SplitConfig, kw_only=True)
    augment: AugmentConfig = attrs.field(factory=AugmentConfig, kw_only=True)
    corpora: dict[str, CorpusConfig] = attrs.field(factory=dict, kw_only=True)  # if any, `data.path` is None

    @property
    def data_name(self) -> str | None:
        """The data's path, or the names of its corpora, for messages; None if it is generated."""
        return " + ".join(self.corpora) or (str(self.data.path) if self.data.path else None)

    def for_corpus(self, name: str) -> "Recipe":
        """Return the recipe that reads one of `corpora` alone: with its path, and its keys over those of `[data]`."""
        corpus, written = self.corpora[name], self.written
        for key, value in self.written.values.items():
            if key[:2] == ("corpus", name) and len(key) > 3 and key[2] != "classes":  # a reader's option
                written = written.overlaid({("data", *key[2:]): value}, written.origins[key])
        own = {key: value for key in ("path", "origin", "encoding", "raters") if (value := getattr(corpus, key))}
        recipe = attrs.evolve(self, written=written, data=attrs.evolve(self.data, **own), corpora={})
        return recipe.selecting("data", corpus.reader) if corpus.reader else recipe

    def entry(self, kind: str) -> Entry:
        return self.catalog[kind][self.use[kind]]

    def component(self, base: type[C], name: str | None = None) -> type[C]:
        """Return the class of the selected component of this base class's kind, or of the one with this name."""
        return self.catalog[base._kind][name or self.use[base._kind]].load()

    def config(self, kind: str, name: str | None = None) -> Any:
        name = name or self.use[kind]
        check = _Check(self.written)
        config = check.table((kind, name), self.catalog[kind][name].load().Config)
        check.finish()
        return config

    def selecting(self, kind: str, name: str, note: str = "") -> "Recipe":
        notes = (*self.notes, note) if note else self.notes
        return attrs.evolve(self, use=self.use | {kind: name}, chosen=self.chosen | {(kind, name)}, notes=notes)

    def tables(self) -> dict[str, Any]:
        tables = {"use": dict(self.use), "train": unstructure(self.train), "data": unstructure(self.data)}
        if self.extract.reads_media:
            tables["extract"], tables["augment"] = unstructure(self.extract), unstructure(self.augment)
        for name in ("classes", "context"):
            if getattr(self.data, name) == getattr(DataConfig(), name):
                del tables["data"][name]
        if self.corpora:
            tables["corpus"] = self.written.nested()["corpus"]
        tables["split"] = unstructure(self.split)
        for kind, name in sorted(self.chosen):
            if options := unstructure(self.config(kind, name)):
                tables.setdefault(kind, {})[name] = options
        return tables

    def execution_keys(self) -> list[Key]:
        """Return the keys that say how to compute, and not what."""
        own = [(kind, name, key) for kind, name in self.chosen for key in execution_keys(self.config(kind, name))]
        return [*own, *(("train", key) for key in ("micro_batch_size", "precision", "cuda_graph"))]

    def settings(self, execution: bool) -> dict[str, str]:
        """Return the keys that make two runs the same run. Files are known by their content, and so are left out."""
        tables: dict[Key, Any] = {("use",): self.use, ("train",): unstructure(self.train)}
        tables["data",] = unstructure(self.data)
        tables |= {("data", name): tables["data",].pop(name) for name in ("classes", "context")}
        if self.extract.reads_media:
            tables["extract",], tables["augment",] = unstructure(self.extract), unstructure(self.augment)
        tables["split",] = unstructure(self.split)
        options = {name: unstructure(self.config(*name)) for name in sorted(self.chosen) if name[0] != "data"}
        skipped = {*_INCIDENTAL, *(() if execution else self.execution_keys())}
        return {
            ".".join((*prefix, key)): show_value(value)
            for prefix, table in [*tables.items(), *options.items()]
            for key, value in table.items()
            if (*prefix, key) not in skipped
        }

    def providers(self) -> dict[str, str]:
        """Return the version of each package or file that a chosen component comes from."""
        providers = (self.catalog[kind][name].provider for kind, name in sorted(self.chosen))
        return {provider.name: provider.version for provider in providers}

    def components(self) -> dict[str, str]:
        """Return the provider of each chosen component, by "kind.name"."""
        return {f"{kind}.{name}": self.catalog[kind][name].provider.name for kind, name in sorted(self.chosen)}

    def sources(self, on_disk: bool = False) -> dict[str, str]:
        """Fingerprint the code of each chosen component. See `Entry.source`."""
        return {f"{kind}.{name}": self.catalog[kind][name].source(on_disk) for kind, name in sorted(self.chosen)}

    def toml(self) -> str:
        return "".join(f"# {note}\n" for note in self.notes) + tomli_w.dumps(self.tables())

    def error(self, message: str) -> UserError:
        return UserError(f"{shown(self.written.path)}: {message}")


def resolve(written: RawRecipe, catalog: Catalog, *, alone: bool = True) -> Recipe:
    """Check every key. A cell of a study is not `alone`: its `--set` may be meant for another cell."""
    check = _Check(written)
    for name, value in check.tables.items():
        if name not in (known := ["use", "train", "split", "extract", "augment", "corpus", *catalog]):
            nested = [f"{t}.{f.name}" for t, c in _COMMON.items() for f in attrs.fields(c)]
            inside = next((f'did you mean "{key}"?' for key in nested if key.endswith(f".{name}")), None)
            check.add((name,), f"unknown key; {inside or suggest(name, [*known, 'extends'])}")
        elif not isinstance(value, dict):
            hint = f'; did you mean "use.{name}"?' if name in attrs.fields_dict(UseConfig) else ""
            check.add((name,), f"expected a table, not {value!r:.80}{hint}")

    use: dict[str, str] = {}
    for kind, name in attrs.asdict(check.table(("use",), UseConfig)).items():
        if name == AUTO:
            use.update((kind, entry.name) for entry in catalog[kind] if entry.default)
        elif name in catalog[kind]:
            use[kind] = name
        else:
            advice = suggest(name, (entry.name for entry in catalog[kind]))
            check.add(("use", kind), f'unknown {kind} "{name}"; {advice} (Your own needs --plugin FILE.)')
    train = check.table(("train",), TrainConfig)
    common = attrs.fields_dict(DataConfig)
    readers = [name for name, value in check.at(("data",)).items() if isinstance(value, dict) and name not in common]
    data = check.table(("data",), DataConfig, without=readers)

    # Tables of unselected components are checked too: a study may select them next.
    for kind, registry in catalog.items():
        names = readers if kind == "data" else list(check.at((kind,)))
        for name in dict.fromkeys([*names, *([use[kind]] if kind in use else [])]):
            if name not in registry:
                check.add((kind, name), f"unknown {kind}; {suggest(name, (e.name for e in registry))}")
            elif not isinstance(check.at((kind,)).get(name, {}), dict):
                check.add((kind, name), "expected a table of options")
            else:
                check.table((kind, name), registry[name].load().Config)

    # Generated data, a path and several corpora exclude each other, and the one that was given later stands.
    if corpora := _corpora(check, catalog):
        last = next(key for key in reversed(written.values) if key[0] == "corpus" and key[2:] == ("path",))
        if written.origins.get(("data", "path")) == written.origins[last] and ("data", "path") in written.values:
            check.add(("data", "path"), "cannot stand beside [corpus.NAME] tables; make it one of them")
        elif written.later(("data", "path"), than=last):
            written, corpora = written.without([key for key in written.values if key[0] == "corpus"]), {}
        else:
            # Absolute, since a study's jobs may start in another folder.
            paths = {("corpus", name, "path"): str(corpus.path) for name, corpus in corpora.items()}
            written = attrs.evolve(written, values=written.values | paths).without([("data", "path")])
            data = data and attrs.evolve(data, path=None)
            if "data" in use and not catalog["data"][use["data"]].load().needs_path:
                del use["data"]
    if data and data.path and "data" in use and not catalog["data"][use["data"]].load().needs_path:
        if written.later(("use", "data"), than=("data", "path")):
            data = attrs.evolve(data, path=None)
        else:
            del use["data"]

    # Each corpus has a reader of its own, so any reader's options may apply.
    chosen = frozenset([*use.items(), *(("data", name) for name in readers if corpora and name in catalog["data"])])
    recipe = Recipe(written, catalog, train, data, use, chosen, corpora=corpora)
    recipe = _with_augment(_with_extract(recipe, check), check)
    recipe = attrs.evolve(recipe, split=check.table(("split",), SplitConfig))
    if alone:
        check.problems += unselected_settings([recipe])
    check.finish()
    return recipe


def _corpora(check: "_Check", catalog: Catalog) -> dict[str, CorpusConfig]:
    """Check each `[corpus.NAME]` table, with the readers' tables in it."""
    corpora, known = {}, [entry.name for entry in catalog["data"]]
    for name, table in check.at(("corpus",)).items():
        if not isinstance(table, dict):
            check.add(("corpus", name), f'expected a table, as in: [corpus.{name}] path = "..."')
            continue
        readers = [key for key, value in table.items() if key in known and isinstance(value, dict)]
        for reader in readers:
            check.table(("corpus", name, reader), catalog["data"][reader].load().Config)
        shared = [key for key in table if key in attrs.fields_dict(DataConfig).keys() - attrs.fields_dict(CorpusConfig)]
        for key in shared:
            check.add(("corpus", name, key), f"must be the same for all corpora: set data.{key}")
        if corpus := check.table(("corpus", name), CorpusConfig, without=[*readers, *shared]):
            corpora[name] = corpus
            if corpus.reader and corpus.reader not in known:
                check.add(("corpus", name, "reader"), f"unknown reader; {suggest(corpus.reader, known)}")
    return corpora


def _with_augment(recipe: Recipe, check: "_Check") -> Recipe:
    """Add the `[augment]` table, and choose the perturbations that it names."""
    augment, known = check.table(("augment",), AugmentConfig), [entry.name for entry in recipe.catalog["perturbation"]]
    for name in augment.use or ():
        if name not in known:
            check.add(("augment", "use"), f'unknown perturbation "{name}"; {suggest(name, known)}')
    if recipe.extract.reads_media and not check.problems:
        if augment.use is None and augment.copies:
            offered = []
            for entry in recipe.catalog["perturbation"]:
                with suppress(UserError):  # a broken one that the recipe does not name must not stop it
                    if (order := entry.load().default_order) is not None:
                        offered.append((order, entry.name))
            augment = attrs.evolve(augment, use=tuple(name for _, name in sorted(offered)))
        for name in augment.use or ():
            perturbation = recipe.catalog["perturbation"][name].load()
            if not perturbation.of_sound:
                check.add(("augment", "use"), f'"{name}" perturbs features, and augmentation takes those of sound')
            elif not (perturbation.training_levels or perturbation.levels):
                check.add(("augment", "use"), f'"{name}" declares no `training_levels` to draw from')
    named = {("perturbation", name) for name in augment.use or () if recipe.extract.reads_media}
    return attrs.evolve(recipe, augment=augment, chosen=recipe.chosen | named)


def _with_extract(recipe: Recipe, check: "_Check") -> Recipe:
    """Add the `[extract]` table, and choose what it names. The default aligner transcribes if it names none."""
    extract, catalog = check.table(("extract",), ExtractConfig), recipe.catalog
    if not extract.reads_media:
        return attrs.evolve(recipe, extract=extract)
    named: dict[Key, Name] = {("modalities", m): ("extractor", name) for m, name in extract.extractors.items()}
    if aligner := extract.aligner or next((entry.name for entry in catalog["aligner"] if entry.default), ""):
        named["aligner",] = ("aligner", aligner)
    if extract.embedder:
        named["embedder",] = ("embedder", extract.embedder)
    for key, (kind, name) in named.items():
        if name not in catalog[kind]:
            advice = suggest(name, (entry.name for entry in catalog[kind]))
            check.add(("extract", *key), f'unknown {kind} "{name}"; {advice} (Your own needs --plugin FILE.)')
    return attrs.evolve(recipe, extract=extract, chosen=recipe.chosen | set(named.values()))


def unselected_settings(recipes: list[Recipe]) -> list[str]:
    """Describe each `--set` on a component that none of `recipes` selects, since it would be ignored."""
    chosen = frozenset().union(*(recipe.chosen for recipe in recipes))
    problems = {
        f'{origin}: {".".join(key)}: has no effect, since use.{key[0]} is not "{key[1]}"'
        for recipe in recipes
        for key, origin in recipe.written.origins.items()
        if origin.endswith((SET, VARY, ROW)) and len(key) > 2 and key[0] in recipe.use
        if key[1] in recipe.catalog[key[0]] and (key[0], key[1]) not in chosen
    }
    problems |= {
        f'{origin}: {".".join(key)}: has no effect, since [extract] does not name the {key[0]} "{key[1]}"'
        for recipe in recipes
        for key, origin in recipe.written.origins.items()
        if origin.endswith((SET, VARY, ROW)) and len(key) > 2 and key[0] in ("extractor", "aligner")
        if key[1] in recipe.catalog[key[0]] and (key[0], key[1]) not in chosen
    }
    return sorted(problems)


def refuse_unselected(recipes: list[Recipe]) -> None:
    if problems := unselected_settings(recipes):
        raise UserError("\n".join(problems))


def former_defaults(saved: RawRecipe, catalog: Catalog) -> dict[Key, Any]:
    """Return the values that keep a saved recipe's behaviour, for the keys that are newer than it. See `new_option`."""
    configs: dict[Key, type] = {(name,): config for name, config in _COMMON.items()}
    selected = [(key[1], name) for key, name in saved.values.items() if len(key) == 2 and key[0] == "use"]
    for kind, name in [*selected, *(key[:2] for key in saved.values if len(key) > 2)]:
        if kind in catalog and isinstance(name, str) and name in catalog[kind]:
            configs[kind, name] = catalog[kind][name].load().Config
    return upgrade.former_defaults(saved.values, configs)


def option_type(key: Key, catalog: Catalog) -> Any:
    """Return the declared type of a key's value, such as `int`; None if there is no such key."""
    of_component = len(key) > 2 and key[0] in catalog and key[1] in catalog[key[0]]
    config = catalog[key[0]][key[1]].load().Config if of_component else _COMMON.get(key[0])
    name, *inner = key[1 + of_component :] or ("",)
    if not config or not (field := attrs.fields_dict(attrs.resolve_types(config)).get(name)):
        return None
    if inner and field.type and attrs.has(field.type):  # a table within the table, as in data.context.turns
        return getattr(attrs.fields_dict(field.type).get(inner[0]), "type", None)
    return get_args(field.type)[-1] if inner and get_origin(field.type) is dict else field.type


_COMMON: dict[str, type] = {
    "train": TrainConfig,
    "split": SplitConfig,
    "extract": ExtractConfig,
    "augment": AugmentConfig,
    "data": DataConfig,
}


class _Check:
    """Gathers the problems of one recipe, each with the file or flag that it came from."""

    def __init__(self, written: RawRecipe) -> None:
        self.written, self.tables = written, written.nested()
        self.problems: list[str] = []

    def at(self, key: Key) -> dict[str, Any]:
        table = self.tables
        for name in key:
            table = table[name] if isinstance(table.get(name), dict) else {}
        return table

    def add(self, key: Key, problem: str) -> None:
        self.problems.append(f"{self.written.origin(key)}: {'.'.join(key)}: {problem}")

    def table(self, key: Key, config: type[T], without: Iterable[str] = ()) -> Any:
        built, problems = structure({k: v for k, v in self.at(key).items() if k not in without}, config)
        for name, problem in problems:
            self.add((*key, *name.split(".")) if name else key, problem)
        return built

    def finish(self) -> None:
        if self.problems:
            raise UserError("\n".join(self.problems))
