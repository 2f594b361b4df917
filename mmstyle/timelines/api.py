"""`mmstyle.timeline`: a run's answers along recordings of any length."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from loguru import logger
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress as ProgressBar

from mmstyle._files import StrPath, as_list, new_file, write
from mmstyle.errors import UserError
from mmstyle.families.base import Row
from mmstyle.recipe.files import SET, Overrides, parse_overrides
from mmstyle.recipe.resolve import resolve
from mmstyle.records.folder import RunFolder
from mmstyle.runs.api import Run
from mmstyle.runs.load import saved_recipe
from mmstyle.runs.locate import locate
from mmstyle.timelines.build import Progress, TimelineBuilder
from mmstyle.timelines.formats import FORMATS, OF_ONE_RECORDING
from mmstyle.timelines.recordings import Recording, Source, open_recordings
from mmstyle.timelines.result import Timeline, clock
from mmstyle.timelines.turns import Speakers, Turns, parse_speakers, read_rttm

_LOG_EVERY = 30.0  # seconds, where there is no terminal for a bar


def timeline(
    run: StrPath | Run,
    recordings: Source | Iterable[Source],
    *,
    speakers: int | StrPath | None = None,
    words: bool = True,
    out: StrPath | None = None,
    plot: StrPath | None = None,
    on_row: Callable[[Row], object] | None = None,
    overrides: Overrides = (),
    device: str | None = None,
    plugins: Iterable[object] = (),
) -> Timeline:
    """Return a row for each stretch of speech, with a run's answer, as `mmstyle timeline` does.

    After Ctrl-C or a fault, `out` and `plot` still get the rows so far.

    Args:
        run, overrides, device, plugins: as for `load`. A `Run` that is loaded already may stand for all four.
        recordings: one or several of: a file, a folder, "-" for stdin, and {"array": ..., "sampling_rate": ...}.
        speakers: their number; "auto" to estimate it; "channels" for one a channel; or an RTTM file.
        words: whether to transcribe. Without words, a run that reads them answers from the voice alone.
        out: a new file for the rows: .csv, .json, .srt, .vtt, .TextGrid or .rttm.
        plot: a new file for a picture with a lane for each speaker: .png, .svg or .pdf.
        on_row: is called with each row as soon as it is known.
    """
    opened = open_recordings(recordings)
    each = _speakers_of(opened, speakers)
    writers = [_out_writer(out, len(opened))] if out is not None else []
    writers += [_plot_writer(plot, len(opened))] if plot is not None else []
    builder = _builder(run, words, overrides, device, as_list(plugins))
    rows, told, finished = builder.timeline, 0, False

    def tell() -> None:
        nonlocal told
        while on_row and told < len(rows):
            told += 1
            on_row(rows[told - 1])

    try:
        for recording, own in zip(opened, each, strict=True):
            with _progress(recording) as show:
                for progress in builder.add(recording, own):
                    show(progress)
                    tell()
        finished = True
    except KeyboardInterrupt:
        tell()
        raise
    finally:
        for save in writers if finished or rows else ():
            save(rows)
        for file, seconds in rows.seconds.items():
            if lines := rows.summary(file):
                logger.info("\n  ".join([f"{file}, {'' if finished else 'up to '}{clock(seconds)}", *lines]))
    if rows and speakers is None:
        logger.info("To tell the speakers apart, give --speakers their number, auto, channels or an RTTM file")
    return rows


def _speakers_of(recordings: list[Recording], given: object) -> Sequence[Speakers | Turns]:
    speakers = parse_speakers(given)
    if isinstance(speakers, Path):
        return read_rttm(speakers, [Path(recording.name) for recording in recordings])
    if speakers not in (None, 1, "channels") and any(recording.live for recording in recordings):
        raise UserError(
            f"--speakers {speakers}: compares the voices of a whole recording, and a stream is answered as it comes. "
            "Save it as a file, or give each speaker a channel"
        )
    return [speakers] * len(recordings)


def _out_writer(path: StrPath, recordings: int) -> Callable[[Timeline], None]:
    known = {ending.lower(): convert for ending, convert in FORMATS.items()}
    if not (convert := known.get(Path(path).suffix.lower())):
        raise UserError(f"--out: {path} must end in one of {', '.join(FORMATS)}")
    if recordings > 1 and convert in OF_ONE_RECORDING:
        raise UserError(f"--out: {path} can hold one recording, and here are {recordings:,}; use .csv or .json")
    target = new_file(path)
    return lambda rows: write(target, convert(rows))


def _plot_writer(path: StrPath, recordings: int) -> Callable[[Timeline], None]:
    from mmstyle.timelines.plot import ENDINGS, MAX_FILES, picture

    if (ending := Path(path).suffix.lower()) not in ENDINGS:
        raise UserError(f"--plot: {path} must end in one of {', '.join(ENDINGS)}")
    if recordings > MAX_FILES:
        raise UserError(f"--plot: a picture can hold {MAX_FILES} recordings, and here are {recordings:,}")
    target = new_file(path)
    return lambda rows: write(target, picture(rows, ending))


def _builder(
    run: StrPath | Run, words: bool, overrides: Overrides, device: str | None, plugins: list[object]
) -> TimelineBuilder:
    if isinstance(run, Run):
        if overrides or device or plugins:
            raise UserError("the run is loaded already; give overrides, device and plugins to mmstyle.load")
        return TimelineBuilder(run._loaded, words)
    # A run on text has no aligner, and would refuse its options. Here they are the transcriber's.
    path, settings = locate(run, plugins), parse_overrides(overrides)
    aside = {key: value for key, value in settings.items() if key[0] == "aligner"}
    if aside and saved_recipe(RunFolder(path), plugins).extract.reads_media:
        aside = {}
    own = {".".join(key): value for key, value in settings.items() if key not in aside}
    loaded = Run(path, plugins=plugins, device=device, overrides=own)._loaded
    recipe = resolve(loaded.recipe.written.overlaid(aside, SET), loaded.recipe.catalog, alone=False) if aside else None
    return TimelineBuilder(loaded, words, recipe=recipe)


@contextmanager
def _progress(recording: Recording) -> Iterator[Callable[[Progress], None]]:
    """Show how far the work is: as a bar on a terminal, and else now and then in the log."""
    console, name, total = Console(stderr=True), Path(recording.name).name, recording.seconds
    if console.is_terminal and total:
        # Rows that go to a terminal are printed above the bar. Those that go to a file must not be taken from it.
        with ProgressBar(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
            task, stages = bar.add_task(escape(name), total=total), set[str]()

            def advance(progress: Progress) -> None:
                if progress.stage not in stages:
                    stages.add(progress.stage)
                    bar.reset(task, description=escape(f"{name}: {progress.stage}"))
                bar.update(task, completed=progress.seconds)

            yield advance
        return
    logged = time.monotonic()

    def log(progress: Progress) -> None:
        nonlocal logged
        if progress.seconds < total - 1 and time.monotonic() - logged >= _LOG_EVERY:
            logged = time.monotonic()
            logger.info(f"{name}: {progress.stage}, {clock(progress.seconds)} of {clock(total)}")

    yield log
