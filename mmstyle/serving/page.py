"""The page: its three files, and the route that answers its form. The page's text says what the run measures."""

import base64
import json
from collections.abc import Generator, Iterator
from contextlib import closing
from importlib import resources
from pathlib import Path

import jinja2
from loguru import logger
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from mmstyle.errors import UserError
from mmstyle.families.base import Row
from mmstyle.families.rewriting import style_names
from mmstyle.runs.load import LoadedModel
from mmstyle.serving.answers import MAX_HOURS, MAX_QUEUE, Answers
from mmstyle.serving.uploads import MAX_BYTES, Uploads
from mmstyle.timelines import plot
from mmstyle.timelines.formats import FORMATS
from mmstyle.timelines.result import Timeline, in_brief

_LISTED = 12  # classes that the page names


class Page:
    def __init__(self, answers: Answers, uploads: Uploads) -> None:
        self.answers, self.uploads, self.waiting = answers, uploads, 0
        self.files = {
            "/": Response(_html(answers), media_type="text/html"),
            "/form.css": Response(_source("form.css"), media_type="text/css"),
            "/form.js": Response(_source("form.js"), media_type="text/javascript"),
        }

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer the form with lines of JSON: any of `stage` and `share`, and then one of `result` or of `error`."""
        if self.waiting >= MAX_QUEUE:
            raise HTTPException(503, f"{MAX_QUEUE} requests are waiting already; try again in a moment")
        async with Request(scope, receive).form(max_files=1, max_fields=8) as form:
            file, name, path = form.get("file"), "", None
            if isinstance(file, UploadFile):
                name = (file.filename or "")[-200:]
                path = await run_in_threadpool(self.uploads.add, name, file.file)
        self.waiting += 1
        try:
            with self.uploads.using(path) as upload, closing(self._lines(form, upload, name)) as lines:
                await StreamingResponse(lines, media_type="application/x-ndjson")(scope, receive, send)
        finally:
            self.waiting -= 1

    def _lines(self, form: FormData, file: Path | None, name: str) -> Generator[str, None, None]:
        try:
            for message in self._messages(form, file, name):
                yield json.dumps(message) + "\n"
        except UserError as error:
            yield json.dumps({"error": str(error)}) + "\n"
        except Exception:
            logger.exception("a request failed")  # its cause may name the machine's files
            yield json.dumps({"error": "the server failed on this input; its terminal says why"}) + "\n"

    def _messages(self, form: FormData, file: Path | None, name: str) -> Iterator[Row]:
        answers, text = self.answers, str(form.get("text", "")).replace("\r\n", "\n")
        if answers.rewrites:
            try:
                strength = float(str(form.get("strength", 1)))
            except ValueError:
                raise UserError("the strength must be a number") from None
            yield {"result": answers.rewrite(text, str(form.get("to", "")), strength)}
            return
        recording = answers.opened(file, name) if file else None
        if recording is None or text.strip() or recording.seconds <= answers.longest_clip:
            result = answers.predict(recording, text)
            for case in (result, *result["without"].values()):
                case["answer"] = None if case["prediction"] is None else in_brief(answers.spec, case)
            yield {"result": result}
            return
        timeline, notes, steps = answers.timeline(recording, str(form.get("speakers", "")), "no_words" not in form)
        for stage, seconds in steps:
            yield {"stage": stage.capitalize(), "share": min(1, seconds / recording.seconds)}
        with answers.turn:  # matplotlib's settings are global
            shown = _shown(timeline, recording.name)
        yield {"result": shown | {"notes": list(map(str, notes))}}


def _shown(timeline: Timeline, file: str) -> Row:
    """Return what the page draws of a timeline, and the files that it offers, in base64."""
    colours = plot.Colours(timeline)
    files = {ending: write(timeline).encode() for ending, write in FORMATS.items()} | {".png": plot.picture(timeline)}
    return {
        "rows": timeline,
        "seconds": timeline.seconds[file],
        "summary": timeline.summary(file),
        "answers": [in_brief(timeline.spec, row) for row in timeline],
        "colours": [colours.of(row) for row in timeline],
        "legend": colours.legend(),
        "files": {ending: base64.b64encode(content).decode() for ending, content in files.items()},
    }


def _source(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")


def _html(answers: Answers) -> str:
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(_source("form.html"))
    about, scale = ("", "") if answers.rewrites else _measured(answers.loaded)
    return template.render(
        model={"labels": answers.spec.label_names, "scale": scale, "megabytes": MAX_BYTES >> 20},
        styles=_styles(answers.loaded) if answers.rewrites else {},
        about=about,
        hears=answers.hears,
        reads_words=answers.reads_words,
        hours=MAX_HOURS,
        seconds=round(answers.longest_clip),
    )


def _measured(loaded: LoadedModel) -> tuple[str, str]:
    """Say what the run predicts and, if that is a number, on what scale."""
    spec = loaded.features.spec
    names = ", ".join(spec.label_names[:_LISTED]) + ", …" * (len(spec.label_names) > _LISTED)
    if spec.label_kind in ("class", "multilabel"):
        return f"It chooses {'one' if spec.label_kind == 'class' else 'any'} of: {names}.", ""
    named_by_task = "" if loaded.assembly.task.default else loaded.recipe.use["task"]  # such as "sentiment"
    what = names or named_by_task or "the score that its training clips were labelled with"
    scale = [f"Its data's labels run from {spec.label_span[0]:g} to {spec.label_span[1]:g}."] if spec.label_span else []
    if spec.label_mean:
        means = zip(spec.label_names or ["it"], spec.label_mean, strict=False)
        scale.append(f"On average in training, {' and '.join(f'{name} is {mean:.2f}' for name, mean in means)}.")
    return f"It predicts {what}.", " ".join([f"This is {what}.", *scale])


def _styles(loaded: LoadedModel) -> dict[str, str]:
    """Return what to show for each style: its name and, where that is a bare number, a sentence of that style."""
    labels = loaded.features.spec.label_names
    shown = dict(zip(labels, style_names(loaded.recipe, loaded.features.spec), strict=True))
    if loaded.folder.clips.is_file() and any(name.isdecimal() for name in shown.values()):
        clips = loaded.folder.read_clips().splits["valid"]
        for label in labels:
            sentences = [words for words, own in zip(clips.words, clips.label, strict=True) if str(own) == label]
            if example := min(sentences, key=lambda sentence: abs(len(sentence) - 35), default=""):
                shown[label] += f", as in “{example:.60}”"
    return shown
