"""The HTTP API, which Gradio serves, so that its clients in Python and JavaScript work with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import gradio as gr

from mmstyle.errors import UserError
from mmstyle.families.base import Row
from mmstyle.serving.answers import MAX_QUEUE, Answers
from mmstyle.serving.uploads import Uploads


def build_api(answers: Answers, uploads: Uploads) -> gr.Blocks:
    def predict(file: str | None = None, text: str | None = None) -> Row:
        with _refusing(), uploads.using(file) as path:
            return answers.predict(answers.opened(path, path.name) if path else None, text or "")

    def timeline(file: str | None, speakers: str | int | None = None, words: bool = True) -> Row:
        with _refusing(), uploads.using(file) as path:
            if path is None:
                raise UserError("give a recording")
            rows, notes, steps = answers.timeline(answers.opened(path, path.name), str(speakers or ""), words)
            list(steps)
            return {"rows": list(rows), "summary": rows.summary(path.name), "notes": list(map(str, notes))}

    def rewrite(text: str, to: str, strength: float = 1.0) -> Row:
        with _refusing():
            return answers.rewrite(text or "", to, strength)

    def route(name: str, function: Callable[..., Row], *inputs: gr.Component) -> None:
        gr.Button().click(function, list(inputs), gr.JSON(), api_name=name)

    with gr.Blocks(title="mmstyle", analytics_enabled=False) as api:
        if answers.rewrites:
            style = gr.Textbox(answers.spec.label_names[-1])
            route("rewrite", rewrite, gr.Textbox(), style, gr.Slider(0, 2, 1))
        elif answers.hears:
            route("predict", predict, gr.File(), gr.Textbox())
            route("timeline", timeline, gr.File(), gr.Textbox(), gr.Checkbox(True))
        else:
            route("predict", lambda text: predict(None, text), gr.Textbox())
    return api.queue(max_size=MAX_QUEUE, default_concurrency_limit=1, api_open=False)


@contextmanager
def _refusing() -> Iterator[None]:
    """Pass a user's mistake on to the client."""
    try:
        yield
    except UserError as error:
        raise gr.Error(str(error), print_exception=False) from None
